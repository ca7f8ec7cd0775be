"""What `native` costs besides its runs: a new shape, a start, a cold cache, and memory."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time

import numpy as np
import pytest

import gepass
from tests.benchmarks.goals import LEAST_ROUNDS
from tests.benchmarks.turns import inverses
from tests.support.models import real_inputs, real_model
from tests.support.native_kernels import parse

pytestmark = pytest.mark.bench

SIX_NODES = """g (float[N, 256] x, float[256] w) => (float[N, 256] y)
    { a = Mul(x, w)  b = Tanh(a)  c = Add(b, x)  d = Softmax(c)  e = Mul(d, w)  y = Relu(e) }"""

FIRST_RESULT = """
import json, sys, time
import numpy
side, model, inputs = sys.argv[1:]
feeds = dict(numpy.load(inputs))
start = time.perf_counter()
if side == "stock":
    import onnxruntime
    onnxruntime.InferenceSession(model).run(None, feeds)
else:
    import gepass
    gepass.compile(model).run(feeds)
[peak] = [int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line]
print(json.dumps({"seconds": time.perf_counter() - start, "peak": peak}))
"""


def timed(run, feeds):
    start = time.perf_counter()
    run(feeds)
    return time.perf_counter() - start


@pytest.mark.parametrize(
    "name", ["six nodes", pytest.param("minilm", marks=pytest.mark.headline), "smollm2"]
)
def test_a_new_shape(figure, name):
    if name == "six nodes":
        x = np.ones((1000, 256), np.float32)
        model, feeds = parse(SIX_NODES), [{"x": x[:rows], "w": x[0]} for rows in range(700, 900)]
    elif name == "minilm":
        model, feeds = real_model(name), [real_inputs(name, length) for length in range(8, 70)]
    else:
        model, feeds = real_model(name), [real_inputs(name, 1, past=past) for past in range(16, 70)]
    with gepass.compile(model) as plan:
        pairs = [(timed(plan.run, each), timed(plan.run, each)) for each in feeds][1:]
    ratios = [new / repeated for new, repeated in pairs]
    shown = (
        f"{{}}, where a repeat takes {statistics.median(pair[1] for pair in pairs) * 1e6:.0f} µs"
    )
    figure(f"a new shape over a repeated one, {name}", ratios, "<= 1.5", shown=shown)


@pytest.fixture
def first_result(tmp_path):
    """Runs a new process. They share a cache that starts empty, and run from compiled bytecode."""
    env = os.environ | {
        "GEPASS_CACHE_DIR": str(tmp_path / "cache"),
        "PYTHONDONTWRITEBYTECODE": "",
    }

    def process(side, name):
        inputs = tmp_path / f"{name}.npz"
        if not inputs.exists():
            np.savez(inputs, **real_inputs(name, 16))
        command = [sys.executable, "-c", FIRST_RESULT, side, real_model(name), inputs]
        return json.loads(subprocess.check_output(command, env=env))

    return process


@pytest.mark.parametrize("name", ["minilm", "smollm2"])
def test_a_cold_cache_and_peak_memory(figure, first_result, name, tmp_path):
    seconds, warm_peaks, cold_peaks = [], [], []
    for _ in range(LEAST_ROUNDS):
        stock, cold, warm = (first_result(side, name) for side in ("stock", "gepass", "gepass"))
        shutil.rmtree(tmp_path / "cache")
        seconds.append(cold["seconds"])
        warm_peaks.append(warm["peak"] / stock["peak"])
        cold_peaks.append(cold["peak"] / stock["peak"])
    figure(f"seconds to the first result with a cold cache, {name}", seconds, "<= 5")
    figure(f"peak memory over stock's, {name}", warm_peaks, "<= 1.2")
    figure("  with a cold cache", cold_peaks)


def test_a_whole_process_with_a_warm_cache(race, figure, first_result):
    first_result("gepass", "minilm")
    ratios = race(lambda: first_result("gepass", "minilm"), lambda: first_result("stock", "minilm"))
    figure("a process to MiniLM's first result, over stock's", inverses(ratios), "<= 2.5")
