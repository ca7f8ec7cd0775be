"""A checked op table, and its answer about a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from attrs import frozen

from gepass.ir import Graph, Node
from gepass.ir.quantised import ops_of_units, quantised_dtypes
from gepass.ir.reasons import Reason, Refused
from gepass.lang.check.terms import Term
from gepass.support.diagnostics import Span
from gepass.targets import target_of

Holds = Callable[[Term, Node], bool | None]
"""Evaluates a `where` for a node."""

Bounds = tuple[int | None, int | None]

_INPUTS_ASKED = 4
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
    ranks: Bounds
    opsets: Bounds
    static: bool
    where: Term | None
    supported: bool
    """If not, it overrules the other rows for the nodes that meet its limits, if it has any."""

    @property
    def has_limits(self) -> bool:
        return any((self.dtypes, *self.ranks, *self.opsets, self.static, self.where))

    def unmet_column(self, node: Node, dtypes: Sequence[str | None], holds: Holds) -> Reason | None:
        """The first column that the node does not meet. Nodes that fail alike get the same text."""
        if self.domain not in (None, node.domain.casefold()):
            text = f"`domain`: {node.domain or 'ai.onnx'} is not {self.domain or 'ai.onnx'}"
            return Reason(text, Refused.OP)
        first, last = self.opsets
        if node.version and not (first or 0) <= node.version <= (last or node.version):
            side = f"below {first}" if node.version < (first or 0) else f"above {last}"
            return Reason(f"`opset`: {node.version} is {side}", Refused.OP)
        for dtype in dtypes if self.dtypes else ():
            if dtype not in self.dtypes:
                text = f"`dtypes`: {dtype or 'an unknown type'} is not {' or '.join(self.dtypes)}"
                return Reason(text, Refused.TYPE)
        least, most = self.ranks
        if least and (rank := max([t.rank or 0 for t in node.tensors[:1]], default=0)) < least:
            return Reason(f"`max_rank`: {rank} is below its range, from {least}", Refused.RANK)
        if most is not None:
            ranks = [tensor.rank for tensor in node.tensors]
            if (rank := max(rank or 0 for rank in ranks or [0])) > most:
                return Reason(f"`max_rank`: {rank} is above {most}", Refused.RANK)
            if None in ranks:
                return Reason("`max_rank`: a rank is unknown", Refused.RANK)
        if self.static and not node.static:
            return Reason(f"`static`: a shape is dynamic{_how_to_fix(node.graph)}", Refused.SHAPE)
        if self.where is not None and not (truth := holds(self.where, node)):
            condition = " ".join(self.where.span.source.text.split())
            verdict = "unknown" if truth is None else "false"
            return Reason(f"`where`: {condition} is {verdict}", Refused.CONDITION)
        return None


def _how_to_fix(graph: Graph) -> str:
    sizes = (size for tensor in graph.inputs[:_INPUTS_ASKED] for size in tensor.shape or ())
    names = ", ".join(dict.fromkeys(size for size in sizes if isinstance(size, str)))
    return names and f" (fix {names} with --dim and --static)"


@frozen
class OpTable:
    path: Path
    rows: Mapping[str, Sequence[OpRow]]
    """By op, in lower case. The rows of one op are alternatives."""

    def refusal(self, node: Node, holds: Holds) -> Reason | None:
        data = target_of(node.graph).data_tensors(node)
        reason = self._refusal(node, [tensor.dtype for tensor in data], holds)
        if reason and any(self._takes_quantised(op, holds) for op in ops_of_units(node)):
            return None
        quantised = quantised_dtypes(node, data) if reason and reason.kind is Refused.TYPE else None
        return self._refusal(node, quantised, holds) if quantised else reason

    def _takes_quantised(self, op: Node, holds: Holds) -> bool:
        """By a row that names types: one without any says nothing of the unit's other nodes."""
        dtypes = quantised_dtypes(op, target_of(op.graph).data_tensors(op))
        return dtypes is not None and not self._refusal(op, dtypes, holds, typed=True)

    def _refusal(
        self, node: Node, dtypes: Sequence[str | None], holds: Holds, *, typed: bool = False
    ) -> Reason | None:
        listed = self.rows.get(node.op.casefold(), ())
        rows = [row for row in listed if row.supported and (row.dtypes or not typed)]
        for row in (row for row in listed if not row.supported):
            named = [dtype for dtype in dtypes if dtype in row.dtypes][:1] or dtypes
            if not rows or (row.has_limits and not row.unmet_column(node, named, holds)):
                text = f"{self.path.name} row {row.number} says that it is not supported"
                return Reason(text, Refused.TYPE if rows and row.dtypes else Refused.OP)
        if not rows:
            return Reason(f"{self.path.name} has no row whose `op` is {node.op}", Refused.OP)
        unmet = []
        for row in rows:
            if (column := row.unmet_column(node, dtypes, holds)) is None:
                return None
            unmet.append(column)
        shown = [f"row {row.number}, {column}" for row, column in zip(rows, unmet, strict=True)]
        if len(shown) > _ROWS_SHOWN + 1:
            shown[_ROWS_SHOWN:] = [f"and {len(shown) - _ROWS_SHOWN:,} more rows"]
        nearest = max(unmet, key=lambda column: column.kind.value)
        return Reason(f"{self.path.name} {'; '.join(shown)}", nearest.kind)
