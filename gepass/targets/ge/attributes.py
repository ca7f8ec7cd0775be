"""GE's attribute values as Python's, and back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from gepass.ir import NOTHING, Node
from gepass.targets.ge.schema import Message

_INT64 = range(-(1 << 63), 1 << 63)
_FLOAT32_MAX = 3.4028234663852886e38
_LIST_TYPES = {"s": "VT_LIST_STRING", "i": "VT_LIST_INT", "f": "VT_LIST_FLOAT", "b": "VT_LIST_BOOL"}
_ROWS = {"list_list_int": "i", "list_list_float": "f"}


class Attributes(Mapping[str, Any]):
    """A view of an `attr` map, under the changes that rules made.

    A dump holds dozens of attributes a node and rules read a few, so each is decoded when asked
    for. Those that rules have no type for (tensors, graphs, raw bytes) are not shown.
    """

    __slots__ = ("changes", "message")

    def __init__(self, message: Message, changes: Mapping[str, Any] = NOTHING) -> None:
        self.message = message
        self.changes = changes

    def get(self, name: str, default: Any = None) -> Any:
        if name in self.changes:
            return self.changes[name]
        stored = self.message.attr
        value = _decode(stored[name]) if name in stored else None  # Indexing alone would insert.
        return default if value is None else value

    def __getitem__(self, name: str) -> Any:
        value = self.get(name)
        if value is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        names = sorted({*self.message.attr, *self.changes})
        return (name for name in names if self.get(name) is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def changes_of(node: Node) -> Mapping[str, Any]:
    """What `set` rules have given the node."""
    assert isinstance(node.attrs, Attributes)
    return node.attrs.changes


def _decode(attr: Message) -> Any:
    kind = attr.WhichOneof("value")
    if kind in ("i", "b", "f", "dt"):
        return getattr(attr, kind)
    if kind == "s":
        return attr.s.decode(errors="replace")
    if kind in _ROWS:
        rows = getattr(getattr(attr, kind), f"list_list_{_ROWS[kind]}")
        return [list(getattr(row, f"list_{_ROWS[kind]}")) for row in rows]
    if kind != "list":
        return None
    items = attr.list
    if items.bt or items.td or items.t or items.g or items.na:
        return None
    return [s.decode(errors="replace") for s in items.s] or list(
        items.i or items.f or items.b or items.dt
    )


def encode(value: Any, attr: Message) -> None:
    """Store `value` in `attr`, in the type that it had if that fits. Raises `ValueError`."""
    had = attr.WhichOneof("value")
    if not isinstance(value, list | tuple):
        kind = _field_for([value], had)
        setattr(attr, kind, value.encode() if kind == "s" else value)
    elif had in _ROWS if not value else all(isinstance(row, list | tuple) for row in value):
        _encode_rows(value, attr, _ROWS.get(had))
    else:
        had = next((name for name in (*_LIST_TYPES, "dt") if getattr(attr.list, name)), None)
        kind = _field_for(value, had)
        attr.Clear()
        attr.list.val_type = _LIST_TYPES.get(kind, "VT_LIST_DATA_TYPE")
        getattr(attr.list, kind).extend(v.encode() if kind == "s" else v for v in value)


def _encode_rows(rows: Any, attr: Message, had: str | None) -> None:
    kind = _field_for([item for row in rows for item in row], had)
    if kind not in ("i", "f"):
        raise ValueError("a list of lists may hold only numbers")
    attr.Clear()
    table = attr.list_list_int if kind == "i" else attr.list_list_float
    table.SetInParent()
    for row in rows:
        getattr(table, f"list_list_{kind}").add(**{f"list_{kind}": row})


def _field_for(values: Any, had: str | None) -> str:
    types = {type(value) for value in values}
    if not types:
        return had or "i"
    if types == {str}:
        return "s"
    if types == {bool}:
        return "b"
    if not types <= {int, float}:
        raise ValueError("GE attributes are numbers, booleans, strings, or lists of one of these")
    if types == {int} and had != "f":
        if not all(value in _INT64 for value in values):
            raise ValueError("the number does not fit in 64 bits")
        return "dt" if had == "dt" else "i"
    if any(_FLOAT32_MAX < abs(value) < float("inf") for value in values):
        raise ValueError("the number does not fit in a float32")
    return "f"
