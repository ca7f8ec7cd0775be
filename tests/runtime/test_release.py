"""What a plan gives back, and when. The cycle collector is off, so that it hides nothing."""

import gc
import threading
import time
import tracemalloc

import numpy as np
import onnxruntime
import psutil
import pytest
from onnx import numpy_helper

import gepass
from gepass.engines import slices
from tests.support.plans import compile_text, parse_model

MB = 1 << 20
NATIVE = 'rule all { match n  place n on native  scope n as "all" }'


@pytest.fixture(autouse=True)
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def traced():
    """The bytes of NumPy's arrays."""
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


def with_weights(body):
    model = parse_model(f"g (float[N, 2048] x, int64[1] at) => (float[N, 2048] y) {{ {body} }}")
    weights = np.full((2048, 2048), 1 / 2048, np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return model


def rows(count, at=0):
    return {"x": np.ones((count, 2048), np.float32), "at": np.int64([at])}


@pytest.mark.parametrize("bins", ["any", "exact"])
@pytest.mark.parametrize("body", ["y = MatMul(x, w)", "v = Abs(w)  y = MatMul(x, v)"])
def test_close_frees_the_packed_weights(traced, body, bins):
    rules = f'engine native {{ bins = "{bins}" }}' + NATIVE
    with compile_text(with_weights(body), rules, threads=2) as plan:
        for count in (1, 2, 40):
            np.testing.assert_allclose(plan.run(rows(count))["y"], 1, rtol=1e-4)
        before = traced()
    assert before - traced() >= 16 * MB


def test_close_frees_the_weights_though_an_error_is_kept(traced):
    model = with_weights("m = MatMul(x, w)  r = Gather(m, at)  y = Add(m, r)")
    with compile_text(model, NATIVE, threads=2) as plan:
        with pytest.raises(gepass.GepassError) as kept:
            plan.run(rows(2, at=7))
        before = traced()
    assert before - traced() >= 16 * MB
    assert "Gather" in str(kept.value)


def threads_since(before):
    return {thread.name for thread in threading.enumerate() if thread not in before}


def test_natives_threads_end_with_the_last_plan_that_shares_them():
    model, before = with_weights("y = MatMul(x, w)"), threading.enumerate()
    first, second = (compile_text(model, NATIVE, threads=7) for _ in range(2))
    for plan in (first, second):
        plan.run(rows(8))
    started = [thread for thread in threading.enumerate() if thread not in before]
    assert len(started) == 6
    first.close()
    assert all(thread.is_alive() for thread in started)
    np.testing.assert_allclose(second.run(rows(8))["y"], 1, rtol=1e-4)
    second.close()
    assert not threads_since(before)
    deadline, ended = time.monotonic() + 10, {thread.native_id for thread in started}
    while ended & {thread.id for thread in psutil.Process().threads()}:
        assert time.monotonic() < deadline
    with compile_text(model, NATIVE, threads=7) as again:
        np.testing.assert_allclose(again.run(rows(8))["y"], 1, rtol=1e-4)


def test_the_threads_of_a_plan_that_is_dropped_end_too():
    before = threading.enumerate()
    compile_text(with_weights("y = MatMul(x, w)"), NATIVE, threads=7).run(rows(8))
    gc.collect()
    assert not threads_since(before)


def test_the_threads_of_streams_and_slices_end(monkeypatch):
    monkeypatch.setattr(slices, "TASK_GRAIN_BYTES", 1000)
    model = "g (float[N] x) => (float[N] y) { [a] a = Neg(x)  [b] b = Abs(x)  y = Add(a, b) }"
    rules = 'rule r { pin node("a") on host  stream node("b") as "side" }'
    compile_text(model).close()
    before = threading.enumerate()
    with compile_text(model, rules, threads=3) as plan:
        assert not plan.run({"x": np.ones(40_000, np.float32)})["y"].any()
        assert threads_since(before) == {"gepass-worker", "gepass-slices"}
    assert not threads_since(before)


# Each product is 64 MB, which the system's allocator maps on its own and so gives back at once.
WIDE = """g (float[N, 8] a, float[8, N] b) => (float[N, 8] y) {
    [p] p = MatMul(a, b)  [t] t = CumSum(p, axis)  [q] q = Neg(t)  [y] y = MatMul(q, a) }"""
PLACEMENTS = {
    "native": NATIVE,
    "ort": "rule all { match n  place n on ort }",
    "cut": 'rule r { pin node("p") on ort  pin node("t") on ort  pin node("q") on native '
    '  pin node("y") on ort }',
}


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("option", ["none", "no arena", "shrinkage"])
def test_the_arena_options_give_the_workspace_back(tmp_path, placement, option):
    (rules := tmp_path / "rules.ge").write_text(PLACEMENTS[placement])
    model = parse_model(WIDE)
    model.graph.initializer.append(numpy_helper.from_array(np.array(0), "axis"))
    options, run_options = onnxruntime.SessionOptions(), onnxruntime.RunOptions()
    options.enable_cpu_mem_arena = option != "no arena"
    if option == "shrinkage":
        run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    session = gepass.InferenceSession(model.SerializeToString(), options, rules=[rules])

    def run(size):
        feeds = {"a": np.ones((size, 8), np.float32), "b": np.ones((8, size), np.float32)}
        [y] = session.run(None, feeds, run_options)
        np.testing.assert_allclose(y[:, 0], -8 * size * np.arange(1, size + 1), rtol=1e-4)
        return psutil.Process().memory_info().rss

    before = run(256)
    kept = run(4096) - before
    session.plan.close()
    assert kept > 60 * MB if option == "none" else kept < 32 * MB
