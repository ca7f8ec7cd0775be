"""Every figure is a ratio to a peer in the same run. They are reported, and never fail a run."""

import gc
import statistics
import time

import pytest

SETTLE_SECONDS = 0.05
"""Long enough for the other side's spinning threads to go to sleep."""


def settle():
    gc.collect()  # Or one side would pay for collecting the other's garbage.
    time.sleep(SETTLE_SECONDS)


@pytest.fixture
def figure(request):
    def record(name, value, goal=""):
        shown = f"{value:.3g}" if isinstance(value, float) else str(value)
        request.node.user_properties.append(("figure", (name, shown, goal)))

    return record


@pytest.fixture
def race(benchmark, figure, request):
    """Alternate two callables. Returns the median over the rounds of peer time / our time."""

    def run(ours, peer, *, goal, rounds=15):
        theirs = []

        def peers_turn():
            settle()
            start = time.perf_counter()
            peer()
            theirs.append(time.perf_counter() - start)
            settle()

        benchmark.pedantic(ours, setup=peers_turn, rounds=rounds)
        mine = benchmark.stats.stats.data
        ratios = sorted(other / own for own, other in zip(mine, theirs, strict=True))
        ratio = statistics.median(ratios)
        benchmark.extra_info.update(ratio=ratio, peer_median=statistics.median(theirs))
        spread = f"{ratios[len(ratios) // 4]:.2f} to {ratios[-1 - len(ratios) // 4]:.2f}"
        figure(request.node.name, f"{ratio:.2f}x the peer's speed ({spread})", f">= {goal:.3g}")
        return ratio

    return run


def pytest_terminal_summary(terminalreporter):
    figures = [
        value
        for report in terminalreporter.getreports("passed")
        for key, value in report.user_properties
        if key == "figure"
    ]
    if figures:
        terminalreporter.section("figures")
        width = max(len(name) for name, _, _ in figures)
        for name, value, goal in figures:
            terminalreporter.line(f"{name:{width}}  {value}" + (f"  [goal {goal}]" if goal else ""))
