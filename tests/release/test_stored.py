"""What each release wrote opens whole."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import gepass

FEEDS = {"x": np.float32([[-1, 0, 1, 2], [3, -4, 5, 0.5]]), "negate": np.array(True)}


STORED = Path(__file__).with_name("stored")
RELEASES = ["a25f245", "9195941"]
"""Oldest first."""
since_9195941 = pytest.mark.parametrize("release", RELEASES[1:], indirect=True)


@pytest.fixture(autouse=True, params=RELEASES)
def release(request, tmp_path, monkeypatch):
    shutil.copytree(STORED / request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def command(*arguments):
    line = [sys.executable, "-m", "gepass", *arguments]
    result = subprocess.run(line, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    return result.stdout


def run(*arguments):
    return command("run", *arguments)


def stored(name):
    return json.loads(Path(name).read_text("utf-8"))


def stock(path, feeds):
    session = onnxruntime.InferenceSession(onnx.load(path).SerializeToString())
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def assert_holds(now, before):
    """Keys may have been added."""
    if isinstance(before, dict):
        for key in before.keys() - {"seconds"}:
            assert_holds(now[key], before[key])
    elif isinstance(before, list):
        for item, earlier in zip(now, before, strict=True):
            assert_holds(item, earlier)
    else:
        assert now == before


def report(model, rules):
    with gepass.compile(model, rules) as plan:
        return plan.report()


def test_the_report_keeps_its_keys_and_their_meaning():
    now, before = report("model.onnxtxt", ["policy.ge"]), stored("report.json")
    assert_holds(now, before)
    assert before["seconds"].keys() <= now["seconds"].keys()


def test_a_plan_is_compared_with_the_report():
    plain = run("policy.ge", "model.onnxtxt", "--set", "slow_op=LeakyRelu")
    text = run("policy.ge", "model.onnxtxt", "--set", "slow_op=LeakyRelu", "--diff", "report.json")
    added = "\n".join(set(text.splitlines()) - set(plain.splitlines()))
    assert "leaky" in added
    assert "softmax" in added


def test_the_labelled_model_gives_its_plan_and_its_values():
    assert_holds(report("labelled.onnx", ["policy.ge"]), stored("labelled.json"))
    with gepass.compile("labelled.onnx", ["policy.ge"]) as plan:
        found = plan.run(FEEDS)["y"]
    np.testing.assert_allclose(found, stock("model.onnxtxt", FEEDS)["y"], atol=1e-6)


def test_the_air_file_gives_its_pins_and_scopes_without_rules():
    now, before = json.loads(run("chip.ge", "experts.air", "--json")), stored("experts.json")
    for key in ("nodes", "kernels", "events"):
        assert_holds(now[key], before[key])


@since_9195941
def test_the_op_tables_admit_and_refuse_the_same_nodes():
    assert_holds(report("model.onnxtxt", ["tables.ge"]), stored("tables.json"))


@since_9195941
def test_the_tuned_policy_gives_its_plan():
    assert_holds(report("chain.onnxtxt", ["none.ge", "tuned.ge"]), stored("tuned.json"))


@since_9195941
def test_rules_read_the_profile():
    query = ["query", "policy.ge", "model.onnxtxt", "--profile", "profile.json"]
    found = json.loads(command(*query, "-e", "[n.seconds for n in graph.nodes]"))
    assert found == pytest.approx([node["seconds"] for node in stored("profile.json")["nodes"]])


def test_a_new_split_replaces_the_old_one_and_is_read_the_same_way():
    before = stored("pieces/manifest.json")
    run("policy.ge", "model.onnxtxt", "--set", "slow_op=LeakyRelu", "--split", "pieces")
    now = stored("pieces/manifest.json")
    assert {path.name for path in Path("pieces").iterdir()} == {"manifest.json", *now["files"]}
    assert (now["format"], now["producer"]) == (1, "gepass")
    assert before.keys() <= now.keys()
    assert before["kernels"][0].keys() <= now["kernels"][0].keys()
    values = (stock(f"pieces/{now['constants']}", {}) if now["constants"] else {}) | FEEDS
    for kernel in now["kernels"]:
        values |= stock(f"pieces/{kernel['file']}", {n: values[n] for n in kernel["inputs"]})
    np.testing.assert_allclose(values["y"], stock("model.onnxtxt", FEEDS)["y"], atol=1e-6)
