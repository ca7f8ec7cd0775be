"""Ordinary small graphs, and awkward ones, under the shipped rules: none may fall off a cliff.

In `small_graphs.json`, a name that starts with W is a weight.
"""

import json
import statistics
import time
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import gepass
from tests.benchmarks.conftest import SETTLE_SECONDS
from tests.benchmarks.turns import stock_session
from tests.support.native_kernels import parse

pytestmark = pytest.mark.bench

GRAPHS = json.loads(Path(__file__).with_name("small_graphs.json").read_text("utf-8"))
FIXED_COST = 50e-6
TURN_SECONDS = 0.04


def median_run(run):
    time.sleep(SETTLE_SECONDS)
    seconds = []
    while sum(seconds) < TURN_SECONDS or len(seconds) < 3:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


@pytest.mark.parametrize("name", GRAPHS)
def test_no_cliff(figure, name, tmp_path):
    model, numbers = parse(GRAPHS[name]["graph"]), np.random.default_rng(0)
    feeds = {}
    for tensor, shape in GRAPHS[name]["shapes"].items():
        array = numbers.standard_normal(shape, np.float32)
        if tensor.startswith("W"):
            model.graph.initializer.append(numpy_helper.from_array(array / 10, tensor))
        else:
            feeds[tensor] = array
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    session = stock_session(tmp_path / "model.onnx")
    with gepass.compile(model) as plan:
        for ours, theirs in zip(plan.run(feeds).values(), session.run(None, feeds), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)
        turns = [
            (median_run(lambda: plan.run(feeds)), median_run(lambda: session.run(None, feeds)))
            for _ in range(5)
        ]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    allowed = theirs / max(ours - FIXED_COST, 1e-9)
    shown = f"{theirs / ours:.2f}x the peer's speed ({ours * 1e6:.0f} µs)"
    figure(f"small graph {name}", allowed, ">= 0.8", shown=shown)
