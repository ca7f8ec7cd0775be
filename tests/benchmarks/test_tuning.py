"""A tuned policy against stock, the shipped rules and OpenVINO alone."""

import subprocess
import sys

import numpy as np
import pytest

import gepass
from tests.benchmarks.openvino_peer import openvino_run
from tests.benchmarks.turns import runs_in_a_turn, seconds, stock_session, turn
from tests.support.models import real_inputs, real_model

pytestmark = pytest.mark.bench

ROUNDS = 24


@pytest.mark.parametrize(
    ("name", "length"),
    [
        ("minilm", 128),
        ("smollm2", 16),
        ("vit", None),
        ("piper", 64),
        ("kokoro", 32),
        ("squeezenet", None),
        ("densenet121", None),
    ],
)
def test_tuned(name, length, figure, tmp_path):
    model, feeds = real_model(name), real_inputs(name, length)
    rules, inputs = tmp_path / "tuned.ge", tmp_path / "in.npz"
    np.savez(inputs, **feeds)
    command = [sys.executable, "-m", "gepass", "tune", model, "--inputs", inputs, "-o", rules]
    subprocess.run(command, check=True)
    session = stock_session(model)
    with gepass.compile(model, rules) as tuned, gepass.compile(model) as shipped:
        runs = {"tuned": tuned.run, "the shipped rules": shipped.run}
        runs["stock"] = lambda each: session.run(None, each)
        for run in runs.values():
            run(feeds)
        try:
            runs["OpenVINO"] = openvino_run(name, feeds)
        except RuntimeError:
            figure(f"{name}: OpenVINO", "cannot run it")
        count = runs_in_a_turn(seconds(lambda: session.run(None, feeds)))
        # The order changes, since a side finds the caches as the one before it left them.
        order = np.random.default_rng(0)
        rounds = [
            {
                side: seconds(turn(runs[side], [feeds] * count))
                for side in order.permutation([*runs])
            }
            for _ in range(ROUNDS)
        ]
        engines = {kernel["engine"] for kernel in tuned.report()["kernels"]}
    figure(f"{name}: tuned to", ", ".join(sorted(engines)))
    for side in [*runs][1:]:
        ratios = [each[side] / each["tuned"] for each in rounds]
        figure(f"{name}: against {side}", ratios, ">= 0.97")
