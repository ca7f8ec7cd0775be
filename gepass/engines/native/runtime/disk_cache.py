"""Object code kept between runs. A cache that cannot be read or written is only slower."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from gepass.diagnostics import InputError
from gepass.files import cache_folder, writing

MAX_ENTRIES = 2000
MAX_BYTES = 64 << 20

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def read(name: str) -> bytes | None:
    """The entry, if it is there and whole: LLVM would crash on a damaged object."""
    path = _folder() / name
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    code = entry[_CHECKSUM_BYTES:]
    if entry[:_CHECKSUM_BYTES] != _checksum(name, code):
        return None
    with suppress(OSError):
        os.utime(path)
    return code


def write(name: str, code: bytes) -> None:
    folder = _folder()
    with suppress(OSError, InputError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with writing(folder / name) as file:
            file.write(_checksum(name, code) + code)
        _trim(folder)


def _folder() -> Path:
    return cache_folder() / "native"


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _trim(folder: Path) -> None:
    """Remove the entries that were used longest ago. Another process may be doing the same."""
    entries = []
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):
            status = entry.stat()
            entries.append((status.st_mtime_ns, status.st_size, entry.name))
    total = 0
    for count, (_, size, name) in enumerate(sorted(entries, reverse=True), 1):
        total += size
        if count > MAX_ENTRIES or total > MAX_BYTES:
            (folder / name).unlink(missing_ok=True)
