"""The engines of one plan, each started when it is first needed."""

from __future__ import annotations

import pkgutil
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from types import UnionType
from typing import Protocol

from attrs import evolve, frozen

from gepass.engines.interface import Engine, Support, no
from gepass.engines.threads import default_threads
from gepass.ir import EngineSpec, Graph, Node
from gepass.ir.reasons import Refused


@frozen
class Backend:
    reference: str
    """The `Engine` class, as `module:name`."""
    options: Mapping[str, type | UnionType]
    composite: bool = False


class Catalog(Protocol):
    """What rule files and the planner may know of the backends. `backends.catalog` is one."""

    def built_in_engines(self) -> dict[str, EngineSpec]: ...
    def backend_names(self) -> list[str]: ...
    def find_backend(self, name: str) -> Backend | None: ...
    def executes(self, spec: EngineSpec) -> bool: ...
    def backends_for(
        self, specs: Iterable[EngineSpec], graph: Graph
    ) -> dict[EngineSpec, Backend]: ...
    def cpu_has(self, feature: str) -> bool: ...


class EngineRegistry:
    def __init__(self, backends: Mapping[EngineSpec, Backend], threads: int | None = None) -> None:
        self.threads = threads or default_threads()
        self.op_table: Callable[[EngineSpec, Node], Support | None] = lambda spec, node: None
        """The answer of the engine's op table, if it has one. That may need the interpreter."""
        self._backends = backends
        self._started: dict[EngineSpec, Engine] = {}
        self._answers: defaultdict[EngineSpec, dict[Node, Support]] = defaultdict(dict)
        self._ahead: Mapping[Node, Node] = {}
        self._lock = threading.Lock()

    def __getitem__(self, spec: EngineSpec) -> Engine:
        with self._lock:
            if spec not in self._started:
                engine = pkgutil.resolve_name(self._backends[spec].reference)(spec, self.threads)
                engine.initialise()
                self._started[spec] = engine
            return self._started[spec]

    def reads_format(self, spec: EngineSpec) -> bool:
        """Whether the engine has anything to do with graphs of this plan's format."""
        return spec in self._backends

    def supports(self, spec: EngineSpec, node: Node) -> Support:
        """The engine's own answer, asked for once."""
        answers = self._answers[spec]
        answer = answers.get(node)
        if answer is None:
            answer = answers[node] = self._ask(spec, self._ahead.get(node, node))
        return answer

    def _ask(self, spec: EngineSpec, node: Node) -> Support:
        if not self.reads_format(spec):
            return no(f"it runs no {node.graph.format.upper()} nodes", Refused.OP)
        listed = self.op_table(spec, node)
        if listed is None:
            return self[spec].supports(node)
        answer = listed and self[spec].supports(node)
        return answer if answer.checked else evolve(answer, supported=True, checked=True)

    def forget_answers(self, ahead: Mapping[Node, Node] | None = None) -> None:
        """For when nodes have changed. Those in `ahead` are answered for as what they will be."""
        self._ahead = ahead or {}
        self._answers.clear()

    def refresh(self) -> bool:
        """Have the engines read their op lists again. True if any answer may have changed."""
        changed = [spec for spec, engine in self._started.items() if engine.refresh()]
        for spec in changed:
            self._answers[spec].clear()
        return bool(changed)

    def close(self) -> None:
        while self._started:
            self._started.popitem()[1].finalise()
