"""A checked op table, and its answer about a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from attrs import frozen

from gepass.ir import Node
from gepass.ir.reasons import Reason, Refused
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

    def unmet_column(self, node: Node, holds: Holds) -> Reason | None:
        """The first column that the node does not meet. Nodes that fail alike get the same text."""
        if self.domain not in (None, node.domain.casefold()):
            text = f"`domain`: {node.domain or 'ai.onnx'} is not {self.domain or 'ai.onnx'}"
            return Reason(text, Refused.OP)
        for tensor in target_of(node.graph).data_tensors(node) if self.dtypes else ():
            if tensor.dtype not in self.dtypes:
                dtype = tensor.dtype or "an unknown type"
                return Reason(f"`dtypes`: {dtype} is not {' or '.join(self.dtypes)}", Refused.TYPE)
        if self.max_rank is not None:
            ranks = [tensor.rank for tensor in node.tensors]
            if (rank := max(rank or 0 for rank in ranks or [0])) > self.max_rank:
                return Reason(f"`max_rank`: {rank} is above {self.max_rank}", Refused.RANK)
            if None in ranks:
                return Reason("`max_rank`: a rank is unknown", Refused.RANK)
        if self.static and not node.static:
            return Reason("`static`: a shape is dynamic", Refused.SHAPE)
        if self.where is not None and not (truth := holds(self.where, node)):
            condition = " ".join(self.where.span.source.text.split())
            verdict = "unknown" if truth is None else "false"
            return Reason(f"`where`: {condition} is {verdict}", Refused.CONDITION)
        return None


@frozen
class OpTable:
    path: Path
    rows: Mapping[str, Sequence[OpRow]]
    """By op, in lower case. The rows of one op are alternatives."""

    def refusal(self, node: Node, holds: Holds) -> Reason | None:
        rows = self.rows.get(node.op.casefold())
        if rows is None:
            return Reason(f"{self.path.name} has no row whose `op` is {node.op}", Refused.OP)
        unmet = []
        for row in rows:
            if (column := row.unmet_column(node, holds)) is None:
                return None
            unmet.append(column)
        shown = [f"row {row.number}, {column}" for row, column in zip(rows, unmet, strict=True)]
        if len(shown) > _ROWS_SHOWN + 1:
            shown[_ROWS_SHOWN:] = [f"and {len(shown) - _ROWS_SHOWN:,} more rows"]
        nearest = max(unmet, key=lambda column: column.kind.value)
        return Reason(f"{self.path.name} {'; '.join(shown)}", nearest.kind)
