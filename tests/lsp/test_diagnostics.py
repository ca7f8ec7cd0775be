"""Mistakes in unsaved text, and their quick fixes."""

import ast
import re
from pathlib import Path

import pytest
from lsprotocol import types

from gepass.support.diagnostics import InputError
from tests.support.editor import SERVER, Editor, initialize
from tests.support.rules import load_program

WRONG = "rule wrong {\n  match n\n  where n.opp == 1\n  fuse n\n}\n"
AFTER_WIDE_TEXT = '# 注释\u2028\x0c\nrule r "中文😀" { match n  warn "😀𠀀" + n.nmae }\n'


async def test_they_follow_the_unsaved_text(editor):
    editor.save("a.ge", "this is not what the editor has")
    (found,) = await editor.type(WRONG).diagnostics()
    assert found.message == "a Node has no field `opp`\nhint: did you mean `op`?"
    assert found.code == "unknown-name"
    assert (editor.under(found.range), found.severity) == ("opp", types.DiagnosticSeverity.Error)
    assert await editor.type(WRONG.replace("opp", "index")).diagnostics() == []


async def test_a_buffer_without_a_file_is_checked(editor):
    editor.save("lib.ge", "param small = 8")
    editor.type('import "lib.ge"\nlet x = small + larg', "untitled:Untitled-1")
    assert await editor.underlined() == ["larg"]


async def test_they_are_those_of_the_check_command(editor):
    for path in sorted(Path(__file__).parents[1].glob("lang/fail/*.ge"))[::4]:
        with pytest.raises(InputError) as raised:
            load_program([path])
        shown = await editor.type(path.read_text("utf-8"), path.as_uri()).diagnostics()
        errors = [each for each in shown if each.severity != types.DiagnosticSeverity.Warning]
        for expected, found in zip(raised.value.diagnostics, errors, strict=True):
            assert expected.message in found.message and expected.code == found.code
        editor.close_all()


@pytest.mark.parametrize(
    "broken",
    [
        "rule a {\n  match n\n  where n.\n  fuse n\n}\n",
        "rule a {\n  match n\n  where (n.static\n  fuse n\n",
        'rule a {\n  match n\n  warn "open\n}\n',
        "rule {",
        "rule a { match n: ",
        'function f """(x) => (y) {',
        "def f(",
    ],
)
async def test_a_syntax_error_hides_nothing_in_another_rule(editor, broken):
    found = await editor.type(f"{WRONG}{broken}\n{WRONG.replace('wrong', 'next')}").underlined()
    assert found.count("opp") == 2 and len(found) > 2


@pytest.mark.parametrize(
    "text", [AFTER_WIDE_TEXT, "\ufeff" + AFTER_WIDE_TEXT.replace("\n", "\r\n")]
)
async def test_positions_after_wide_characters(editor, text):
    assert await editor.type(text).underlined() == ["nmae"]
    assert await editor.fixed() == [text.replace("nmae", "name")]
    assert "Node.name: Str" in await editor.type(text.replace("nmae", "n‸ame")).hover()


async def test_neovim_counts_bytes(tmp_path):
    client = await SERVER.start()
    await initialize(client, tmp_path, "neovim", "utf-8", settings=[])
    editor = Editor(client, tmp_path, "utf-8")
    underlined = await editor.type(AFTER_WIDE_TEXT).underlined()
    hover = await editor.type(AFTER_WIDE_TEXT.replace("n.nmae", "‸n.name")).hover()
    await client.shutdown_session()
    await client.stop()
    assert (underlined, "n: Node" in hover, client.messages) == (["nmae"], True, [])


async def test_a_warning_shows_beside_errors(editor):
    found = await editor.type('def f(t: Tensor) = t.dtype == "fp16"\nlet x = y').diagnostics()
    assert [each.severity.name for each in found] == ["Error", "Warning"]


async def test_an_edit_of_an_import_reaches_the_importer(editor):
    editor.save("lib.ge", "param small = 8")
    assert await editor.type('import "lib.ge"\nlet x = small').diagnostics() == []
    editor.type("param tiny = 8", "lib.ge")
    assert await editor.underlined("a.ge") == ["small"]
    editor.type("\nparam small = nothing", "lib.ge")
    (found,) = await editor.diagnostics("a.ge")
    assert found.message.startswith("lib.ge:2: there is no name `nothing`")
    assert await editor.underlined("a.ge") == ['"lib.ge"']


