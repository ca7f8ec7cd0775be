"""Running a model in turns with stock ONNX Runtime."""

import time

import onnxruntime

from gepass.engines.registry import available_threads
from tests.benchmarks.conftest import settle

THREADS = available_threads()
TURN_SECONDS = 0.15


def stock_session(model):
    """`model` is a path or a `ModelProto`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    source = model.SerializeToString() if hasattr(model, "graph") else str(model)
    return onnxruntime.InferenceSession(source, options)


def seconds(work):
    settle()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def runs_in_a_turn(seconds_of_a_run):
    return max(1, round(TURN_SECONDS / seconds_of_a_run))


def turn(run, feeds):
    return lambda: [run(each) is None for each in feeds]
