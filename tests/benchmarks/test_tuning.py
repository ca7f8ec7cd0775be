"""A tuned policy against stock, the shipped rules and OpenVINO alone."""

import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from statistics import median

import numpy as np
import onnxruntime
import pytest

import gepass
from tests.support.models import real_inputs, real_model

pytestmark = pytest.mark.bench


def seconds(run):
    time.sleep(0.05)
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


@pytest.mark.parametrize("name", ["minilm", "smollm2", "vit", "piper", "kokoro", "squeezenet"])
def test_tuned(name, figure, tmp_path):
    model, feeds = real_model(name), real_inputs(name, 15)
    tuned, intel, inputs = (tmp_path / file for file in ("tuned.ge", "intel.ge", "in.npz"))
    np.savez(inputs, **feeds)
    options = ["--inputs", inputs, "--seconds", "35", "-o", tuned]
    subprocess.run([sys.executable, "-m", "gepass", "tune", model, *options], check=True)
    intel.write_text('engine intel { backend = "openvino" }')
    policies = {"tuned": tuned, "shipped": None}
    policies |= {"openvino": intel} if find_spec("openvino") else {}
    sides = {"stock": partial(onnxruntime.InferenceSession(model).run, None, feeds)}
    with ExitStack() as plans:
        for label, rules in policies.items():
            run = partial(plans.enter_context(gepass.compile(model, rules)).run, feeds)
            try:
                run()
                sides[label] = run
            except gepass.GepassError:
                if label != "openvino":
                    raise
                figure(f"{name}: OpenVINO alone", "does not run")
        rounds = [{label: seconds(run) for label, run in sides.items()} for _ in range(7)]
    for label in sides.keys() - {"tuned"}:
        ratio = median(each[label] / each["tuned"] for each in rounds)
        figure(f"{name}: tuned against {label}", ratio, ">= 0.97")
