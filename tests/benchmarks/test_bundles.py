"""A bundle in stock ONNX Runtime, against the plan that it was made from."""

import subprocess
import sys

import pytest

import gepass
from tests.benchmarks.turns import THREADS, runs_in_a_turn, seconds, turn
from tests.support.bundles import library_of, make_bundle, open_bundle
from tests.support.models import real_inputs, real_model

pytestmark = pytest.mark.bench

START = """
import sys, time, numpy as np, onnxruntime
start = time.perf_counter()
options = onnxruntime.SessionOptions()
for library in sys.argv[2:]:
    options.register_custom_ops_library(library)
session = onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
session.run(None, {each.name: np.ones((1, 16), np.int64) for each in session.get_inputs()})
print(time.perf_counter() - start)
"""


@pytest.mark.parametrize(
    ("name", "cases"), [("minilm", [(16, 0), (128, 0)]), ("smollm2_int4", [(1, 32), (128, 0)])]
)
def test_bundle(name, cases, figure, tmp_path):
    folder = make_bundle(tmp_path / "bundle", real_model(name))
    session = open_bundle(folder, THREADS)
    with gepass.compile(real_model(name)) as plan:
        for length, past in cases:
            feeds = real_inputs(name, length, past=past)
            plan.run(feeds), session.run(None, feeds)
            turns = [feeds] * runs_in_a_turn(seconds(turn(plan.run, [feeds])))
            sides = turn(plan.run, turns), turn(lambda each: session.run(None, each), turns)
            ratios = [seconds(sides[0]) / seconds(sides[1]) for _ in range(15)]
            figure(f"{name}, {length} tokens: the bundle's speed over the plan's", ratios, ">= 0.9")
    if name == "minilm":

        def start(*paths):
            return float(subprocess.check_output([sys.executable, "-c", START, *paths]))

        bundle = folder / "model.onnx", library_of(folder)
        ratios = [start(*bundle) / start(real_model(name)) for _ in range(9)]
        figure("minilm: the bundle's start over stock's", ratios, "<= 1.2")
