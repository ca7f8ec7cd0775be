"""What a plan changes in the file to be written, which is the uncompiled graph if there is one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from attrs import define, field

from gepass.ir import Graph, Node, Plan, Scope
from gepass.targets.ge.attributes import changes_of
from gepass.targets.ge.root import Trace, root_of
from gepass.targets.ge.vocabulary import (
    PIN_OVERRIDES,
    SCOPE,
    STREAM_LABEL,
    is_compiler_owned,
    text_of,
)


@define
class Edit:
    attrs: dict[str, Any] = field(factory=dict)
    """New values. None takes an attribute away."""
    engine: str | None = None
    """To pin it on."""
    scope: Scope | None = None
    """The scope whose options it gets."""

    def __bool__(self) -> bool:
        return bool(self.attrs or self.engine)


class Edits:
    def __init__(self, plan: Plan, trace: Trace | None = None) -> None:
        self._plan = plan
        self._trace = trace or root_of(plan.graph).trace
        self.graph: Graph = self._trace.model if self._trace else plan.graph
        """The graph that is written."""
        self.wanted = {node: edit for node, edit in self._wanted() if edit}
        """By the plan's node."""
        self.written: defaultdict[Node, Edit] = defaultdict(Edit)
        """By the node of `graph`. Of several nodes that were made from one, the first decides."""
        self.refused_pins: list[Node] = []
        """The nodes of `graph` whose pins do not come out as planned."""
        for node in sorted(self.wanted, key=lambda node: plan.kernel_of[node].scope is None):
            for original in self.originals(node):
                self._carry_over(self.wanted[node], original)

    def originals(self, node: Node) -> Sequence[Node]:
        return self._trace.originals.get(node, ()) if self._trace else (node,)

    def text_after(self, original: Node, name: str) -> str:
        """A node's attribute as it will be written."""
        edit = self.written.get(original)
        return text_of(edit.attrs if edit and name in edit.attrs else original.attrs, name)

    def _wanted(self) -> Iterator[tuple[Node, Edit]]:
        plan, record = self._plan, self._plan.record
        scopes = {scope.name: scope for scope in plan.scopes}
        names = self._piece_names()
        for node, engine in plan.engine_of.items():
            edit = Edit({k: v for k, v in changes_of(node).items() if not is_compiler_owned(k)})
            # GE needs no pin to come to the engine that the file implies.
            implied = node.pinned_engine or node.recorded_engine
            if node in record.engine_origin or engine.name != implied:
                edit.engine = engine.name
            if node in record.stream_labels:
                edit.attrs[STREAM_LABEL] = record.stream_labels[node]
            if node in record.scope_marks:
                mark = record.scope_marks[node]
                edit.attrs[SCOPE] = mark and names[mark]
                edit.scope = mark and scopes[mark[0]]
            yield node, edit

    def _piece_names(self) -> dict[tuple[str, int | None], str]:
        """A name of its own for each piece. A scope that stays whole keeps its name."""
        marks = self._plan.record.scope_marks
        replaced = {original for node in marks for original in self.originals(node)}
        taken = {text_of(n.attrs, SCOPE) for n in self.graph.compute_nodes() if n not in replaced}
        taken.update(scope.name for scope in self._plan.scopes)
        numbers: Counter[str] = Counter()
        names = {}
        for scope, piece in sorted(set(filter(None, marks.values())), key=_piece_order):
            name = scope
            if piece is not None or not scope:  # GE takes an empty name for no scope.
                while (name := f"{scope}_{numbers[scope]}") in taken:
                    numbers[scope] += 1
                taken.add(name)
            names[scope, piece] = name
        return names

    def _carry_over(self, wanted: Edit, original: Node) -> None:
        edit = self.written[original]
        if SCOPE not in edit.attrs:
            edit.scope = wanted.scope
        edit.attrs = wanted.attrs | edit.attrs
        if wanted.engine is None:
            return
        if (edit.engine or original.pinned_engine or wanted.engine) != wanted.engine:
            self.refused_pins.append(original)
        elif not original.pinned_engine or any(text_of(original.attrs, n) for n in PIN_OVERRIDES):
            edit.engine = wanted.engine


def _piece_order(mark: tuple[str, int | None]) -> tuple[str, int]:
    return mark[0], -1 if mark[1] is None else mark[1]
