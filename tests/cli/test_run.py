import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.ladder import ladder
from tests.support.plans import parse_model


def report(gepass, *arguments):
    result = gepass("run", "--json", *arguments)
    assert result.status == 0, result.err
    return json.loads(result.out)


def engines(gepass, *arguments):
    return [node["engine"] for node in report(gepass, "model.onnx", *arguments)["nodes"]]


def test_the_example_is_planned_without_warnings_and_verified(gepass):
    planned = report(gepass)
    assert planned["diagnostics"] == []
    result = gepass("run")
    assert "built-in example" in result.out
    assert "the values match stock ONNX Runtime" in result.out


def test_the_summary(gepass):
    assert gepass("run", "npu.ge", "model.onnx").out == (
        "model.onnx: 4 nodes in 3 kernels, 2 copies, 2 transfers\n\n"
        "Engines\n"
        "  npu  3 nodes  75%  2 kernels  ###############\n"
        "  ort   1 node  25%   1 kernel  #####\n\n"
        "Kernels\n"
        "  npu_0  2 nodes  scope all  Relu, Neg\n"
        "  ort_0   1 node             Abs\n"
        "  npu_1   1 node  scope all  Add\n\n"
        "Splits\n"
        '  all  at "d": a path leaves the scope through "c" (Abs) and comes back\n\n'
        "Between kernels: size unknown without --dim\n"
        "  npu_0 -> ort_0  1 tensor  size unknown without --dim\n"
        "  npu_0 -> npu_1  1 tensor  size unknown without --dim\n"
        "  ort_0 -> npu_1  1 tensor  size unknown without --dim\n\n"
        "Copies\n"
        "  npu -> host  1 tensor  ta\n"
        "  host -> npu  1 tensor  tc\n\n"
        "Transfers in each run\n"
        "  host -> npu   1 input  size unknown without --dim  x\n"
        "  npu -> host  1 output  size unknown without --dim  y\n\n"
        "Rules\n"
        "  ban    1 applied\n"
        "  block  3 applied\n\n"
    )


def test_the_summary_of_a_large_plan_fits_a_screen(gepass):
    onnx.save(ladder(1000), "large.onnx")
    result = gepass("run", "npu.ge", "large.onnx", "--with-defaults", "--set", "banned=Relu")
    assert result.status == 0
    assert len(result.out.splitlines()) <= 40


def test_the_report_keeps_its_keys_and_its_bytes(gepass):
    first, second = (
        report(gepass, *paths) for paths in (["npu.ge", "none.ge"], ["none.ge", "npu.ge"])
    )
    assert set(first.pop("seconds")) == set(second.pop("seconds"))
    assert json.dumps(first) == json.dumps(second)
    small = report(gepass, "npu.ge", "model.onnx")
    assert small["format"] == 1
    assert set(small["seconds"]) == {"load", "rules", "passes", "lowering"}
    assert small["nodes"][2] == {
        "name": "c", "op": "Abs", "engine": "ort", "stream": 0, "kernel": "ort_0", "rule": "ban",
        "reason": "the next choice, as on npu it is forbidden by `ban`", "module": "",
        "precision": "float32",
    }  # fmt: skip
    assert small["kernels"][0] == {
        "name": "npu_0", "engine": "npu", "stream": 0, "scope": "all", "nodes": ["a", "b"],
    }  # fmt: skip
    assert small["copies"][0] == {"tensor": "ta", "from": "npu", "to": "host"}
    assert small["rules"][0] == {
        "name": "ban", "file": "npu.ge", "matches": 1, "applied": 1, "unknown": 0,
    }  # fmt: skip


def test_planning_options(gepass):
    assert engines(gepass, "npu.ge", "--set", "banned=Neg") == ["npu", "ort", "npu", "npu"]
    assert engines(gepass, "npu.ge", "--disable-rule", "ban") == ["npu"] * 4
    assert engines(gepass, "npu.ge", "--exclude-engine", "ort")[2] == "native"
    shipped = ["--with-defaults", "--disable-rule", "block", "--set", "banned=Add"]
    assert engines(gepass, "npu.ge", *shipped) == ["npu", "npu", "npu", "ort"]
    assert "npu" not in engines(gepass, "npu.ge", *shipped, "--set", "min_kernel_nodes=4")


