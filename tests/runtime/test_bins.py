import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from gepass.engines.executable import Bin
from gepass.engines.interface import Support
from gepass.runtime import selector
from gepass.runtime.bins import bin_around
from gepass.support.diagnostics import LaunchError
from tests.support.plans import compile_text, parse_model
from tests.support.probe import BufferProbe, Probe, install

NEGATE = parse_model("g (float[N, 3] x) => (float[N, 3] y) { y = Neg(x) }")
CHAIN = parse_model("g (float[N, 3] x) => (float[N, 3] y) { a = Mul(x, x)  y = Add(a, x) }")
ON_NATIVE = 'rule r { match n\n place n on native\n scope n as "all" }\n'


def rows(count):
    return np.arange(count * 3, dtype=np.float32).reshape(count, 3)


def negate(plan, *lengths):
    for length in lengths:
        np.testing.assert_array_equal(plan.run({"x": rows(length)})["y"], -rows(length))


@pytest.mark.parametrize("policy", ["any", "pow2", "exact", (4, 100), (100, 4), (0,), ()])
def test_a_bin_holds_its_shape_and_is_the_bin_of_all_that_it_holds(policy):
    def around(size):
        [[bounds]] = bin_around([(size,)], [SimpleNamespace(shape=None)], policy).ranges
        return bounds

    for size in range(140):
        least, greatest = around(size)
        held = range(least, 300 if greatest is None else greatest + 1)
        assert size in held
        assert {around(other) for other in held} == {(least, greatest)}


@pytest.mark.parametrize(
    ("bins", "ranges"),
    [
        ('"any"', [(0, None)]),
        ('"pow2"', [(0, 2), (5, 8), (33, 64)]),
        ('"exact"', [(1, 1), (5, 5), (8, 8), (40, 40)]),
        ("[4, 16]", [(0, 4), (5, 16), (17, None)]),
    ],
)
@pytest.mark.parametrize("base", [Probe, BufferProbe])
def test_the_setting_decides_the_bins_and_fixed_dimensions_stay(monkeypatch, base, bins, ranges):
    class Engine(base):
        many_bins = True

    plan = compile_text(NEGATE, install(monkeypatch, Engine, settings=f"bins = {bins}"))
    negate(plan, 1, 5, 8, 40, 5)
    assert Engine.calls("compile") == [Bin(((first, (3, 3)),)) for first in ranges]
    stats = plan.stats()
    assert (stats["compiles"], stats["bin_misses"]) == (len(ranges), len(ranges))
    assert stats["bin_hits"] == 5 - len(ranges)
    assert plan.graph.inputs[0].shape == ("N", 3)


def test_an_engine_with_one_binary_is_given_no_bin(monkeypatch):
    negate(compile_text(NEGATE, install(monkeypatch, Probe, settings='bins = "exact"')), 1, 2, 3)
    assert Probe.calls("compile") == [None]


def test_a_static_only_node_is_compiled_for_exact_shapes(monkeypatch):
    class Engine(Probe):
        def supports(self, node):
            return Support(True, static_only=True)

    negate(compile_text(NEGATE, install(monkeypatch, Engine)), 4, 5)
    assert [bin.ranges[0][0] for bin in Engine.calls("compile")] == [(4, 4), (5, 5)]


def test_exact_shapes_follow_a_failed_generalised_compile_which_is_not_tried_again(monkeypatch):
    class Engine(BufferProbe):
        def compile(self, kernel, bin):
            task = super().compile(kernel, bin)
            if bin.ranges[0][0][1] is None:
                raise RuntimeError("no dynamic shapes")
            return task

    plan = compile_text(NEGATE, install(monkeypatch, Engine))
    negate(plan, 4, 5, 4)
    assert [bin.ranges[0][0] for bin in Engine.calls("compile")] == [(0, None), (4, 4), (5, 5)]
    assert plan.stats()["compiles"] == 2


