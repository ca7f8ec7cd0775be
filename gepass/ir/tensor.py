"""The values that flow along a graph's edges."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

from attrs import define, field

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gepass.ir.graph import Graph, Node

Dim = int | str | None
"""A size, a symbol or formula that is equal wherever it appears, or nothing known."""
Shape = tuple[Dim, ...]

NOTHING: Mapping[str, Any] = MappingProxyType({})


class Constant(Protocol):
    """A value stored with the graph. It is read only when asked for."""

    def array(self) -> NDArray[Any] | None:
        """The value, not to be written to, or None if the file came without it."""


@define(eq=False, repr=False, weakref_slot=False)
class Tensor:
    """One value. Tensors compare by identity: sibling bodies may use one name twice."""

    name: str
    graph: Graph
    """The graph that defines it. Bodies read outer tensors directly."""
    dtype: str | None = None
    """NumPy's spelling, and `"string"`. For a container, the type of the innermost tensors."""
    shape: Shape | None = None
    """None where the rank is unknown, and for containers."""
    containers: tuple[str, ...] = ()
    """Outermost first: `"sequence"`, `"optional"`, `"sparse"` or `"map:<key dtype>"`."""
    producer: Node | None = None
    consumers: list[Node] = field(factory=list)
    """Each reader once, at any depth, the owners of bodies that read it included."""
    constant: Constant | None = None
    """On a graph input this is a default, which the caller may override."""
    is_input: bool = False
    is_output: bool = False
    outer: Tensor | None = None
    """For a body's input, the owner's input that feeds it."""
    typical_shape: Shape | None = None
    """The shape under the sizes that the user called typical."""
    ranges: tuple[tuple[int, int | None], ...] | None = None
    """The least and greatest size of each dimension, where the file gives them."""
    format: str = "ND"
    attrs: Mapping[str, Any] = NOTHING

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.dtype}, {self.shape})"

    @property
    def is_const(self) -> bool:
        return self.constant is not None and not self.is_input

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def elements(self) -> int | None:
        return _product(self.shape)

    @property
    def static(self) -> bool:
        return self.elements is not None

    @property
    def max_elements(self) -> int | None:
        if self.static or self.ranges is None:
            return self.elements
        return _product(tuple(greatest for _, greatest in self.ranges))

    @property
    def typical_elements(self) -> int | None:
        return self.elements if self.static else _product(self.typical_shape)

    @property
    def bytes(self) -> int | None:
        return byte_size(self.dtype, self.elements)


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


def _product(shape: Shape | None) -> int | None:
    if shape is None:
        return None
    sizes = [dim for dim in shape if isinstance(dim, int)]
    return math.prod(sizes) if len(sizes) == len(shape) else None
