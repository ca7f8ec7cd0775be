"""Ordinary small graphs, and awkward ones, under the shipped rules: none may fall off a cliff.

In `small_graphs.json`, a name that starts with W is a weight.
"""

import json
import math
import statistics
import time
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import gepass
from tests.benchmarks.conftest import SETTLE_SECONDS
from tests.benchmarks.goals import estimate
from tests.benchmarks.turns import stock_session
from tests.support.native_kernels import parse

pytestmark = [pytest.mark.bench, pytest.mark.headline]

GRAPHS = json.loads(Path(__file__).with_name("small_graphs.json").read_text("utf-8"))
PARTS = [f"x{number}" for number in range(200)]
GRAPHS["concat_of_200"] = {
    "graph": f"g ({', '.join(f'float[N, 8] {x}' for x in PARTS)}) => (float[N, 1600] y)"
    f"{{ y = Concat<axis = 1>({', '.join(PARTS)}) }}",
    "shapes": dict.fromkeys(PARTS, (16, 8)),
}
ALLOWANCE = 50e-6
"""Seconds of each run that the goal does not count, for the fixed cost of `plan.run`."""
ROUNDS = 11
TURN_SECONDS = 0.04


def median_run(run):
    time.sleep(SETTLE_SECONDS)
    seconds = []
    while sum(seconds) < TURN_SECONDS or len(seconds) < 3:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


@pytest.fixture(scope="module")
def medians():
    return {}


@pytest.mark.parametrize("name", GRAPHS)
def test_no_cliff(figure, medians, name, tmp_path):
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
            for _ in range(ROUNDS)
        ]
    true = estimate([theirs / ours for ours, theirs in turns])
    allowed = [
        theirs / (ours - ALLOWANCE) if ours > ALLOWANCE else math.inf for ours, theirs in turns
    ]
    microseconds = statistics.median(ours for ours, _ in turns) * 1e6
    shown = f"{true} times the peer's speed, in {microseconds:.0f} µs; with the allowance {{}}"
    figure(f"small graph {name}", allowed, ">= 0.8", shown=shown)
    medians[name] = true.median
    if len(medians) == len(GRAPHS):
        lowest = min(medians, key=medians.get)
        figure("small graphs, the median true ratio", statistics.median(medians.values()))
        figure(f"small graphs, the lowest: {lowest}", medians[lowest])