def test_the_cache_is_bounded_and_drops_the_least_recently_used(monkeypatch):
    monkeypatch.setattr(selector, "MAX_EXECUTABLES", 3)
    plan = compile_text(NEGATE, install(monkeypatch, BufferProbe, settings='bins = "exact"'))
    negate(plan, 1, 2, 3, 1, 4, 1, 2)
    assert [bin.ranges[0][0][0] for bin in BufferProbe.calls("compile")] == [1, 2, 3, 4, 2]
    assert [bin.ranges[0][0][0] for bin in BufferProbe.calls("unload")] == [2, 3]
    plan.close()
    assert len(BufferProbe.calls("unload")) == len(BufferProbe.calls("load")) == 5


def test_an_evicted_binary_is_unloaded_only_after_its_launch(monkeypatch):
    monkeypatch.setattr(selector, "MAX_EXECUTABLES", 1)
    entered, leave = threading.Event(), threading.Event()

    class Engine(BufferProbe):
        def compute(self, kernel, feeds):
            if len(feeds[0]) == 1:
                entered.set()
                assert leave.wait(30)
            return super().compute(kernel, feeds)

    plan = compile_text(NEGATE, install(monkeypatch, Engine, settings='bins = "exact"'))
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(negate, plan, 1)
        assert entered.wait(30)
        negate(plan, 2)
        unloaded_early = Engine.calls("unload")
        leave.set()
        slow.result()
    negate(plan, 3)
    assert (unloaded_early, len(Engine.calls("unload"))) == ([], 2)


def test_bindings_are_remembered_up_to_a_bound(monkeypatch):
    monkeypatch.setattr(selector, "MAX_BINDINGS", 4)
    plan = compile_text(NEGATE, install(monkeypatch, BufferProbe))
    negate(plan, 1, 2, 1, 2, 1)
    assert len(BufferProbe.calls("bind")) == 2
    negate(plan, 3, 4, 5, 1)
    assert len(BufferProbe.calls("bind")) == 6


def test_threads_that_miss_at_once_wait_for_one_compile(monkeypatch):
    class Engine(BufferProbe):
        def compile(self, kernel, bin):
            time.sleep(0.05)
            return super().compile(kernel, bin)

    plan = compile_text(NEGATE, install(monkeypatch, Engine))
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda length: negate(plan, length), range(1, 9)))
    assert len(Engine.calls("compile")) == 1
    assert (plan.stats()["bin_misses"], plan.stats()["bin_hits"]) == (1, 7)


def test_a_failed_compile_is_an_error_and_is_not_cached(monkeypatch):
    class Engine(Probe):
        broken = True

        def compile(self, kernel, bin):
            if Engine.broken:
                raise OSError("the compiler is busy")
            return super().compile(kernel, bin)

    plan = compile_text(NEGATE, install(monkeypatch, Engine))
    with pytest.raises(LaunchError, match=r"probe_0 .* could not be compiled: OSError: the comp"):
        negate(plan, 1)
    Engine.broken = False
    negate(plan, 1)


@pytest.mark.parametrize(("bins", "most"), [("any", 1), ("pow2", 8)])
def test_200_lengths_through_one_native_kernel(bins, most):
    plan = compile_text(CHAIN, ON_NATIVE + f'engine native {{ bins = "{bins}" }}')
    for length in range(1, 201):
        x = rows(length)
        np.testing.assert_array_equal(plan.run({"x": x})["y"], x * x + x)
    assert plan.stats()["compiles"] == most


def test_eight_threads_get_right_values_and_share_one_native_compile():
    plan = compile_text(CHAIN, ON_NATIVE)
    together = threading.Barrier(8)

    def work(thread):
        together.wait()
        held = [
            (x, plan.run({"x": x})["y"])
            for n in range(20)
            for x in [rows(n * 500 + 2) % 99 + thread]
        ]
        for x, y in held:
            np.testing.assert_array_equal(y, x * x + x)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    stats = plan.stats()
    assert (stats["compiles"], stats["bin_hits"], stats["live_bytes"]) == (1, 159, 0)
