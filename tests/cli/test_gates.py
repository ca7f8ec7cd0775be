"""What a CI job can fail on, and what fixed sizes fold."""

import json
from pathlib import Path

import onnx
import pytest

from tests.support.plans import parse_model

SHAPES = """g (float[N, 6] x) => (float[A, B, C] y) <int64 zero = {0}, int64 one = {1},
    int64[1] axes = {0}, int64[2] rest = {2, 3}> {
  [relu] r = Relu(x)  s = Shape(r)  n = Gather(s, zero)  m = Unsqueeze(n, axes)
  t = Concat<axis = 0>(m, rest)  [reshape] u = Reshape(r, t)
  steps = Range(zero, n, one)  f = Cast<to = 1>(steps)  sum = ReduceSum(f)  [add] y = Add(u, sum)
}"""


@pytest.mark.parametrize(
    ("more", "status"),
    [([], 0), (["--set", "banned=Neg"], 1), (["half.ge"], 1)],
)
def test_exit_code_fails_on_a_changed_plan(gepass, more, status):
    Path("half.ge").write_text('rule r { match n  precision n as "float16" }')
    Path("before.json").write_text(gepass("run", "npu.ge", "model.onnx", "--json").out)
    arguments = "run", "npu.ge", "model.onnx", "--diff", "before.json", *more
    result = gepass(*arguments, "--exit-code", "--json")
    diff = json.loads(result.out)["diff"]
    assert (result.status, gepass(*arguments).status) == (status, 0)
    assert diff["changed"] == bool(diff["moved"]) == bool(diff["new_kernels"]) == status


def test_exit_code_needs_a_report(gepass):
    assert gepass("run", "model.onnx", "--exit-code").status == 2


@pytest.mark.parametrize(("least", "status"), [(0, 0), (1e6, 1)])
def test_min_speedup(gepass, least, status):
    result = gepass("bench", "none.ge", "model.onnx", "--rounds", 2, "--min-speedup", least)
    assert result.status == status and "Time per run" in result.out


def test_static_folds_shape_arithmetic_in_exports_too(gepass):
    onnx.save(parse_model(SHAPES), "model.onnx")
    arguments = "run", "none.ge", "model.onnx", "--dim", "N=5", "--verify", "-o", "out.onnx"
    assert gepass(*arguments).status == 0 and len(onnx.load("out.onnx").graph.node) == 10
    result = gepass(*arguments, "--static")
    assert result.status == 0 and "7 nodes of shape arithmetic folded" in result.out
    graph = onnx.load("out.onnx").graph
    assert [node.name for node in graph.node] == ["relu", "reshape", "add"]
    assert len(graph.initializer) == 2


def test_a_test_block_fixes_dimensions(gepass):
    onnx.save(parse_model(SHAPES), "model.onnx")
    test = 'test "t" { graph "model.onnx" dims {%s}  expect graph.outputs[0].shape == [5, 2, 3] }'
    for dims, status, said in (("N: 5", 0, ""), ("N: 4", 1, ""), ("M: 5", 1, "no input")):
        Path("t.ge").write_text(test % dims)
        result = gepass("test", "t.ge")
        assert result.status == status and said in result.err


def test_the_bytes_between_kernels_are_shown(gepass):
    arguments = "run", "npu.ge", "model.onnx", "--dim", "N=250"
    assert "Between kernels: 3.0 kB" in gepass(*arguments).out
    assert {each["bytes"] for each in json.loads(gepass(*arguments, "--json").out)["traffic"]} == {
        1000
    }
