"""The bin selector: the binaries of one kernel, and what each set of shapes needs."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Hashable, Sequence

from attrs import define

from gepass.diagnostics import LaunchError
from gepass.engines.interface import Engine
from gepass.engines.tasks import Bin, BufferTask, Launch, Layout, Task
from gepass.ir import Kernel
from gepass.ir.plan import Bins
from gepass.lowering.failures import kernel_failure
from gepass.runtime.bins import Shapes, exact_bin, fits, generalise, looseness

MAX_BINARIES = 64
MAX_FITS = 256


@define(eq=False)
class Binary:
    bin: Bin | None
    """None if it serves every shape."""
    task: Task | BufferTask
    slice_axes: tuple[int, ...]
    cached: bool = True
    launches: int = 0
    """Those under way. It is unloaded once it has left the cache and they have ended."""
    last_use: int = 0


@define(eq=False)
class Fit:
    """All that is remembered about one set of feed shapes. The steps fill it in turn."""

    shapes: Shapes
    layout: Layout | None = None
    sizes: Sequence[int] | None = None
    binary: Binary | None = None
    bound: tuple[Binary, Launch] | None = None


class Selector:
    def __init__(self, kernel: Kernel, engine: Engine, policy: Bins | None) -> None:
        """Without a `policy`, the kernel has one binary for all shapes."""
        self.kernel = kernel
        self.engine = engine
        self.policy = policy
        self.compiles = self.hits = self.misses = 0
        self.fits: dict[Hashable, Fit] = {}
        self._binaries: list[Binary] = []
        self._refused: deque[Bin] = deque(maxlen=MAX_BINARIES)
        self._lock = threading.Lock()
        self._compiling = threading.Lock()

    def remember(self, key: Hashable, fit: Fit) -> Fit:
        with self._lock:
            if len(self.fits) >= MAX_FITS:
                del self.fits[next(iter(self.fits))]
            self.fits[key] = fit
        return fit

    def acquire(self, fit: Fit) -> Binary:
        """The binary for a launch, which stays loaded until `release`."""
        with self._lock:
            binary = fit.binary
            if binary is not None and binary.cached:
                self.hits += 1
                binary.launches += 1
                binary.last_use = self.hits + self.misses
                return binary
        binary = self._tightest(fit.shapes)
        if binary is None:
            with self._compiling:
                # The compile that this thread waited for may serve it too.
                binary = self._tightest(fit.shapes) or self._add(fit)
        fit.binary = binary
        return binary

    def release(self, binary: Binary) -> None:
        with self._lock:
            binary.launches -= 1
            if binary.cached or binary.launches:
                return
        self._unload(binary)

    def clear(self) -> None:
        with self._compiling:
            while self._binaries:
                self._evict(self._binaries[-1])

    def _tightest(self, shapes: Shapes) -> Binary | None:
        with self._lock:
            for binary in self._binaries:
                if binary.bin is None or fits(binary.bin, shapes):
                    self.hits += 1
                    binary.launches += 1
                    binary.last_use = self.hits + self.misses
                    return binary
        return None

    def _add(self, fit: Fit) -> Binary:
        self.misses += 1
        if len(self._binaries) >= MAX_BINARIES:
            self._evict(min(self._binaries, key=lambda binary: binary.last_use))
        try:
            bin, task = self._compile(fit.shapes)
            kind = BufferTask if fit.layout else Task
            if not isinstance(task, kind):
                raise LaunchError(f"its engine gave a {type(task).__name__}, not a {kind.__name__}")
            binary = Binary(bin, task, tuple(self.engine.slice_axes(self.kernel)), launches=1)
            task.load()
        except Exception as error:
            raise kernel_failure(self.kernel, "could not be compiled", error) from error
        with self._lock:
            self.compiles += 1
            binary.last_use = self.hits + self.misses
            self._binaries.append(binary)
            self._binaries.sort(key=lambda other: looseness(other.bin) if other.bin else (0, 0))
        return binary

    def _compile(self, shapes: Shapes) -> tuple[Bin | None, Task | BufferTask]:
        if self.policy is None:
            return None, self.engine.compile(self.kernel, None)
        exact = exact_bin(shapes)
        wide = generalise(shapes, [tensor.shape for tensor in self.kernel.feeds], self.policy)
        if wide != exact and wide not in self._refused:
            try:
                return wide, self.engine.compile(self.kernel, wide)
            except Exception:
                self._refused.append(wide)
        return exact, self.engine.compile(self.kernel, exact)

    def _evict(self, binary: Binary) -> None:
        with self._lock:
            self._binaries.remove(binary)
            binary.cached = False
            for key in [key for key, fit in self.fits.items() if fit.binary is binary]:
                del self.fits[key]
            if binary.launches:
                return
        self._unload(binary)

    def _unload(self, binary: Binary) -> None:
        try:
            binary.task.unload()
        except Exception as error:
            raise kernel_failure(self.kernel, "could not be unloaded", error) from error
