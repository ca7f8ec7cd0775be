"""OpenVINO by itself, in float32, as a peer."""

import statistics

from gepass.backends.openvino.library import shared_core
from tests.benchmarks.turns import THREADS, seconds, turn
from tests.support.models import real_model


def openvino_run(name, feeds):
    """Raises a `RuntimeError` if OpenVINO cannot run the model on these inputs."""
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    compiled = shared_core("peer").compile_model(real_model(name), "CPU", settings)
    run = compiled.create_infer_request().infer
    run(feeds)
    return run


def openvino_speedup(name, feeds, stock):
    try:
        theirs = turn(openvino_run(name, feeds[0]), feeds)
        theirs()
    except RuntimeError:
        return "cannot run it"
    return statistics.median(seconds(stock) / seconds(theirs) for _ in range(3))
