"""Spreads one launch over the threads that all plans share."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence

from gepass.engines import workers
from gepass.engines.executable import Value

PIECES_PER_THREAD = 4
"""More pieces than threads let the caller take over the share of a thread that wakes late."""
TASK_GRAIN_BYTES = 512 * 1024
"""The least input that is worth a thread of a `Task`, whose pieces must be joined by a copy."""

Work = Callable[[int, int], None]


class _Job:
    def __init__(self, work: Work, extent: int, count: int) -> None:
        self.pieces = deque(
            (work, extent * i // count, extent * (i + 1) // count) for i in range(count)
        )
        self.failures: list[BaseException] = []
        self._joined: list[threading.Lock] = []

    def join(self) -> None:
        busy = threading.Lock()
        with busy:
            self._joined.append(busy)
            try:
                _work_through(self.pieces.pop)
            except BaseException as error:
                self.failures.append(error)

    def end(self) -> None:
        """Drop the pieces that nobody has begun, and wait for the others."""
        self.pieces.clear()
        for busy in self._joined:
            with busy:
                pass


def _work_through(take: Callable[[], tuple[Work, int, int]]) -> None:
    while True:
        try:
            work, begin, end = take()
        except IndexError:
            return
        work(begin, end)


def spread(
    work: Work, extent: int, grain: int, threads: int, most: int = PIECES_PER_THREAD
) -> None:
    """Call `work(begin, end)` on pieces of `0:extent`, at least `grain` long, `most` per thread."""
    worth = extent // max(grain, 1)
    threads = min(threads, worth)
    if threads < 2:
        work(0, extent)
        return
    job = _Job(work, extent, threads * min(most, worth // threads))
    try:
        workers.offer(job.join, threads - 1)
        _work_through(job.pieces.popleft)
        job.end()
    except BaseException:
        job.end()  # The caller may go on to unload the code that a worker is in.
        raise
    if job.failures:
        raise job.failures[0]


def launch_in_slices(
    launch: Callable[[Sequence[Value]], Sequence[Value]],
    feeds: Sequence[Value],
    axes: Sequence[int],
    threads: int,
) -> Sequence[Value]:
    """Cut the feeds along the longest of `axes` that they share, if they are large enough."""
    import numpy as np  # Checking a rule file imports the engines, and needs no NumPy.

    if not feeds or not all(isinstance(feed, np.ndarray) for feed in feeds):
        return launch(feeds)
    worth = sum(feed.nbytes for feed in feeds) // TASK_GRAIN_BYTES
    rank = min(feed.ndim for feed in feeds)
    shared = [a for a in axes if -rank <= a < rank and len({f.shape[a] for f in feeds}) == 1]
    if worth < 2 or not shared:
        return launch(feeds)
    axis = max(shared, key=feeds[0].shape.__getitem__)
    extent = feeds[0].shape[axis]
    pieces: dict[int, Sequence[Value]] = {}

    def work(begin: int, end: int) -> None:
        pieces[begin] = launch([np.split(feed, [begin, end], axis)[1] for feed in feeds])

    spread(work, extent, extent // worth, threads, most=1)
    if len(pieces) == 1:
        return pieces[0]
    columns = zip(*(pieces[begin] for begin in sorted(pieces)), strict=True)
    return [np.concatenate(column, axis) for column in columns]
