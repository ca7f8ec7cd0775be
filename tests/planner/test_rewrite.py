"""`expand` and `replace`. Every rewritten model is saved, and run on stock ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import gepass
from gepass import GepassError
from gepass.cli import explain, run
from gepass.support.shipped import RULES_FOLDER
from tests.support.plans import compile_text, parse_model
from tests.support.policies import BRANCH, CHAIN, DIAMOND, NPU, Outcome, failure
from tests.support.stock import assert_same, stock_session, stock_values

EXPAND = "rule lower { match n  expand n }"
NEG_ABS = 'function size """(x) => (y) { y = Abs(x) }"""\n'
RELU = """
function by_max \"""(x, zero) => (y) { y = Max(x, zero) }\"""
function twice \"""(x) => (y) { t = Relu(x)  y = Relu(t) }\"""
"""
BY_MAX = "match n: Relu  replace n by by_max(n.inputs[0], 0)"
TWICE = "match n: Relu  replace n by twice(n.inputs[0])"


@pytest.fixture
def rewritten(tmp_path):
    """The nodes of the exported model, as `name:Op`, once its values are seen to be the same."""

    def check(model, rules, size=3, tolerance=1e-5):
        model = parse_model(model) if isinstance(model, str) else model
        with compile_text(model, rules) as plan:
            plan.save(tmp_path / "out.onnx")
            feeds = {value.name: sample(value, size) for value in model.graph.input}
            expected = stock_values(stock_session(model), feeds)
            assert_same(plan.run(feeds), expected, tolerance)
            nodes = plan.report()["nodes"]
        onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
        assert_same(stock_values(stock_session(tmp_path / "out.onnx"), feeds), expected, tolerance)
        return " ".join(node["op"] for node in nodes)

    return check


def replacing(function, pattern="n", arguments="n.inputs[0]"):
    return f'function f """{function}""" rule r {{ match {pattern}  replace n by f({arguments}) }}'