def test_sizes_are_typical_unless_static(gepass):
    np.savez("in.npz", x=np.zeros(5, np.float32))
    ask = [
        "query",
        "model.onnx",
        "-e",
        "[graph.inputs[0].typical_elements, graph.inputs[0].elements]",
    ]
    assert gepass(*ask, "--dim", "N=7").out == "[7, ?]\n"
    assert gepass(*ask, "--inputs", "in.npz", "--static").out == "[5, 5]\n"


def test_strict_turns_warnings_into_errors(gepass):
    arguments = ["run", "npu.ge", "model.onnx", "--set", "banned=Conv"]
    assert gepass(*arguments).status == 0
    result = gepass(*arguments, "--strict", "--json", "-o", "out.onnx")
    assert (result.status, Path("out.onnx").exists()) == (1, False)
    assert json.loads(result.out)["diagnostics"] == [
        {"severity": "error", "message": "the rule `ban` never matched"}
        | {"file": "npu.ge", "line": 3, "column": 49}
    ]


def test_a_conflict_exits_with_1_and_shows_both_rules(gepass):
    Path("one.ge").write_text("rule one {\n  match n: Abs\n  place n on host\n}\n")
    Path("two.ge").write_text("rule two {\n  match n: Abs\n  place n on native\n}\n")
    result = gepass("run", "two.ge", "one.ge", "model.onnx")
    assert (result.status, result.out) == (1, "")
    assert result.err == (
        'error: two rules of priority 0 disagree about node "c"\n'
        "  --> one.ge:3:3\n   |   place n on host\n   |   ^^^^^^^^^^^^^^^\n"
        "  --> two.ge:3:3\n   |   place n on native\n   |   ^^^^^^^^^^^^^^^^^\n"
        "  `one` says: place on host\n  `two` says: place on native\n"
        "hint: give one of them a higher `priority`\n\n"
    )


def test_outputs_are_saved_under_their_names(gepass):
    model = "g (float[N] x) => (float[N] file, string[N] s) { file = Neg(x)  s = Cast<to=8>(x) }"
    onnx.save(parse_model(model), "two.onnx")
    np.savez("in.npz", x=np.float32([1, -2]))
    result = gepass("run", "two.onnx", "--inputs", "in.npz", "--outputs", "out.npz", "--json")
    assert json.loads(result.out)["format"] == 1
    with np.load("out.npz") as saved:
        assert (saved["file"].tolist(), saved["s"].tolist()) == ([-1, 2], ["1", "-2"])


def test_show_lowered(gepass):
    listing = gepass("run", "npu.ge", "model.onnx", "--show", "lowered").out
    assert all(step in listing for step in ("Main", "SelectBin", "Launch", "Copy", "Free"))


def test_diff_names_the_nodes_that_moved_and_the_kernels_that_changed(gepass):
    Path("old.json").write_text(json.dumps(report(gepass, "npu.ge", "model.onnx")))
    arguments = ["run", "npu.ge", "model.onnx", "--diff", "old.json"]
    assert "no node moved, and no kernel changed" in gepass(*arguments).out
    changes = gepass(*arguments, "--set", "banned=Neg").out.partition("Against the earlier")[2]
    assert "2 nodes moved" in changes
    assert "npu -> ort  1 node  by ban  b" in changes
    assert "Kernels gone\n  npu_0  2 nodes  a, b\n  ort_0   1 node  c\n\n" in changes


@pytest.mark.parametrize("extra", [[], ["--json"]])
def test_bench(gepass, extra):
    arguments = ["npu.ge", "model.onnx", "--against", "none.ge", "--each-rule", "--rounds", "2"]
    result = gepass("bench", *arguments, *extra)
    names = ["stock ONNX Runtime", "npu.ge", "against none.ge", "without ban", "without block"]
    assert all(name in result.out for name in names)
    if extra:
        sides = json.loads(result.out)["graphs"][0]["sides"]
        assert sides[0]["speedup"]["median"] == 1
        assert {rule["name"]: rule["kernels"] for rule in sides[1]["rules"]} == {
            "ban": 1,
            "block": 2,
        }
