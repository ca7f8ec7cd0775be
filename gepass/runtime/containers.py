"""Arrays, and the sequences, maps and optionals that hold them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import ml_dtypes  # noqa: F401  (It teaches NumPy the names of bfloat16 and its kin.)
import numpy as np
from numpy.typing import NDArray

from gepass.engines.executable import Value
from gepass.ir import Tensor
from gepass.support.diagnostics import InputError

Array = NDArray[Any]


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(object if name == "string" else name)


def size_of(value: Value) -> int:
    if isinstance(value, list):
        return sum(map(size_of, value))
    return getattr(value, "nbytes", 0)


def map_arrays(function: Callable[[Array], Array], value: Value) -> Value:
    """`value` in new containers, with `function` applied to each array."""
    if isinstance(value, np.ndarray | np.generic):
        return function(np.asarray(value))
    if isinstance(value, list):
        return [map_arrays(function, item) for item in value]
    if isinstance(value, dict):
        return {key: map_arrays(function, item) for key, item in value.items()}
    return value


def read_only(array: Array) -> Array:
    """A read-only view. Its own views are read-only too, which is how `caller_owned` knows them."""
    view = array.view()
    view.setflags(write=False)
    return view


def constant_value(tensor: Tensor) -> Array:
    array = None if tensor.constant is None else tensor.constant.array()
    if array is None:
        raise InputError(f'the model holds no value for "{tensor.name}"')
    return read_only(array)


def caller_owned(values: Iterable[Value]) -> list[Value]:
    """The values for the caller to keep: copied only if read-only, or if they share memory."""
    owners: dict[int, Array] = {}

    def own(array: Array) -> Array:
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if id(owner) in owners or not array.flags.carray:
            return array.copy()
        owners[id(owner)] = owner
        return array

    return [own(v) if type(v) is np.ndarray else map_arrays(own, v) for v in values]
