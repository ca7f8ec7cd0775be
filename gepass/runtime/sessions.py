"""The engines' sessions, and the selectors of the kernels that run in them."""

from __future__ import annotations

import threading

from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec, Kernel
from gepass.lowering.failures import failure
from gepass.runtime.selector import Selector


class Sessions:
    def __init__(self, registry: EngineRegistry) -> None:
        self._registry = registry
        self._created: set[EngineSpec] = set()
        self._selectors: dict[Kernel, Selector] = {}
        self._lock = threading.Lock()

    @property
    def threads(self) -> int:
        return self._registry.threads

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
            if spec not in self._created:
                return
            self._created.remove(spec)
            try:
                # DeInit misses what was only prepared in a body, or failed in Init.
                for selector in self.selectors:
                    if selector.kernel.engine is spec:
                        selector.clear()
                self._registry[spec].destroy_session()
            except Exception as error:
                raise failure(f"engine {spec.name} could not end its session", error) from error

    def selector(self, kernel: Kernel) -> Selector:
        selector = self._selectors.get(kernel)
        if selector is not None:
            return selector
        spec = kernel.engine
        engine = self._registry[spec]
        if any(self._registry.supports(spec, node).static_only for node in kernel.nodes):
            selector = Selector(kernel, engine, "exact")
        else:
            selector = Selector(kernel, engine, spec.bins if engine.many_bins else None)
        return self._selectors.setdefault(kernel, selector)

    def unload(self, kernel: Kernel) -> None:
        if kernel in self._selectors:
            self._selectors[kernel].clear()
