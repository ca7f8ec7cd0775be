"""Shapes, and the elements and bytes that they come to."""

from __future__ import annotations

import math
import re
from functools import cache

Dim = int | str | None
"""A size, a symbol or formula that is equal wherever it appears, or nothing known."""
Shape = tuple[Dim, ...]


def byte_size(dtype: str | None, elements: int | None) -> int | None:
    """The bytes that `elements` values take, with types below a byte packed."""
    bits = _bits(dtype)
    return None if bits is None or elements is None else (elements * bits + 7) // 8


@cache
def _bits(dtype: str | None) -> int | None:
    if dtype == "bool":
        return 8
    width = re.search(r"\d+", dtype or "")
    return int(width[0]) if width else None


def element_count(shape: Shape | None) -> int | None:
    if shape is None:
        return None
    sizes = [dim for dim in shape if isinstance(dim, int)]
    return math.prod(sizes) if len(sizes) == len(shape) else None
