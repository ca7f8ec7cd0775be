"""Whether a figure meets its goal, given the noise of its rounds."""

import math
import operator
import statistics
from typing import NamedTuple

RELATIONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
RISK = 0.01
"""At most this share of runs fail a figure whose true median meets its goal."""
LEAST_ROUNDS = math.ceil(-math.log2(RISK))
"""With fewer, chance alone puts them all on one side of the median more often than that."""
MET, WITHIN_NOISE, MISSED = "met", "missed within the noise", "missed by more than the noise"


class Estimate(NamedTuple):
    median: float
    low: float
    high: float

    def __str__(self):
        interval = "" if self.low == self.high else f" ({self.low:.3g} to {self.high:.3g})"
        return f"{self.median if isinstance(self.median, int) else f'{self.median:.3g}'}{interval}"


def estimate(rounds):
    """The median, with the sign test's confidence interval, which assumes no distribution.

    Each round falls below the true median with probability 1/2, so the count of those that do is
    binomial. A single number, such as a size, is taken as exact.
    """
    if not isinstance(rounds, list):
        return Estimate(rounds, rounds, rounds)
    count, ordered = len(rounds), sorted(rounds)
    if count < LEAST_ROUNDS:
        raise ValueError(f"an interval needs {LEAST_ROUNDS} rounds, and there are {count}")
    outside = 0
    while sum(math.comb(count, below) for below in range(outside + 2)) / 2**count <= RISK:
        outside += 1
    return Estimate(statistics.median(ordered), ordered[outside], ordered[-1 - outside])


def verdict(estimated, goal):
    """`goal` is such as `">= 1.5"` or `"< 1000"`."""
    relation, limit = goal.split()
    median, *ends = (RELATIONS[relation](value, float(limit)) for value in estimated)
    return MET if median else WITHIN_NOISE if any(ends) else MISSED
