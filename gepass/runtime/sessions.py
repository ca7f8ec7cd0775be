"""The engines' sessions and devices, and the selectors of the kernels that run in them."""

from __future__ import annotations

import threading

from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec, Kernel
from gepass.lowering import steps
from gepass.lowering.failures import failure
from gepass.runtime.forks import never_destroy
from gepass.runtime.pool import Pool
from gepass.runtime.selector import Selector


class Sessions:
    def __init__(self, registry: EngineRegistry) -> None:
        self.pool = Pool()
        self._registry = registry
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
        never_destroy([self._registry[spec] for spec in self._created])
        for selector in self.selectors:
            selector.after_fork()

    def device(self, memory: str) -> Pool:
        """Every engine so far keeps its values in the host's RAM, whatever its memory is called."""
        return self.pool

    @property
    def selectors(self) -> list[Selector]:
        return list(self._selectors.values())

    def create(self, spec: EngineSpec) -> None:
        with self._lock:
            if spec in self._created:
                return
            try:
                self._registry[spec].create_session()
            except Exception as error:
                raise failure(f"engine {spec.name} cannot execute", error) from error
            self._created.add(spec)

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
            self._selectors.setdefault(
                kernel, Selector(step, engine, policy, self._registry.threads)
            )
        return self._selectors[kernel]

    def unload(self, kernel: Kernel) -> None:
        if kernel in self._selectors:
            self._selectors[kernel].unload()
