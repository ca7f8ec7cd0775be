"""Operations on collections that the standard library lacks."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Item = TypeVar("_Item")


def grouped(pairs: Iterable[tuple[_Key, _Item]]) -> dict[_Key, list[_Item]]:
    """The items by their keys, both in the order in which they come."""
    groups: dict[_Key, list[_Item]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups


def unique_name(name: str, taken: set[str]) -> str:
    """`name` with as many `_` as set it apart. The result is added to `taken`."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name
