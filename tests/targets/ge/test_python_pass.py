"""`-o marks.py`: dump, plan, run the pass in a stand-in for GE's hook, and compile again."""

import ast
import re
from pathlib import Path

import pytest

from gepass.targets.ge.read import read_ge
from gepass.targets.ge.schema import ModelDef
from tests.support import ge_hook
from tests.support.ge_compiler import SCOPE, compile_to
from tests.support.ge_graphs import unpack
from tests.support.ge_hook import run_passes
from tests.targets.ge.test_dumps import FUSE
from tests.targets.ge.test_route import LAYER, SHARED, chain, experts, run

PIN = "rule r { match n: ArgMax pin n on aicpu }"
ALL = 'rule all { match n  scope n as "all" with {options: {"stream-fusion": 1}} }'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write_pass(rules, *models):
    Path("rules.ge").write_text(rules)
    dumps = [compile_to(Path(f"dump{n}"), x.save(Path(f"{n}.air"))) for n, x in enumerate(models)]
    return run("rules.ge", *dumps, "-o", "marks.py").stdout, dumps


def marked(dump):
    ops = run_passes("marks.py", dump.model).graph[0].op
    return [op.name for op in ops if SCOPE in op.attr]


@pytest.mark.parametrize("rules", [LAYER + PIN, SHARED + LAYER, ALL])
def test_both_routes_give_the_same_marks_and_ge_builds_them(rules, folder):
    _, [dump] = write_pass(rules, experts())
    report = run("rules.ge", "0.air", "--compiled", dump, "-o", "planned.air", "--json").stdout
    model = run_passes("marks.py", experts().model)
    assert model == ModelDef.FromString(Path("planned.air").read_bytes()) != experts().model
    if rules != SHARED + LAYER:  # A new stream makes the dump stale.
        Path("plan.json").write_text(report)
        Path("marked.air").write_bytes(model.SerializeToString())
        built = compile_to(folder / "again", folder / "marked.air")
        said = run(built, "--diff", "plan.json", "--exit-code").stdout
        assert re.search(r"([23]) of \1 super kernels built as planned", said)


@pytest.mark.parametrize(
    ("name", "rules"),
    [("unet_events", FUSE), ("conv_dynamic", "rule r { match n  pin n on aicpu }")],
)
def test_both_routes_agree_on_the_real_dumps(name, rules, shared, folder):
    """No uncompiled graph is public, so each node stands in under its first original name."""
    dump = unpack(shared, name, folder)
    Path("rules.ge").write_text(rules)
    for output in ("marks.py", "planned.air"):
        run("rules.ge", dump, "-o", output)
    planned, model = ModelDef.FromString(Path("planned.air").read_bytes()), read_ge(dump).source
    for op in (op for each in (planned, model) for graph in each.graph for op in graph.op):
        if "_datadump_original_op_names" in op.attr:
            op.name = next(filter(None, op.attr["_datadump_original_op_names"].list.s), op.name)

    def marks(each):
        names = SCOPE, "_specified_engine_name", "_specified_kernel_lib_name"
        ops = (op for graph in each.graph for op in graph.op)
        return {(op.name, name): op.attr[name].s for op in ops for name in names if name in op.attr}

    assert marks(planned) != marks(model)
    assert marks(run_passes("marks.py", model)) == marks(planned)


def layers(*names, op="Tanh"):
    return chain(*(f"{name} {op}" for name in names))


def test_one_file_holds_several_graphs_and_leaves_the_others_alone(capsys):
    prefill, decode = "abcdefgh", "abcdefyz"
    rules = 'rule r { match n  where n.name in ["a", "b"] or n.name > "w"  scope n as "s" }'
    write_pass(rules, layers(*prefill), layers(*decode))
    assert marked(layers(*prefill)) == ["a", "b"]
    assert marked(layers(*decode)) == ["a", "b", "y", "z"]
    for other in (layers(*"abcijklm"), layers(*prefill, op="Exp"), layers(*prefill, *"ijklmnopq")):
        capsys.readouterr()
        assert marked(other) == []
        assert "nothing marked" in capsys.readouterr().out


def test_it_logs_what_it_marked_and_what_it_did_not_find(capsys):
    write_pass(ALL, layers(*"abcdefgh"))
    assert marked(layers(*"abcdefgz")) == list("abcdefg")
    said = capsys.readouterr().out
    assert "marked 7 of 8 nodes" in said and "did not find 1: 'h'" in said


@pytest.mark.parametrize("broken", ["set_attr", "name"])
def test_it_never_fails_a_compile(broken, monkeypatch, capsys):
    write_pass(ALL, layers(*"abc"))
    failing = property(lambda _: 1 / 0, lambda *_: None)
    monkeypatch.setattr(ge_hook.HookNode, broken, failing)
    assert marked(layers(*"abc")) == []
    assert ("refused" if broken == "set_attr" else "stopped by") in capsys.readouterr().out


def test_names_are_data_and_it_imports_only_ge():
    names = ["'''\"\"\"", "$plans}]", "\\", "模型", "\0"]
    write_pass(ALL, layers(*names))
    assert marked(layers(*names)) == names
    tree = ast.parse(Path("marks.py").read_text("ascii"))
    imports = [n for n in ast.walk(tree) if isinstance(n, ast.Import | ast.ImportFrom)]
    assert [each.module for each in imports] == ["ge.passes"]


def test_it_says_that_a_mark_cannot_be_removed():
    scoped = {name: {SCOPE: "old", "supportSuperKernel": 1} for name in "abc"}
    chain("a Tanh", "b Exp", "c Tanh", **scoped).save(Path("dump.txt"))
    Path("rules.ge").write_text("rule r { match n: Exp  split around n }")
    assert (
        'cannot remove a mark, so 1 node ("b")' in run("rules.ge", "dump.txt", "-o", "m.py").stdout
    )
