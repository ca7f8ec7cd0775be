"""Times plans side by side with stock ONNX Runtime."""

from __future__ import annotations

import hashlib
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from attrs import define, field

from gepass.backends.ort.stock import StockSession
from gepass.driver import Compilation
from gepass.engines.threads import usable_cores
from gepass.ir import Kernel, Plan
from gepass.measure import clock
from gepass.measure.profiling.documents import contents, kernel_rule
from gepass.runtime import Executor
from gepass.support.collections import grouped
from gepass.support.diagnostics import Diagnostic
from gepass.verify import verify_values

STOCK = "stock ONNX Runtime"
_SAMPLE_SECONDS = 0.05
_PROFILED_RUNS = 3
_PROBE_SECONDS = 0.15
_QUIET_SHARE = 0.75


@define
class _Side:
    name: str
    run: Callable[[], object]
    first_run: float
    details: dict[str, Any] = field(factory=dict)
    seconds: list[float] = field(factory=list)


def busy_warning(threads: int) -> list[Diagnostic]:
    """Asks for the cores and sees how much of them it gets, so a container's quota counts too."""
    threads, block = min(threads, usable_cores()), bytes(1 << 18)

    def share(_: int) -> float:
        start, used = time.perf_counter(), time.thread_time()
        while (elapsed := time.perf_counter() - start) < _PROBE_SECONDS:
            hashlib.sha256(block)  # It releases the GIL.
        return (time.thread_time() - used) / elapsed

    with ThreadPoolExecutor(threads) as pool:
        # New threads may start on one core, so a low share is asked for again.
        for _ in range(2):
            if (got := statistics.mean(pool.map(share, range(threads)))) >= _QUIET_SHARE:
                return []
    message = f"the machine is busy: gepass got {got:.0%} of the CPU time that it asked for"
    return [
        Diagnostic(
            "warning", message, hint="times will be noisy; stop the other work", code="measure"
        )
    ]


def race(
    policies: Mapping[str, Compilation],
    feeds: Mapping[str, Any],
    rounds: int,
    progress: Callable[[str], None],
) -> list[dict[str, Any]]:
    """One entry per side, the stock runtime first. Each plan's values are checked before timing."""
    first = next(iter(policies.values()))
    with ExitStack() as cleanup:
        sides = []
        for name, compilation in policies.items():
            progress(f"checking the values under {name}")
            executor = Executor(compilation.lowered, compilation.registry)
            cleanup.callback(executor.close)
            sides.append(_plan_side(name, compilation, executor, feeds))
        start = time.perf_counter()
        stock = partial(StockSession.as_read(first.plan.graph, first.registry.threads).run, feeds)
        stock()
        sides.insert(0, _Side(STOCK, stock, time.perf_counter() - start))

        repeats = math.ceil(_SAMPLE_SECONDS / _timed(stock, 1))
        for done in range(rounds):
            progress(f"timing, round {done + 1} of {rounds}")
            for side in sides[:: -1 if done % 2 else 1]:
                clock.settle()
                side.seconds.append(_timed(side.run, repeats))
    return [_entry(side, sides[0]) for side in sides]


def _plan_side(
    name: str, compilation: Compilation, executor: Executor, feeds: Mapping[str, Any]
) -> _Side:
    plan, run = compilation.plan, partial(executor.run, feeds)
    first_run = sum(compilation.seconds.values()) + _timed(run, 1)
    verdict = verify_values(plan, executor, feeds, threads=compilation.registry.threads)

    spent: dict[Kernel, float] = dict.fromkeys(plan.kernels, 0.0)
    by_name = {kernel.name: kernel for kernel in plan.kernels}  # A widened plan has their twins.

    def observe(kernel: Kernel, _given: object, _made: object, seconds: float) -> None:
        spent[by_name[kernel.name]] += seconds / _PROFILED_RUNS

    for _ in range(_PROFILED_RUNS):
        executor.run(feeds, observe)
    return _Side(name, run, first_run, {"values": verdict.summary, **_profile(plan, spent)})


def _profile(plan: Plan, spent: Mapping[Kernel, float]) -> dict[str, Any]:
    kernels: list[dict[str, Any]] = [
        {
            "name": kernel.name,
            "holds": contents(kernel.nodes),
            "nodes": len(kernel.nodes),
            "rule": kernel_rule(plan, kernel),
            "seconds": spent[kernel],
        }
        for kernel in sorted(spent, key=lambda kernel: -spent[kernel])
    ]
    by_rule = grouped((kernel["rule"], kernel["seconds"]) for kernel in kernels)
    rules = [
        {"name": rule, "kernels": len(times), "seconds": sum(times)}
        for rule, times in sorted(by_rule.items(), key=lambda item: -sum(item[1]))
    ]
    return {"kernels": kernels, "rules": rules}


def _timed(run: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        run()
    return (time.perf_counter() - start) / repeats


def _entry(side: _Side, stock: _Side) -> dict[str, Any]:
    ratios = [theirs / ours for ours, theirs in zip(side.seconds, stock.seconds, strict=True)]
    return {
        "name": side.name,
        "seconds": _spread(side.seconds),
        "speedup": _spread(ratios),
        "first_run_seconds": side.first_run,
        **side.details,
    }


def _spread(samples: Sequence[float]) -> dict[str, float]:
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return {"median": median, "lower_quartile": low, "upper_quartile": high}
