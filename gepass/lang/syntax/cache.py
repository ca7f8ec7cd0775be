"""The cache of the parser's tables and of syntax trees, which are stored as pickled data."""

from __future__ import annotations

import io
import pickle
from collections.abc import Collection
from typing import Any

from gepass.support.disk_cache import DiskCache

SYNTAX_CACHE = DiskCache("syntax", max_entries=500)


class DataUnpickler(pickle.Unpickler):
    """A plain unpickler would run any code that someone had put in the file."""

    def __init__(self, data: bytes, classes: Collection[type]) -> None:
        super().__init__(io.BytesIO(data))
        self._classes = {(each.__module__, each.__name__): each for each in classes}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self._classes:
            raise pickle.UnpicklingError("the cache holds only data")
        return self._classes[module, name]
