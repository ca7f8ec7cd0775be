import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from gepass.measure import bench
from tests.support.plans import parse_model

CHAIN = """
<ir_version: 10, opset_import: ["" : 21]>
g (float[64, 64] x) => (float[64, 64] y) <float half = {0.5}> {
  [a] p = MatMul(x, x)  [b] q = Mul(p, half)  [c] r = Tanh(q)  [d] y = Abs(r)
}
"""
ON_NATIVE = 'rule all { match n  place n on native  scope n as "all" }'


@pytest.fixture
def chain(gepass):
    onnx.save(parse_model(CHAIN), "chain.onnx")
    return "chain.onnx"


def write_profile(**seconds):
    nodes = [{"name": name, "seconds": taken} for name, taken in seconds.items()]
    Path("p.json").write_text(json.dumps({"nodes": nodes}))


@pytest.mark.parametrize("rules", ["", ON_NATIVE])
def test_the_nodes_add_up_to_their_kernel(gepass, chain, rules):
    Path("r.ge").write_text(rules)
    found = json.loads(gepass("profile", "r.ge", chain, "--json").out)
    [kernel], nodes = found["kernels"], found["nodes"]
    assert [node["op"] for node in nodes] == ["MatMul", "Mul", "Tanh", "Abs"]
    assert sum(node["seconds"] for node in nodes) == pytest.approx(kernel["seconds"])
    assert not kernel["opaque"]
    assert nodes[0]["flops"] == 2 * 64**3
    if not rules:  # ONNX Runtime makes one FusedMatMul of the first two.
        assert [node["shared"] for node in nodes] == [True, True, False, False]


def test_the_screen_and_the_timeline(gepass, chain):
    Path("r.ge").write_text(
        'engine npu { backend = "ort", memory = "npu" }\n'
        'rule apart { match n: Tanh  stream n as "side" }'
    )
    out = gepass("profile", "r.ge", chain, "--trace", "t.json").out
    assert all(text in out for text in ["By kernel", "GFLOP/s", "host to npu", "share their time"])
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    track = {event["name"]: event["tid"] for event in events if event["ph"] == "X"}
    assert track["Tanh"] != track["Abs"] == track["npu_0"]
    assert "would replace" in gepass("profile", chain, "--trace", chain).err


def test_rules_read_a_profile(gepass, chain):
    query = ["query", "none.ge", chain, "-e", '[node("b").seconds, node("b").kernel.seconds]']
    assert gepass(*query).out.strip() == "[?, ?]"
    write_profile(a=1, b=0.5, c=0.25, d=0)
    assert gepass(*query, "--profile", "p.json").out.strip() == "[0.5, 1.75]"
    write_profile(b=0.5)
    result = gepass(*query, "--profile", "p.json")
    assert result.out.strip() == "[0.5, ?]"
    assert "no time for 3 of the 4 nodes" in result.err


@pytest.mark.parametrize(
    "text", ["", "[]", '{"nodes": [1]}', '{"nodes": [{"name": "a", "seconds": NaN}]}']
)
def test_a_file_that_is_no_profile(gepass, text):
    Path("p.json").write_text(text)
    result = gepass("run", "model.onnx", "--profile", "p.json")
    assert result.status == 2
    assert "gepass profile" in result.err


def test_the_cookbook_policies(gepass, chain):
    def ask(policy, expression):
        arguments = [f"gepass:examples/{policy}.ge", chain, "--profile", "p.json"]
        return gepass("query", *arguments, "-e", expression).out.strip()

    write_profile(a=3, b=1, c=1, d=1)
    assert ask("pipeline_stages", "[len(k.nodes) for k in graph.kernels]") == "[1, 3]"
    assert ask("kernels_earn_their_copies", 'node("a").engine') == "npu"
    write_profile(a=1e-6, b=0, c=0, d=0)
    assert ask("kernels_earn_their_copies", 'node("a").engine') == "ort"


def test_bench_says_what_may_mislead(gepass, monkeypatch):
    monkeypatch.setattr(bench.time, "thread_time", lambda: 0.0)
    onnx.save(parse_model(CHAIN.replace("64, 64", "N, N")), "any.onnx")
    np.savez("in.npz", x=np.eye(4, dtype="f"))
    Path("r.ge").write_text(
        "rule small { match n: Abs  where n.inputs[0].typical_elements < 99  place n on host }"
    )
    result = gepass("bench", "r.ge", "any.onnx", "--inputs", "in.npz", "--rounds", 2)
    assert "the machine is busy" in result.err
    assert "another plan (2 kernels)" in result.err
    assert "MatMul, Mul, Tanh" in result.out
