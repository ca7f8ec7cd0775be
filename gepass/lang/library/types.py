"""The types of expressions, and how they fit one another."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import frozen


@frozen(cache_hash=True)
class Type:
    name: str
    item: Type | None = None

    def __str__(self) -> str:
        return self.name if self.item in (None, NEVER, ANY, T) else f"{self.name}[{self.item}]"

    @property
    def innermost(self) -> Type:
        return self.item.innermost if self.item else self

    @property
    def depth(self) -> int:
        return self.item.depth + 1 if self.item else 0

    @property
    def is_data(self) -> bool:
        """Whether an attribute could hold it."""
        return self.innermost in (BOOL, INT, FLOAT, STR, ANY, NEVER, INVALID)

    @property
    def holds_map(self) -> bool:
        return self.name == "Map" or (self.item is not None and self.item.holds_map)

    @property
    def with_article(self) -> str:
        if self == ANY:
            return "an attribute's value"
        return f"{'an' if self.name[0] in 'AEIOU' else 'a'} {self}"


BOOL, INT, FLOAT, STR = Type("Bool"), Type("Int"), Type("Float"), Type("Str")
NODE, TENSOR, KERNEL, ENGINE = Type("Node"), Type("Tensor"), Type("Kernel"), Type("Engine")
COPY, EVENT, GRAPH = Type("Copy"), Type("Event"), Type("Graph")

SIMPLE = (BOOL, INT, FLOAT, STR, NODE, TENSOR, KERNEL, ENGINE, COPY, EVENT, GRAPH)

ANY = Type("Any")
"""Data whose type shows only when it is read."""
NEVER = Type("Never")
"""The items of `[]`."""
INVALID = Type("Invalid")
"""Stands in after a mistake, and fits everywhere, so that one mistake is reported once."""
T = Type("T")
"""In a signature: any one type."""


def list_of(item: Type) -> Type:
    return INVALID if item == INVALID else Type("List", item)


def map_of(item: Type) -> Type:
    return Type("Map", item)


def join(left: Type, right: Type) -> Type | None:
    """The type that holds values of both, if there is one."""
    if INVALID in (left, right):
        return INVALID
    if left == right or right == NEVER:
        return left
    if left == NEVER:
        return right
    if ANY in (left, right):
        return ANY if left.is_data and right.is_data else None
    if {left, right} == {INT, FLOAT}:
        return FLOAT
    if left.name == right.name and left.item and right.item:
        item = join(left.item, right.item)
        return item and Type(left.name, item)
    return None


def fits(given: Type, wanted: Type) -> bool:
    """Whether a `given` can stand for a `wanted`. Where it holds `ANY`, only perhaps."""
    if given in (wanted, NEVER, INVALID) or wanted in (T, INVALID):
        return True
    if given == ANY:
        return wanted.is_data or wanted.innermost == T
    if wanted == ANY:
        return given.is_data
    if given.name == wanted.name and given.item and wanted.item:
        return fits(given.item, wanted.item)
    return (given, wanted) == (INT, FLOAT)


def type_of(value: object) -> Type:
    """The type of some data."""
    if isinstance(value, list):
        item = NEVER
        for kind in {type_of(item) for item in value if item is not None}:
            item = join(item, kind) or ANY
        return list_of(item)
    if isinstance(value, Mapping):
        return map_of(ANY)
    return _SCALARS.get(type(value)) or Type(type(value).__name__)


_SCALARS: dict[type, Type] = {bool: BOOL, int: INT, float: FLOAT, str: STR}
