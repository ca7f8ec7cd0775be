"""Keeps what is slow to build between runs. A cache that cannot be used is only slower."""

from __future__ import annotations

import hashlib
import io
import os
import pickle
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from gepass import files
from gepass.diagnostics import InputError


class DataUnpickler(pickle.Unpickler):
    """A plain unpickler would run any code that someone had put in the file."""

    def __init__(self, data: bytes, classes: Collection[type]) -> None:
        super().__init__(io.BytesIO(data))
        self._classes = {(each.__module__, each.__name__): each for each in classes}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self._classes:
            raise pickle.UnpicklingError("the cache holds only data")
        return self._classes[module, name]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def read_entry(name: str, key: str = "") -> bytes | None:
    """The entry, if it is whole, was written with this `key`, and is the user's own."""
    with suppress(InputError), files.reading(files.cache_folder() / name) as file:
        # Another user's entry could change what a rule means.
        if not hasattr(os, "getuid") or os.fstat(file.fileno()).st_uid == os.getuid():
            checksum, data = file.read(hashlib.sha256().digest_size), file.read()
            return data if checksum == _checksum(key, data) else None
    return None


def write_entry(name: str, data: bytes, key: str = "") -> None:
    with suppress(InputError, OSError):
        files.cache_folder().mkdir(parents=True, exist_ok=True)
        with files.writing(files.cache_folder() / name) as file:
            file.write(_checksum(key, data) + data)


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
