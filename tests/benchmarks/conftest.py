"""Every time is a ratio to a peer in the same run. A run ends with the goals that it missed."""

import gc
import operator
import statistics
import time

import pytest

SETTLE_SECONDS = 0.05
"""Long enough for the other side's spinning threads to go to sleep."""
RELATIONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}


def settle():
    gc.collect()  # Or one side would pay for collecting the other's garbage.
    time.sleep(SETTLE_SECONDS)


@pytest.fixture
def figure(request):
    """Report a value, with a goal such as `">= 1.5"` or `"< 1000"` if it has one."""

    def record(name, value, goal=None, *, shown=None):
        text, met = shown or (f"{value:.3g}" if isinstance(value, float) else str(value)), None
        if goal:
            relation, limit = goal.split()
            text, met = f"{text}  [goal {goal}]", bool(RELATIONS[relation](value, float(limit)))
        request.node.user_properties.append(("figure", (name, text, met)))

    return record


@pytest.fixture
def race(benchmark, figure, request):
    """Alternate two callables. Returns the median over the rounds of peer time / our time.

    `goal` is the least that this should be.
    """

    def run(ours, peer, *, goal=None, rounds=15):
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
        shown = f"{ratio:.2f}x the peer's speed ({spread})"
        figure(request.node.name, ratio, goal and f">= {goal:.3g}", shown=shown)
        return ratio

    return run


def pytest_terminal_summary(terminalreporter):
    figures = [
        value
        for report in [
            *terminalreporter.getreports("passed"),
            *terminalreporter.getreports("failed"),
        ]
        for key, value in report.user_properties
        if key == "figure"
    ]
    if not figures:
        return
    width = max(len(name) for name, _, _ in figures)
    terminalreporter.section("figures")
    for name, text, _ in figures:
        terminalreporter.line(f"{name:{width}}  {text}")
    goals = [met for _, _, met in figures if met is not None]
    terminalreporter.section(f"goals missed: {goals.count(False)} of {len(goals)}")
    for name, text, met in figures:
        if met is False:
            terminalreporter.line(f"{name:{width}}  {text}", red=True)
