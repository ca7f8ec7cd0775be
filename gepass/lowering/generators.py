"""The replaceable parts of lowering: what InferShape, CalcTensorSize and Alloc will run."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Protocol

from attrs import asdict, frozen

from gepass.engines.executable import BoundShapes, ShapeFunction, Sizes, Value
from gepass.engines.interface import Engine
from gepass.ir import Kernel, Tensor, byte_size
from gepass.lowering.failures import kernel_failure
from gepass.support.diagnostics import InputError, LaunchError
from gepass.targets import Target, target_of


class Allocating(Protocol):
    def take(self, shape: Sizes, dtype: str, size: int) -> Value: ...


SizeFunction = Callable[[Sizes], int | None]
"""The bytes to set aside for a shape; None for a type that has no fixed size."""
Allocator = Callable[[Allocating, Sizes, int], Value]
"""A writeable, C-contiguous array of a shape, given the pool and the calculated size."""


def _infer_shape(kernel: Kernel, engine: Engine) -> ShapeFunction | None:
    return engine.shape_function(kernel)


def _calculate_size(tensor: Tensor) -> SizeFunction:
    return _size_function(tensor.dtype, target_of(tensor.graph))


@cache
def _size_function(dtype: str | None, target: Target) -> SizeFunction:
    @lru_cache
    def size(shape: Sizes) -> int | None:
        exact = byte_size(dtype, math.prod(shape))
        return None if exact is None else target.padded_size(exact)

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


@frozen
class Allocation:
    """How gepass makes the outputs of a kernel that writes into its buffers."""

    shape_function: ShapeFunction | None
    """A generator's own. None leaves the shapes to the executable, or to a GE file."""
    sizes: Sequence[SizeFunction]
    allocators: Sequence[Allocator]

    def check_shapes(self, feeds: Sequence[Value], bound: Sequence[Sizes]) -> None:
        """Machine code would write past the end of outputs of any other shapes."""
        if len(bound) != len(self.sizes):
            raise LaunchError(f"its binding has {len(bound)} outputs, not {len(self.sizes)}")
        if self.shape_function is not None:
            shapes = self.shape_function(feeds).output_shapes
            if list(shapes) != list(bound):
                raise LaunchError(f"`infer_shape` gave {shapes}, but the kernel writes {bound}")


class CheckedGenerators:
    """Generators of which none is missing, and whose results are safe for machine code."""

    def __init__(self, given: Generators) -> None:
        if not (given.infer_shape and given.calculate_size and given.allocate_output):
            name = next(name for name, value in asdict(given, recurse=False).items() if not value)
            raise InputError(f"cannot lower the plan: the generator `{name}` is missing")
        self.infer_shape = given.infer_shape
        self.calculate_size = given.calculate_size
        self._allocate_output = given.allocate_output

    def allocation(
        self, kernel: Kernel, engine: Engine, outputs: Sequence[Tensor], *, always: bool = False
    ) -> Allocation | None:
        """None if the engine's own runtime allocates, unless gepass is to do so `always`."""
        try:
            function = self.infer_shape(kernel, engine)
            return self._allocation(function, outputs) if always or function is not None else None
        except Exception as error:
            raise kernel_failure(kernel, "could not be lowered", error) from error

    def _allocation(self, function: ShapeFunction | None, outputs: Sequence[Tensor]) -> Allocation:
        sizes = [self.calculate_size(tensor) for tensor in outputs]
        allocators = [self._allocate_output(tensor) for tensor in outputs]
        if self.calculate_size is not _calculate_size:
            sizes = [partial(lambda size, shape: size(shape) or 0, size) for size in sizes]
        if self._allocate_output is not _allocate_output:
            allocators = list(map(_checked, allocators, outputs))
        own = None if isinstance(function, BoundShapes) else function
        return Allocation(own, sizes, allocators)


def _checked(allocator: Allocator, tensor: Tensor) -> Allocator:
    def allocate(pool: Allocating, shape: Sizes, size: int) -> Value:
        array = allocator(pool, shape, size)
        if array.shape != shape or array.dtype != tensor.dtype or not array.flags.carray:
            raise LaunchError(f"the allocator gave no plain {tensor.dtype} array of shape {shape}")
        return array

    return allocate
