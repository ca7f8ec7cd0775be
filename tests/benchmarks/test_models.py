"""Published models under the shipped rules, with no sizes given, against stock ONNX Runtime."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import gepass
from gepass.verify import verify_values
from tests.benchmarks.openvino_peer import openvino_speedup
from tests.benchmarks.turns import THREADS, runs_in_a_turn, seconds, stock_session, turn
from tests.support.models import real_inputs, real_model
from tests.support.throughput import peak_flops, product_flops

pytestmark = pytest.mark.bench


def sides(name, feeds):
    """A turn of ours, one of stock's, and the inputs of a turn. The values are verified first."""
    plan, session = gepass.compile(real_model(name)), stock_session(real_model(name))
    verify_values(plan._plan, plan._executor, feeds[0])
    plan.run(feeds[0])
    session.run(None, feeds[0])
    if len(feeds) == 1:
        feeds = feeds * runs_in_a_turn(seconds(lambda: session.run(None, feeds[0])))
    return turn(plan.run, feeds), turn(lambda each: session.run(None, each), feeds), feeds


@pytest.fixture
def compare(race, figure, benchmark, tmp_path):
    def run(name, feeds, goal):
        ours, stock, feeds = sides(name, feeds)
        race(ours, stock, goal=goal, rounds=11 if goal > 1 else 25)
        figure("  OpenVINO, times as fast as stock", openvino_speedup(name, feeds, stock))
        flops = product_flops(real_model(name), feeds[0], tmp_path) * len(feeds)
        rate, peak = flops / benchmark.stats.stats.median, peak_flops(THREADS)
        figure("  our share of the peak", f"{rate / peak:.0%} of {peak / 1e9:.0f} GFLOP/s")

    return run


@pytest.mark.parametrize(
    ("name", "length", "goal"),
    [
        pytest.param("minilm", 16, 1.5, marks=pytest.mark.headline),
        pytest.param("minilm", 128, 1.25, marks=pytest.mark.headline),
        ("minilm", 512, 1.05),
        ("smollm2", 16, 1.4),
        ("vit", None, 1.1),
        pytest.param("piper", 64, 1.25, marks=pytest.mark.headline),
        ("kokoro", 32, 1.35),
        ("distilbert", 16, 1.2),
        ("distilgpt2", 16, 1.2),
        ("dinov2", None, 1.05),
        ("resnet50", None, 0.97),
        pytest.param("squeezenet", None, 0.97, marks=pytest.mark.headline),
        ("densenet121", None, 0.97),
    ],
)
def test_model(compare, name, length, goal):
    compare(name, [real_inputs(name, length)], goal)


def test_a_batch_of_16(compare):
    compare("minilm", [real_inputs("minilm", 128, batch=16)], 1.2)


@pytest.mark.parametrize("past", [pytest.param(16, marks=pytest.mark.headline), 500])
def test_smollm2_token_by_token(compare, past):
    compare("smollm2", [real_inputs("smollm2", 1, past=past + more) for more in range(8)], 1.15)


@pytest.mark.parametrize("length", [16, 128])
def test_minilm_beside_a_busy_process(race, length):
    ours, stock, _ = sides("minilm", [real_inputs("minilm", length)])
    core = max(os.sched_getaffinity(0))
    spin = (
        f"import os\nos.sched_setaffinity(0, [{core}])\nwhile os.getppid() == {os.getpid()}: pass"
    )
    with subprocess.Popen([sys.executable, "-c", spin]) as busy:
        try:
            race(ours, stock, goal=1)
        finally:
            busy.kill()


@pytest.mark.parametrize("length", [16, 128])
def test_minilm_from_four_threads(race, length):
    ours, stock, _ = sides("minilm", [real_inputs("minilm", length)])
    with ThreadPoolExecutor(4) as callers:

        def at_once(work):
            return lambda: [each.result() for each in [callers.submit(work) for _ in range(4)]]

        race(at_once(ours), at_once(stock), goal=1, rounds=9)
