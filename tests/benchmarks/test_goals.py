import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.benchmarks.goals import MET, MISSED, RISK, WITHIN_NOISE, estimate, verdict

AROUND_1 = [0.9, 0.95, 0.98, 1.0, 1.02, 1.05, 1.1]


@pytest.mark.parametrize(("count", "rank"), [(7, 1), (10, 1), (11, 2), (15, 3), (25, 7)])
def test_the_interval_ends_at_the_ranks_of_the_sign_test(count, rank):
    ranks = list(range(count, 0, -1))
    assert estimate(ranks) == ((count + 1) / 2, rank, count + 1 - rank)


@pytest.mark.parametrize(
    ("rounds", "goal", "expected"),
    [
        (AROUND_1, ">= 1", MET),
        (AROUND_1, ">= 1.1", WITHIN_NOISE),
        (AROUND_1, "> 1.1", MISSED),
        (AROUND_1, "<= 0.9", WITHIN_NOISE),
        (AROUND_1, "<= 0.89", MISSED),
        ([0.7] * 10 + [50], ">= 0.8", MISSED),  # One stall of the peer hides nothing.
        ([float("inf")] * 11, ">= 0.8", MET),
        (999, "< 1000", MET),
        (1000, "< 1000", MISSED),
    ],
)
def test_verdicts(rounds, goal, expected):
    assert verdict(estimate(rounds), goal) == expected


def test_too_few_rounds_are_an_error():
    with pytest.raises(ValueError, match="needs 7 rounds"):
        estimate(AROUND_1[1:])


@pytest.mark.parametrize("count", [11, 25])
def test_noise_seldom_fails_a_run_and_a_slowdown_does(count):
    """Each side has 3% of noise and stalls in a round of twenty, on a machine that drifts."""
    random = np.random.default_rng(0)
    drift = random.uniform(1, 2, (2000, count))
    stalls = np.where(random.random((2, *drift.shape)) < 0.05, 3, 1)
    ours, theirs = drift * stalls * random.lognormal(0, 0.03, stalls.shape)

    def failures(slowdown):
        runs = (theirs / (ours * slowdown)).tolist()
        return np.mean([verdict(estimate(rounds), ">= 1") == MISSED for rounds in runs])

    assert failures(1) < 1.5 * RISK
    assert failures(1.2) > 0.85


BENCHMARK = f"""
def test_noisy(figure):
    figure("fast enough", 1.5, ">= 1.5")
    figure("nearly", {AROUND_1}, ">= 1.05")

def test_slow(figure):
    figure("too slow", {AROUND_1}, ">= 1.2")
    figure("later", "text")
"""


def test_a_run_fails_only_for_a_goal_that_it_misses_by_more_than_the_noise(tmp_path):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_it.py").write_text(BENCHMARK)
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
    )
    said = " ".join(run.stdout.replace("=", " ").split())
    assert run.returncode == 1
    assert "later text" in said
    assert f"goals {WITHIN_NOISE}: 1 of 3 nearly 1 (0.9 to 1.1)" in said
    assert f"goals {MISSED}: 1 of 3 too slow 1 (0.9 to 1.1)" in said
    assert "FAILED test_it.py::test_slow" in said and "1 failed, 1 passed" in said
