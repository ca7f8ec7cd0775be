import signal
import threading
import time

import numpy as np
import onnx.parser
import pytest

from gepass.runtime.streams import MAX_THREADS
from gepass.support.diagnostics import LaunchError
from tests.support.plans import compile_text, parse_model
from tests.support.probe import Probe, install

X = np.arange(4, dtype=np.float32)
FORK = parse_model("""g (float[4] x) => (float[4] y) {
    [top] t = Neg(x)  [left] l = Abs(t)  [right] r = Neg(t)  [join] y = Add(l, r) }""")
RIGHT_APART = 'rule r { stream node("right") as "side" }'
ENDLESS = parse_model("""g (float[4] x) => (float[4] y) {
    [right] r = Loop("", "", x) <body = b (int64 i, bool c, float[4] v) => (bool c2, float[4] w) {
        c2 = Identity(c)  w = Neg(v) }>
    [left] l = Abs(x)  y = Add(l, r) }""")
ENDLESS_CALL = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
    g (float[4] x) => (float[4] y) { y = local.Spin(x) }
    <domain: "local", opset_import: ["" : 21]> Spin (x) => (y) {
        y = Loop("", "", x) <body = b (int64 i, bool c, float[4] v) => (bool c2, float[4] w) {
            c2 = Identity(c)  w = Neg(v) }> }""")


@pytest.fixture
def ctrl_c_soon():
    return threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start


def name_of(kernel):
    return kernel.members[0].name


def test_streams_run_at_the_same_time_and_wait_for_each_other(monkeypatch):
    met = threading.Barrier(2)

    class Engine(Probe):
        def compute(self, kernel, feeds):
            if name_of(kernel) in ("left", "right"):
                met.wait(30)
            if name_of(kernel) in ("top", "right"):
                time.sleep(0.01)
            return super().compute(kernel, feeds)

    plan = compile_text(FORK, install(monkeypatch, Engine) + RIGHT_APART)
    for _ in range(3):
        np.testing.assert_array_equal(plan.run({"x": X})["y"], 2 * X)
    assert len(Engine.threads_seen) == 2, "a stream's thread is used again"
    assert plan.stats()["live_bytes"] == 0


@pytest.mark.parametrize("failing", ["top", "left", "right"])
def test_a_failure_wakes_the_streams_that_wait_and_reaches_the_caller(monkeypatch, failing):
    class Engine(Probe):
        def compute(self, kernel, feeds):
            assert name_of(kernel) not in (failing, "join")
            return super().compute(kernel, feeds)

    plan = compile_text(FORK, install(monkeypatch, Engine) + RIGHT_APART)
    with pytest.raises(LaunchError, match=f'"{failing}"'):
        plan.run({"x": X})
    assert plan.stats()["live_bytes"] == 0


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_failure_or_ctrl_c_stops_a_stream_that_would_never_end(
    monkeypatch, ctrl_c_soon, interrupt
):
    looping = threading.Event()

    class Engine(Probe):
        def compute(self, kernel, feeds):
            if name_of(kernel) != "left":
                looping.set()
            elif looping.wait(30) and interrupt:
                ctrl_c_soon()
            else:
                raise ValueError("no")
            return super().compute(kernel, feeds)

    rules = install(monkeypatch, Engine) + RIGHT_APART + "rule all { match n\n place n on probe }"
    plan = compile_text(ENDLESS, rules)
    with pytest.raises(KeyboardInterrupt if interrupt else LaunchError):
        plan.run({"x": X})
    launches = len(Engine.log)
    time.sleep(0.02)
    assert (len(Engine.log), plan.stats()["live_bytes"]) == (launches, 0)


@pytest.mark.parametrize(
    ("model", "rules"), [(ENDLESS, ""), (ENDLESS, RIGHT_APART), (ENDLESS_CALL, "")]
)
def test_ctrl_c_ends_a_loop_that_onnx_runtime_runs_whole(ctrl_c_soon, model, rules):
    plan = compile_text(model, rules)
    plan._executor.prepare().result(30)
    with pytest.raises(KeyboardInterrupt):
        ctrl_c_soon()
        plan.run({"x": X})
    assert plan.stats()["live_bytes"] == 0


def test_more_streams_than_threads(monkeypatch):
    count = 4 * MAX_THREADS
    nodes = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(count))
    model = parse_model(f"g (float[4] t0) => (float[4] t{count}) {{ {nodes} }}")
    rules = install(monkeypatch, Probe) + "rule r { match n\n stream n as n.name }"
    np.testing.assert_array_equal(compile_text(model, rules).run({"t0": X})[f"t{count}"], X)
    assert 1 < len(Probe.threads_seen) <= MAX_THREADS
