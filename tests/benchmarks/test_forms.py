"""The forms in which models are deployed, under the shipped rules, against stock ONNX Runtime."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import gepass
from gepass.verify.outputs import verify_values
from tests.benchmarks import llama
from tests.benchmarks.openvino_peer import openvino_speedup
from tests.benchmarks.turns import THREADS, runs_in_a_turn, seconds, stock_session, turn
from tests.support.models import real_inputs, real_model
from tests.support.stock import stock_values
from tests.support.throughput import peak_bandwidth, streamed_bytes

pytestmark = pytest.mark.bench

TOKENS = 16
ENCODERS = {
    "minilm_fused": (1.4, 1.15),
    "minilm_float16": (1.5, 1.25),
    "minilm_w4": (1.4, 1.15),
    "minilm_w8": (1.4, 1.15),
    "minilm_quantised": (1.2, 1.05),
    "minilm_qdq": (0.95, 0.95),
}
"""The goals at 16 tokens, and at 128."""


@pytest.fixture
def compare(race, figure):
    def run(name, feeds, goal):
        session = stock_session(real_model(name))
        with gepass.compile(real_model(name)) as plan:
            verify_values(plan._plan, plan._executor, feeds)
            session.run(None, feeds)
            turns = [feeds] * runs_in_a_turn(seconds(lambda: session.run(None, feeds)))
            stock = turn(lambda each: session.run(None, each), turns)
            race(turn(plan.run, turns), stock, goal=goal)
        figure("  OpenVINO, times as fast as stock", openvino_speedup(name, turns, stock))

    return run


@pytest.mark.parametrize("length", [16, 128])
@pytest.mark.parametrize("name", ENCODERS)
def test_encoder(compare, name, length):
    compare(name, real_inputs(name, length), ENCODERS[name][length > 16])


@pytest.mark.parametrize(("length", "goal"), [(16, 1.15), (128, 1.05)])
def test_a_4_bit_prompt(compare, length, goal):
    compare("smollm2_int4", real_inputs("smollm2_int4", length), goal)


class Generation:
    """Each turn makes the same few tokens, as a generation loop does. `rewind` is not timed."""

    def __init__(self, name, past, run):
        self._run, self._first, self._past = run, real_inputs(name, 1, past=past - 1), past
        self._caches = {
            x: x.replace("past_key_values", "present") for x in self._first if "past" in x
        }
        self._keep = list(self._caches.values())
        self.rewind()
        self()

    def rewind(self):
        self._results = self._run(self._first, self._keep)

    def __call__(self):
        results, self._results = self._results, None
        for total in range(self._past + 1, self._past + 1 + TOKENS):
            feeds = {past: results[present] for past, present in self._caches.items()}
            feeds["input_ids"] = self._first["input_ids"]
            feeds["attention_mask"] = np.ones((1, total), np.int64)
            results = self._run(feeds, self._keep)


@pytest.mark.parametrize(
    ("name", "past", "goal"),
    [
        pytest.param("smollm2_int4", 32, 1.25, marks=pytest.mark.headline),
        pytest.param("smollm2_int4", 1000, 1.7, marks=pytest.mark.headline),
        ("smollm2_genai", 32, 1.1),
    ],
)
def test_tokens(race, figure, benchmark, name, past, goal):
    session = stock_session(real_model(name))
    with gepass.compile(real_model(name)) as plan:
        ours = Generation(name, past, plan.run)
        stock = Generation(name, past, lambda feeds, _: stock_values(session, feeds))
        race(ours, stock, goal=goal, rounds=11, before=(ours.rewind, stock.rewind))
    weights = streamed_bytes(real_model(name))
    cache = sum(x.nbytes for x in real_inputs(name, 1, past=past).values())
    rate, peak = TOKENS / benchmark.stats.stats.median, peak_bandwidth(THREADS)
    share = (weights + cache) * rate / peak
    figure("  tokens a second", f"{rate:.0f}, at {share:.0%} of the memory's {peak / 1e9:.0f} GB/s")


@pytest.mark.parametrize("past", [32, 1000])
def test_tokens_against_llama_cpp(race, tmp_path, past):
    theirs = llama.Generation(tmp_path / "model.gguf", past, TOKENS, THREADS)
    with gepass.compile(real_model("smollm2_int4")) as plan:
        ours = Generation("smollm2_int4", past, plan.run)
        race(ours, theirs, goal=1.2, rounds=11, before=(ours.rewind, theirs.rewind))


START = """
import json, sys, time
from tests.support.models import real_inputs, real_model
side, name = sys.argv[1:]
feeds, path, start = real_inputs(name, 16), real_model(name), time.perf_counter()
if side == "ours":
    import gepass
    gepass.compile(path).run(feeds)
else:
    import onnxruntime
    onnxruntime.InferenceSession(path).run(None, feeds)
[peak] = [line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")]
print(json.dumps([time.perf_counter() - start, int(peak)]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize("name", ["smollm2_int4", "smollm2_genai", *list(ENCODERS)[:-1]])
def test_memory_and_a_cold_start(figure, tmp_path, name):
    real_model(name)
    cold = os.environ | {"GEPASS_CACHE_DIR": str(tmp_path)}
    (start, ours), (_, stock) = (
        json.loads(subprocess.check_output([sys.executable, "-c", START, side, name], env=cold))
        for side in ("ours", "stock")
    )
    figure(f"{name}: peak memory over stock's", ours / stock, "<= 1.2")
    figure(
        "  seconds to a first result, from a cold cache", start, "<= 5" if "int4" in name else None
    )
