"""A device owns the values in one memory: it allocates them, and copies them in and out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from gepass.engines.executable import Sizes, Value

if TYPE_CHECKING:
    import numpy as np


class Device(ABC):
    """Its values are objects of its own, with `shape` and `nbytes`, freed when they are dropped.

    Engines whose devices are equal can hand each other values. Any thread may call it.
    """

    @abstractmethod
    def allocate(self, shape: Sizes, dtype: np.dtype[Any]) -> Value:
        """An uninitialised value, for a kernel that reads only its shape."""

    @abstractmethod
    def upload(self, array: Value) -> Value:
        """A copy of a NumPy array, in this memory."""

    @abstractmethod
    def download(self, value: Value) -> Value:
        """A copy of one of its values, as a NumPy array."""
