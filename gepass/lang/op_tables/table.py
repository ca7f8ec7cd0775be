"""A checked op table, and its answer about a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from attrs import frozen

from gepass.ir import Node
from gepass.lang.check.terms import Term
from gepass.support.diagnostics import Span
from gepass.targets import target_of

Holds = Callable[[Term, Node], bool | None]
"""Evaluates a `where` for a node."""

_ROWS_SHOWN = 3


@frozen
class OpRow:
    """One way in which an engine takes an op. None, false and empty set no limit."""

    number: int
    span: Span
    """Of its op."""
    op: str
    domain: str | None
    dtypes: tuple[str, ...]
    max_rank: int | None
    static: bool
    where: Term | None

    def objection(self, node: Node, holds: Holds) -> str | None:
        """The first column that the node does not meet. Nodes that fail alike get the same text."""
        if self.domain not in (None, node.domain.casefold()):
            return f"`domain`: {node.domain or 'ai.onnx'} is not {self.domain or 'ai.onnx'}"
        for tensor in target_of(node.graph).data_tensors(node) if self.dtypes else ():
            if tensor.dtype not in self.dtypes:
                dtype = tensor.dtype or "an unknown type"
                return f"`dtypes`: {dtype} is not {' or '.join(self.dtypes)}"
        if self.max_rank is not None:
            ranks = [tensor.rank for tensor in node.tensors]
            if (rank := max(rank or 0 for rank in ranks or [0])) > self.max_rank:
                return f"`max_rank`: {rank} is above {self.max_rank}"
            if None in ranks:
                return "`max_rank`: a rank is unknown"
        if self.static and not node.static:
            return "`static`: a shape is dynamic"
        if self.where is not None and not (truth := holds(self.where, node)):
            condition = " ".join(self.where.span.source.text.split())
            return f"`where`: {condition} is {'unknown' if truth is None else 'false'}"
        return None


@frozen
class OpTable:
    path: Path
    rows: Mapping[str, Sequence[OpRow]]
    """By op, in lower case. The rows of one op are alternatives."""

    def refusal(self, node: Node, holds: Holds) -> str | None:
        rows = self.rows.get(node.op.casefold())
        if rows is None:
            return f"{self.path.name} has no row whose `op` is {node.op}"
        objections = []
        for row in rows:
            if (objection := row.objection(node, holds)) is None:
                return None
            objections.append(f"row {row.number}, {objection}")
        if len(objections) > _ROWS_SHOWN + 1:
            objections[_ROWS_SHOWN:] = [f"and {len(objections) - _ROWS_SHOWN:,} more rows"]
        return f"{self.path.name} {'; '.join(objections)}"
