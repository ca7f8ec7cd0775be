"""Dependency tracking, which keeps rules' outcomes up to date while engines and marks change."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from gepass.ir import Node
from gepass.lang.check.terms import Term
from gepass.lang.eval.compiler import Compiler
from gepass.lang.eval.matches import Bound, Decide, Failure, Match
from gepass.lang.library.context import Dependencies
from gepass.lang.library.types import ANY, FLOAT
from gepass.support.diagnostics import GepassError

_FAILED = object()


class IncrementalMatcher:
    """Each evaluation notes the decisions that it reads, so a change costs only its readers."""

    def __init__(
        self,
        candidates: list[tuple[Decide, Bound]],
        compiler: Compiler,
        working: Callable[[Dependencies], AbstractContextManager[None]],
    ) -> None:
        self._candidates = candidates
        self._compiler = compiler
        self._working = working
        self._dependencies = Dependencies(tracked=True)
        self._started = False

    def update(
        self, changed_engines: Collection[Node], changed_marks: Collection[Node]
    ) -> list[Match | Failure]:
        """At first every outcome, and later those of the candidates that read what changed."""
        dependencies, outcomes = self._dependencies, []
        with self._working(dependencies):
            due: Iterable[int] = range(len(self._candidates))
            if self._started:
                due = sorted(self._readers_of([*changed_engines, *zip(changed_marks)]))
            self._started = True
            for number in due:
                dependencies.reader = number
                decide, bound = self._candidates[number]
                outcomes.append(decide(bound))
        return outcomes

    def _readers_of(self, changed: list[Hashable]) -> set[int]:
        """Follows the changes through the hoisted terms, inner first, as far as values change."""
        due: set[int] = set()
        stale: list[tuple[int, int, Term]] = []
        seen: set[Term] = set()
        while changed or stale:
            if changed:
                for reader in self._dependencies.take_readers(changed.pop()):
                    if isinstance(reader, int):
                        due.add(reader)
                    elif reader is not None and reader not in seen:
                        seen.add(reader)
                        heapq.heappush(stale, (reader.depth, len(seen), reader))
            elif self._refresh(term := heapq.heappop(stale)[-1]):
                changed.append(term)
        return due

    def _refresh(self, term: Term) -> bool:
        """Evaluate a hoisted term again. True if its value may have changed."""
        old = self._dependencies.hoisted.pop(term, _FAILED)
        self._dependencies.reader = None
        try:
            new: Any = self._compiler.evaluate(term)
        except GepassError:
            return True  # It is raised again if a candidate still gets that far.
        if term.type.innermost in (ANY, FLOAT) or term.type.depth > 1:
            # 1 equals 1.0 but is written otherwise, and nested lists can be huge to compare.
            return True
        return bool(old != new)
