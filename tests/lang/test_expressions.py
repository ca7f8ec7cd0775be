import re
from itertools import product
from random import Random

import pytest

from gepass.lang.library.display import show
from gepass.lang.tools.query import evaluate_query
from gepass.support.diagnostics import InputError, PlanError
from gepass.targets.onnx.reader import read_onnx_text
from tests.support.language import ask, chain_graph, interpreter_of

MODEL = """
<ir_version: 10, opset_import: ["" : 21]>
g (float[N, 8] x, bool c) => (float[8, N] y) <float top = {6}> {
  [clip] a = Clip(x, "", top)
  [leaky] b = LeakyRelu(a)
  [other] o = Abs(x)
  [if] d = If <then_branch = t () => (float[N, 8] p) { [then] p = Neg(b) },
               else_branch = e () => (float[N, 8] q) { [else] q = Relu(x) }> (c)
  [flip] y = Transpose <perm = [1, 0]> (d)
}
"""
UNKNOWN = "(1 // 0 > 0)"


@pytest.fixture(scope="module")
def interpreter():
    rules = 'let clip = node("clip")  let flip = node("flip")  let x = graph.inputs[0]'
    return interpreter_of(read_onnx_text(MODEL), rules, lambda engine, node: node.op != "Abs")


CASES = r"""
x.shape => [?, 8]
[x.rank, x.elements, x.bytes, x.shape[2], x.shape[-1]] => [2, ?, ?, ?, 8]
[x.producer, x.producer.parent, node("nobody")] => [?, ?, ?]
[1 / 0, 1 % 0, min([]), int("x"), 1e308 ** 2, (-1.0) ** 0.5] => [?, ?, ?, ?, ?, ?]
[sum(x.shape), max(x.shape), sum([]), sum([true, true])] => [?, ?, 0, 2]
[8 in x.shape, 7 in x.shape, 7 not in x.shape, x.shape[0] in [1]] => [true, ?, ?, ?]
[x.shape == [1, 8], x.shape == [1, 9], x.shape != [8], [[1]] == [[1]]] => [?, false, true, true]
[[1, 0] in [[0, 1], [1, 0]], [1, 8] in [x.shape], [1, 2] < [1, 3]] => [true, ?, true]
[1 < x.elements < 5, 2 < 1 < x.elements, 1 < 2 <= 2] => [?, false, true]
[any(d > 4 for d in x.shape), all(d > 4 for d in x.shape)] => [true, ?]
[any([]), all([]), all(d > 9 for d in x.shape)] => [false, true, false]
[d for d in x.shape if d > 4] => ?
any(true for d in [8] + x.shape if d > 4) => ?
1 if x.elements > 0 else 1 => ?
[2 * x.elements ?? 3, x.rank ?? 3, x.elements ?? x.bytes ?? -1] => [6, 2, -1]
[known(x.elements), known(x.shape)] => [false, true]
clip.inputs => [x, ?, top]
[len(clip.inputs), len([t for t in clip.inputs + clip.outputs])] => [3, 3]
[clip.inputs[1], clip.inputs[2], clip.inputs[1:][0]] => [?, top, ?]
clip.outputs[0] in clip.inputs => false
[t.outer for t in clip.inputs] => [?, ?]
[t.value for t in clip.inputs] => [?, 6.0]
x.outermost => x
[flip.attrs.perm, flip.attrs["perm"][::-1], flip.attrs.perm + [2]] => [[1, 0], [0, 1], [1, 0, 2]]
[flip.attrs.absent, flip.attrs.absent ?? 4, max(flip.attrs.perm) + 1] => [?, 4, 2]
["perm" in flip.attrs, flip.attrs.perm == [1, 0], 1 in flip.attrs.perm] => [true, true, true]
0 < node("leaky").attrs.alpha < 0.02 => true
[node("then").parent, node("if").parent] + node("if").body => [if, ?, then, else]
[len(graph.nodes), len(node("then").graph.nodes)] => [7, 1]
downstream([node("leaky")]) => [leaky, if, then, else, flip]
upstream(node("then")) => [clip, leaky, if, then, else]
downstream([x.producer]) => ?
[supports(host, clip), supports(host, node("other"))] => [true, false]
[matches("layer.12", r"\d$"), matches("a", "b")] => [true, false]
[capture("layer.12/x", r"\.(\d+)"), capture("a", "(b)"), capture("a", "(b)?a")] => ["12", ?, ?]
[str(clip), str(host), str([1.5]), str(true)] => ["clip", "host", "[1.5]", "true"]
str(x.elements) => ?
unique([3, 1, 3]) + [abs(-2), min(4, 5), int(2.9), int("7"), len("ab")] => [3, 1, 2, 4, 2, 7, 2]
[a * b for a in (1, 2) for b in [10, 20] if a < 2 or b < 20] => [10, 20, 20]
["ab" * 2, "abc"[-1], "abc"[:2], 'it\'s' + "\u00e9"] => ["abab", "c", "ab", "it'sé"]
[2 ** -1, 2 ** 3 ** 2, -2 ** 2, 1_000] => [0.5, 512, -4, 1000]
[ort.cost < host.cost, clip.engine == ort, clip.marks == []] => [true, true, true]
"""


