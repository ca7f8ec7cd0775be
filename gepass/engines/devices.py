"""A device owns the values in one memory: it allocates them, and copies them in and out."""

from __future__ import annotations

from abc import ABC, abstractmethod

from gepass.engines.executable import Sizes, Value


class Device(ABC):
    @abstractmethod
    def take(self, shape: Sizes, dtype: str, size: int) -> Value:
        """An uninitialised array, in a buffer of at least `size` bytes."""

    @abstractmethod
    def upload(self, array: Value) -> Value:
        """A copy of a NumPy array, in this memory."""

    @abstractmethod
    def download(self, value: Value) -> Value:
        """A value in this memory, as a NumPy array."""