async def test_an_op_tables_mistake_shows_at_its_setting_until_it_is_mended(editor):
    editor.save("npu.csv", "op,where\nAdd,\nMul,n.statik\n")
    (found,) = await editor.type('engine npu { backend = "ort", ops = "npu.csv" }').diagnostics()
    assert editor.under(found.range) == '"npu.csv"' and found.message.startswith("npu.csv:3: ")
    row = found.related_information[0].location
    assert editor.under(row.range, row.uri) == "Mul,n.statik\n"
    editor.save("npu.csv", "op\nAdd\n")
    change = types.FileEvent(row.uri, types.FileChangeType.Changed)
    editor.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([change]))
    assert await editor.diagnostics() == []


async def test_the_settings_rules_declare_engines(editor):
    editor.save("engines.ge", 'engine npu { backend = "ort" }')
    assert await editor.type("rule r { match n  pin n on npu }").underlined() == ["npu"]
    editor.configure(rules=["engines.ge"])
    assert await editor.diagnostics() == []


@pytest.mark.parametrize(
    "text", ["\0", "#" * 1_100_000, "let x = " + "[" * 5000 + "]" * 5000], ids=len
)
async def test_refused_text_gets_a_message(editor, text):
    assert await editor.type(text + "‸").diagnostics()
    assert await editor.hover() is None
    assert await editor.definitions() == []


def rule(clause):
    return f"rule r {{\n  match n\n  {clause}\n  fuse n\n}}\n"


FIXES = [
    ("where n.statik", "where n.static"),
    ("where n.op_type == 'A'", "where n.op == 'A'"),
    ("whree n.static", "where n.static"),
    ("where True", "where true"),
    ("where n.static&&n.static", "where n.static and n.static"),
    ("where n.static || n.static", "where n.static or n.static"),
    ("where !n.static", "where not n.static"),
    ("where n.index = 1", "where n.index == 1"),
    ("where n.index is not 1", "where n.index != 1"),
    ("where n.index ≥ 1", "where n.index >= 1"),
    ("where n.op == “Add”", 'where n.op == "Add"'),
    ("where n.static;", "where n.static"),
    ("// a note", "# a note"),
    ("where n.op == Softmax", 'where n.op == "Softmax"'),
    ("where n.rank == 1", "where n.outputs[0].rank == 1"),
    ("where n.inputs.length == 1", "where len(n.inputs) == 1"),
    ("where n.inputs[0].dtype == 'fp16'", 'where n.inputs[0].dtype == "float16"'),
    ("where n.op == ['A', 'B']", "where n.op in ['A', 'B']"),
    ('where matches(n.name, "\\d")', 'where matches(n.name, r"\\d")'),
    ('place n on "host"', "place n on host"),
    ("place n to host", "place n on host"),
    ("place n on hots", "place n on host"),
    ("fuse n.inputs[0]", "fuse n.inputs[0].producer"),
    ("fuse n with {max_node: 2}", "fuse n with {max_nodes: 2}"),
    ("warn n.index", "warn str(n.index)"),
    ("where (n.op)!=['!=', 'B']", "where (n.op) not in ['!=', 'B']"),
    ("where n.engine in ['host', 'ort']", "where n.engine in [host, ort]"),
]


@pytest.mark.parametrize(
    "wrong, right",
    [
        *((rule(wrong), rule(right)) for wrong, right in FIXES),
        ('import "gepass:host_shape.ge"', 'import "gepass:host_shapes.ge"'),
        ('engine e { backend = "orrt" }', 'engine e { backend = "ort" }'),
        ("engine xyz { cost = 2 }", 'engine xyz { backend = "ort" cost = 2 }'),
        ("rule r { match a => b  fuse a }", "rule r { match a -> b  fuse a }"),
        (
            "# Why.\nrule r { match n  pin n on tpu9 }",
            'engine tpu9 { backend = "ort" }\n\n# Why.\nrule r { match n  pin n on tpu9 }',
        ),
    ],
)
async def test_a_hint_becomes_a_fix(editor, wrong, right):
    assert await editor.type(wrong).fixed() == [right]
    assert await editor.type(right).diagnostics() == []


@pytest.mark.parametrize("clause", ["where n.index", 'where n == "Add"'])
async def test_advice_is_no_fix(editor, clause):
    assert await editor.type(rule(clause)).fixed() == []


def test_each_diagnostic_has_a_code_that_the_manual_lists():
    root = Path(__file__).parents[2]
    manual = (root / "docs/editors.md").read_text("utf-8").partition("## Codes")[2]
    codes = set()
    for path in root.glob("gepass/**/*.py"):
        text = path.read_text("utf-8")
        codes.update(re.findall(r'(?:code ?= ?|\b_?error\(\s*|problems\.warn\()"([a-z-]+)"', text))
        for call in ast.walk(ast.parse(text)) if "Diagnostic(" in text else ():
            if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "Diagnostic":
                assert "code" in [each.arg for each in call.keywords], f"{path}:{call.lineno}"
    assert "unknown-name" in codes
    assert [code for code in codes if f"`{code}`" not in manual] == []