def sample(value, size):
    tensor = value.type.tensor_type
    shape = [dim.dim_value or size for dim in tensor.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return np.asarray(np.random.default_rng(len(value.name)).normal(0, 2, shape), dtype)


def centred_rows(shape, opset=21):
    """A function with the size arithmetic that ONNX's own bodies have."""
    return f"""<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>
    g (float[{shape}] x) => (float[{shape}] y) {{ y = local.Centre(x) }}
    <domain: "local", opset_import: ["" : {opset}]> Centre (x) => (y) {{
      shape = Shape(x)  rows = Flatten<axis = -1>(x)  wide = Cast<to = 1>(rows)
      last = Constant<value_ints = [1]>()  sum = ReduceSum(wide, last)
      centred = Sub(wide, sum)  narrow = CastLike(centred, x)  y = Reshape(narrow, shape)
    }}"""


@pytest.mark.parametrize("opset", [17, 21])
@pytest.mark.parametrize("shape", ["2, 3, 8", "N, 3, 8"])
def test_size_arithmetic_and_idle_casts_are_folded_away(rewritten, shape, opset):
    ops = "Reshape ReduceSum Sub Reshape"
    assert rewritten(centred_rows(shape, opset), EXPAND) == ops


@pytest.mark.parametrize("channels", [2, 256], ids=["in the model", "referred to"])
def test_a_reshaped_weight_is_still_a_constant(rewritten, channels, tmp_path):
    model = parse_model(
        f"g (float[N, {channels}, 9] x) => (float[N, 64, 7] y) {{ y = Conv(x, w) }}"
    )
    weight = np.random.default_rng(0).normal(0, 0.01, (64, channels, 3)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    rules = """import "gepass:rewrites/conv_1d.ge"
    rule r { match n
      replace n by conv_2d(n.inputs[0], n.inputs[1], n.inputs[2:], [], [], [], [], 1) }"""
    assert rewritten(model, rules) == "Unsqueeze Conv Squeeze"
    stored = onnx.load(tmp_path / "out.onnx").graph.initializer
    assert sorted(list(each.dims) for each in stored) == [[1], [64, channels, 1, 3]]


def test_sizes_that_stay_open_are_read_at_run_time(rewritten):
    assert rewritten(centred_rows("N, S, 8"), EXPAND).split().count("Shape") == 1


def test_a_body_for_a_later_operator_set_folds_down_to_the_models(rewritten):
    model = (
        '<ir_version: 7, opset_import: ["" : 14]> g (float[N] x) => (float[N] y) { y = Relu(x) }'
    )
    assert rewritten(model, EXPAND) == "Max"


def test_a_node_without_a_body_is_left_as_it_is():
    outcome = Outcome(CHAIN, EXPAND)
    assert list(outcome.engines) == ["a.Max", "b", "c", "d"]
    assert outcome.counts["lower"] == (4, 1, 0)
    assert outcome.messages == []


def nested(depth, calls=1):
    def function(level):
        op = f"local.F{level - 1}<k = @k>" if level else "LeakyRelu<alpha = @k>"
        steps = " ".join(f"t{at + 1} = {op}(t{at})" for at in range(calls))
        header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
        return f"{header} F{level} <k>(t0) => (t{calls}) {{ {steps} }}"

    return f"""<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
    g (float[N] x) => (float[N] y) {{ [top] y = local.F{depth - 1}<k = 0.25>(x) }}
    {" ".join(map(function, range(depth)))}"""


def test_new_nodes_are_offered_to_expand_again(rewritten, tmp_path):
    assert rewritten(nested(3), EXPAND) == "Less Mul Where"
    assert not onnx.load(tmp_path / "out.onnx").functions
    only_local = 'rule r { match n  where n.domain == "local"  expand n }'
    assert rewritten(nested(2, calls=2), only_local) == " ".join(["LeakyRelu"] * 4)


def test_expansion_stops_at_its_depth():
    outcome = Outcome(nested(18), EXPAND)
    assert [node["op"] for node in outcome.report["nodes"]] == ["F1"]
    assert "16 expansions deep" in outcome.messages[0]


def test_functions_that_multiply_are_refused(monkeypatch):
    monkeypatch.setattr("gepass.lang.limits.rewritten_nodes", lambda nodes: 500)
    with pytest.raises(GepassError, match="rewriting is over the limit of 500 nodes") as caught:
        compile_text(nested(5, calls=4), EXPAND)
    assert caught.value.exit_status == 2


def test_nodes_in_bodies_are_rewritten(rewritten):
    rules = (
        NEG_ABS + "rule r { match a: Neg -> b: Abs  replace a, b by size(a.inputs[0]) }" + EXPAND
    )
    assert rewritten(BRANCH, rules) == "Max If Abs Tanh"


def test_a_function_may_hold_control_flow(rewritten):
    model = """<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
    g (float[N] x, bool c) => (float[N] y) { t = local.Pick(x, c)  y = local.Pick(t, c) }
    <domain: "local", opset_import: ["" : 21]> Pick (x, c) => (y) {
      t = Identity(x)
      y = If(c) <then_branch = a () => (float[N] p) { p = Relu(t) },
                 else_branch = b () => (float[N] q) { q = Neg(t) }>
    }"""
    assert rewritten(model, EXPAND) == "If Max Neg If Max Neg"


@pytest.mark.parametrize(("shape", "ops"), [("N", "Neg Abs"), ("N, 2", "Tanh Abs")])
def test_a_branch_on_the_rank_is_decided(rewritten, shape, ops):
    model = f"""<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
    g (float[{shape}] x) => (float[{shape}] y) {{ y = local.ByRank(x) }}
    <domain: "local", opset_import: ["" : 21]> ByRank (x) => (y) {{
      s = Shape(x)  rank = Size(s)  one = Constant<value_int = 1>()  flat = Equal(rank, one)
      t = If(flat) <then_branch = a () => (p) {{ p = Neg(x) }},
                    else_branch = b () => (p) {{ p = Tanh(x) }}>
      y = If(flat) <then_branch = a () => (p) {{ p = Abs(t) }},
                    else_branch = b () => (p) {{ p = Abs(t) }}>
    }}"""
    assert rewritten(model, EXPAND) == ops


def test_a_replacement_is_expanded_but_never_replaced_again(rewritten):
    assert rewritten(CHAIN, RELU + f"rule r {{ {TWICE} }}") == "Relu Relu Neg Abs Tanh"
    assert rewritten(CHAIN, RELU + f"rule r {{ {TWICE} }}" + EXPAND) == "Max Max Neg Abs Tanh"


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize(
    "function",
    [
        "(x, k) => (y) { low = Mul(k, x)  y = Max(x, low) }",
        """<k>(x) => (y) {
          c = Constant<value_float = @k>()  a = CastLike(c, x)  s = Mul(a, x)  y = Max(x, s) }""",
        """<domain: "mine", opset_import: ["" : 21]>
        leaky (x, k) => (y) { s = Mul(k, x)  y = Max(x, s) }""",
    ],
)
def test_a_value_is_a_constant_of_its_operands_type_or_an_attribute(rewritten, function, dtype):
    model = f"g ({dtype}[N] x) => ({dtype}[N] y) {{ y = LeakyRelu<alpha = 0.25>(x) }}"
    rules = replacing(function, arguments="n.inputs[0], n.attrs.alpha")
    assert rewritten(model, rules) == "Mul Max"


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize("mean", ["ReduceMean(x, axes)", "ReduceMean<axes = @axes>(x)"])
def test_axes_are_given_as_the_models_operator_set_wants_them(rewritten, opset, mean):
    model = f"""<ir_version: 7, opset_import: ["" : {opset}]>
    g (float[N, 2, 4, 4] x) => (float[N, 2, 1, 1] y) {{ y = GlobalAveragePool(x) }}"""
    rules = f'function f """(x, axes) => (y) {{ y = {mean} }}"""'
    assert (
        rewritten(model, rules + "rule r { match n  replace n by f(n.inputs[0], [2, 3]) }")
        == "ReduceMean"
    )


def test_a_function_may_use_another_domain_and_a_list_of_tensors(rewritten):
    model = "g (float[N, 4] a, float[4] bb) => (float[N, 4] y) { s = Add(a, bb)  y = Gelu(s) }"
    rules = '''function f """(operands) => (y) { y = com.microsoft.BiasGelu(operands) }"""
    rule r { match a: Add -> g: Gelu  replace a, g by f(a.inputs) }'''
    assert rewritten(model, rules) == "BiasGelu"


def test_a_function_that_hands_its_input_on_leaves_no_node_but_for_an_output(rewritten):
    model = """g (float[N] x) => (float[N] y) {
      a = Dropout(x)  b = Dropout(a)  c = Neg(b)  y = Dropout(c) }"""
    rules = replacing("(x) => (x) {}", "n: Dropout")
    assert rewritten(model, rules) == "Neg Identity"


def test_constants_that_only_the_replaced_read_are_not_exported(rewritten, tmp_path):
    model = "g (float[N] x) => (float[N] y) <float two = {2}> { y = Pow(x, two) }"
    rules = replacing("(x) => (y) { y = Mul(x, x) }")
    assert rewritten(model, rules) == "Mul"
    assert not onnx.load(tmp_path / "out.onnx").graph.initializer


def test_an_argument_may_come_from_further_up(rewritten):
    model = "g (float[N] x) => (float[N] y, float[N] t) { t = Neg(x)  y = Abs(t) }"
    rules = NEG_ABS + "rule r { match a: Neg -> b: Abs  replace b by size(a.inputs[0]) }"
    assert rewritten(model, rules) == "Neg Abs"


def test_a_vendors_op_keeps_the_type_of_what_it_replaces():
    rules = '''function f """(x) => (y) { y = acme.Rectify(x) }"""
    rule r { match n: Relu  replace n by f(n.inputs[0]) }'''
    assert "no engine can run 1 node" in failure(CHAIN, rules)


def test_a_model_from_before_ir_4_lists_the_new_constants_as_inputs(rewritten):
    model = """<ir_version: 3, opset_import: ["" : 9]> g (float[N] x, bool c) => (float[N] y) {
      y = If(c) <then_branch = a () => (float[N] p) { p = Shrink(x) },
                 else_branch = b () => (float[N] q) { q = Neg(x) }> }"""
    assert rewritten(model, EXPAND) == "If Less Add Sub Less Where Where Neg"


def test_sizes_that_were_folded_in_are_fixed_in_the_exported_model(tmp_path):
    onnx.save(parse_model(centred_rows("N, S, 8")), tmp_path / "m.onnx")
    (tmp_path / "r.ge").write_text(EXPAND)
    files = [str(tmp_path / name) for name in ("r.ge", "m.onnx", "out.onnx")]
    sizes = ["--dim", "N=2", "--dim", "S=5", "--static", "--verify"]
    result = CliRunner().invoke(run.command, [*files[:2], *sizes, "-o", files[2]])
    assert "the values match" in result.output
    assert stock_session(files[2]).get_inputs()[0].shape == [2, 5, 8]


def explained(model, rules, tmp_path, *question):
    onnx.save(parse_model(model), tmp_path / "m.onnx")
    (tmp_path / "r.ge").write_text(rules)
    result = CliRunner().invoke(
        explain.command, [str(tmp_path / "r.ge"), str(tmp_path / "m.onnx"), *question]
    )
    return " ".join(result.output.split())


@pytest.mark.parametrize(
    ("clauses", "reason"),
    [
        ("match a -> b: Abs  replace a, b by size(a.inputs[0])", '"ta" is read elsewhere, by "b"'),
        ("match n: Abs  replace n by size(n.outputs[0])", "is made by a node that it replaces"),
        ("match n: Abs  replace n by size(graph.outputs[0])", '"y" is not made before "c"'),
        (
            "match n: Add  replace n, node('c') by size(graph.inputs[0])",
            "is an output of the graph",
        ),
    ],
)
def test_a_match_that_cannot_be_cut_out_is_dropped(tmp_path, clauses, reason):
    rules = NEG_ABS + f"rule r {{ {clauses}  place graph.nodes on host }}"
    outcome = Outcome(DIAMOND, rules)
    assert (outcome.on("ort"), outcome.counts["r"]) == ("a b c d", (1, 0, 0))
    assert reason in explained(DIAMOND, rules, tmp_path, "--rule", "r")


def test_explain_tells_where_a_node_came_from_and_what_became_of_one(tmp_path):
    rules = RELU + f"rule r {{ {TWICE} }}" + EXPAND
    said = explained(CHAIN, rules, tmp_path, "--node", "a.Relu_1.Max")
    assert 'from "a.Relu_1" (Relu), expanded by `lower` from "a" (Relu), replaced by twice' in said
    assert "It became 2 Max" in explained(CHAIN, rules, tmp_path, "--node", "a")


@pytest.mark.parametrize(
    ("first", "second", "made"),
    [
        (f"priority 1 {TWICE}", BY_MAX, "a.Relu a.Relu_1"),
        ("priority 1 match n  where n.name == 'a'  expand n", TWICE, "a.Max"),
        ("match n  where n.name == 'a'  expand n", TWICE, "a.Relu a.Relu_1"),
        (TWICE, TWICE, "a.Relu a.Relu_1"),
    ],
)
def test_priority_decides_and_then_replace_beats_expand(first, second, made):
    for one, other in ("pq", "qp"):
        rules = RELU + f"rule {one} {{ {first} }} rule {other} {{ {second} }}"
        assert Outcome(CHAIN, rules).on("ort") == f"{made} b c d"


def test_two_different_replacements_are_a_conflict():
    said = failure(CHAIN, RELU + f"rule p {{ {TWICE} }} rule q {{ {BY_MAX} }}")
    assert 'two rules of priority 0 disagree about node "a"' in said
    assert "`q` says: replace by by_max(x, 0)" in said


def test_overlapping_matches_of_one_rule_go_by_file_order():
    model = "g (float[N] x) => (float[N] y) { [a] p = Abs(x)  [b] q = Abs(p)  [c] y = Abs(q) }"
    outcome = Outcome(model, NEG_ABS + "rule r { match m -> n  replace m, n by size(m.inputs[0]) }")
    assert (outcome.on("ort"), outcome.counts["r"]) == ("b.Abs c", (2, 1, 0))


def test_later_phases_see_the_rewritten_graph():
    rules = f"""{NPU} {RELU}
    let count = len(graph.nodes)
    rule r {{ {TWICE}  where count == 4  fuse n }}
    rule third {{ match n  where n.index == 2 and count == 5  place n on host }}"""
    outcome = Outcome(CHAIN, rules)
    assert outcome.on("host") == "b"
    assert outcome.super_kernels == [("r#1", "a.Relu a.Relu_1")]


def test_the_new_words_are_still_names():
    rules = """let function = 1  def replace(by: Int) = by + function
    rule expand { match by -> expand  where by.index == replace(0)  place expand on host }"""
    assert Outcome(CHAIN, rules).on("host") == "c"


def test_the_callers_model_is_not_changed_and_new_nodes_keep_the_metadata():
    model = parse_model(CHAIN)
    model.graph.node[0].metadata_props.add(key="owner", value="encoder")
    before = model.SerializeToString()
    rule = 'rule r { match n  where n.meta.owner == "encoder"  place n on host }'
    assert Outcome(model, EXPAND + rule).on("host") == "a.Max"
    assert model.SerializeToString() == before


@pytest.mark.parametrize("action", ["expand n", "replace n by size(n.inputs[0])"])
def test_a_ge_graph_cannot_be_rewritten(tmp_path, action):
    (tmp_path / "r.ge").write_text(NEG_ABS + f"rule r {{ match n  {action} }}")
    with pytest.raises(GepassError, match=f"`{action.split()[0]}` cannot be used on a GE graph"):
        gepass.compile(RULES_FOLDER / "graphs/ascend_stacks.txt", Path(tmp_path, "r.ge"))


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("y = Swish(x)", "operator set, 21, has no Swish"),
        ("y = Cast<to = 7>(x)", 'it gives int64, and "ta" is float32'),
        ("k = Constant<value_int = 2>()  y = Mul(x, k)", "its Mul does not go with its inputs"),
        ("y = CastLike()", "its CastLike does not go with its inputs"),
        ("= Neg(x)  y = Relu(x)", "its Neg has no output"),
        ("y = Relu(x, x)", "Relu is given too many inputs"),
    ],
)
def test_a_function_that_does_not_fit_shows_the_rule(body, said):
    rules = replacing(f"(x) => (y) {{ {body} }}", "n: Relu")
    message = failure(CHAIN, rules)
    assert 'the rule `r` cannot replace node "a" (Relu) by `f`' in message
    assert said in message
