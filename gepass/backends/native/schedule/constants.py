"""The arrays that all of a kernel's schedules share: weights, packed panels and folded values."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from attrs import fields
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from gepass.backends.native.cpu import Cpu
from gepass.backends.native.formats.base import WORD
from gepass.backends.native.trace.ops.table import read_constant
from gepass.backends.native.trace.primitives import (
    Concat,
    Literal,
    MatMul,
    Reshape,
    Value,
    View,
    Weight,
    ancestry,
)
from gepass.ir.sizes import concrete

Array = NDArray[Any]
_LINE = 64


class Constants:
    """A weight is read when it is needed, and only the form that the code reads is kept."""

    def __init__(self, weight_bytes: int, cpu: Cpu, compute: Callable[[Value], Array]) -> None:
        self.cpu, self.blocking = cpu, cpu.blocking
        self._compute = compute
        self._arrays: dict[Hashable, Array] = {}
        self._identities: dict[Hashable, int] = {}
        self._arena_bytes = weight_bytes
        self._free: Array = np.empty(0, np.uint8)

    def plain(self, value: Value) -> Array:
        key = self._identity(value)
        if key not in self._arrays:
            self._arrays[key] = np.require(self._evaluate(value), value.dtype, ["C", "A"])
        return self._arrays[key]

    def packed(self, matmuls: Sequence[MatMul]) -> Array:
        """Their right operands, which have one shape and one format, as `Panels`."""
        weight_format = matmuls[0].format
        key = (weight_format, *[self._identity(each.right) for each in matmuls])
        if key not in self._arrays:
            matrices = [
                weight_format.pack(each.right, self._evaluate, self.cpu) for each in matmuls
            ]
            self._arrays[key] = self._in_panels(matrices)
        return self._arrays[key]

    def _in_panels(self, matrices: Sequence[Array]) -> Array:
        nr, nc, (height, columns) = self.blocking.nr, self.blocking.nc, matrices[0].shape
        blocks, whole, panels = -(-columns // nc), columns // nc, nc // nr
        packed = self._allocate((blocks, len(matrices), panels, height, nr), matrices[0].dtype)
        for number, words in enumerate(matrices):
            target = packed[:, number].transpose(2, 0, 1, 3)
            target[:, :whole] = words[:, : whole * nc].reshape(height, whole, panels, nr)
            if whole < blocks:
                rest = np.pad(words[:, whole * nc :], ((0, 0), (0, -columns % nc)))
                target[:, whole] = rest.reshape(height, panels, nr)
        return packed

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """From one large array, for which NumPy asks the system for huge pages."""
        size = math.prod(shape) * WORD
        if size > self._free.size:
            arena = np.empty(max(size, self._arena_bytes) + _LINE, np.uint8)
            self._free = arena[-arena.ctypes.data % _LINE :]
        taken, self._free = self._free[:size], self._free[size:]
        return taken.view(dtype).reshape(shape)

    def _evaluate(self, value: Value) -> Array:
        """Movement needs no generated code, and a view of a weight no copy."""
        shape = tuple(map(concrete, value.shape))
        if not math.prod(shape):
            return np.empty(shape, value.dtype)
        match value:
            case Weight():
                return read_constant(value.tensor)
            case Literal():
                return np.broadcast_to(np.array(value.number).astype(value.dtype), shape)
            case Reshape():
                return self._evaluate(value.source).reshape(shape)
            case Concat():
                return np.concatenate([self._evaluate(part) for part in value.parts], value.axis)
            case View():
                source, strides = self._evaluate(value.source), [0] * len(shape)
                for (_, steps), stride in zip(value.index_map, source.strides, strict=True):
                    for dim, step in steps:
                        strides[dim] += concrete(step) * stride
                corner: Any = (*[slice(concrete(start), None) for start, _ in value.index_map], ...)
                return as_strided(source[corner], shape, strides, writeable=False)
        return self._compute(value)

    def _identity(self, wanted: Value) -> int:
        """A number that equal values have, though each trace makes new ones."""
        numbers: dict[Value, int] = {}
        for value in ancestry([wanted]):
            own = [getattr(value, each.name) for each in fields(type(value)) if each.init]
            key = (
                type(value).__name__,
                value.tensor if isinstance(value, Weight) else None,
                repr([part for part in own if not _holds_values(part)]),
                tuple([numbers[source] for source in value.sources]),
            )
            numbers[value] = self._identities.setdefault(key, len(self._identities))
        return numbers[wanted]


def _holds_values(part: object) -> bool:
    return isinstance(part[0] if isinstance(part, tuple) and part else part, Value)
