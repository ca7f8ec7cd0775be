"""The state of one run, which its streams share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from queue import SimpleQueue

from gepass.engines.executable import Value
from gepass.ir import Graph, Kernel, Tensor
from gepass.runtime.pool import Pool
from gepass.runtime.resident import DeviceArray

Observer = Callable[[Kernel, Sequence[Value], Sequence[Value], float], None]
"""Called after each launch, on its stream's thread, with the feeds, outputs and seconds."""
Instruction = Callable[["Frame"], None]
"""A step, ready to run."""


class Cancelled(Exception):
    """Ends a stream because another one failed."""


class Events:
    """The events of one entry into a block. Each has one receiver.

    Ctrl-C can leave a `threading.Condition` locked, since that is Python code. A queue is not.
    """

    def __init__(self, events: Iterable[int] = ()) -> None:
        self._queues: dict[int, SimpleQueue[bool]] = {event: SimpleQueue() for event in events}

    def send(self, event: int) -> None:
        self._queues[event].put(True)

    def receive(self, event: int) -> None:
        if not self._queues[event].get():
            raise Cancelled

    def cancel(self) -> None:
        for queue in self._queues.values():
            queue.put(False)


class Frame:
    keep: Collection[str] = ()
    """The outputs that the caller wants left in their memory."""

    def __init__(
        self, slots: int, pool: Pool, running: set[Frame], observer: Observer | None = None
    ) -> None:
        """`running` holds the frames of all the plan's runs that are under way."""
        self.observer = observer
        self.values: list[Value] = [None] * slots
        self.resident: dict[Tensor, DeviceArray] = {}
        """The inputs that came on a device, and the outputs that stay on one."""
        self.extended: dict[str, Value] = {}
        """The outputs that are kept as views of a room."""
        self.live_bytes = 0
        self.events: dict[Graph, Events] = {}
        """For each block with several streams that the run is in."""
        self.failures: list[BaseException] = []
        """Once there is one, every stream stops at its next launch."""
        self.stoppers: list[Callable[[], None]] = []
        """They end the launches under way that are long, or might never end."""
        self._pool = pool
        self._running = running
        self._sizes = [0] * slots
        self._releases: dict[int, Iterator[int]] = {}

    def fail(self, error: BaseException) -> None:
        self.failures.append(error)
        for stop in self.stoppers.copy():
            stop()

    def hold(self, slots: Sequence[int], values: Sequence[Value], sizes: Sequence[int]) -> None:
        added = 0
        for position, slot in enumerate(slots):
            self.values[slot] = values[position]
            self._sizes[slot] = size = sizes[position]
            added += size
        self.live_bytes = live = self.live_bytes + added
        if len(self._running) > 1:
            live = live_bytes(self._running)
        if live > self._pool.peak_bytes:
            self._pool.peak_bytes = live

    def free(self, slots: Iterable[int]) -> None:
        for slot in slots:
            self.values[slot] = None
            self.live_bytes -= self._sizes[slot]
            self._sizes[slot] = 0

    def release(self, slot: int, holders: int) -> None:
        """The last of the streams that hold a buffer frees it."""
        if next(self._releases.setdefault(slot, itertools.count(1))) == holders:
            del self._releases[slot]
            self.free([slot])


def live_bytes(running: set[Frame]) -> int:
    return sum([frame.live_bytes for frame in running.copy()])
