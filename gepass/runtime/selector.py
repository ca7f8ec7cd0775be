"""The bin selector: one kernel's executables, and its binding for each set of shapes."""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from operator import attrgetter, call
from typing import NamedTuple

from attrs import define

from gepass.engines.executable import Bin, Executable, LaunchFunction, Sizes, Value
from gepass.engines.interface import Engine
from gepass.engines.tasks import Task, TaskAdapter
from gepass.ir.plan import Bins
from gepass.lowering import steps
from gepass.lowering.failures import kernel_failure
from gepass.runtime.bins import bin_around
from gepass.support.collector import never_destroy
from gepass.support.diagnostics import LaunchError

MAX_EXECUTABLES = 64
MAX_BINDINGS = 256

_shape_of = attrgetter("shape")


@define(eq=False)
class CacheEntry:
    """Whoever may launch the executable holds its entry, so it is idle once the entry is gone."""

    executable: Executable
    last_use: int = 0


class Selection(NamedTuple):
    """A binding, with the sizes that the generators gave for its outputs."""

    launch: LaunchFunction
    output_shapes: Sequence[Sizes] | None
    output_sizes: Sequence[int]
    workspace: int
    long: bool
    entry: CacheEntry


class Selector:
    """Only a compile takes the lock: a launch finds its binding with one look-up."""

    def __init__(
        self,
        step: steps.Launch,
        engine: Engine,
        policy: Bins | None,
        threads: int,
        staging: Callable[[LaunchFunction], LaunchFunction] | None,
    ) -> None:
        """Without a `policy`, the kernel has one executable for all shapes.

        `staging` wraps the launches of an engine whose device is not its memory's.
        """
        self.kernel = step.kernel
        self.policy = policy
        self.selections = self.failed_compiles = 0
        self._engine = engine
        self._threads = threads
        self._staging = staging
        self._allocation = step.allocation
        self._value_feeds: Sequence[int] = ()
        self._bindings: OrderedDict[Hashable, Selection] = OrderedDict()
        self._entries: dict[Bin | None, CacheEntry] = {}
        self._loaded: dict[weakref.ref[CacheEntry], Executable] = {}
        """Those in the cache, and those that have left it but may still be running."""
        self._unloaded_compiles = 0
        self._refused: deque[Bin] = deque(maxlen=MAX_EXECUTABLES)
        self._compiling = threading.Lock()

    @property
    def compiles(self) -> int:
        return self._unloaded_compiles + sum(e.compiles for e in list(self._loaded.values()))

    def select(self, feeds: Sequence[Value]) -> Selection:
        key: tuple[Hashable, ...] = ()
        if self._allocation is not None:
            key = tuple(map(_shape_of, feeds))
            for position in self._value_feeds:
                key += (feeds[position].tobytes(),)
        elif self.policy is not None:
            key = tuple(_shapes(feeds))
        selection = self._bindings.get(key) or self._bind(feeds, key)
        self.selections = selection.entry.last_use = self.selections + 1
        return selection

    def entry(self, feeds: Sequence[Value]) -> CacheEntry:
        """The executable for the feeds' shapes, compiled if need be."""
        bins: Sequence[Bin | None] = (None,)
        if self.policy is not None:
            shapes, tensors = _shapes(feeds), self.kernel.feeds
            bins = [bin_around(shapes, tensors, policy) for policy in (self.policy, "exact")]
        if entry := self._cached(bins):
            return entry
        with self._compiling:
            # The compile that this thread waited for may serve it too.
            return self._cached(bins) or self._add(bins[0], bins[-1])

    def unload(self) -> None:
        """For when no launch is under way, or will be."""
        with self._compiling:
            self._entries.clear()
            self._bindings.clear()
            self._unload(list(self._loaded))

    def after_fork(self) -> None:
        """The child may launch what it has inherited, but only the parent unloads it."""
        self._compiling = threading.Lock()
        self._unloaded_compiles = self.compiles
        never_destroy(self._loaded)
        self._loaded = {}

    def _bind(self, feeds: Sequence[Value], key: tuple[Hashable, ...]) -> Selection:
        entry, allocation = self.entry(feeds), self._allocation
        sizes: Sequence[int] = ()
        try:
            launch, shapes, workspace, long = entry.executable.bind(feeds)
            if allocation is not None and shapes is not None:
                allocation.check_shapes(feeds, shapes)
                sizes = list(map(call, allocation.sizes, shapes))  # type: ignore[arg-type]
        except Exception as error:
            raise kernel_failure(self.kernel, "cannot take its inputs", error) from error
        if self._staging is not None:
            launch = self._staging(launch)
        if len(key) == len(feeds):  # It was made before the first compile named the value feeds.
            key += tuple([feeds[position].tobytes() for position in self._value_feeds])
        if len(self._bindings) >= MAX_BINDINGS:
            with suppress(KeyError):
                self._bindings.popitem(last=False)
        selection = self._bindings[key] = Selection(launch, shapes, sizes, workspace, long, entry)
        return selection

    def _cached(self, bins: Sequence[Bin | None]) -> CacheEntry | None:
        return self._entries.get(bins[-1]) or self._entries.get(bins[0])

    def _add(self, wide: Bin | None, exact: Bin | None) -> CacheEntry:
        if len(self._entries) >= MAX_EXECUTABLES:
            del self._entries[min(self._entries, key=lambda bin: self._entries[bin].last_use)]
            self._bindings.clear()
            self._unload([entry for entry in self._loaded if entry() is None])
        try:
            bin, executable = self._compile(wide, exact)
            if isinstance(executable, Task):
                axes = self._engine.slice_axes(self.kernel)
                executable = TaskAdapter(executable, len(self.kernel.outputs), axes, self._threads)
            elif not isinstance(executable, Executable) or self._allocation is None:
                raise LaunchError(f"its engine gave a {type(executable).__name__}, not a Task")
        except Exception as error:
            self.failed_compiles += 1
            raise kernel_failure(self.kernel, "could not be compiled", error) from error
        entry = CacheEntry(executable, self.selections)
        self._value_feeds = executable.value_feeds
        self._loaded[weakref.ref(entry)] = executable
        self._entries[bin] = entry
        return entry

    def _compile(self, wide: Bin | None, exact: Bin | None) -> tuple[Bin | None, Task | Executable]:
        if wide is not None and wide != exact and wide not in self._refused:
            try:
                return wide, self._engine.compile(self.kernel, wide)
            except Exception:
                self._refused.append(wide)
        return exact, self._engine.compile(self.kernel, exact)

    def _unload(self, entries: Sequence[weakref.ref[CacheEntry]]) -> None:
        for entry in entries:
            executable = self._loaded.pop(entry)
            self._unloaded_compiles += executable.compiles
            try:
                executable.unload()
            except Exception as error:
                raise kernel_failure(self.kernel, "could not be unloaded", error) from error


def _shapes(feeds: Sequence[Value]) -> list[Sizes | None]:
    return [getattr(feed, "shape", None) for feed in feeds]
