"""The evaluation context: the plan, indexes of its graph, and a budget of work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

from gepass.engines.registry import Catalog, EngineRegistry
from gepass.ir import EngineSpec, Graph, Node, Plan
from gepass.ir.precision import Ranges
from gepass.ir.traffic import crossing_bytes
from gepass.lang import limits
from gepass.lang.timings import Timings
from gepass.support.collections import grouped
from gepass.support.diagnostics import GepassError, InputError, PlanError, Span

_Key = TypeVar("_Key")
_MOST_UNFILED = 1 << 22
"""Filing drops the repeats, which a loop could otherwise pile up."""


class Fault(Exception):
    """An operation went wrong. Whoever knows the operation's span reports it."""

    error: type[GepassError] = PlanError
    code = "value"

    def __init__(self, message: str, hint: str | None = None) -> None:
        self.message, self.hint = message, hint

    def at(self, span: Span) -> GepassError:
        return self.error(self.message, span, hint=self.hint, code=self.code)


class OverLimit(Fault):
    error = InputError
    code = "limit"


class Memo(dict[_Key, Any]):
    """Fills itself, so that a known value is read without a call."""

    def __init__(self, compute: Callable[[_Key], Any]) -> None:
        self._compute = compute

    def __missing__(self, key: _Key) -> Any:
        value = self[key] = self._compute(key)
        return value


class Dependencies:
    """Which decisions were read, and by whom, while the plan stood as it does."""

    def __init__(self, *, tracked: bool) -> None:
        self.tracked = tracked
        self.reader: Hashable = None
        self._unfiled: list[Hashable] = []
        """Each subject, followed by its reader. Most are never asked about, or only much later."""
        self._readers: defaultdict[Hashable, dict[Any, None]] = defaultdict(dict)
        self.hoisted: dict[Any, Any] = {}
        """The values of the hoisted terms that read decisions."""

    def note(self, subject: Hashable) -> None:
        """A node for its engine, `(node,)` for its marks, or a hoisted term."""
        if self.tracked:
            self._unfiled += subject, self.reader
            if len(self._unfiled) > _MOST_UNFILED:
                self._file()

    def _file(self) -> None:
        unfiled, readers = self._unfiled, self._readers
        for subject, reader in zip(unfiled[::2], unfiled[1::2], strict=True):
            readers[subject][reader] = None
        unfiled.clear()

    def take_readers(self, subject: Hashable) -> Iterable[Any]:
        if self._unfiled:
            self._file()
        return self._readers.pop(subject, ())


class Context:
    catalog: Catalog
    """Set by the interpreter. Constants, which are evaluated before there is one, never ask."""
    ranges: Ranges | None = None
    timings = Timings()

    def __init__(
        self,
        plan: Plan,
        engines: Mapping[str, EngineSpec],
        registry: EngineRegistry,
    ) -> None:
        self.plan = plan
        self.engines = engines
        self.registry = registry
        self.dependencies = Dependencies(tracked=False)
        self.steps_left = 0
        self.targets = 0

    @cached_property
    def nodes(self) -> list[Node]:
        return self.plan.graph.compute_nodes()

    @cached_property
    def nodes_by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def nodes_by_op(self) -> Mapping[str, list[Node]]:
        return grouped((node.op, node) for node in self.nodes)

    @cached_property
    def producers(self) -> Mapping[Node, list[Node]]:
        return Memo(attrgetter("producers"))

    @cached_property
    def consumers(self) -> Mapping[Node, list[Node]]:
        return Memo(attrgetter("consumers"))

    @cached_property
    def crossing_bytes(self) -> Mapping[Graph, Mapping[Node, int]]:
        return Memo(crossing_bytes)

    @cached_property
    def step_limit(self) -> int:
        return limits.steps(len(self.nodes))

    def spend_on(self, value: object, span: Span | None = None) -> None:
        """Pay for going through all of `value`, whose lists may share their items."""
        pending = [value]
        while pending:
            item = pending.pop()
            if isinstance(item, list | dict):
                self.spend(len(item), span)
                pending += item.values() if isinstance(item, dict) else item

    def count_targets(self, count: int, span: Span) -> None:
        self.targets += count
        if self.targets > (most := limits.targets(len(self.nodes))):
            raise OverLimit(
                f"this rule's matches are over the limit of {most:,} targets in all",
                "act on a long list once, in a rule with no `match`, not once for each match",
            ).at(span)

    def spend(self, steps: int, span: Span | None = None) -> None:
        """Without a `span`, the caller that knows one reports the `Fault`."""
        self.steps_left -= steps
        if self.steps_left < 0:
            fault = OverLimit(
                f"this expression is over the limit of {self.step_limit:,} steps of work",
                "look for a list or string that keeps doubling, or for loops within loops",
            )
            raise fault.at(span) if span else fault
