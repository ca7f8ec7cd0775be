"""Expansions and library rewrites that once changed values, and verdicts that were wrong."""

import signal
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import gepass
from gepass.cli import run
from gepass.verify import rewrites
from gepass.verify.crashes import may_crash
from tests.support.plans import compile_text, parse_model
from tests.support.policies import Outcome, failure
from tests.support.stock import stock_session, stock_values

HERE = Path(__file__).parent
EXPAND = "rule lower { optional  match n  expand n }"
LIBRARY = 'import "gepass:rewrites/all.ge"'
INF, LOWEST = np.inf, np.finfo(np.float32).min
RIGHT_VALUES = {
    "expand/softplus": ("Softplus", -1, 90.5),
    "expand/layer_norm": ("LayerNormalization", None, None),
    "library/einsum_summed_axes_broadcast": (None, 0, 36),
    "library/einsum_empty": ("Einsum", None, None),
    "library/pow_inverse_root_negative_zero": (None, slice(None), [INF, 0]),
}
"""The op that must be gone, a place in the result, and the value there."""


def ops_of(plan):
    return {node["op"] for node in plan.report()["nodes"]}


def assert_as_stock(plan, model, feeds, rtol, atol=0):
    results = plan.run(feeds)
    for name, expected in stock_values(stock_session(model), feeds).items():
        np.testing.assert_allclose(results[name], expected, rtol, atol, strict=True)
    return results["y"]


def model_of(signature, body, opset=23):
    return parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> g {signature} {{ {body} }}')


@pytest.mark.parametrize("name", RIGHT_VALUES)
def test_case(name):
    path, (gone, place, value) = HERE / f"{name}.onnxtxt", RIGHT_VALUES[name]
    with np.load(path.with_suffix(".npz")) as arrays:
        feeds = dict(arrays)
    with gepass.compile(path, path.with_name("policy.ge")) as plan:
        assert gone not in ops_of(plan)
        result = assert_as_stock(plan, parse_model(path.read_text()), feeds, 1e-3, 1e-3)
    if place is not None:
        np.testing.assert_allclose(result.ravel()[place], value)


@pytest.mark.parametrize(
    ("name", "options", "status", "said"),
    [
        ("drops_min", [], 1, "not 1000.0"),
        ("through_float16", [], 1, "`mul16` differs"),
        ("known_shape", ["--dim", "N=1", "--verify", "--static"], 0, "the values match"),
    ],
)
def test_verdict(name, options, status, said):
    files = [str(HERE / "checker" / f"{name}{suffix}") for suffix in (".ge", ".onnxtxt")]
    result = CliRunner().invoke(run.command, [*files, *options])
    assert bool(result.exit_code) == status
    assert said in result.output + str(result.exception)


def test_a_known_shape_operand_keeps_its_value_in_the_check():
    model = (HERE / "checker/known_shape.onnxtxt").read_text().replace("[N,", "[1,")
    with compile_text(parse_model(model), (HERE / "checker/known_shape.ge").read_text()) as plan:
        assert len(plan.report()["rewrites"]) == 1


WIDE = [[-1e4, -800, -100, -20], [-1e-6, 1e-6, 0.5, 20], [90.5, 100, 800, 1e4], [-INF] * 4]
OFFSET = 1e4 + np.array([[0, 1, -2, 3], [0.5, 0, 4, -1]])


