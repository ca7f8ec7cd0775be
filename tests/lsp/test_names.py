"""Hover, definitions, renaming and formatting."""

import pytest
from pygls.exceptions import JsonRpcException

from gepass.lang.check.actions import OPTIONS
from gepass.lang.check.settings import SETTINGS
from gepass.lang.library.fields import FIELDS
from gepass.lang.library.functions import FUNCTIONS
from gepass.lang.syntax.tables import lark_parser
from gepass.lsp import reference

LIBRARY = """\
# In elements.
param small = 8
engine npu { backend = "ort" }
def tiny(t: Tensor) = t.elements < small
function twice \"""(x) => (y) { y = Add(x, x) }\"""
"""
USER = """\
import "lib.ge"
rule r "中文😀" {
  match a: Softmax -> n, b -> n
  let limit = 2
  where all(tiny(n) for n in n.inputs) and n.index < small * limit  # small
  place n, a on npu
}
rule s { match n  replace n by twice(n.inputs[0]) with {tolerance: 0.1} }
test "t" { graph "m.onnx" with {"small": 4}  expect true }
"""


def at(marked, text=USER):
    """`text`, with the cursor where `marked` has it."""
    assert marked.replace("‸", "") in text
    return text.replace(marked.replace("‸", ""), marked, 1)


@pytest.fixture(autouse=True)
def library(request):
    if "editor" in request.fixturenames:
        request.getfixturevalue("editor").save("lib.ge", LIBRARY)


@pytest.mark.parametrize(
    "marked, parts",
    [
        ("n.in‸dex", ["Node.index: Int", "position in the file"]),
        ("‸all(", ["all(List[Bool]): Bool", "What Python's do"]),
        ("ti‸ny", ["def tiny(t: Tensor): Bool"]),
        ("tiny(‸n)", ["n: Tensor"]),
        ("in ‸n.inputs", ["n: Node"]),
        ("* li‸mit", ["limit: Int"]),
        ("< sm‸all", ["# In elements.\nparam small: Int = 8"]),
        ("on np‸u", ['backend = "ort"']),
        ("tw‸ice", ["Add(x, x)"]),
        ("mat‸ch", ["`a -> b`: b reads an output of a"]),
        ("te‸st", ["runs each `test` block"]),
        ("‸place", ["`place ns on e`: A preference"]),
        ("repl‸ace", ["Put a `function` in the place"]),
        ("Soft‸max", ["normalized exponential", "axis"]),
        ("toler‸ance", ["tolerance: Float"]),
    ],
)
async def test_hover(editor, marked, parts):
    shown = await editor.type(at(marked)).hover()
    assert [part for part in parts if part not in shown] == []


async def test_a_comment_has_no_hover(editor):
    assert await editor.type(at("# sm‸all")).hover() is None


def test_the_reference_speaks_of_every_word():
    keys = [(k, table is SETTINGS) for table in (SETTINGS, *OPTIONS.values()) for k in table]
    fields = [(owner, name) for owner in FIELDS for name in FIELDS[owner]]
    words = {each.pattern.value for each in lark_parser().terminals} - {"gepass"}
    assert [w for w in words if w.isidentifier() and not reference.about_keyword(w)] == []
    assert [name for name in FUNCTIONS if not reference.about_function(name)] == []
    assert [key for key in keys if not reference.about_key(*key)] == []
    assert [f"{o}.{name}" for o, name in fields if not reference.about_field(o, name)] == []


@pytest.mark.parametrize(
    "marked, place",
    [
        ("ti‸ny", ("lib.ge", 3, "tiny")),
        ("on np‸u", ("lib.ge", 2, "npu")),
        ("tw‸ice", ("lib.ge", 4, "twice")),
        ('"sm‸all"', ("lib.ge", 1, "small")),
        ("li‸b.ge", ("lib.ge", 0, "")),
        ("tiny(‸n)", ("a.ge", 4, "n")),
        ("place ‸n", ("a.ge", 2, "n")),
        ("* li‸mit", ("a.ge", 3, "limit")),
    ],
)
async def test_definition(editor, marked, place):
    assert await editor.type(at(marked)).definitions() == [place]