@pytest.mark.parametrize("case", CASES.strip().splitlines())
def test_value(interpreter, case):
    expression, expected = case.split(" => ")
    assert ask(interpreter, expression) == expected


def test_logic_is_kleenes(interpreter):
    texts, shown = {0: "false", 0.5: UNKNOWN, 1: "true"}, {0: "false", 0.5: "?", 1: "true"}
    for (a, left), (b, right) in product(texts.items(), repeat=2):
        for form in (
            f"{left} and {right}",
            f"all([{left}, {right}])",
            f"all(v for v in [{left}, {right}])",
        ):
            assert ask(interpreter, form) == shown[min(a, b)]
        for form in (
            f"{left} or {right}",
            f"any([{left}, {right}])",
            f"any(v for v in [{left}, {right}])",
        ):
            assert ask(interpreter, form) == shown[max(a, b)]
        assert ask(interpreter, f"not {left}") == shown[1 - a]


def test_arithmetic_is_pythons(interpreter):
    random = Random(0)
    for _ in range(300):
        words = [random.choice(["7", "-3", "2.5", "11"])]
        for _ in range(4):
            words += [
                random.choice(["+", "-", "*", "/", "//", "%"]),
                random.choice(["-2", "5", "0.5"]),
            ]
        text = " ".join(words)
        assert ask(interpreter, text) == str(eval(text))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("flip.attrs.perm > 1", r"`>` cannot take \[1, 0\] \(List\[Int\]\) and 1 \(Int\)"),
        ('node("leaky").attrs.alpha == "x"', "`==` cannot take"),
        ("not flip.attrs.perm[0]", "expected a Bool, but this is 1"),
        ('flip.attrs.perm == ["a", "b"]', 'cannot compare 1 with "a"'),
        ("[v for v in flip.attrs.perm[0]]", "expected a List, but this is 1"),
        ('matches("a", clip.name + "(")', "no regular expression"),
    ],
)
def test_an_attribute_of_the_wrong_type_is_an_error_with_a_span(interpreter, expression, message):
    with pytest.raises(PlanError, match=message) as caught:
        ask(interpreter, expression)
    assert caught.value.diagnostics[0].spans[0].text in expression


def test_a_query_of_a_pattern_is_a_table_with_its_lets(interpreter):
    text = "match a: Clip | Abs let size = a.inputs[-1].elements where size > 0"
    table = evaluate_query(text, interpreter.program, interpreter)
    assert (table.columns, show(table.rows), table.unknown) == (("a", "size"), "[[clip, 1]]", 1)


def test_a_query_is_checked(interpreter):
    with pytest.raises(InputError, match="did you mean `nodes`"):
        ask(interpreter, "graph.nodse")


def test_shown_text_cannot_steer_a_terminal():
    assert show(["\x1b[2J"]) == '["\\x1b[2J"]'


def test_nodes_that_compute_nothing_are_never_seen():
    graph = chain_graph(3)
    graph.nodes[0].compute = graph.nodes[2].compute = False
    interpreter = interpreter_of(graph, "let n = graph.nodes[0]")
    around = "n.producers + n.consumers + n.outputs[0].consumers + upstream(n) + downstream(n)"
    assert ask(interpreter, f'{around} + [n.inputs[0].producer, node("n0")]') == "[n1, n1, ?, ?]"


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize(
    "pattern", ["[[:alpha:]]", "(?:zz){e}", "^a{i}$", "a{,2}b{1}", "a{}", r"\N{DIGIT ONE}", r"\{e"]
)
def test_a_regular_expression_means_what_it_does_in_re(pattern):
    interpreter = interpreter_of(chain_graph(1), "")
    for text in ["a", "a]", "aab", "a{i}", "a{}", "zz{e}", "1"]:
        found = ask(interpreter, f'matches("{text}", r"{pattern}")')
        assert found == str(bool(re.search(pattern, text))).lower(), text