@pytest.mark.parametrize(
    ("node", "dtype", "values"),
    [
        *((f"{op}(x)", "float", WIDE) for op in ("Softplus", "Elu", "Selu", "Celu", "Clip")),
        *((f"{op}(x)", "float", WIDE[:3]) for op in ("Mish", "LogSoftmax", "Softmax", "Gelu")),
        ("Softplus(x)", "float16", WIDE),
        ("ReduceLogSumExp(x, last)", "float", WIDE),
        ("ReduceLogSumExp<keepdims = 0>(x, last)", "double", WIDE),
        ("ReduceLogSumExp(x, last)", "float16", WIDE),
        ("ReduceL2(x, last)", "float16", WIDE[:3]),
        ("LayerNormalization(x, scale, scale)", "float", OFFSET),
        ("LayerNormalization<axis = 0>(x, scale)", "float", OFFSET),
        ("LayerNormalization(x, scale)", "float16", WIDE[:3]),
        ("MeanVarianceNormalization<axes = [1]>(x)", "float", OFFSET),
    ],
)
def test_an_expansion_neither_overflows_nor_cancels(node, dtype, values):
    signature = f"({dtype}[N, 4] x, {dtype}[4] scale) => (y) <int64[1] last = {{-1}}>"
    model = model_of(signature, f"y = {node}")
    numpy_type = {"float": "float32"}.get(dtype, dtype)
    feeds = {"x": np.array(values, numpy_type), "scale": np.ones(4, numpy_type)}
    with compile_text(model, EXPAND) as plan:
        assert model.graph.node[0].op_type not in ops_of(plan)
        assert plan.report()["diagnostics"] == []
        assert_as_stock(plan, model, feeds, 2e-3, 1e-30)


def test_attention_keeps_stocks_zeros_for_a_padded_row():
    model = model_of("(float[1, 1, S, 4] x, float[S, S] m) => (y)", "y = Attention(x, x, x, m)")
    feeds = {"x": np.ones((1, 1, 2, 4), "f"), "m": np.float32([[0, LOWEST], [LOWEST, LOWEST]])}
    with compile_text(model, EXPAND) as plan:
        assert "Attention" not in ops_of(plan)
        assert assert_as_stock(plan, model, feeds, 1e-5)[0, 0, :, 0].tolist() == [1, 0]


def test_a_node_without_a_body_that_passes_is_left_with_the_reason(monkeypatch):
    monkeypatch.setattr(rewrites, "has_stable_definition", lambda node: False)
    outcome = Outcome("g (float[N] x) => (float[N] y) { [n] y = Softplus(x) }", EXPAND)
    assert list(outcome.engines) == ["n"]
    (message,) = outcome.messages
    assert 'leaves "n" (Softplus) unexpanded: its body differs from it' in message
    assert "inf, not" in message


def test_each_distinct_expansion_is_run_once_for_each_body(monkeypatch):
    runs, compare_forms = [], rewrites.compare_forms
    monkeypatch.setattr(rewrites, "compare_forms", lambda *a: runs.append(a) or compare_forms(*a))
    model = """g (float[N, 2] x) => (float[N, 2] y) <float[2] s = {1, 2}, float[2] t = {3, 4}> {
      a = LayerNormalization(x, s)  b = LayerNormalization(a, t)  y = LayerNormalization(b, s) }"""
    assert len(Outcome(model, EXPAND).report["rewrites"]) == 3
    assert len(runs) == 2


def replacing(body, options=""):
    return f'''function f """(x) => (y) {{ {body} }}"""
    rule r {{ replace graph.nodes by f(graph.inputs[0]) {options} }}'''


