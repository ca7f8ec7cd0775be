"""Initializers and Constant nodes, as values that are read when first asked for."""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, SparseTensorProto, TensorProto, helper, numpy_helper

from gepass.support.diagnostics import InputError
from gepass.targets.onnx.types import DTYPE_NAMES
from gepass.targets.onnx.weights import Weights
from gepass.targets.onnx.wire import LARGE

_PLAIN_VALUES = {
    "value_float": TensorProto.FLOAT,
    "value_int": TensorProto.INT64,
    "value_string": TensorProto.STRING,
}


class StoredConstant:
    """A large array is shared by those who hold it, and is not kept alive from here."""

    __slots__ = ("_large", "_small", "_weights", "dtype", "proto", "shape")

    def __init__(self, proto: TensorProto | SparseTensorProto, weights: Weights) -> None:
        self.proto = proto
        self._weights = weights
        self._small: NDArray[Any] | None = None
        self._large: weakref.ref[NDArray[Any]] | None = None
        parts = [proto] if isinstance(proto, TensorProto) else [proto.values, proto.indices]
        self.shape = tuple(proto.dims)
        self.dtype = DTYPE_NAMES.get(parts[0].data_type)
        if self.dtype is None or min(self.shape, default=0) < 0:
            raise InputError(f'weight "{parts[0].name}" has no valid type and shape')
        for part in parts:
            weights.locate(part)

    def array(self) -> NDArray[Any]:
        array = self._large() if self._large else self._small
        if array is None:
            array = self._read()
            array.flags.writeable = False
            if array.nbytes < LARGE:
                self._small = array
            else:
                self._large = weakref.ref(array)
        return array

    def _read(self) -> NDArray[Any]:
        if isinstance(self.proto, TensorProto):
            return self._weights.array(self.proto)
        values = self._weights.array(self.proto.values)
        indices = self._weights.array(self.proto.indices)
        try:
            dense = np.zeros(math.prod(self.shape), values.dtype)
            if indices.ndim == 2:
                indices = np.ravel_multi_index(tuple(indices.T), self.shape)
            dense[indices] = values
        except (ValueError, IndexError, MemoryError) as error:
            raise InputError(
                f'the sparse weight "{self.proto.values.name}" is broken: {error}'
            ) from error
        return dense.reshape(self.shape)

    def write(self, target: TensorProto, name: str) -> None:
        """Fill in an initializer. A weight that is stored elsewhere stays a reference."""
        dense = isinstance(self.proto, TensorProto)
        target.CopyFrom(self.proto if dense else numpy_helper.from_array(self.array()))  # type: ignore[arg-type]
        target.name = name


def constant_value(node: NodeProto) -> TensorProto | SparseTensorProto:
    """What a Constant node holds."""
    for attribute in node.attribute:
        # ONNX Runtime goes by what the attribute holds, whichever of the two names it has.
        if attribute.name in ("value", "sparse_value"):
            return attribute.sparse_tensor if attribute.HasField("sparse_tensor") else attribute.t
        if code := _PLAIN_VALUES.get(str(attribute.name).removesuffix("s")):
            try:
                value = helper.get_attribute_value(attribute)
                if isinstance(value, list):
                    return helper.make_tensor("", code, [len(value)], value)
                return helper.make_tensor("", code, [], [value])
            except (ValueError, TypeError):
                break
    raise InputError(f'the Constant that makes "{node.output[0]}" has no value')
