"""Every time is a ratio to a peer in the same run. A goal that is clearly missed fails its test."""

import gc
import statistics
import time

import pytest

from tests.benchmarks.goals import MISSED, WITHIN_NOISE, estimate, verdict

SETTLE_SECONDS = 0.05
"""Long enough for the other side's spinning threads to go to sleep."""


def settle():
    gc.collect()  # Or one side would pay for collecting the other's garbage.
    time.sleep(SETTLE_SECONDS)


@pytest.fixture
def figure(request):
    """Report text, an exact number, or a list with a number for each round.

    `goal` is such as `">= 1.5"` or `"< 1000"`. In `shown`, `{}` stands for the value.
    """

    def record(name, value, goal=None, *, shown="{}"):
        value = value if isinstance(value, str) else estimate(value)
        text = shown.format(value) + (f"  [goal {goal}]" if goal else "")
        request.node.user_properties.append(("figure", (name, text, goal and verdict(value, goal))))

    return record


@pytest.fixture
def race(benchmark, figure, request):
    """Alternate two callables. Returns peer time / our time for each round.

    `goal` is the least that their median should be. What is `before` a round is not timed.
    """

    def run(ours, peer, *, goal=None, rounds=15, before=()):
        theirs = []

        def peers_turn():
            for prepare in before:
                prepare()
            settle()
            start = time.perf_counter()
            peer()
            theirs.append(time.perf_counter() - start)
            settle()

        benchmark.pedantic(ours, setup=peers_turn, rounds=rounds)
        mine = benchmark.stats.stats.data
        ratios = [other / own for own, other in zip(mine, theirs, strict=True)]
        benchmark.extra_info.update(ratios=ratios, peer_median=statistics.median(theirs))
        shown = "{} times the peer's speed"
        figure(request.node.name, ratios, goal and f">= {goal:.3g}", shown=shown)
        return ratios

    return run


def figures_of(*tests):
    return [value for test in tests for key, value in test.user_properties if key == "figure"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test fails at its end, so that it reports all its figures."""
    yield
    if missed := [f"{name}: {text}" for name, text, said in figures_of(item) if said == MISSED]:
        pytest.fail("\n".join(missed), pytrace=False)


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.getreports
    figures = figures_of(*reports("passed"), *reports("failed"))
    if not figures:
        return
    width = max(len(name) for name, _, _ in figures)
    terminalreporter.section("figures")
    for name, text, _ in figures:
        terminalreporter.line(f"{name:{width}}  {text}")
    goals = sum(said is not None for _, _, said in figures)
    for kind, colour in ((WITHIN_NOISE, "yellow"), (MISSED, "red")):
        lines = [f"{name:{width}}  {text}" for name, text, said in figures if said == kind]
        terminalreporter.section(f"goals {kind}: {len(lines)} of {goals}")
        for line in lines:
            terminalreporter.line(line, **{colour: True})
