"""What every report for people is made of: titled tables of plain text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from attrs import frozen

from gepass.ir import Node

Row = tuple[str, ...]


@frozen
class Section:
    title: str
    rows: Sequence[Row] = ()
    header: Row = ()
    omitted: int = 0
    """How many more rows there are."""

    def at_most(self, most: int | None) -> Section:
        if most is None or len(self.rows) <= most + 1:
            return self
        return Section(self.title, self.rows[:most], self.header, len(self.rows) - most)


def op_mix(nodes: Iterable[Node], most: int = 4) -> str:
    """`6 MatMul, 2 Add, Relu`."""
    ops = Counter(node.op for node in nodes)
    parts = [op if count == 1 else f"{count:,} {op}" for op, count in ops.most_common(most)]
    return ", ".join(parts) + (", ..." if len(ops) > most else "")


def some_names(names: Sequence[str], most: int = 3, width: int = 60) -> str:
    """The first names, as many as fit and at least one, and the count of the rest."""
    while most > 1 and len(", ".join(names[:most])) > width:
        most -= 1
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def size_text(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)
