"""Values at run time, and how they are written.

Unknown is `None`, a list is a `list` that is never changed, and the rest are the IR's own objects.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Final

from gepass.ir import Copy, Event
from gepass.support.diagnostics import printable

ABSENT: Final = object()
"""In a list of tensors, an optional one that is left out. It keeps its index, but is no item."""
OMITTED: Final = object()
"""A bound that a slice leaves out."""


class Indexed(list[Any]):
    """A list that is searched often enough to be worth a set."""

    @cached_property
    def members(self) -> frozenset[Any]:
        return frozenset(self)


def present(items: list[Any]) -> list[Any]:
    return [item for item in items if item is not ABSENT] if ABSENT in items else items


def is_known(data: object) -> bool:
    """Whether no part of `data` is unknown."""
    if isinstance(data, list | Mapping):
        return all(map(is_known, data.values() if isinstance(data, Mapping) else data))
    return data is not None


def plain(data: Any) -> Any:
    """A copy of `data` that is made of plain lists and dicts."""
    if isinstance(data, Mapping):
        return {key: plain(value) for key, value in data.items()}
    return list(map(plain, data)) if isinstance(data, list) else data


_MOST_SHOWN = 20_000_000


def show(value: object) -> str:
    """A value for the terminal. A string stands bare."""
    return printable(value if isinstance(value, str) else written(value, _MOST_SHOWN))


def written(value: object, most: int = 120) -> str:
    """A value much as a rule would write it, cut off after about `most` characters."""
    pieces = []
    for piece in _pieces(value):
        pieces.append(piece[: max(most, 0)])
        most -= len(piece)
        if most < 0:
            return "".join(pieces) + "..."
    return "".join(pieces)


def _pieces(value: object) -> Iterator[str]:
    if isinstance(value, list | tuple):
        yield "["
        for position, item in enumerate(value):
            yield ", " if position else ""
            yield from _pieces(item)
        yield "]"
    elif isinstance(value, Mapping):
        yield "{"
        for position, (key, item) in enumerate(value.items()):
            yield f"{', ' if position else ''}{key}: "
            yield from _pieces(item)
        yield "}"
    else:
        yield _scalar(value)


def _scalar(value: object) -> str:
    match value:
        case bool():
            return "true" if value else "false"
        case str():
            return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
        case Copy():
            return f"{value.tensor.name} ({value.source} -> {value.target})"
        case Event():
            return f"{value.after.name} -> {value.before.name}"
    if value is None or value is ABSENT:
        return "?"
    return str(getattr(value, "name", value))
