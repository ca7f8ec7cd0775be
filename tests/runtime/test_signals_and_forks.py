"""Each scenario runs in a process of its own, so that a hang is a failure and not the end."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import gepass
from tests.support.openvino_engine import needs_openvino
from tests.support.plans import compile_text

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and interval timers")

PRELUDE = '''
import os, random, signal, sys, threading, time
import numpy as np
from tests.support.plans import compile_text

MODEL = """g (float[N] x) => (float[N] y) {
    [a] a = Neg(x)  [b] b = Abs(a)  [c] c = Add(a, a)  [d] d = Mul(c, c)  [e] y = Add(b, d) }"""
CUT = """
    engine npu { backend = "ort"  memory = "npu" }
    rule r { pin node("a") on native  pin node("c") on host  pin node("e") on native }"""
STREAMS = CUT + 'rule s { stream node("b") as "side" }'
LOOP = """g (float[N] x) => (float[N] y) <int64 trips = {1}> {
    y = Loop(trips, "", x) <body = f (int64 i, bool go, float[N] v) => (bool go, float[N] w) {
        b = Abs(v)  c = Add(v, v)  d = Mul(c, c)  w = Add(b, d) }> }"""
X = np.arange(-20_000, 20_000, dtype=np.float32) % 50


def check(plan, x=X):
    assert np.array_equal(plan.run({"x": x})["y"], x + 4 * x * x)


def in_child(work):
    """The child leaves as a program does, through the interpreter's own teardown."""
    pid = os.fork()
    if pid == 0:
        signal.alarm(60)
        work()
        sys.exit(0)
    assert os.waitpid(pid, 0)[1] == 0
'''


def run(scenario):
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + scenario],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_every_interrupt_reaches_the_caller_and_the_next_run_is_right():
    run("""
from gepass.engines import slices

raised = 0

def interrupt(*_):
    global raised
    raised += 1
    raise KeyboardInterrupt

signal.signal(signal.SIGALRM, interrupt)
draw = random.Random(0)
slices.TASK_GRAIN_BYTES = 1000
for model, rules in ((MODEL, CUT), (MODEL, STREAMS), (LOOP, "")):
    plan = compile_text(model, rules, threads=2)
    check(plan)
    for turn in range(1000):
        before = raised
        try:
            signal.setitimer(signal.ITIMER_REAL, draw.uniform(1e-6, 4e-4))
            while raised == before:
                plan.run({"x": X[: 39_000 + turn % 3]})
        except KeyboardInterrupt:
            pass
        else:
            sys.exit("an interrupt was swallowed")
        assert plan.stats()["live_bytes"] == 0
        check(plan)
    plan.close()
""")


def test_a_child_runs_and_closes_a_plan_in_any_state_and_so_does_its_parent():
    run("""
def run_and_close():
    check(plan)
    check(plan, X[:7])
    plan.close()

for rules in ("", STREAMS):
    for before in (lambda: None, lambda: plan.prepare(), lambda: check(plan)):
        plan = compile_text(MODEL, rules, threads=2)
        before()
        for work in (run_and_close, plan.close, lambda: None):
            in_child(work)
        run_and_close()
""")


def test_a_child_does_not_wait_for_a_run_on_another_of_its_parents_threads():
    run("""
plan = compile_text(MODEL, CUT)
entered, leave = threading.Event(), threading.Event()
pause = lambda *_: (entered.set(), leave.wait())
thread = threading.Thread(target=plan._executor.run, args=({"x": X}, pause), daemon=True)
thread.start()
entered.wait()
in_child(lambda: (check(plan), plan.close()))
leave.set()
plan.close()
""")


@needs_openvino
def test_openvino_in_a_child_does_not_hang():
    run("""
import gc
from gepass import GepassError

def refused():
    try:
        check(plan)
    except GepassError as error:
        assert "fork" in str(error)
        return plan.close()
    sys.exit("it ran")

plan = compile_text(MODEL, 'engine intel { backend = "openvino" }', threads=2)
in_child(lambda: check(plan))
check(plan)
in_child(refused)
check(plan)
plan.close()
del plan
gc.collect()
in_child(lambda: None)
""")


def test_a_caller_can_wait_for_prepare():
    with compile_text("g (float[N] x) => (float[N] y) { y = Neg(x) }") as plan:
        plan.prepare().result(60)
        assert plan.stats()["compiles"] == 1


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_a_plan_refuses_to_be_pickled(duplicate):
    plan = compile_text("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    with pytest.raises(gepass.GepassError, match="a plan cannot be pickled"):
        duplicate(plan)


@needs_openvino
def test_ctrl_c_is_heard_after_openvino_plans_were_closed_oldest_first():
    run("""
import gc

plans = [compile_text(MODEL, 'engine ov { backend = "openvino"  cost = 0 }') for _ in range(2)]
while plans:
    check(plans[0])
    plans.pop(0).close()
    gc.collect()
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    sys.exit(0)
sys.exit("the interrupt was swallowed")
""")
