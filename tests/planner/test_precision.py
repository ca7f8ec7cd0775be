"""The `precision` action, held against stock ONNX Runtime and the float32 model."""

import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import numpy_helper

import gepass
from gepass.cli import run
from gepass.ir.precision import PRECISIONS
from tests.support.plans import compile_text, parse_model
from tests.support.policies import NPU, Outcome, failure
from tests.support.stock import stock_session, stock_values

RANDOM = np.random.default_rng(0)
FEEDS = {"ids": RANDOM.integers(0, 96, (3, 7))}
LEAST_SQNR = {"float32": 100, "float16": 50, "w8": 35, "w8a8": 30, "int8_dynamic": 28, "int8": 22}


def with_weights(text, **shapes):
    model, random = parse_model(text), np.random.default_rng(1)
    for name, shape in shapes.items():
        weight = random.normal(0, shape[0] ** -0.5, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    return model


def language_model():
    """Its head is tied to its embedding."""
    text = """g (int64[B, T] ids) => (float[B, T, 96] logits) {
      [embed] e = Gather(table, ids)  [up] u = MatMul(e, w)  [bias] b = Add(u, offset)
      [act] a = Tanh(b)  [tie] t = Transpose(table)  [head] logits = MatMul(a, t)
    }"""
    return with_weights(text, table=(96, 64), w=(64, 64), offset=(64,))


def everything(name):
    return f'rule all {{ match n  precision n as "{name}" }}\n'


def sqnr(ours, exact):
    return 10 * np.log10(np.square(exact).sum() / max(np.square(ours - exact).sum(), 1e-30))


def written(model, rules, tmp_path, **kwargs):
    with compile_text(model, rules, **kwargs) as plan:
        plan.save(tmp_path / "out.onnx")
    return onnx.load(tmp_path / "out.onnx")


def ops(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("name", PRECISIONS)
def test_stock_runs_what_is_written_and_gives_the_plans_values(name, tmp_path):
    model = language_model()
    with compile_text(model, everything(name), calibration=[FEEDS]) as plan:
        ours = plan.run(FEEDS)["logits"]
        plan.save(tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx")
    exact = stock_values(stock_session(model), FEEDS)["logits"]
    theirs = stock_values(stock_session(tmp_path / "out.onnx", exact_sums=True), FEEDS)["logits"]
    assert ours.dtype == theirs.dtype == np.float32
    assert sqnr(ours, theirs) > 50
    assert sqnr(ours, exact) > LEAST_SQNR.get(name, 14)
    assert name == "float32" or sqnr(ours, exact) < 80


@pytest.mark.parametrize("second", ["w", "v"])
def test_the_lines_that_an_export_prints_keep_int8_sums_exact(second, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = f"y = MatMul(x, w)  z = MatMul(u, {second})"
    model = parse_model(f"g (float[N, 64] x, float[N, 64] u) => (y, z) {{ {body} }}")
    x, *weights = RANDOM.uniform(0.9, 1, (3, 64, 64)).astype(np.float32)
    model.graph.initializer.extend(map(numpy_helper.from_array, weights, "wv"))
    onnx.save(model, "model.onnx")
    np.savez("x.npz", **(feeds := {"x": x, "u": x}))
    Path("int8.ge").write_text(everything("int8"))
    arguments = ["int8.ge", "model.onnx", "--calibrate", "x.npz", "-o", "out.onnx"]
    said = CliRunner().invoke(run.command, arguments, catch_exceptions=False).output
    recipe = said.partition("when it is run so:")[2].partition("The labels")[0]
    exec(textwrap.dedent(recipe), made := {})
    exact = stock_session("model.onnx").run(None, feeds)
    assert min(map(sqnr, made["session"].run(None, feeds), exact)) > 30


@pytest.mark.parametrize(("name", "most"), [("w4a8", 0.2), ("w8", 0.32), ("float16", 0.5)])
def test_a_tied_weight_is_stored_once_and_the_report_has_the_bytes(name, most):
    entry = Outcome(language_model(), everything(name)).report["precision"]
    assert entry["weight_bytes_before"] == 4 * (96 * 64 + 64 * 64 + 64)
    assert entry["weight_bytes_after"] <= most * entry["weight_bytes_before"]


def test_the_higher_priority_wins_and_equals_must_agree():
    head = 'rule head { PRIORITY match n  where n.name == "up"  precision n as "w8a8" }'
    report = Outcome(language_model(), everything("w4") + head.replace("PRIORITY", "priority 1"))
    chosen = {node["name"]: node["precision"] for node in report.report["nodes"]}
    assert (chosen["up"], chosen["head"], chosen["act"]) == ("w8a8", "w4", "float32")
    message = failure(language_model(), everything("w4") + head.replace("PRIORITY", ""))
    assert "the precision of" in message and '"up"' in message


def test_the_block_is_an_option(tmp_path):
    rule = 'rule r { match n: MatMul  precision n as "w4" with {block: 16} }'
    nodes = written(language_model(), rule, tmp_path).graph.node
    assert {a.i for node in nodes for a in node.attribute if a.name == "block_size"} == {16}


@pytest.mark.parametrize(
    ("action", "message"),
    [('as "fp16"', "float16"), ('as "w4" with {block: 20}', "16"), ("as 4", "Str")],
)
def test_a_wrong_name_or_block_is_a_mistake_in_the_rules(action, message):
    with pytest.raises(gepass.GepassError, match=message):
        compile_text(language_model(), f"rule r {{ match n  precision n {action} }}")


def test_nothing_is_lowered_without_a_rule():
    with gepass.compile(language_model()) as plan:
        assert plan.report()["precision"] is None


def test_float16_is_cast_only_at_the_borders_of_a_region(tmp_path):
    keep = 'rule keep { priority 1  match n: Tanh  precision n as "float32" }'
    model = written(language_model(), everything("float16") + keep, tmp_path)
    assert ops(model).count("Cast") == 3
    assert model.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT


def test_float32_undoes_a_cast_model(tmp_path):
    text = """g (float[4] x) => (float[4] y) {
      h = Cast<to = 10>(x)  [square] s = Mul(h, h)  [root] r = Sqrt(s)  y = Cast<to = 1>(r)
    }"""
    x = {"x": np.float32([1.0001, 300, 1e4, 3])}
    model = written(text, everything("float32"), tmp_path)
    np.testing.assert_allclose(stock_values(stock_session(model), x)["y"], x["x"], 1e-6)


def test_float32_undoes_quantised_units_and_brings_a_dropped_relu_back(tmp_path):
    text = """g (float[4] x) => (float[4] y) <float s = {0.5}, int8 z = {0}, uint8 low = {0}> {
      a = QuantizeLinear(x, s, z)  b = DequantizeLinear(a, s, z)  [neg] c = Neg(b)
      d = QuantizeLinear(c, s, low)  y = DequantizeLinear(d, s, low)
    }"""
    model = written(text, everything("float32"), tmp_path)
    x = np.float32([-0.3, -1.1, 2.2, 0])
    np.testing.assert_array_equal(stock_session(model).run(None, {"x": x})[0], np.maximum(-x, 0))


@pytest.mark.parametrize("name", ["float16", "w8", "int8_dynamic"])
def test_the_nodes_of_a_body_are_converted(name, tmp_path):
    text = """g (float[2, 32] x, int64 n) => (float[2, 32] y) {
      y = Loop(n, , x) <body = b (int64 i, bool go, float[2, 32] v) => (bool on, float[2, 32] u) {
        on = Identity(go)  [inner] m = MatMul(v, w)  u = Tanh(m)
      }>
    }"""
    model = with_weights(text, w=(32, 32))
    feeds = {"x": RANDOM.standard_normal((2, 32), np.float32), "n": np.array(3)}
    exact, ours = (
        stock_session(each).run(None, feeds)[0]
        for each in (model, written(model, everything(name), tmp_path))
    )
    assert 25 < sqnr(ours, exact) < 90


def test_later_phases_see_the_new_types():
    rules = NPU + everything("float16")
    rules += 'rule only { match n  where n.outputs[0].dtype != "float16"  forbid n on npu }'
    assert {"embed", "up", "act", "head"} <= set(Outcome(language_model(), rules).on("npu").split())


def test_int8_needs_calibration():
    with pytest.raises(gepass.GepassError, match='"int8" needs calibration'):
        compile_text(language_model(), everything("int8"))


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        ([], "no inputs"),
        ([np.zeros(3)], "not a ndarray"),
        ([{"idz": FEEDS["ids"]}], "cannot calibrate on input set 1"),
        ("missing.npz", "no such file"),
    ],
)
def test_bad_calibration_is_named(calibration, message):
    with pytest.raises(gepass.GepassError, match=message):
        compile_text(language_model(), everything("int8"), calibration=calibration)


SQUARES = "g (float[N] x) => (float[N] y) { [a] s = Mul(x, x)  [b] r = Sqrt(s)  [c] y = Neg(r) }"
WHERE_IT_FITS = """rule fits {
  match n
  where all(t.min > -65504 and t.max < 65504 for t in n.inputs + n.outputs)
  precision n as "float16"
}"""


def test_rules_read_the_ranges_over_all_cases():
    def halves(*cases):
        calibration = [{"x": np.float32(case)} for case in cases] or None
        nodes = Outcome(SQUARES, WHERE_IT_FITS, calibration=calibration).report["nodes"]
        return [n["name"] for n in nodes if n["op"] != "Cast" and n["precision"] == "float16"]

    assert halves([1, 2]) == ["a", "b", "c"]
    assert halves([1, 2], [-300]) == ["c"]
    assert halves() == []


def test_a_stand_in_rounds_and_overflows_as_a_device_would():
    x = np.float32([1.2345, 300])
    with compile_text(SQUARES, NPU + everything("float16")) as plan:
        y = plan.run({"x": x})["y"]
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(y, -np.sqrt(np.square(x.astype(np.float16))))
    assert y[1] == -np.inf


def test_a_ge_graph_is_refused(tmp_path):
    (rules := tmp_path / "r.ge").write_text(everything("float16"))
    with pytest.raises(gepass.GepassError, match="cannot be used on a GE graph"):
        gepass.compile("docs/examples/experts.txt", rules)
