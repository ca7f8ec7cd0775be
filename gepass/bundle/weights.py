"""The one file that holds the kernels' constants, in the form in which their code reads them."""

from __future__ import annotations

import hashlib
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 64
_WORDS_AT_ONCE = 1 << 18


class WeightsFile:
    """Equal arrays are stored once, whichever kernels and programs read them."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._by_identity: dict[int, int] = {}
        self._by_content: dict[bytes, int] = {}
        self.size = self.checksum = 0

    def offset_of(self, array: NDArray[Any]) -> int:
        """The array must outlive this object."""
        if id(array) not in self._by_identity:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            key = hashlib.sha256(data.data).digest()
            if key not in self._by_content:
                self._by_content[key] = self.size
                for start in range(0, data.size, 8 * _WORDS_AT_ONCE):
                    part = data[start : start + 8 * _WORDS_AT_ONCE]
                    self._append(np.pad(part, (0, -part.size % _ALIGNMENT)).view(np.uint64))
            self._by_identity[id(array)] = self._by_content[key]
        return self._by_identity[id(array)]

    def _append(self, words: NDArray[np.uint64]) -> None:
        """`checksum` in runtime.c computes the same. Any one changed word changes it."""
        positions = np.arange(words.size, dtype=np.uint64) + np.uint64(self.size // 8)
        terms = (words ^ (words >> np.uint64(32))) * (2 * positions + 1)
        self.checksum = (self.checksum + int(terms.sum())) % 2**64
        self._file.write(words.data)
        self.size += words.nbytes
