"""Compile, plan on the dump, write the uncompiled graph, compile again, and compare."""

import io
import json
import random
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest import mock

import pytest

import gepass
from gepass.cli import main
from gepass.support.diagnostics import InputError
from gepass.targets.ge.read import read_ge
from tests.support.ge_compiler import LABEL, SCOPE, compile_to
from tests.support.ge_graphs import Dump, cores

LAYER = """rule layer {
  match n
  where any(matches(name, "^moe/") for name in n.original_names)
  scope n as "moe"
}
"""
SHARED = """rule shared {
  match n
  where matches(n.name, "^shared/")
  stream n as "shared"
  set n.attrs._op_aicore_num = 8
}
"""
ORIGINALS = "_datadump_original_op_names"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def chain(*ops, **attrs):
    """From `"name Type"` pairs."""
    dump, last = Dump().data("x"), "x"
    for name, op in map(str.split, ops):
        dump, last = dump.node(name, op, last, **attrs.get(name, {})), name
    return dump.output(last)


def experts():
    dump = Dump().data("x").node("moe/norm", "RmsNorm", "x")
    dump.node("shared/up", "MatMul", "moe/norm").node("shared/act", "Relu", "shared/up")
    dump.node("moe/gate", "Softmax", "moe/norm").node("moe/top", "TopK", "moe/gate")
    dump.node("moe/up", "MatMul", "moe/top").node("moe/act", "Relu", "moe/up")
    dump.node("moe/same", "Identity", "moe/act").node("moe/add", "Add", "moe/same", "shared/act")
    return dump.node("best", "ArgMax", "moe/add").output("best")


def run(*arguments, status=0):
    out, err = io.StringIO(), io.StringIO()
    argv = mock.patch("sys.argv", ["gepass", "run", *map(str, arguments)])
    with argv, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stopped:
        main()
    assert stopped.value.code == status, err.getvalue()
    return SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())


def plan(folder, model, dump, rules, output="planned.air"):
    """The report, which is also saved as plan.json."""
    (folder / "rules.ge").write_text(rules)
    text = run("rules.ge", model, "--compiled", dump, "-o", output, "--json").stdout
    (folder / "plan.json").write_text(text)
    return json.loads(text)


def marks(folder, name=SCOPE, path="planned.air"):
    nodes = read_ge(folder / path).compute_nodes()
    return {node.name: node.attrs[name] for node in nodes if name in node.attrs}


def said(report, severity):
    return "\n".join(d["message"] for d in report["diagnostics"] if d["severity"] == severity)


def fused(report):
    return sorted(k["nodes"] for k in report["kernels"] if k["scope"] is not None)


@pytest.mark.parametrize("own_dumps", [True, False])
def test_the_whole_loop(own_dumps, folder):
    model = experts().save(folder / "model.air")
    report = plan(folder, model, compile_to(folder / "1", model), SHARED, "labelled.air")
    assert "another compile is needed" in said(report, "note")
    assert marks(folder, LABEL, "labelled.air") == {"shared/up": "shared", "shared/act": "shared"}

    rules = SHARED + LAYER + cores(24, 48) + "rule r { match n: ArgMax pin n on aicpu }"
    report = plan(folder, model, compile_to(folder / "2", folder / "labelled.air"), rules)
    assert "stale" not in said(report, "note")
    assert 'in the graph only: 1 node ("moe/same")' in said(report, "note")
    assert not said(report, "warning")
    assert marks(folder) == {
        **dict.fromkeys(["moe/norm", "moe/gate"], "moe_0"),
        **dict.fromkeys(["moe/up", "moe/act", "moe/add"], "moe_1"),
        "moe/top": "moe",
    }
    assert marks(folder, "_specified_engine_name") == {"best": "DNN_VM_AICPU_ASCEND"}

    build = compile_to(folder / "3", folder / "planned.air", own_dumps)
    result = run(build, "--diff", "plan.json", "--json")
    assert fused(json.loads(result.stdout)) == fused(report)
    assert "2 of 2 super kernels built as planned" in result.stderr
    assert "Moved" not in result.stderr


@pytest.mark.parametrize("seed", range(12))
def test_ge_builds_what_was_planned(seed, folder):
    rng = random.Random(seed)
    kinds = ["MatMul", "Relu", "MatMul", "Relu", "Softmax", "TopK", "Identity", "Add", "Conv2D"]
    ops = [f"{rng.choice(['moe/'] * 5 + [''])}n{at} {rng.choice(kinds)}" for at in range(24)]
    model = chain(*ops).save(folder / "model.air")
    rules = LAYER.replace('"moe"', f'"moe" with {{max_nodes: {rng.randint(2, 6)}}}')
    report = plan(folder, model, compile_to(folder / "1", model), rules)
    built = json.loads(run(compile_to(folder / "2", folder / "planned.air"), "--json").stdout)
    assert fused(built) == fused(report) != []


