"""What is offered at the cursor, mostly in text that does not parse yet."""

import pytest

from gepass.lang.actions import ACTIONS
from gepass.lang.check.settings import SETTINGS
from gepass.lang.library.fields import FIELDS
from gepass.lang.library.functions import FUNCTIONS
from gepass.lang.library.types import ENGINE, GRAPH, KERNEL, NODE, TENSOR

AROUND = """\
param small = 8
engine npu { backend = "ort" }
def tiny(t: Tensor) = t.elements < small
function twice \"""(x) => (y) { y = Add(x, x) }\"""
%s
rule last { match z  fuse z }
"""


@pytest.mark.parametrize(
    "text, type",
    [
        ("rule r {\n  match n\n  where n.‸\n  fuse n\n}", NODE),
        ("rule r {\n  match n\n  where n.inp‸", NODE),
        ("rule r { match n  where n.inputs[0].‸", TENSOR),
        ("rule r {\n  match n\n  where (len([n.engine.‸\n  fuse n\n}", ENGINE),
        ("rule r {\n  match n\n  where all(t.‸ for t in n.inputs)\n  fuse n\n}", TENSOR),
        ("rule r {\n  match n\n  where any(p.‸ for t in n.inputs for p in t.consumers", NODE),
        ("rule r {\n  match n\n  where n.op ==\n  let t = n.outputs[0]\n  where t.‸\n}", TENSOR),
        ("rule r {\n  match n\n  where n.static && $ n.‸\n}", NODE),
        ('rule r "中文😀" { match kernel k  where 1 if k.‸ }', KERNEL),
        ("rule r {\n  match n\n  replace n by twice(n.‸\n}", NODE),
        ("rule r {\n  match n\n  place n.‸\n}", NODE),
        ("def f(t: Tensor) = t.producer.‸", NODE),
        ("let g = graph.‸", GRAPH),
        ('test "t" {\n  graph "m.onnx"\n  expect node("a").kernel.‸', KERNEL),
    ],
)
async def test_fields_by_type(editor, text, type):
    assert list(await editor.type(AROUND % text).completions()) == list(FIELDS[type])


@pytest.mark.parametrize(
    "text, offered, withheld",
    [
        ("‸", "rule def function import engine", "where n len"),
        ("rule r {\n  ‸\n}", f"match priority optional {' '.join(ACTIONS)}", "rule small"),
        ("rule r {\n  match n\n  wh‸", "where let", "rule"),
        ("rule r { match ‸", "kernel", "Conv small"),
        ("rule r { match n  place n ‸ }", "on", "as npu"),
        ("rule r { match n  replace n ‸ }", "by", "on"),
        ("rule r { match n  split ‸ }", "before after around", "n"),
        ("rule r { match n  where ‸", f"n small tiny graph not {' '.join(FUNCTIONS)}", "z twice"),
        ("rule r { match a -> b  let c = 1  where ‸  let d = 1 }", "a b c", "d"),
        ("rule r { match n  where all(t.‸", "dtype op", "n"),
        ("rule r { match n  where n.static ‸ }", "and or fuse", "n"),
        ("rule r { match n: ‸", "Conv LayerNormalization", "n where"),
        ("rule r { match n: Conv | Ge‸ -> m  fuse n }", "Gemm", "n"),
        ('rule r { match n  where n.op in ["Add", "‸', "Mul", "n"),
        ("rule r { match n  set n.‸", "attrs", "op"),
        ("rule r { match n: Gemm  set n.attrs.‸", "alpha", "attrs"),
        ("rule r { match n: Softmax  where n.attrs.‸", "axis", "strides op"),
        ('rule r { match n: Conv  where "‸" in n.attrs }', "strides", "axis"),
        ("rule r { match n  replace n by ‸ }", "twice", "tiny n len"),
        ("rule r { match n  replace n by tw‸(n.inputs[0]) }", "twice", "tiny"),
        ("rule r { match n  fuse n with {strict: 'abort', ‸", "max_nodes", "strict tolerance"),
        ("rule r { match n  replace n by twice(n) with {‸} }", "tolerance", "max_nodes"),
        ("engine e { ‸ }", " ".join(SETTINGS), "n small"),
        ('engine e { backend = "‸" }', "ort openvino", "npu"),
        ('engine e { backend = "ort", options = {‸', "provider", "cost"),
        ('engine e { ops = "‸', "npu.csv", "lib.ge"),
        ('import "‸"', "lib.ge gepass:rewrites/gelu.ge", "npu.csv"),
        ("def f(x: List[‸", "Tensor Int", "small"),
        ('test "t" { graph "m.onnx" with {‸', "small", "tiny"),
        ('function f """(x) => (y) { y = Si‸ }"""', "Sigmoid", "small"),
    ],
)
async def test_what_fits_there(editor, text, offered, withheld):
    editor.save("lib.ge", "")
    editor.save("npu.csv", "op\n")
    found = set(await editor.type(AROUND % text).completions())
    assert set(offered.split()) - found == set() == found & set(withheld.split())


@pytest.mark.parametrize("text", ["# n.‸", "let x = 1.‸", "let x = 12‸", 'rule r "a ‸" {'])
async def test_nothing_fits(editor, text):
    assert await editor.type(text).completions() == {}


async def test_engines_come_first_where_one_is_wanted(editor):
    found = await editor.type(AROUND % "rule r {\n  match n\n  forbid n on ‸\n}").completions()
    ranked = sorted(found, key=lambda label: found[label].sort_text)
    assert ranked[0] == "npu" and ranked.index("host") < ranked.index("n")


async def test_an_item_replaces_the_word_and_has_its_type(editor):
    editor.type('let x = "😀" + graph.na‸m + "!"')
    item = (await editor.completions())["name"]
    assert editor.edited([item.text_edit]) == 'let x = "😀" + graph.name + "!"'
    assert item.detail == "Graph.name: Str"
