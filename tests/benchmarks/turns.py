"""Running a model in turns with stock ONNX Runtime."""

import time

from gepass.engines.threads import default_threads
from tests.benchmarks.conftest import settle
from tests.support import stock

THREADS = default_threads()
TURN_SECONDS = 0.15


def stock_session(model):
    """`model` is a path or a `ModelProto`."""
    return stock.stock_session(model, THREADS)


def seconds(work):
    settle()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def inverses(ratios):
    return [1 / ratio for ratio in ratios]


def runs_in_a_turn(seconds_of_a_run):
    return max(1, round(TURN_SECONDS / seconds_of_a_run))


def turn(run, feeds):
    return lambda: [run(each) is None for each in feeds]