@pytest.mark.parametrize("own_dumps", [True, False])
def test_what_ge_built_otherwise_or_not_at_all_is_named(own_dumps, folder):
    model = chain("a Add", "b Conv2D", "c Add", "d Add", "t TopK", "e Add", "u TopK", "f Add")
    path = model.save(folder / "model.air")
    report = plan(folder, path, compile_to(folder / "1", path), 'rule r { match n scope n as "s" }')
    assert '"trans_TransData_0") cannot be written' in said(report, "warning")

    planned = read_ge(folder / "planned.air").source
    del next(op for op in planned.graph[0].op if op.name == "e").attr[SCOPE]
    (folder / "planned.air").write_bytes(planned.SerializeToString())
    build = compile_to(folder / "2", folder / "planned.air", own_dumps)
    text = run(build, "--diff", "plan.json").stdout.partition("1 of 3 super kernels built as")[2]
    otherwise, _, missing = text.partition("Not built")
    assert "planned: a, b, trans_TransData_0, c, d" in otherwise
    assert ("built: c, d" if own_dumps else "built: c, ..., d") in otherwise
    assert missing.split() == ["aicore_2", "scope", "s", "e"]
    assert {k["scope"] for k in json.loads(run(build, "--json").stdout)["kernels"]} == {
        *("s_0", "s_2", None)
    }
    assert "0 of 3 super kernels" in run(folder / "1" / build.name, "--diff", "plan.json").stdout


def test_a_built_kernel_has_its_ends_or_all_its_members(folder):
    model = chain("a Add", "b Mul", "c Neg", **{name: {SCOPE: "s"} for name in "abc"})
    build = compile_to(folder / "1", model.save(folder / "model.air"))
    (kernel,) = json.loads(run(build, "--json").stdout)["kernels"]
    assert (kernel["scope"], kernel["nodes"]) == ("s", ["a", "b", "c"])
    run(build, "-o", "copy.air")
    assert read_ge(folder / "copy.air").source == read_ge(build).source

    next(build.parent.glob("*sub_graph0.txt")).write_text("graph {")
    report = json.loads(run(build, "--json").stdout)
    assert "own dump is skipped" in said(report, "warning")
    ends = {"node": "sk_s_start_a_end_c", "first": "a", "last": "c", "complete": False}
    assert report["kernels"][0]["built"] == ends


def test_names_that_hold_the_separators(folder):
    model = chain("to_end_a Add", "b Add", "from_start_c Add").save(folder / "model.air")
    plan(folder, model, compile_to(folder / "1", model), 'rule r { match n scope n as "s" }')
    build = compile_to(folder / "2", folder / "planned.air", own_dumps=False)
    assert "1 of 1 super kernel built as planned" in run(build, "--diff", "plan.json").stdout


def test_a_cut_between_ops_that_ge_fused_is_said(folder):
    model = chain("p Add", "q Add", "r Add").save(folder / "model.air")
    dump = Dump().data("x").op("A", "x", **{ORIGINALS: ["p", "q"]})
    dump.op("B", "A", **{ORIGINALS: ["q", "r"]}).save(folder / "dump.txt")
    report = plan(
        folder, model, "dump.txt", 'rule r { match n scope n as "s" with {max_nodes: 1} }'
    )
    assert marks(folder) == {"p": "s_0", "q": "s_0", "r": "s_1"}
    assert 'a cut separates ops that GE had fused into "B"' in said(report, "warning")


def test_the_graphs_own_marks_and_pins_stay(folder):
    pin = {"_specified_engine_name": "DNN_VM_CUSTOM", "_specified_kernel_lib_name": "x"}
    plain = chain("a Add", "b Add", "c Add").save(folder / "plain.air")
    model = chain("a Add", "b Add", "c Add", a={SCOPE: "s_0"} | pin).save(folder / "model.air")
    dump = compile_to(folder / "1", plain)
    assert "the marks are kept" in said(plan(folder, model, dump, ""), "note")
    assert (folder / "planned.air").read_bytes() == model.read_bytes()

    rules = """rule r { match n where n.name != "a" scope n as "s" with {max_nodes: 1} }
    rule p { match n where n.name == "a" pin n on aicpu }"""
    assert "pins that elsewhere" in said(plan(folder, model, dump, rules), "warning")
    assert marks(folder) == {"a": "s_0", "b": "s_1", "c": "s_2"}
    assert marks(folder, "_specified_engine_name") == {"a": "DNN_VM_CUSTOM"}


def test_a_compiled_dump_is_taken_at_its_word(folder):
    model = chain("a Add").save(folder / "model.air")
    (folder / "rules.ge").write_text('rule r { match n scope n as "s" with {strict: "abort"} }')
    assert "not known yet" in run("rules.ge", model).stdout
    with pytest.raises(gepass.GepassError, match="`abort` forbids"):
        gepass.compile(model, "rules.ge", compiled=chain("a Add").save(folder / "dump.txt"))


@pytest.mark.parametrize(
    "other",
    [
        chain("p Add", "q Mul", "r Neg"),
        chain("a Add", "q Mul", "r Neg"),
        chain("a Conv2D", "b Pooling", "c Neg"),
        chain("a Add"),
        chain(),
    ],
)
def test_two_files_of_different_models(other, folder):
    model = chain("a Add", "b Mul", "c Neg", "d Exp", "e Abs").save(folder / "model.air")
    with pytest.raises(InputError, match="are not of one model"):
        gepass.compile(model, [], compiled=other.save(folder / "dump.txt"))


def test_misuse_of_compiled(folder):
    model = chain("a Add").save(folder / "model.air")
    dump = compile_to(folder / "1", model)
    for arguments, cause in [
        (["--compiled", dump], "only a GE graph"),
        ([model, "--compiled", "model.onnx"], "is no GE dump"),
        ([model, "--compiled", dump, "-o", dump], "would replace the input"),
        ([model, "--compiled", dump, "-o", model], "would replace the input"),
    ]:
        assert cause in run(*arguments, status=2).stderr
    assert "looks compiled already" in run(dump, "--compiled", model).stderr
