"""Outputs that a run leaves in their memory, and that later runs take as inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from gepass.engines.executable import Sizes, Value
from gepass.ir import Tensor
from gepass.runtime.containers import Array, map_arrays, numpy_dtype, read_only
from gepass.runtime.memories import Memory


class DeviceArray:
    """An output that `keep` left on its device. It never changes, and is freed when dropped."""

    def __init__(self, value: Value, tensor: Tensor, memory: Memory) -> None:
        self._value = map_arrays(read_only, value)
        self._tensor = tensor
        self._memory = memory

    @property
    def shape(self) -> Sizes:
        return tuple(self._value.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._tensor.dtype)

    @property
    def nbytes(self) -> int:
        return int(self._value.nbytes)

    @property
    def memory(self) -> str:
        return self._memory.name

    def numpy(self) -> Array:
        """A copy on the host. It counts among the `copied_bytes` of the plan that made it."""
        return self._to_host(self._memory)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"a value in the memory {self.memory} cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}{list(self.shape)} in {self.memory})"

    def _is_in(self, memory: Memory) -> bool:
        return self._memory.name == memory.name and self._memory.device == memory.device

    def _to_host(self, payer: Memory) -> Array:
        array = self._memory.peek(self._value, self._tensor)
        if array is not self._value or self._memory.device is None:
            payer.traffic.bytes += self.nbytes
        return np.require(array, self.dtype, ["C", "A", "W"])
