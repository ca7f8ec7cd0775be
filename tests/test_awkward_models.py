"""Whatever stock ONNX Runtime runs gives the same values under any cut."""

import sys

import numpy as np
import onnx
import psutil
import pytest
from onnx import TensorProto

from gepass.targets.onnx.split import write_split
from tests.support.awkward_models import AWKWARD_MODELS, X
from tests.support.onnx_nodes import POLICIES, assert_same, on_stock, parse
from tests.support.pieces import run_pieces
from tests.support.plans import compile_text


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("name", AWKWARD_MODELS)
def test_values_are_those_of_stock(name, policy):
    model, feeds = AWKWARD_MODELS[name]
    with compile_text(model, POLICIES[policy]) as plan:
        assert_same(plan.run(feeds), on_stock(model, feeds))


@pytest.mark.parametrize("policy", POLICIES)
def test_nodes_of_one_name(policy):
    model = parse("g (float[N, 3] x) => (y) { [n] a = Neg(x)  [n] b = Relu(a)  y = Add(a, b) }")
    with compile_text(model, POLICIES[policy]) as plan:
        assert_same(plan.run({"x": X}), {"y": -X + np.maximum(-X, 0)})


@pytest.mark.parametrize("policy", ["whole", "host"])
def test_a_chain_deeper_than_the_recursion_limit(policy):
    depth = 2 * sys.getrecursionlimit() + 1
    steps = "\n".join(f"v{at + 1} = Neg(v{at})" for at in range(depth))
    with compile_text(f"g (float[N, 3] v0) => (v{depth}) {{ {steps} }}", POLICIES[policy]) as plan:
        assert_same(plan.run({"v0": X}), {f"v{depth}": -X})


@pytest.mark.models
def test_external_weights_above_2_gb(tmp_path):
    rows, width = 600_000, 1024
    with (tmp_path / "weights.bin").open("wb") as file:
        file.seek((rows - 1) * width * 4)  # All but the last row is a hole in the file.
        file.write(np.arange(width, dtype="f").tobytes())
    table = TensorProto(name="table", dims=[rows, width], data_type=TensorProto.FLOAT)
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="weights.bin")
    model = parse("g (int64[N] ids) => (float[N, 1024] y) { a = Gather(table, ids)  y = Neg(a) }")
    model.graph.initializer.append(table)
    onnx.save(model, tmp_path / "model.onnx")
    feeds = {"ids": np.array([rows - 1, 0])}
    wanted = {"y": -np.stack([np.arange(width, dtype="f"), np.zeros(width, "f")])}

    before = psutil.Process().memory_info().rss
    for policy in ("split", "host"):
        with compile_text(tmp_path / "model.onnx", POLICIES[policy]) as plan:
            assert psutil.Process().memory_info().rss - before < 300 << 20
            assert plan._plan.graph.nodes[0].outputs[0].shape == ("N", width)
            assert_same(plan.run(feeds), wanted)
    write_split(plan._plan, tmp_path / "pieces")
    assert_same(run_pieces(tmp_path / "pieces", feeds), wanted)
    for data in (tmp_path / "pieces").glob("*.data"):
        data.unlink()  # pytest keeps its last few folders.
