"""Nodes that read only constants, and quantised units, when a plan is cut."""

import json
import random

import numpy as np
import onnx
import onnxruntime
import pytest

from gepass.backends.ort import task
from gepass.lowering import steps
from gepass.verify import sample_inputs, verify_values
from tests.support.plans import compile_text, parse_model
from tests.support.policies import NPU, Outcome

UNITS = 'import "gepass:quantised_units.ge"\n'
CUT_UNIT = "cuts through the quantised unit"

TIED = """g (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
  [turn] t = Transpose(w)  [half] h = Neg(t)
  [first] a = MatMul(x, w)  [cut] b = Softmax(a)  [head] y = MatMul(b, h)
}"""
SHARED = TIED.replace("MatMul(x, w)", "MatMul(x, h)")


def rule(names, action):
    title = "_".join([action.split()[0], *names.split()])
    return f"rule {title} {{ match n  where n.name in {json.dumps(names.split())}  {action} }}\n"


def each_run(model, rules):
    """The members of the kernels that are launched in every run. The values are checked."""
    with compile_text(model, rules) as plan:
        assert not verify_values(
            plan._plan, plan._executor, sample_inputs(plan._plan.graph)
        ).by_kernel
        launches = (step for step in plan._lowered.root.main if isinstance(step, steps.Launch))
        return [" ".join(node.name for node in step.kernel.members) for step in launches]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("", ["first", "cut", "turn half head"]),
        (rule("head", "fuse n"), ["first", "cut", "turn half head"]),
        (rule("turn half first head", 'scope n as "s"'), ["first", "cut", "turn half head"]),
        (rule("head", "place n on host"), ["first", "cut", "head"]),
        (rule("head", "split before n"), ["first", "cut", "head"]),
        (rule("head", 'stream n as "other"'), ["first", "cut", "head"]),
        (rule("half", "place n on host"), ["first", "cut", "head"]),
        (rule("turn half first", 'scope n as "s"'), ["first", "cut", "head"]),
        (rule("head", "fuse n with {max_nodes: 2}"), ["first", "cut", "half head"]),
    ],
)
def test_constant_nodes_are_with_their_reader_or_computed_once(rules, expected):
    assert each_run(TIED, rule("cut", "pin n on host") + rules) == expected


def test_a_transposed_weight_follows_its_reader_to_another_engine():
    model = TIED.replace("MatMul(b, h)", "MatMul(b, t)").replace("[half] h = Neg(t)", "")
    rules = NPU + rule("head", "forbid n on npu")
    assert each_run(model, rules) == ["first cut", "head"]
    assert each_run(model, 'import "gepass:weights_follow.ge"\n' + rules)[1] == "turn head"


def test_a_strict_scope_keeps_its_constant_nodes():
    rules = rule("cut", "pin n on host") + rule(
        "turn half first", 'scope n as "s" with {strict: "abort"}'
    )
    assert each_run(TIED, rules)[0] == "turn half first"


def test_a_constant_that_two_kernels_read_is_in_both_and_reported_once():
    rules = rule("cut", "pin n on host")
    assert each_run(SHARED, rules) == ["turn half first", "cut", "turn half head"]
    assert Outcome(SHARED, rules).kernels == ["cut", "head", "turn half first"]


def test_a_random_node_is_no_constant():
    model = TIED.replace("Transpose(w)", "RandomNormalLike(w)")
    assert "turn half first" in Outcome(model, rule("cut", "pin n on host")).kernels


def residual_block(dtype):
    """`d0` has two readers, as the input of every residual block has."""
    numbers = np.random.default_rng(0)
    zero = 128 if dtype == "uint8" else 0
    model = parse_model(f"""g (float[1, 8, 16, 16] x) => (float[1, 8, 16, 16] y)
        <float s = {{0.013}}, float ws = {{0.0021}}, float so = {{0.031}}, int8 wz = {{0}},
         {dtype} z = {{{zero}}}, {dtype} low = {{{zero - 128}}}> {{
      [dw1] v1 = DequantizeLinear(w1, ws, wz)  [dw2] v2 = DequantizeLinear(w2, ws, wz)
      [q0] i0 = QuantizeLinear(x, s, z)  [d0] f0 = DequantizeLinear(i0, s, z)
      [conv1] c1 = Conv<pads = [1, 1, 1, 1]>(f0, v1)  [relu] r1 = Relu(c1)
      [q1] i1 = QuantizeLinear(r1, s, low)  [d1] f1 = DequantizeLinear(i1, s, low)
      [soft] m = Softmax(f1)  [qm] im = QuantizeLinear(m, ws, low)
      [dm] fm = DequantizeLinear(im, ws, low)  [conv2] c2 = Conv<pads = [1, 1, 1, 1]>(fm, v2)
      [q2] i2 = QuantizeLinear(c2, s, z)  [d2] f2 = DequantizeLinear(i2, s, z)
      [add] a = Add(f2, f0)  [q3] i3 = QuantizeLinear(a, so, z)
      [d3] y = DequantizeLinear(i3, so, z)
    }}""")
    for name in ("w1", "w2"):
        weights = numbers.integers(-60, 60, (8, 8, 3, 3), np.int8)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


