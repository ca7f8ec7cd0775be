"""Each hook of an engine that the runtime calls, and what happens when one misbehaves."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gepass.engines.executable import Binding
from gepass.support.diagnostics import InputError, LaunchError
from tests.support.plans import compile_text, parse_model
from tests.support.probe import BufferProbe, Probe, ProbeExecutable, ProbeTask, install

NEGATE = parse_model("g (float[N, M] x) => (float[N, M] y) { [neg] y = Neg(x) }")
X = np.ones((4, 2), np.float32)


def test_the_life_of_a_task(monkeypatch):
    plan = compile_text(NEGATE, install(monkeypatch, Probe))
    assert Probe.log == []
    plan.run({"x": X})
    plan.run({"x": X})
    plan.close()
    plan.close()
    assert " ".join(call for call, _ in Probe.log) == (
        "create_session compile load launch launch unload destroy_session"
    )
    with pytest.raises(InputError, match="closed"):
        plan.run({"x": X})


def test_a_task_that_was_only_prepared_in_a_body_is_unloaded(monkeypatch):
    model = """g (float[2] x, bool c) => (float[2] y) { y = If(c) <
        then_branch = a () => (float[2] p) { p = Neg(x) },
        else_branch = b () => (float[2] q) { q = Abs(x) }> }"""
    rules = install(monkeypatch, Probe) + "rule r { match n: Neg | Abs  pin n on probe }"
    with compile_text(model, rules) as plan:
        plan._executor.prepare().result()
    assert [call for call, _ in Probe.log][-3:] == ["unload", "unload", "destroy_session"]


def test_a_task_that_failed_in_init_is_unloaded(monkeypatch):
    class Engine(Probe):
        def can_fold(self, node):
            return True

        def compute(self, kernel, feeds):
            raise OSError("the device is lost")

    model = "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { k = Neg(w)  y = Add(x, k) }"
    with compile_text(model, install(monkeypatch, Engine)) as plan, pytest.raises(LaunchError):
        plan.run({"x": X[0]})
    assert len(Engine.calls("load")) == len(Engine.calls("unload")) == 1


def test_a_plan_that_never_ran_opens_no_session(monkeypatch):
    compile_text(NEGATE, install(monkeypatch, Probe)).close()
    assert Probe.log == []


def test_close_waits_for_a_run(monkeypatch):
    entered, leave = threading.Event(), threading.Event()

    class Engine(Probe):
        def compute(self, kernel, feeds):
            entered.set()
            assert leave.wait(30)
            return super().compute(kernel, feeds)

    plan = compile_text(NEGATE, install(monkeypatch, Engine))
    with ThreadPoolExecutor() as threads:
        run = threads.submit(plan.run, {"x": X})
        assert entered.wait(30)
        closing = threads.submit(plan.close)
        with pytest.raises(TimeoutError):
            closing.result(0.05)
        leave.set()
        np.testing.assert_array_equal(run.result()["y"], -X)
    assert len(Engine.calls("unload")) == 1


@pytest.mark.parametrize(("folds", "launches"), [(True, 2 + 3), (False, 3 * 3)])
def test_constant_nodes_are_folded_once_if_the_engine_can(monkeypatch, folds, launches):
    class Engine(Probe):
        def can_fold(self, node):
            return folds

    model = parse_model("""g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
        a = Neg(w)  b = Mul(a, w)  y = Add(x, b) }""")
    plan = compile_text(model, install(monkeypatch, Engine))
    for value in range(3):
        assert plan.run({"x": np.full(2, value, np.float32)})["y"].tolist() == [
            value - 1,
            value - 4,
        ]
    assert len(Engine.calls("launch")) == launches
    assert len(Engine.calls("unload")) == (2 if folds else 0), "the weights would be held twice"
    assert plan.stats()["live_bytes"] == 0


@pytest.mark.parametrize("engine", [Probe, BufferProbe])
def test_prepare_compiles_in_the_background_so_that_a_run_need_not(monkeypatch, engine):
    leave = threading.Event()

    class Engine(engine):
        def compile(self, kernel, bin):
            assert leave.wait(30)
            return super().compile(kernel, bin)

    plan = compile_text(NEGATE, install(monkeypatch, Engine))
    done = plan._executor.prepare()
    assert plan.stats()["compiles"] == 0
    leave.set()
    done.result(30)
    assert (plan.stats()["compiles"], Engine.calls("launch")) == (1, [])
    plan.run({"x": X})
    assert plan.stats()["compiles"] == 1


@pytest.mark.parametrize(("dims", "ranges"), [({}, []), ({"N": 7, "M": 2}, [((7, 7), (2, 2))])])
def test_prepare_takes_exact_bins_from_typical_sizes_only(monkeypatch, dims, ranges):
    rules = install(monkeypatch, BufferProbe, settings='bins = "exact"')
    compile_text(NEGATE, rules, dims=dims)._executor.prepare().result(30)
    assert [bin.ranges[0] for bin in BufferProbe.calls("compile")] == ranges


@pytest.mark.parametrize("base", [Probe, BufferProbe])
@pytest.mark.parametrize(("axes", "threads", "used"), [((0,), 2, 2), ((), 2, 1), ((0,), 1, 1)])
def test_slice_axes_spread_a_launch_over_threads(monkeypatch, base, axes, threads, used):
    met = threading.Barrier(used)

    class Engine(base):
        grain = 500

        def slice_axes(self, kernel):
            return axes

        def compute(self, kernel, feeds):
            met.wait(30)
            return super().compute(kernel, feeds)

    x = np.random.default_rng(0).random((1001, 300), np.float32)
    plan = compile_text(NEGATE, install(monkeypatch, Engine), threads=threads)
    np.testing.assert_array_equal(plan.run({"x": x})["y"], -x)
    assert len(Engine.threads_seen) == len(Engine.calls("launch")) == used


def test_a_failure_on_a_helping_thread_reaches_the_caller(monkeypatch):
    met = threading.Barrier(2)

    class Engine(BufferProbe):
        grain = 2

        def slice_axes(self, kernel):
            return (0,)

        def compute(self, kernel, feeds):
            met.wait(30)
            assert threading.current_thread() is threading.main_thread(), "on a helper"
            return super().compute(kernel, feeds)

    with pytest.raises(LaunchError, match="on a helper"):
        compile_text(NEGATE, install(monkeypatch, Engine), threads=2).run({"x": X})


def test_a_failed_launch_returns_only_once_its_helpers_have_left_it(monkeypatch):
    met, left = threading.Barrier(2), threading.Event()

    class Engine(BufferProbe):
        grain = 2

        def slice_axes(self, kernel):
            return (0,)

        def compute(self, kernel, feeds):
            met.wait(30)
            assert threading.current_thread() is not threading.main_thread()
            time.sleep(0.05)
            left.set()
            return super().compute(kernel, feeds)

    with pytest.raises(LaunchError):
        compile_text(NEGATE, install(monkeypatch, Engine), threads=2).run({"x": X})
    assert left.is_set()


def test_launches_share_one_aligned_workspace_that_grows(monkeypatch):
    given = []

    def bind(self, feeds):
        def launch(feeds, outputs, workspace, on_stop):
            given.append((workspace.ctypes.data, workspace.size))
            return self.fill(feeds, outputs, workspace, on_stop)

        return Binding(launch, [feeds[0].shape], 100_000 * len(feeds[0]))

    monkeypatch.setattr(ProbeExecutable, "bind", bind)
    plan = compile_text(NEGATE, install(monkeypatch, BufferProbe))
    for rows in (1, 4, 2):
        plan.run({"x": X[:rows]})
    assert all(address % 64 == 0 for address, _ in given)
    assert 100_000 <= given[0][1] < 400_000 <= given[1][1]
    assert given[2] == given[1]


def fail(*_):
    raise ZeroDivisionError("oops")


@pytest.mark.parametrize(
    ("owner", "hook", "replacement", "said"),
    [
        (Probe, "compute", fail, "failed: ZeroDivisionError: oops"),
        (Probe, "compute", lambda *_: [], "no list of 1 value"),
        (Probe, "compute", lambda *_: None, "no list of 1 value"),
        (Probe, "compile", lambda *_: None, "gave a NoneType, not a Task"),
        (Probe, "slice_axes", fail, "could not be compiled"),
        (ProbeTask, "load", fail, "could not be compiled"),
        (ProbeTask, "unload", fail, "could not be unloaded"),
        (BufferProbe, "compute", fail, "failed: ZeroDivisionError"),
        (BufferProbe, "shape_function", fail, "could not be lowered"),
        (BufferProbe, "shape_function", lambda *_: None, "not a Task"),
        (BufferProbe, "output_shapes", lambda *_: [], "has 0 outputs, not 1"),
        (BufferProbe, "output_shapes", lambda *_: [(-1,)], "cannot allocate"),
        (BufferProbe, "output_shapes", lambda *_: [(1 << 60,)], "cannot allocate"),
        (ProbeExecutable, "bind", fail, "cannot take its inputs: ZeroDivisionError"),
    ],
)
def test_whatever_a_plug_in_does_wrong_names_the_kernel(
    monkeypatch, owner, hook, replacement, said
):
    rules = install(monkeypatch, Probe if owner in (Probe, ProbeTask) else BufferProbe)
    monkeypatch.setattr(owner, hook, replacement)
    with (
        pytest.raises(LaunchError, match=rf'kernel probe_0 \(Neg "neg"\).*{said}'),
        compile_text(NEGATE, rules) as plan,
    ):
        plan.run({"x": X})


def test_an_engine_that_cannot_execute_here_can_still_be_planned_for(monkeypatch):
    rules = install(monkeypatch, Probe)
    monkeypatch.setattr(Probe, "create_session", fail)
    with compile_text(NEGATE, rules) as plan, pytest.raises(LaunchError, match="probe cannot exec"):
        plan.run({"x": X})
    assert Probe.log == []


@pytest.mark.parametrize(
    ("hand", "said"),
    [
        (lambda a: np.asfortranarray(a), None),
        (lambda a: a.astype(">f4"), None),
        (lambda a: np.frombuffer(b"?" + a.tobytes(), a.dtype, offset=1).reshape(a.shape), None),
        (lambda a: a.astype(np.int8), '"a" arrived as int8, not float32'),
        (lambda a: a.tolist(), '"a" arrived as a list'),
    ],
)
def test_what_another_engine_hands_to_native_code_is_checked(monkeypatch, hand, said):
    class Engine(Probe):
        def compute(self, kernel, feeds):
            return [hand(-feeds[0])]

    model = parse_model("g (float[N, M] x) => (float[N, M] y) { a = Neg(x)  y = Relu(a) }")
    rules = install(monkeypatch, Engine) + "rule r { match n: Relu\n pin n on native }"
    plan = compile_text(model, rules)
    x = np.arange(-4, 4, dtype=np.float32).reshape(4, 2)
    if said is None:
        np.testing.assert_array_equal(plan.run({"x": x})["y"], np.maximum(-x, 0))
    else:
        with pytest.raises(LaunchError, match=f"native_0.*{said}"):
            plan.run({"x": x})


def test_a_plug_in_cannot_write_to_the_callers_array(monkeypatch):
    class Engine(Probe):
        def compute(self, kernel, feeds):
            return [np.negative(feeds[0], out=feeds[0])]

    x = X.copy()
    with pytest.raises(LaunchError, match="read-only"):
        compile_text(NEGATE, install(monkeypatch, Engine)).run({"x": x})
    assert x.flags.writeable
    np.testing.assert_array_equal(x, X)
