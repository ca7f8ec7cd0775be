"""What every report for people is made of: titled tables of plain text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import takewhile
from typing import TypeVar

from attrs import frozen

from gepass.ir import EngineSpec, Node, Plan

Row = tuple[str, ...]
_T = TypeVar("_T")
_K = TypeVar("_K", bound=Hashable)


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


def grouped(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    groups: dict[_K, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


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


def unnamed_module(node: Node) -> str:
    """Its module, unless its name shows that."""
    return "" if "/" in node.name else node.module


def node_label(node: Node, quote: str = '"') -> str:
    name, module = f"{quote}{node.name}{quote}", unnamed_module(node)
    return f"{name} in {module}" if module else name


def module_span(nodes: Iterable[Node]) -> str:
    """The first and the last of their modules, as in `encoder.layer.{0 to 5}.attention`."""
    paths = [module.split(".") for module in (node.module for node in nodes) if module]
    outermost = _shared(paths)
    inner = [path for path in paths if path != outermost]
    if not inner or _shared([inner[0], inner[-1]]) in (inner[0], inner[-1]):
        return ".".join(outermost)
    head = _shared([inner[0], inner[-1]])
    ends = [path[len(head) :] for path in (inner[0], inner[-1])]
    tail = _shared([end[:0:-1] for end in ends])[::-1]
    span = " to ".join(".".join(end[: len(end) - len(tail)]) for end in ends)
    return ".".join([*head, f"{{{span}}}", *tail]) if head or tail else span


def _shared(paths: list[list[str]]) -> list[str]:
    columns = takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    return [parts[0] for parts in columns]


def engine_reason(plan: Plan, node: Node) -> str:
    return plan.record.engine_reason.get(node, "the cheapest engine that supports it")


def weights_text(plan: Plan, engine: EngineSpec) -> str:
    """How full an engine with a `capacity` is."""
    if engine.capacity is None:
        return ""
    held = plan.record.weight_bytes.get(engine.name, 0)
    return f"weights {size_text(held)} of {size_text(engine.capacity)}"


def size_text(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)
