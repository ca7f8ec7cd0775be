"""What `--verify` and `--strict` catch with no further option."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from gepass import api
from gepass.cli import planning
from gepass.measure import bench
from gepass.support.diagnostics import Diagnostic
from gepass.targets.onnx import labels, split
from tests.planner.test_regrouping import residual_block
from tests.support.pieces import run_pieces
from tests.support.plans import parse_model
from tests.support.probe import Probe, install

CASES = Path(__file__).with_name("verdicts")
HOST = "rule r { match n  place n on host }"
APART = "rule apart { match n  split around n }"
STEEP = (CASES / "small_outputs.ge").read_text()
LOOP = """g (float[8] x) => (float[8] y) <int64 n = {2}> {
    y = Loop(n, "", x) <body = b (int64 i, bool c, float[8] v) => (bool d, float[8] w) {
        d = Identity(c)  u = Neg(v)  w = Add(u, x) }> }"""


@pytest.fixture
def verify(gepass):
    def run(model, rules, *options):
        onnx.save(parse_model(model) if isinstance(model, str) else model, "case.onnx")
        Path("case.ge").write_text(rules)
        return gepass("run", "case.ge", "case.onnx", "--verify", *options)

    return run


def test_a_slope_that_is_wrong_in_small_outputs_fails(gepass):
    arguments = ["run", CASES / "small_outputs.ge", CASES / "small_outputs.onnxtxt", "--verify"]
    result = gepass(*arguments)
    assert result.status == 1
    assert "differ from those of the model as it was read" in result.err
    assert gepass(*arguments, "--atol", "1e-4").status == 0


@pytest.mark.parametrize(
    ("outputs", "tail"),
    [
        ("float[N] y", "y = Mul(s, s)"),
        ("float16[N] y", "y = Cast<to = 10>(s)"),
        ("double[N] y", "y = Cast<to = 11>(s)"),
        ("seq(float[N]) y", "y = SequenceConstruct(x, s)"),
        ("float[N] big, float[N] y", "big = Exp(x)  y = Identity(s)"),
        ("float[M] y", "z = Sub(x, x)  i = Log(z)  y = Concat<axis = 0>(i, s)"),
        ("float[N] y", "y = Relu(s)"),
    ],
)
def test_small_outputs_of_any_kind_are_compared(verify, outputs, tail):
    model = f"""g (float[N] x) => ({outputs}) <float k = {{-0.00001}}> {{
        a = LeakyRelu<alpha = 0.1>(x)  s = Mul(a, k)  {tail} }}"""
    assert verify(model, STEEP).status == 1
    assert verify(model, HOST).status == 0


def test_a_kernel_that_is_wrong_in_small_values_is_named(verify, monkeypatch):
    class Engine(Probe):
        def compute(self, kernel, feeds):
            return [value * np.float32(1.01) for value in super().compute(kernel, feeds)]

    model = "g (float[N] x) => (float[N] y) <float k = {1e-7}> { [small] y = Mul(x, k) }"
    result = verify(model, install(monkeypatch, Engine))
    assert result.status == 1
    assert '"small") is the first whose values differ' in result.err


@pytest.mark.parametrize("engine", ["host", "native"])
@pytest.mark.parametrize(
    "body",
    [
        "t = Sub(x, k)  y = Sigmoid(t)",
        "t = Sub(x, k)  s = Sigmoid(t)  y = Mul(s, t)",
        "s = Softmax(x)  t = ReduceSum(s)  one = Div(k, k)  y = Sub(t, one)",
        "p = Mul(x, k)  q = Div(p, k)  y = Sub(q, x)",
        "m = ReduceMean(x)  d = Sub(x, m)  y = ReduceSum(d)",
        "t = Div(x, k)  u = Div(t, k)  e = Exp(u)  one = Div(k, k)  y = Sub(e, one)",
    ],
)
def test_right_values_that_are_small_by_cancellation_pass(verify, engine, body):
    model = f"g (float[N] x) => (float[M] y) <float k = {{15.3}}> {{ {body} }}"
    rules = f'rule r {{ match n  place n on {engine}  scope n as "all" }}'
    result = verify(model, rules)
    assert result.status == 0, result.err


def test_float16_pieces_give_the_plans_values(gepass):
    case = [CASES / f"split_float16.{suffix}" for suffix in ("ge", "onnxtxt", "npz")]
    result = gepass("run", *case[:2], "--inputs", case[2], "--verify", "--split", "pieces")
    assert result.status == 0
    assert "ran the split in pieces on stock ONNX Runtime: it gives the plan's values" in result.out
    assert 300 in run_pieces(Path("pieces"), dict(np.load(case[2])))["y"]


def integer_ops(path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "optimised.onnx", 3
    onnxruntime.InferenceSession(path, options)
    return [n.op_type for n in onnx.load("optimised.onnx").graph.node if "QLinear" in n.op_type]


def test_int8_pieces_give_stocks_values(verify):
    model = residual_block("int8")
    assert (
        verify(model, "rule r { match n: QuantizeLinear  split after n }", "--split", "p").status
        == 0
    )
    assert len(json.loads(Path("p/manifest.json").read_text())["kernels"]) > 2
    fused = sorted(op for piece in Path("p").glob("*.onnx") for op in integer_ops(piece))
    assert fused == sorted(integer_ops("case.onnx")) != []
    stock = onnxruntime.InferenceSession(model.SerializeToString())
    (declared,) = stock.get_inputs()
    shape = [size if isinstance(size, int) else 16 for size in declared.shape]
    for seed in range(8):
        feeds = {declared.name: np.random.default_rng(seed).standard_normal(shape, np.float32)}
        (ours,) = run_pieces(Path("p"), feeds).values()
        np.testing.assert_array_equal(ours, stock.run(None, feeds)[0])


@pytest.mark.parametrize("name", ["out.onnx", "out.textproto"])
@pytest.mark.parametrize(
    ("model", "said"),
    [
        (LOOP, "gives the plan's values"),
        ("g (float[8] x) => (float[8] y) { r = RandomNormalLike(x)  y = Add(r, x) }", ""),
        ("g (float[8] x) => (bfloat16[8] y) { t = Neg(x)  y = Cast<to = 16>(t) }", "plan's values"),
        (
            "g (float[2] x, float[1] w) => (y, w) <float[1] w = {3}> { y = Mul(x, w) }",
            "plan's values",
        ),
    ],
)
def test_both_kinds_of_file_are_run(verify, model, said, name):
    result = verify(model, APART, "-o", name, "--split", "pieces")
    assert result.status == 0, result.err
    verdicts = [line for line in result.out.splitlines() if line.startswith("ran ")]
    assert [said in line for line in verdicts] == [True, True]


@pytest.mark.parametrize("ir_version", [3, 10])
def test_a_large_weight_that_nothing_reads_is_no_failure(verify, ir_version):
    model = parse_model("g (float[8] x) => (float[8] y) { y = LeakyRelu<alpha = 5.0>(x) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4096, "f"), "unread"))
    if ir_version == 3:
        model.ir_version, model.opset_import[0].version = 3, 8
        model.graph.input.append(onnx.helper.make_tensor_value_info("unread", 1, [4096]))
    result = verify(model, STEEP.replace("5.0", "5.00001"), "-o", "out.textproto")
    assert result.status == 0, result.err


def spoilt(model, op="Abs"):
    for node in model.graph.node:
        node.op_type = node.op_type.replace("Neg", op)
    return model


@pytest.mark.parametrize(
    ("model", "op", "said"),
    [
        (
            "g (float[8] x) => (float[8] y) { [n] t = Neg(x)  y = Exp(t) }",
            "Abs",
            '"n") is the first',
        ),
        (
            "g (float[8] x) => (float[8] y) { t = Neg(x)  y = Exp(t) }",
            "Unknown",
            "Runtime fails on",
        ),
        (LOOP, "Abs", '"u" differs'),
    ],
)
def test_a_piece_that_is_written_wrongly_fails(verify, monkeypatch, model, op, said):
    make = split._loadable_model
    monkeypatch.setattr(split, "_loadable_model", lambda *given: spoilt(make(*given), op))
    result = verify(model, APART, "--split", "pieces")
    assert result.status == 1
    assert "the split in pieces does not give its values" in result.err
    assert said in result.err


def test_a_labelled_model_that_is_written_wrongly_fails(verify, monkeypatch):
    make = labels._labelled
    monkeypatch.setattr(labels, "_labelled", lambda plan: spoilt(make(plan)))
    result = verify("g (float[32] x) => (float[32] y) { y = Neg(x) }", HOST, "-o", "out.onnx")
    assert result.status == 1
    assert "out.onnx does not give its values" in result.err


def test_the_cpu_stands_in_for_a_provider_that_is_not_here(verify):
    pytest.importorskip("openvino")
    if "OpenVINOExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this build has the provider")
    model = "g (float[8] x) => (float[8] y) { y = Exp(x) }"
    result = verify(model, 'engine intel { backend = "openvino" }', "-o", "o.onnx", "--split", "p")
    assert result.status == 0, result.err
    assert result.out.count("the CPU provider stood in for OpenVINOExecutionProvider") == 2


@pytest.fixture(params=["has no time for", "builds have overwritten"])
def warning(request, monkeypatch, gepass):
    """Part of a warning that arises outside the planner, and the options that bring it about."""
    monkeypatch.setattr(bench, "busy_warning", lambda threads: [])
    if request.param == "has no time for":
        Path("p.json").write_text('{"nodes": []}')
        return request.param, ["--profile", "p.json"]
    found = [Diagnostic("warning", request.param)]
    monkeypatch.setattr(planning, "check_installation", lambda: found)
    return request.param, []


def test_the_report_holds_every_warning(gepass, warning):
    text, options = warning
    result = gepass("run", "model.onnx", "--json", *options)
    assert (result.status, result.err.count(text)) == (0, 1)
    assert [text in each["message"] for each in json.loads(result.out)["diagnostics"]] == [True]


@pytest.mark.parametrize(
    "command", ["run", "explain --engine ort", "query -e 1", "profile", "bench --rounds 2"]
)
def test_strict_sees_every_warning(gepass, warning, command):
    text, options = warning
    for flags, status, severity in (([], 0, "warning"), (["--strict"], 1, "error")):
        result = gepass(*command.split(), "model.onnx", *options, *flags)
        (line,) = (line for line in result.err.splitlines() if text in line)
        assert (result.status, line.partition(":")[0]) == (status, severity)


@pytest.mark.parametrize("command", ["profile", "bench", "tune -o tuned.ge"])
def test_strict_refuses_to_measure_on_a_busy_machine(gepass, monkeypatch, command):
    monkeypatch.setattr(bench, "busy_warning", lambda threads: [Diagnostic("warning", "busy")])
    result = gepass(*command.split(), "model.onnx", "--strict")
    assert (result.status, result.err.strip()) == (1, "error: busy")


def test_a_warning_about_the_reference_is_seen(verify):
    model = "g (float[4] x) => (float[4] y) { y = Neg(x) }"
    odd = "g (float[4] x) => (float[4] y) { y = Neg(x)  z = Concat<axis = 3>(x, x) }"
    onnx.save(parse_model(odd), "odd.onnx")
    result = verify(model, "", "--reference", "odd.onnx", "--strict")
    assert result.status == 1
    assert "error: in odd.onnx, " in result.err


def test_the_report_of_the_python_api_holds_a_broken_installation(monkeypatch):
    monkeypatch.setattr(api, "check_installation", lambda: [Diagnostic("warning", "two builds")])
    with pytest.warns(UserWarning, match="two builds"), api.compile(parse_model(LOOP)) as plan:
        assert [each["message"] for each in plan.report()["diagnostics"]] == ["two builds"]
