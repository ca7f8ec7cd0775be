"""A float16 value crosses a cut between the built-in CPU engines as exactly as inside stock."""

import json

import numpy as np
import onnxruntime
import pytest

from gepass import Support
from gepass.targets.onnx.split import write_split
from gepass.verify import verify_values
from tests.support.pieces import run_pieces
from tests.support.plans import compile_text, parse_model
from tests.support.probe import Probe, install

X = {"x": np.float16([300, 1.001, -2.5, 1e-4])}
SQUARE = (
    "g (float16[4] x) => ({}) <int64[1] s = {{4}}, float16[1] w = {{15360}}> {{ p = Mul(x, x) {} }}"
)
MODELS = {
    "plain": ("float16[4] y", "q = Div(p, w)  y = Sqrt(q)"),
    "also an output": ("float16[4] y, float16[4] p", "y = Sqrt(p)"),
    "one move": ("float16[4] y", "q = Reshape(p, s)  y = Sqrt(q)"),
    "two moves": ("float16[4] y", "q = Reshape(p, s)  r = Transpose(q)  y = Sqrt(r)"),
    "a cast up": ("float[4] y", "q = Cast<to = 1>(p)  y = Sqrt(q)"),
    "a cast down": (
        "float16[4] y",
        "q = Cast<to = 1>(p)  r = Abs(q)  h = Cast<to = 10>(r)  y = Sqrt(h)",
    ),
    "a comparison": ("bool[4] y", "q = Add(p, p)  y = Greater(q, p)"),
    "an op with a body": ("float16[4] y", "q = HardSwish(p)  y = Sqrt(q)"),
    "a constant node": ("float16[4] y", "k = Exp(w)  q = Mul(p, k)  r = Div(q, k)  y = Sqrt(r)"),
    "a branch": (
        "float16[4] y",
        """c = Cast<to = 9>(w)  y = If(c) <
            then_branch = a () => (float16[4] t) { u = Mul(x, x)  t = Sqrt(u) },
            else_branch = b () => (float16[4] e) { e = Neg(p) }>""",
    ),
}
POLICIES = {
    "apart": "rule r { match n  split around n }",
    "host": "rule r { match n  place n on host }",
    "one scope on host": 'rule r { match n  place n on host  scope n as "all" }',
    "two engines": 'engine cpu { backend = "ort" }  rule r { match n: Mul  pin n on ort }',
    "streams": 'rule r { match n: Mul  stream n as "side" }',
}


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("name", MODELS)
def test_the_values_are_stocks(name, policy):
    model = parse_model(SQUARE.format(*MODELS[name]))
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, X)
    with compile_text(model, POLICIES[policy]) as plan:
        assert plan.report()["diagnostics"] == []
        for ours, theirs in zip(plan.run(X).values(), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
        assert verify_values(plan._plan, plan._executor, X).max_error == 0


def test_a_plug_in_sees_float16_and_gets_a_warning(monkeypatch):
    class Engine(Probe):
        def supports(self, node):
            return super().supports(node) if node.op == "Neg" else Support(False)

        def compute(self, kernel, feeds):
            assert [t.dtype for t in kernel.feeds] == [f.dtype.name for f in feeds] == ["float16"]
            return super().compute(kernel, feeds)

    model = SQUARE.format("float16[4] y", "q = Sqrt(p)  y = Neg(q)")
    with compile_text(model, install(monkeypatch, Engine) + POLICIES["apart"]) as plan:
        assert plan.run(X)["y"][0] == -300
        (warning,) = plan.report()["diagnostics"]
        assert warning["message"] == 'the plan cuts through float16 at tensor "q"'


def test_a_local_function_is_not_widened_and_gets_a_warning():
    model = """<ir_version: 10, opset_import: ["" : 21, "my" : 1]>
        g (float16[4] x) => (float16[4] y) { p = my.Square(x)  y = Sqrt(p) }
        <domain: "my", opset_import: ["" : 21]> Square (a) => (b) { b = Mul(a, a) }"""
    with compile_text(model, POLICIES["apart"]) as plan:
        assert "cuts through float16" in plan.report()["diagnostics"][0]["message"]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("name", MODELS)
def test_the_pieces_values_are_stocks(name, policy, tmp_path):
    model = parse_model(SQUARE.format(*MODELS[name]))
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, X)
    with compile_text(model, POLICIES[policy]) as plan:
        write_split(plan._plan, tmp_path)
        reported = [kernel["nodes"] for kernel in plan.report()["kernels"]]
    for enter_bodies in (False, True):
        values = run_pieces(tmp_path, X, enter_bodies=enter_bodies).values()
        for ours, theirs in zip(values, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
    kernels = json.loads((tmp_path / "manifest.json").read_text())["kernels"]
    assert all(kernel["nodes"] in reported for kernel in kernels)