async def test_definition_in_an_unsaved_and_in_a_shipped_file(editor):
    editor.type("\n\n" + LIBRARY, "lib.ge")
    assert await editor.type(at("ti‸ny")).definitions() == [("lib.ge", 5, "tiny")]
    editor.type('import "gepass:rewrites/gelu.ge"\ndef f(n: Node) = uses_‸tanh(n)')
    assert [(file, name) for file, _, name in await editor.definitions()] == [
        ("gelu.ge", "uses_tanh")
    ]


async def test_renaming_reaches_files_that_are_not_open(editor):
    editor.save("a.ge", USER)
    editor.save("other.ge", "param small = 1\nlet x = small")
    editor.type(at("param sm‸all", LIBRARY), "lib.ge")
    assert [place[:2] for place in await editor.references()] == [
        ("a.ge", 4),
        ("a.ge", 8),
        ("lib.ge", 3),
    ]
    assert await editor.renamed("很小") == {
        "lib.ge": LIBRARY.replace("small", "很小"),
        "a.ge": USER.replace("small", "很小").replace("# 很小", "# small"),
    }


@pytest.mark.parametrize(
    "marked, old", [("on np‸u", "npu"), ("tw‸ice", "twice"), ("ti‸ny", "tiny")]
)
async def test_renaming_from_a_use(editor, marked, old):
    assert await editor.type(at(marked)).renamed("other") == {
        "lib.ge": LIBRARY.replace(old, "other"),
        "a.ge": USER.replace(f" {old}", " other").replace(f"({old}", "(other"),
    }


async def test_renaming_a_local_name_leaves_its_namesakes(editor):
    expected = USER.replace("-> n", "-> m").replace("place n, a", "place m, a")
    expected = expected.replace("in n.inputs) and n.", "in m.inputs) and m.")
    assert await editor.type(at("place ‸n")).renamed("m") == {"a.ge": expected}


@pytest.mark.parametrize(
    "text, new, reason",
    [
        (at("* li‸mit"), "small", "one name would hide the other"),
        (at("place ‸n"), "N", "cannot start with a capital"),
        (at("ti‸ny"), "all", "would leave a mistake"),
        (at("ti‸ny"), "not", "cannot be a name"),
        (at("ti‸ny"), "a b", "cannot be a name"),
        (at("ti‸ny") + "let x = tiny(", "wee", "first mend the syntax at a.ge:10"),
        ("rule r { match n  pin n on ho‸st }", "cpu", "is built in"),
        ('import "gepass:rewrites/gelu.ge"\ndef f(n: Node) = uses_‸tanh(n)', "g", "ships with"),
        ('param ‸p = 1\nengine e { backend = "ort", ops = "e.csv" }', "q", "at e.csv:2"),
    ],
    ids=lambda value: value[-20:],
)
async def test_a_renaming_that_would_change_the_meaning_is_refused(editor, text, new, reason):
    editor.save("e.csv", "op,where\nAdd,n.index > p\n")
    with pytest.raises(JsonRpcException, match=reason):
        await editor.type(text).renamed(new)


async def test_a_new_name_may_not_hide_a_built_in_from_an_importer(editor):
    editor.save("b.ge", 'import "a.ge"\nlet x = abs(-1)')
    with pytest.raises(JsonRpcException, match="would hide the other"):
        await editor.type("def ‸f(x: Int) = x").renamed("abs")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
async def test_formatting(editor, end):
    editor.type(f'rule r{{match n   # 😀{end}warn "😀"+n.name}}')
    expected = 'rule r {\n  match n   # 😀\n  warn "😀" + n.name\n}\n'
    assert await editor.formatted() == expected.replace("\n", end)


async def test_text_that_does_not_parse_is_not_formatted(editor):
    assert await editor.type("rule   r {").formatted() == "rule   r {"
