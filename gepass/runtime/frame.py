"""The state of one run, as one of its threads sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from gepass.engines.tasks import Value
from gepass.ir import Kernel
from gepass.runtime.pool import Pool

if TYPE_CHECKING:
    from gepass.runtime.selector import Binary, Fit
    from gepass.runtime.streams import Signals

Observer = Callable[[Kernel, Sequence[Value], Sequence[Value], float], None]
"""Called after each launch, on its stream's thread, with the feeds, outputs and seconds."""
Action = Callable[["Frame"], None]
"""A step, ready to run."""


class Stopped(Exception):
    """Ends a stream because another one failed."""


class Frame:
    __slots__ = (
        "binary",
        "failures",
        "feeds",
        "fit",
        "observer",
        "outputs",
        "pool",
        "releases",
        "signals",
        "sizes",
        "stoppers",
        "values",
    )

    signals: Signals
    """The events of the block that this thread is in, if that has several streams."""

    # What one step of a kernel leaves for the next.
    feeds: Sequence[Value]
    outputs: Sequence[Value]
    fit: Fit
    binary: Binary

    def __init__(self, slots: int, pool: Pool, observer: Observer | None) -> None:
        self.pool = pool
        self.observer = observer
        self.values: list[Value] = [None] * slots
        self.sizes = [0] * slots
        """What each buffer adds to the pool's live bytes."""
        self.releases: dict[int, int] = {}
        """How many streams are done with each buffer that several hold."""
        self.failures: list[BaseException] = []
        """Once there is one, every stream stops at its next launch."""
        self.stoppers: list[Callable[[], None]] = []
        """They end the launches under way that might never end by themselves."""

    def fork(self) -> Frame:
        """The same run, for another thread."""
        other = Frame(0, self.pool, self.observer)
        other.values, other.sizes = self.values, self.sizes
        other.releases, other.failures = self.releases, self.failures
        other.stoppers = self.stoppers
        return other

    def fail(self, error: BaseException) -> None:
        self.failures.append(error)
        for stop in self.stoppers.copy():
            stop()

    def hold(self, slot: int, value: Value, size: int) -> None:
        self.values[slot] = value
        pool = self.pool
        with pool.counting:
            self.sizes[slot] = size
            pool.live_bytes = live = pool.live_bytes + size
            if live > pool.peak_bytes:
                pool.peak_bytes = live

    def free(self, slot: int) -> None:
        sizes = self.sizes
        if sizes[slot]:
            pool = self.pool
            with pool.counting:
                pool.live_bytes -= sizes[slot]
                sizes[slot] = 0
        self.values[slot] = None

    def release(self, slot: int, holders: int) -> None:
        with self.pool.counting:
            done = self.releases.pop(slot, 0) + 1
            if done < holders:
                self.releases[slot] = done
                return
        self.free(slot)

    def free_all(self) -> None:
        """Run the guards that a failure skipped."""
        self.feeds = self.outputs = ()
        for slot, value in enumerate(self.values):
            if value is not None:
                self.free(slot)