WHOLE = ["dw1 d0 conv1 relu q1", "d1 soft qm", "dw2 dm conv2 q2", "d0 d2 add q3"]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    "rules",
    [
        *(
            UNITS + NPU + rule(name, "forbid n on npu")
            for name in ("conv1", "soft", "conv2", "add")
        ),
        *(UNITS + NPU + rule(name, "pin n on ort") for name in ("q1", "dm", "dw2")),
        rule("conv1 conv2", "fuse n"),
        rule("d1 dm", "split before n"),
    ],
)
def test_quantised_units_stay_whole_and_give_stocks_values(dtype, rules):
    model = residual_block(dtype)
    kernels = [set(members.split()) for members in each_run(model, rules)]
    assert len(kernels) > 1
    for unit in WHOLE:
        assert any(kernel.issuperset(unit.split()) for kernel in kernels)
    with compile_text(model, rules) as plan:
        assert plan.report()["diagnostics"] == []
        feeds = sample_inputs(plan._plan.graph)
        expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]
        np.testing.assert_array_equal(plan.run(feeds)["y"], expected)


def test_the_ops_beside_a_cut_through_int8_are_fused_as_in_stock(monkeypatch, tmp_path):
    open_session, saved = task.Session, []

    def saving(model, weights, options, provider):
        saved.append(str(tmp_path / f"{len(saved)}.onnx"))
        options.optimized_model_filepath = saved[-1]
        return open_session(model, weights, options, provider)

    def integer_ops(rules):
        saved.clear()
        each_run(residual_block("int8"), rules)
        ops = (node.op_type for path in saved for node in onnx.load(path).graph.node)
        return sorted(op for op in ops if op.startswith("QLinear"))

    monkeypatch.setattr(task, "Session", saving)
    uncut = integer_ops("")
    assert "QLinearConv" in uncut
    assert integer_ops(rule("conv2", "fuse n")) == uncut


@pytest.mark.parametrize(
    "rules",
    [
        rule("conv2", "pin n on ort") + rule("q2", "pin n on npu"),
        rule("conv2", "place n on npu") + rule("dm", "forbid n on npu"),
        rule("conv2", "split after n"),
        rule("dw2", "split around n"),
        rule("conv2", "fuse n with {max_nodes: 1}"),
    ],
)
def test_the_user_wins_with_a_warning(rules):
    (message,) = Outcome(residual_block("uint8"), UNITS + NPU + rules).messages
    assert message == f'the plan {CUT_UNIT} of node "conv2"'


def test_a_shared_dequantiser_is_not_repeated_where_it_is_forbidden():
    rules = UNITS + NPU + rule("add", "forbid n on npu")
    assert not Outcome(residual_block("uint8"), rules).messages
    (message,) = Outcome(residual_block("uint8"), rules + rule("d0", "forbid n on ort")).messages
    assert CUT_UNIT in message


def test_a_unit_is_one_kernel_on_an_engine_that_groups_nothing():
    rules = NPU.replace("cost = 1", "cost = 1, composite = false")
    assert set(WHOLE) <= set(each_run(residual_block("uint8"), rules))


def test_an_op_follows_a_conversion_that_cannot_follow_it():
    outcome = Outcome(residual_block("uint8"), UNITS + NPU + rule("q2", "forbid n on npu"))
    assert outcome.engines["conv2"] == "ort"
    assert (outcome.deciders["conv2"], outcome.messages) == ("quantised_op_follows_its_unit", [])


def test_a_shared_dequantiser_follows_all_its_readers():
    outcome = Outcome(residual_block("uint8"), UNITS + NPU + rule("conv1 add", "forbid n on npu"))
    assert (outcome.engines["d0"], outcome.messages) == ("ort", [])


ACTIONS = ["forbid n on npu", "split before n", "split after n", "split around n", "fuse n"]
ACTIONS += ['scope n as "s"', 'scope n as "t" with {max_nodes: 3}', 'stream n as "side"']


@pytest.mark.parametrize("seed", range(60))
def test_any_policy_gives_a_legal_plan_that_honours_its_splits(seed):
    draw = random.Random(seed)
    model = draw.choice([residual_block("uint8"), parse_model(SHARED)])
    names = [node.name for node in model.graph.node]
    draw.shuffle(names)
    chosen = {action: names[at::5][:3] for at, action in enumerate(draw.sample(ACTIONS, 3))}
    rules = "".join(rule(" ".join(nodes), action) for action, nodes in chosen.items())
    with compile_text(model, draw.choice(["", UNITS]) + NPU + rules) as plan:
        verify_values(plan._plan, plan._executor, sample_inputs(plan._plan.graph))
        for kernel in plan._plan.kernels:
            assert kernel.scope != "t" or len(kernel.members) <= 3
            for node in kernel.members:
                inside = set(kernel.members)
                said = {action for action, nodes in chosen.items() if node.name in nodes}
                assert "forbid n on npu" not in said or kernel.engine.name != "npu"
                assert "split around n" not in said or inside == {node}
                assert "split before n" not in said or inside.isdisjoint(node.producers)
                assert "split after n" not in said or inside.isdisjoint(node.consumers)
