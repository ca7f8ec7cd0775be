"""Weights that lie outside the parsed model, in its own bytes or in files beside it."""

from __future__ import annotations

import copy
import io
import math
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from attrs import frozen
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from gepass.ir import byte_size
from gepass.support.diagnostics import InputError
from gepass.support.files import reading
from gepass.targets.onnx.types import DTYPE_NAMES
from gepass.targets.onnx.wire import EMBEDDED, LARGE, refer

_CHUNK = 1 << 24


class Store:
    """Bytes to read weights from.

    A file is held open from its first use, so it may then be deleted or renamed over. If it is
    rewritten in place, reading is an error: the offsets would give another model's numbers.
    """

    def __init__(self, content: bytes | Path) -> None:
        self._lock = threading.Lock()
        self._file: BinaryIO | None = None
        self._opened_by: int | None = None
        self.path = content if isinstance(content, Path) else None
        if isinstance(content, bytes):
            self._file = io.BytesIO(content)
            self.size = len(content)
        else:
            with reading(content, raw=True) as file:
                status = os.fstat(file.fileno())
            self.size, self._stamp = status.st_size, stamp(status)

    def hold(self) -> BinaryIO:
        # Forked processes share the position in an open file, so each opens its own.
        if self.path is not None and self._opened_by != os.getpid():
            with reading(self.path, raw=True) as file:
                self._file = os.fdopen(os.dup(file.fileno()), "rb")
            self._opened_by = os.getpid()
            weakref.finalize(self, self._file.close)
        assert self._file is not None
        return self._file

    def read(self, offset: int, length: int) -> NDArray[np.uint8]:
        """Into an array, since NumPy asks for huge pages, which fill several times as fast."""
        data = np.empty(length, np.uint8)
        with self._lock:
            file = self.hold()
            file.seek(offset)
            file.readinto(data.data)  # type: ignore[attr-defined]
            if self.path is not None and stamp(os.fstat(file.fileno())) != self._stamp:
                raise self._changed()
        return data

    def unchanged_path(self) -> Path:
        """The path, for a runtime that opens the file itself."""
        assert self.path is not None
        with reading(self.path, raw=True) as file:
            if stamp(os.fstat(file.fileno())) != self._stamp:
                raise self._changed()
        return self.path

    def _changed(self) -> InputError:
        return InputError(
            f"{self.path} has changed since the plan was made", hint="make the plan again"
        )


def stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


@frozen
class Extent:
    """Where one weight's bytes are."""

    store: Store
    offset: int
    length: int
    embedded: bool

    def read(self) -> bytes:
        return self.store.read(self.offset, self.length).tobytes()

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.length, _CHUNK):
            yield self.store.read(self.offset + start, min(_CHUNK, self.length - start)).tobytes()


def _is_held(location: str) -> bool:
    return location.startswith(EMBEDDED)


class Weights:
    """Finds, checks and reads the weights of one model."""

    def __init__(self, embedded: Store, model_path: Path | None) -> None:
        self._stores = {EMBEDDED: embedded}
        self.folder = (model_path.parent if model_path else Path()).resolve()
        # In a cache of links, such as Hugging Face's, the model and its weights all lead elsewhere.
        self._real_folder = model_path.resolve().parent if model_path else self.folder

    @property
    def files(self) -> list[Path]:
        """The external files that have been located, under the names that the model uses."""
        return [self.folder / location for location in self._stores if not _is_held(location)]

    def fork(self) -> Weights:
        """The same weights, to which `add` can add without a trace here."""
        forked = copy.copy(self)
        forked._stores = dict(self._stores)
        return forked

    def add(self, array: NDArray[Any], name: str) -> TensorProto:
        """An initializer. A large one stays outside the model, like those that were read."""
        tensor = numpy_helper.from_array(array, name)
        if array.nbytes >= LARGE:
            location, data = f"{EMBEDDED}{len(self._stores)}", tensor.raw_data
            self._stores[location] = Store(data)
            refer(tensor, location, 0, len(data))
        return tensor

    def locate(self, tensor: TensorProto) -> Extent | None:
        """None for a tensor that holds its own data."""
        if tensor.data_location != TensorProto.EXTERNAL:
            return None
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        store = self._stores.get(location) or self._open(location, tensor.name)
        needed = byte_size(DTYPE_NAMES.get(tensor.data_type), math.prod(tensor.dims))
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", 0)) or needed or 0
        except ValueError:
            offset = length = -1
        if offset < 0 or length != needed:
            raise InputError(f'the stored size of weight "{tensor.name}" does not fit its shape')
        if offset + length > store.size:
            if store.path is not None:
                with reading(store.path):  # It names a stand-in, such as a Git LFS pointer.
                    pass
            raise InputError(
                f'{self.folder / location} is cut off: weight "{tensor.name}" ends at byte '
                f"{offset + length:,}, and the file has {store.size:,}"
            )
        return Extent(store, offset, length, _is_held(location))

    def _open(self, location: str | bytes, weight: str) -> Store:
        if isinstance(location, bytes) or not location or "\0" in location or _is_held(location):
            raise InputError(f'weight "{weight}" is external, but names no file')
        named = Path(os.path.normpath(self.folder / location))
        real = Path(os.path.realpath(named))
        if (
            Path(location).is_absolute()
            or not named.is_relative_to(self.folder)
            or not (real.is_relative_to(self.folder) or real.is_relative_to(self._real_folder))
        ):
            raise InputError(
                f'weight "{weight}" points outside the model\'s folder, at {location}',
                hint="keep the weights in the model's folder, or below it",
            )
        if not os.path.isfile(real):  # noqa: PTH113  Path.is_file raises for an overlong name.
            raise InputError(
                f'the weights file {named} is missing; weight "{weight}" is stored in it',
                hint="a model with external weights needs those files beside it",
            )
        store = self._stores[location] = Store(real)
        return store

    def array(self, tensor: TensorProto) -> NDArray[Any]:
        extent = self.locate(tensor)
        try:
            if extent is None:
                return numpy_helper.to_array(tensor)
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            if extent.length == dtype.itemsize * math.prod(tensor.dims):
                data = extent.store.read(extent.offset, extent.length)
                data.flags.writeable = False
                return data.view(dtype).reshape(tensor.dims)
            packed = TensorProto(dims=tensor.dims, data_type=tensor.data_type)
            packed.raw_data = extent.read()
            return numpy_helper.to_array(packed)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f'the data of weight "{tensor.name}" is broken: {error}') from error

    def embed(self, tensors: Iterable[TensorProto]) -> None:
        """Put each tensor's data into the tensor itself."""
        for tensor in tensors:
            if extent := self.locate(tensor):
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
                tensor.raw_data = extent.read()


def stored_tensors(holder: ModelProto | GraphProto | NodeProto) -> Iterator[TensorProto]:
    """Every tensor in the holder: in initializers and attributes, in bodies and functions."""
    if isinstance(holder, ModelProto):
        yield from stored_tensors(holder.graph)
        for function in holder.functions:
            for node in function.node:
                yield from stored_tensors(node)
    elif isinstance(holder, GraphProto):
        yield from holder.initializer
        for sparse in holder.sparse_initializer:
            yield from (sparse.values, sparse.indices)
        for node in holder.node:
            if node.attribute:
                yield from stored_tensors(node)
    else:
        for attribute in holder.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.HasField("g"):
                yield from stored_tensors(attribute.g)
            elif attribute.HasField("sparse_tensor"):
                yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
            else:
                yield from attribute.tensors
