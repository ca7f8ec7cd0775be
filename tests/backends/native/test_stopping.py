"""Ctrl-C during a launch that would take minutes."""

import signal
import threading
import time

import numpy as np
import pytest

from tests.support.plans import compile_text

ALL = 'rule all { match n  place n on native  scope n as "all" }'
_PATIENCE = 10
"""Seconds. It tells a launch that was stopped from one that was not, on the busiest machine."""


def ones(*shape):
    return np.ones(shape, np.float32)


def chain(length):
    steps = " ".join(f"a{n + 1} = MatMul(a{n}, x)" for n in range(length))
    return f"g (float[N, N] x) => (float[N, N] a{length}) {{ a0 = Abs(x) {steps} }}"


CASES = {
    "many stages": (chain(200), lambda n: {"x": ones(n, n) / n}, 4000, 1),
    "one stage of many units": (
        """g (float[N, 1] a, float[1, N] b) => (float[N] y) <int64[1] axes = {1}> {
            c = Mul(a, b)  d = Pow(c, c)  y = ReduceMean<keepdims = 0>(d, axes) }""",
        lambda n: {"a": ones(n, 1), "b": ones(1, n)},
        500_000,
        1,
    ),
    "one unit of many segments": (
        """g (float[N, 1] a, float[1, N] b) => (float y) {
            c = Mul(a, b)  d = Pow(c, c)  y = ReduceMean<keepdims = 0>(d) }""",
        lambda n: {"a": ones(n, 1), "b": ones(1, n)},
        500_000,
        1,
    ),
    "one row": (
        """g (int64 n) => (float y) <int64 zero = {0}, int64 one = {1}, float top = {1}> {
            r = Range(zero, n, one)  f = Cast<to = 1>(r)  m = Min(f, top)
            y = ReduceMax<keepdims = 0>(m) }""",
        lambda n: {"n": np.array(n)},
        10**12,
        1,
    ),
    "attention": (
        """g (float[N, 16] q, float[16, N] k, float[N, 16] v) => (float[N, 16] y) {
            s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }""",
        lambda n: {"q": ones(n, 16), "k": ones(16, n), "v": ones(n, 16)},
        300_000,
        1,
    ),
}


def interrupted(run):
    """The seconds from Ctrl-C, which comes when the launch is under way, to its exception."""
    main, sent = threading.get_ident(), []

    def press():
        sent.append(time.monotonic())
        signal.pthread_kill(main, signal.SIGINT)

    timer = threading.Timer(0.5, press)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            run()
    finally:
        timer.cancel()
    return time.monotonic() - sent[0]


pytestmark = pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("case", CASES)
def test_ctrl_c_stops_a_launch_and_the_next_run_is_right(case, threads):
    model, feeds, size, expected = CASES[case]
    with compile_text(model, ALL, threads=threads) as plan:
        plan.run(feeds(256))
        huge = feeds(size)
        assert interrupted(lambda: plan.run(huge)) < _PATIENCE
        [result] = plan.run(feeds(256)).values()
        wanted = expected / 256 if case == "many stages" else expected
        np.testing.assert_allclose(result, wanted, rtol=1e-4)
        assert plan.stats()["live_bytes"] == 0


def test_ctrl_c_stops_the_folding_of_a_constant():
    model = """g (float x) => (float y)
        <int64 zero = {0}, int64 one = {1}, int64 n = {1000000000000}> {
        r = Range(zero, n, one)  f = Cast<to = 1>(r)  s = Sin(f)
        m = ReduceMax<keepdims = 0>(s)  y = Add(x, m) }"""
    with compile_text(model, ALL, threads=2) as plan:
        assert interrupted(lambda: plan.run({"x": ones()})) < _PATIENCE


def test_ctrl_c_stops_the_launches_of_every_stream():
    model = """g (float[N, 1] a, float[1, N] b) => (float y, float z) {
        [c] c = Mul(a, b)  [d] d = Pow(c, c)  [y] y = ReduceMean<keepdims = 0>(d)
        [e] e = Div(a, b)  [f] f = Pow(e, e)  [z] z = ReduceMean<keepdims = 0>(f) }"""
    rules = """
        rule all { match n  place n on native }
        rule left { match n  where n.name in ["c", "d", "y"]  scope n as "l" }
        rule right { match n  where n.name in ["e", "f", "z"]  scope n as "r"  stream n as "r" }"""
    with compile_text(model, rules, threads=2) as plan:
        assert len({kernel["stream"] for kernel in plan.report()["kernels"]}) == 2
        plan.run({"a": ones(256, 1), "b": ones(1, 256)})
        huge = {"a": ones(500_000, 1), "b": ones(1, 500_000)}
        assert interrupted(lambda: plan.run(huge)) < _PATIENCE
        assert plan.run({"a": ones(9, 1), "b": ones(1, 9)}) == {"y": 1, "z": 1}
