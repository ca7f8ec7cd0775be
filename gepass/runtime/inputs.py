"""Checks what the caller feeds a run, and brings it into the form that kernels take."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from gepass.engines.executable import Sizes, Value
from gepass.ir import Tensor
from gepass.runtime.appending import is_kept
from gepass.runtime.containers import Array, constant_value, numpy_dtype, read_only
from gepass.runtime.resident import DeviceArray
from gepass.support.diagnostics import InputError, did_you_mean


class BrokenHintError(InputError):
    """A name stands for two sizes, or a scalar has a shape. Stock ONNX Runtime lets both pass."""


class Inputs:
    def __init__(self, tensors: Sequence[Tensor], strided: Collection[Tensor] = ()) -> None:
        """A view of a room is passed on as it is, if its input is one of `strided`."""
        self._tensors, self._strided = tensors, strided
        self._names = {tensor.name for tensor in tensors}
        self._defaults: dict[Tensor, Value] = {}
        self._ports = [(tensor, tensor.name, _plain_dtype(tensor)) for tensor in tensors]
        self._checked: list[Sizes | None] = []
        """The shapes of the last run, which the next one usually has too."""

    def bind(
        self, feeds: Mapping[str, Value], resident: dict[Tensor, DeviceArray] | None = None
    ) -> list[Value]:
        """The value of each input, in order. Arrays are read-only views of the caller's.

        One that is on a device goes into `resident`, and leaves None in its place.
        """
        if type(feeds) is not dict and not isinstance(feeds, Mapping):
            raise InputError(f"the inputs must be a dict by name, not a {type(feeds).__name__}")
        if not self._names.issuperset(feeds):
            name = next(str(name) for name in feeds if name not in self._names)
            raise InputError(
                f'the model has no input "{name}"',
                hint=did_you_mean(name, self._names) or self._listing(),
            )
        values, shapes = [], []
        for tensor, name, dtype in self._ports:
            value, shape = feeds.get(name), None
            if type(value) is np.ndarray and value.dtype is dtype and value.flags.carray:
                value, shape = read_only(value), value.shape
            elif tensor in self._strided and is_kept(value) and value.dtype is dtype:
                shape = value.shape
            elif value is None:
                value = self._default(tensor)
            elif type(value) is DeviceArray and value.dtype is dtype and resident is not None:
                resident[tensor], shape, value = value, value.shape, None
            elif tensor.containers:
                value = _container(value, tensor, tensor.containers)
            else:
                value = _array(value, tensor)
                shape = value.shape
            values.append(value)
            shapes.append(shape)
        if shapes != self._checked:
            symbols: dict[str, tuple[int, Tensor]] = {}
            for tensor, shape in zip(self._tensors, shapes, strict=True):
                if shape is not None and tensor.shape is not None:
                    _check_shape(shape, tensor, symbols)
            self._checked = shapes
        return values

    def _default(self, tensor: Tensor) -> Value:
        if tensor.constant is not None:
            if tensor not in self._defaults:
                self._defaults[tensor] = _array(constant_value(tensor), tensor)
            return self._defaults[tensor]
        if tensor.containers[:1] == ("optional",):
            return None
        raise InputError(f'input "{tensor.name}" is missing', hint=self._listing(), code="missing")

    def _listing(self) -> str:
        names = [f'"{tensor.name}"' for tensor in self._tensors if tensor.constant is None]
        return f"the model needs {', '.join(names) or 'no input'}"


def _plain_dtype(tensor: Tensor) -> np.dtype[Any] | None:
    """The type of the arrays that need no conversion, if any do not."""
    if tensor.containers or tensor.dtype in (None, "string"):
        return None
    return numpy_dtype(tensor.dtype)


def _container(value: Value, tensor: Tensor, containers: tuple[str, ...]) -> Value:
    if not containers:
        return _array(value, tensor)
    kind, inner = containers[0], containers[1:]
    if kind == "optional":
        return None if value is None else _container(value, tensor, inner)
    if kind == "sequence":
        if not isinstance(value, list | tuple):
            raise InputError(f'input "{tensor.name}" must be a list, not a {type(value).__name__}')
        return [_container(item, tensor, inner) for item in value]
    if kind.startswith("map") and not isinstance(value, dict):
        raise InputError(f'input "{tensor.name}" must be a dict, not a {type(value).__name__}')
    return value


def _array(value: Value, tensor: Tensor) -> Array:
    if not isinstance(value, np.ndarray | np.generic):
        value = _from_python(value, tensor)
    if tensor.dtype == "string":
        return read_only(_strings(np.asarray(value), tensor))
    dtype = value.dtype if tensor.dtype is None else numpy_dtype(tensor.dtype)
    if value.dtype != dtype and not np.can_cast(value.dtype, dtype, "equiv"):
        raise InputError(
            f'input "{tensor.name}" is {value.dtype.name}, but the model takes {tensor.dtype}'
        )
    array = np.asarray(value, dtype, order="C")
    return read_only(array if array.flags.aligned else array.copy())


def _from_python(value: Value, tensor: Tensor) -> Array:
    """Numbers and lists have no width of their own, so they take the model's if they fit it."""
    try:
        array = np.asarray(value)
        if hasattr(value, "dtype") or tensor.dtype is None:
            return array
        if tensor.dtype == "string":
            return np.array(value, object)
        dtype = numpy_dtype(tensor.dtype)
        if array.dtype.kind not in "biufc":
            raise ValueError("it does not hold numbers")
        with np.errstate(all="ignore"):
            converted = np.array(value, dtype)
        if dtype.kind in "biu" and not np.array_equal(converted, array):
            raise ValueError("its values would change")
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f'input "{tensor.name}" is a {type(value).__name__} that makes no array of '
            f"{tensor.dtype}: {error}",
            code="no-array",
        ) from None
    return converted


def _strings(array: Array, tensor: Tensor) -> Array:
    try:
        texts = [
            item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()
        ]
    except UnicodeDecodeError:
        raise InputError(f'input "{tensor.name}" holds bytes that are not UTF-8') from None
    if array.dtype.kind not in "OSUT" or not all(isinstance(text, str) for text in texts):
        raise InputError(f'input "{tensor.name}" must hold strings only')
    return np.array(texts, object).reshape(array.shape)


def _check_shape(shape: Sizes, tensor: Tensor, symbols: dict[str, tuple[int, Tensor]]) -> None:
    assert tensor.shape is not None
    if len(shape) != len(tensor.shape):
        kind = InputError if tensor.shape else BrokenHintError
        raise kind(_misfit(shape, tensor, f"its rank must be {len(tensor.shape)}"))
    for axis, size in enumerate(shape):
        dim = tensor.shape[axis]
        if isinstance(dim, str):
            seen, other = symbols.setdefault(dim, (size, tensor))
            if seen != size:
                why = f'`{dim}` is {size} here, and {seen} in input "{other.name}"'
                raise BrokenHintError(_misfit(shape, tensor, why))
        elif dim is not None and dim != size:
            raise InputError(_misfit(shape, tensor, f"dimension {axis} must be {dim}"))


def _misfit(shape: Sizes, tensor: Tensor, why: str) -> str:
    declared = ", ".join("?" if dim is None else str(dim) for dim in tensor.shape or ())
    return f'input "{tensor.name}" has shape {list(shape)}, but the model takes [{declared}]: {why}'
