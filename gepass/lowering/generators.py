"""The replaceable parts of lowering: what InferShape, CalcTensorSize and Alloc will run."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

from attrs import frozen

from gepass.engines.interface import Engine
from gepass.engines.tasks import ShapeFunction, Sizes
from gepass.ir import Kernel, Tensor
from gepass.ir.tensor import byte_size

if TYPE_CHECKING:
    from numpy.typing import NDArray

GE_ALIGNMENT = 32


class Memory(Protocol):
    def take(self, shape: Sizes, dtype: str, size: int) -> NDArray[Any]:
        """An uninitialised array in a buffer of at least `size` bytes."""


SizeFunction = Callable[[Sizes], int | None]
"""The bytes to set aside for a shape; None for a type that has no fixed size."""
Allocator = Callable[[Memory, Sizes, int], "NDArray[Any]"]
"""A writeable, C-contiguous array of a shape, given the pool and the calculated size."""


def _infer_shape(kernel: Kernel, engine: Engine) -> ShapeFunction | None:
    return engine.shape_function(kernel)


def _calculate_size(tensor: Tensor) -> SizeFunction:
    return _size_function(tensor.dtype, padded=tensor.graph.format == "ge")


@cache
def _size_function(dtype: str | None, *, padded: bool) -> SizeFunction:
    def size(shape: Sizes) -> int | None:
        exact = byte_size(dtype, math.prod(shape))
        if exact is None or not padded:
            return exact
        return -(-exact // GE_ALIGNMENT) * GE_ALIGNMENT + GE_ALIGNMENT

    return size


def _allocate_output(tensor: Tensor) -> Allocator:
    return _pool_allocator(tensor.dtype)


@cache
def _pool_allocator(dtype: str) -> Allocator:
    return lambda pool, shape, size: pool.take(shape, dtype, size)


@frozen(kw_only=True)
class Generators:
    """Each is called while lowering, and gives the function that its step calls when it runs."""

    infer_shape: Callable[[Kernel, Engine], ShapeFunction | None] | None = _infer_shape
    """Gives None for a kernel whose own runtime allocates the outputs."""
    calculate_size: Callable[[Tensor], SizeFunction] | None = _calculate_size
    allocate_output: Callable[[Tensor], Allocator] | None = _allocate_output
