"""Each `replace` is run against what it replaces."""

import pytest

from gepass.verify import rewrites
from tests.support.policies import Outcome, failure

GUARDED = """g (float[N, S] x, float[N, S] mask) => (float[N, S] y) <float zero = {0}> {
  [add] masked = Add(x, mask)  [soft] p = Softmax(masked)  [nan] bad = IsNaN(p)
  [pick] y = Where(bad, zero, p)
}"""
TANH_GELU = 'y = Gelu<approximate = "tanh">(x)'


def one(node, dtype="float", shape="N, 8"):
    return f"g ({dtype}[{shape}] x) => ({dtype}[{shape}] y) {{ [n] y = {node} }}"


def replacing(body, options="", nodes="graph.nodes", arguments="graph.inputs[0]", inputs="x"):
    return f'''function f """({inputs}) => (y) {{ {body} }}"""
    rule mine {{ replace {nodes} by f({arguments}) {options} }}'''


@pytest.mark.parametrize(
    ("model", "body", "sample"),
    [
        (one("Relu(x)"), "y = Abs(x)", "ordinary values"),
        (one("Gelu(x)"), TANH_GELU, "ordinary values"),
        (
            one("Softplus(x)"),
            "e = Exp(x)  one = Constant<value_float = 1.0>()  s = Add(e, one)  y = Log(s)",
            "values",
        ),
        (one("Transpose(x)", shape="N, N"), "y = Identity(x)", "ordinary values"),
        (one("Sign(x)"), "a = Abs(x)  y = Div(x, a)", "round values"),
        (one("Abs(x)", "int32"), "y = Identity(x)", "tiny values"),
        (one("Sign(x)", shape=""), "a = Abs(x)  y = Div(x, a)", "round values"),
    ],
)
def test_a_difference_is_an_error_that_shows_the_rule(model, body, sample):
    said = failure(model.replace("[]", ""), replacing(body))
    assert 'the rule `mine` changes the model: `f` differs from "n"' in said
    assert "replace graph.nodes by f(" in said
    assert f'{sample}, "y" differs' in said


@pytest.mark.parametrize(
    ("rules", "sample"),
    [
        (
            replacing(
                "m = Add(x, k)  y = Softmax(m)",
                "",
                "graph.nodes",
                "graph.inputs[0], graph.inputs[1]",
                "x, k",
            ),
            "a fully masked row",
        ),
        (
            replacing("y = Softmax(x)", "", "graph.nodes[1:]", 'node("soft").inputs[0]'),
            "a fully masked row",
        ),
        (replacing("y = Identity(x)", "", "graph.nodes[2:]", 'node("nan").inputs[0]'), "a NaN"),
    ],
)
def test_the_nan_guard_cannot_just_be_dropped(rules, sample):
    assert f"on {sample}" in failure(GUARDED, rules)


def test_a_tolerance_admits_an_approximation_and_the_report_says_so():
    assert "add `with {tolerance: 0.001}`" in failure(one("Gelu(x)"), replacing(TANH_GELU))
    assert "differs" in failure(one("Gelu(x)"), replacing(TANH_GELU, "with {tolerance: 1e-4}"))
    outcome = Outcome(one("Gelu(x)"), replacing(TANH_GELU, "with {tolerance: 1e-3}"))
    (entry,) = outcome.report["rewrites"]
    assert entry["tolerance"] == 1e-3
    assert 4e-4 < entry["difference"] < 5e-4
    assert "the rule `mine` approximates in 1 place" in outcome.messages[0]


def test_rounding_is_no_difference():
    model = "g (float[4, 2048] x, float[2048, 64] w) => (float[4, 64] y) { y = MatMul(x, w) }"
    body = """a, b = Split<axis = 1, num_outputs = 2>(x)  c, d = Split<num_outputs = 2>(w)
    p = MatMul(a, c)  q = MatMul(b, d)  y = Add(q, p)"""
    rules = replacing(body, arguments="graph.inputs[0], graph.inputs[1]", inputs="x, w")
    assert Outcome(model, rules).messages == []


def test_an_open_size_is_sampled_at_what_the_weights_ask_for():
    model = """g (float[N, K] x) => (float[N, 1] y) <float[7, 1] w = {1, 2, 3, 4, 5, 6, 7}> {
      y = Gemm(x, w) }"""
    rules = replacing(
        "y = MatMul(x, w)",
        arguments="graph.nodes[0].inputs[0], graph.nodes[0].inputs[1]",
        inputs="x, w",
    )
    assert Outcome(model, rules).messages == []


def test_each_distinct_replacement_is_run_once(monkeypatch):
    runs, compare_forms = [], rewrites.compare_forms
    monkeypatch.setattr(rewrites, "compare_forms", lambda *a: runs.append(a) or compare_forms(*a))
    model = """g (float[N] x) => (float[N] y) <float p = {2}, float q = {2}, float r = {%s}> {
      a = Pow(x, p)  b = Pow(a, q)  [last] y = Pow(b, r) }"""
    rules = '''function f """(x) => (y) { y = Mul(x, x) }"""
    rule r { match n  replace n by f(n.inputs[0]) }'''
    assert Outcome(model % 2, rules).counts["r"] == (3, 3, 0)
    assert len(runs) == 1
    assert '`f` differs from "last"' in failure(model % 3, rules)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("acme.Magic(x)", "the original cannot run here"),
        ("RandomNormalLike(x)", "the original draws random"),
    ],
)
def test_what_cannot_run_here_is_unchecked(node, reason):
    model = '<ir_version: 10, opset_import: ["" : 21, "acme" : 1]>' + one(node)
    outcome = Outcome(model, replacing("y = Relu(x)"))
    assert outcome.messages[0].startswith(f'the rule `mine` is unchecked at "n": {reason}')
    assert outcome.report["diagnostics"][0]["severity"] == "warning"
    assert outcome.report["rewrites"][0]["difference"] is None