@pytest.mark.parametrize(
    ("signature", "original", "body", "sample"),
    [
        (
            "(float[N] x) => (y) <float k = {1e12}>",
            "y = Min(x, k)",
            "y = Identity(x)",
            "its constants",
        ),
        (
            "(int64[N] x) => (y) <int64 k = {-5000}>",
            "y = Max(x, k)",
            "y = Identity(x)",
            "constants",
        ),
        (
            "(float[N] x) => (y) <int64[1] start = {0}, int64[1] end = {512}>",
            "y = Slice(x, start, end)",
            "y = Identity(x)",
            "shape [513]",
        ),
        (
            "(float[N, 1] x) => (y)",
            "y = Squeeze(x)",
            "y = Squeeze<axes = [1]>(x)",
            "shape [1, 1]",
        ),
        (
            "(float[N, S, 2] x) => (y)",
            "y = Flatten(x)",
            "k = Constant<value_ints = [0, -1]>()  y = Reshape(x, k)",
            "shape [0, 4, 2]",
        ),
        (
            "(int64[N] x) => (y)",
            "y = Abs(x)",
            "d = Cast<to = 11>(x)  a = Abs(d)  y = Cast<to = 7>(a)",
            "large integers",
        ),
        (
            "(float[N] x) => (y) <float k = {-0.5}>",
            "y = Pow(x, k)",
            "r = Sqrt(x)  y = Reciprocal(r)",
            "negative zeros",
        ),
        (
            "(float[N] x) => (y)",
            "h = Cast<to = 10>(x)  y = Cast<to = 1>(h)",
            "y = Identity(x)",
            "ordinary values",
        ),
    ],
)
def test_the_samples_reach_the_edges(signature, original, body, sample):
    assert sample in failure(model_of(signature, original), replacing(body))


def test_a_tolerance_admits_float16_and_a_warning_gives_its_range():
    model = model_of("(float[N] x) => (y)", "y = Mul(x, x)")
    body = "h = Cast<to = 10>(x)  s = Mul(h, h)  y = Cast<to = 1>(s)"
    outcome = Outcome(model, replacing(body, "with {tolerance: 1e-2}"))
    assert 1e-4 < outcome.report["rewrites"][0]["difference"] < 1e-2
    assert "holds only for values that suit float16" in outcome.messages[0]


def test_a_shape_operand_follows_the_open_sizes_that_it_is_made_of():
    model = model_of(
        "(float[N, 6] x, float[N, 2, 3] like) => (y)", "s = Shape(like)  [r] y = Reshape(x, s)"
    )
    rules = '''function f """(x, shape) => (y) { y = Reshape(x, shape) }"""
    rule r { match n: Reshape  replace n by f(n.inputs[0], %s) }'''
    assert Outcome(model, rules % [0, 2, 3]).messages == []
    assert "is float32[3, 3, 2], not float32[3, 2, 3]" in failure(model, rules % [0, 3, 2])


@pytest.mark.parametrize("exponent", [0.5, -0.5, -1, -2, 2, 3, 4])
def test_a_power_keeps_its_special_values(exponent):
    model = model_of(f"(float[N] x) => (y) <float e = {{{exponent}}}>", "y = Pow(x, e)")
    feeds = {"x": np.float32([-0.0, 0, -INF, INF, -4, 4, np.nan])}
    with compile_text(model, LIBRARY, params={"rewrite_all": True}) as plan:
        assert "Pow" not in ops_of(plan)
        ours = assert_as_stock(plan, model, feeds, 1e-6)
    stock = stock_values(stock_session(model), feeds)["y"]
    assert np.signbit(ours[:4]).tolist() == np.signbit(stock[:4]).tolist()


@pytest.mark.parametrize("depths", [(3, 3), (1, 3), (3, 1)])
def test_an_open_summed_axis_may_broadcast(depths):
    model = model_of(
        "(float[2, K] a, float[L, 4] b) => (y)", 'y = Einsum<equation = "ik,kj->ij">(a, b)'
    )
    random = np.random.default_rng(0)
    feeds = {"a": random.random((2, depths[0]), "f"), "b": random.random((depths[1], 4), "f")}
    with compile_text(model, LIBRARY, params={"rewrite_all": True}) as plan:
        assert "Einsum" not in ops_of(plan)
        assert_as_stock(plan, model, feeds, 1e-5)


def test_a_kernel_that_crashes_on_empty_inputs_does_not_end_the_check():
    model = model_of("(float[B, Q, K] x) => (y)", 'y = Einsum<equation = "bik,bjk->bij">(x, x)')
    assert Outcome(model, LIBRARY, params={"rewrite_all": True}).messages == []
    assert may_crash(lambda: signal.raise_signal(signal.SIGFPE))
    assert not may_crash(lambda: 1 / 0)
