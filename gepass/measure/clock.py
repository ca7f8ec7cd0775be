"""How a piece of work is timed, and the time that a search may take."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic, perf_counter, sleep

from attrs import frozen

_SETTLE_SECONDS = 0.05


class OutOfTime(Exception):
    pass


@frozen
class Deadline:
    end: float

    @classmethod
    def after(cls, seconds: float) -> Deadline:
        return cls(monotonic() + seconds)

    def part(self, share: float) -> Deadline:
        """When that share of the time left is used."""
        return Deadline.after(share * (self.end - monotonic()))

    def check(self, needed: float = 0) -> None:
        if monotonic() + needed > self.end:
            raise OutOfTime


def samples(work: Callable[[], object], runs: int, seconds: float) -> list[float]:
    """The time of each run, for at least so many runs and so many seconds."""
    taken: list[float] = []
    end = perf_counter() + seconds
    while len(taken) < runs or perf_counter() < end:
        start = perf_counter()
        work()
        taken.append(perf_counter() - start)
    return taken


def settle() -> None:
    """A runtime's threads spin after a run, and would slow whatever is timed next."""
    sleep(_SETTLE_SECONDS)
