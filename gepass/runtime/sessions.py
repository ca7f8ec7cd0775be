"""The engines' sessions and devices, and the selectors of the kernels that run in them."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial

from gepass.engines.devices import Device
from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec, Kernel
from gepass.ir.plan import HOST_MEMORY
from gepass.lowering import steps
from gepass.lowering.failures import failure
from gepass.runtime.memories import Memory, Traffic
from gepass.runtime.pool import Pool
from gepass.runtime.selector import Selector
from gepass.support.collector import never_destroy


class Sessions:
    def __init__(self, registry: EngineRegistry, specs: Sequence[EngineSpec]) -> None:
        """`specs` are the engines that have kernels."""
        self.pool = Pool()
        self._registry = registry
        self._specs = specs
        self._engines = [registry[spec] for spec in specs]
        self._traffic = Traffic()
        self._memories: dict[str, Memory] = {}
        self._devices: dict[EngineSpec, Device | None] = {}
        self._created: set[EngineSpec] = set()
        self._selectors: dict[Kernel, Selector] = {}
        self._inherited: set[EngineSpec] = set()
        """The sessions that the parent of a fork made, and that only it ends."""
        self._lock = threading.Lock()
        self.initialising = threading.Lock()
        """Held during a block's Init."""

    def after_fork(self) -> None:
        self._lock, self.initialising = threading.Lock(), threading.Lock()
        self._inherited = self._created.copy()
        never_destroy(self._engines)
        for selector in self.selectors:
            selector.after_fork()

    def memory(self, name: str) -> Memory:
        """It is on a device if all its engines name the same one. This opens their sessions."""
        if name not in self._memories:
            specs = [spec for spec in self._specs if spec.memory == name != HOST_MEMORY]
            for spec in specs:
                self.create(spec)
            first, *others = [self._devices[spec] for spec in specs] or [None]
            shared = first if all(first == other for other in others) else None
            self._memories.setdefault(name, Memory(name, shared, self.pool, self._traffic))
        return self._memories[name]

    def memories(self) -> list[Memory]:
        return [*map(self.memory, dict.fromkeys(spec.memory for spec in self._specs))]

    @property
    def copied_bytes(self) -> int:
        return self._traffic.bytes + sum(engine.copied_bytes for engine in self._engines)

    @property
    def selectors(self) -> list[Selector]:
        return list(self._selectors.values())

    def create(self, spec: EngineSpec) -> None:
        with self._lock:
            if spec in self._devices:
                return
            try:
                if spec not in self._created:
                    self._registry[spec].create_session()
                    self._created.add(spec)
                self._devices[spec] = self._registry[spec].memory_device()
            except Exception as error:
                raise failure(f"engine {spec.name} cannot execute", error) from error

    def destroy(self, spec: EngineSpec) -> None:
        with self._lock:
            if spec not in self._created or spec in self._inherited:
                return
            self._created.remove(spec)
            try:
                self._registry[spec].destroy_session()
            except Exception as error:
                raise failure(f"engine {spec.name} could not end its session", error) from error

    def selector(self, step: steps.Launch) -> Selector:
        kernel, spec = step.kernel, step.kernel.engine
        if kernel not in self._selectors:
            engine = self._registry[spec]
            policy = spec.bins if engine.many_bins else None
            if any(self._registry.supports(spec, node).static_only for node in kernel.nodes):
                policy = "exact"
            self.create(spec)
            device, staging = self._devices[spec], None
            if device is not None and self.memory(spec.memory).device is None:
                staging = partial(
                    Memory(spec.memory, device, self.pool, self._traffic).staged, kernel
                )
            selector = Selector(step, engine, policy, self._registry.threads, staging)
            self._selectors.setdefault(kernel, selector)
        return self._selectors[kernel]

    def unload(self, kernel: Kernel) -> None:
        if kernel in self._selectors:
            self._selectors[kernel].unload()
