"""What is slow to build, kept between runs. A cache that cannot be used is only slower."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs
from attrs import frozen

_MAGIC = b"gepass cache 1\n"
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.gepass")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# A link or a pipe is no entry. Windows has neither flag.
_NO_LINKS_OR_WAITING = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@frozen
class DiskCache:
    """One folder of entries, each under a key that `digest` made. Processes may share it.

    Entries are machine code, or decide what a rule means, so it is used only where no other user
    could have written them.
    """

    name: str
    max_entries: int = 2000
    max_bytes: int = 64 << 20

    def read(self, key: str) -> bytes | None:
        """The entry, if it is there and whole: LLVM would crash on a damaged object."""
        path = self._path(key)
        try:
            if not _is_safe_folder(path.parent):
                return None
            with open(path, "rb", opener=_open_plain) as file:
                # The open file is checked too, since its folder could be swapped meanwhile.
                if not _is_private(os.fstat(file.fileno())):
                    return None
                header, data = file.read(len(_MAGIC) + _CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        if header != _header(key, data):
            return None
        with suppress(OSError):
            os.utime(path)
        return data

    def write(self, key: str, data: bytes) -> None:
        path = self._path(key)
        folder, draft = path.parent, path.with_suffix(f".{os.urandom(8).hex()}.tmp")
        with suppress(OSError):
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            if not _is_safe_folder(folder):
                return
            try:
                with open(draft, "xb", opener=_open_plain) as file:
                    file.write(_header(key, data) + data)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            self._trim(folder)

    def _path(self, key: str) -> Path:
        root = os.environ.get("GEPASS_CACHE_DIR") or platformdirs.user_cache_dir("gepass")
        return Path(root, self.name, f"{key}.gepass")

    def _trim(self, folder: Path) -> None:
        """Remove the entries that were used longest ago. Another process may be doing the same."""
        entries = []
        for entry in os.scandir(folder):
            with suppress(FileNotFoundError):
                if _ENTRY_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    status = entry.stat()
                    entries.append((status.st_mtime_ns, status.st_size, entry.name))
        total = 0
        for count, (_, size, name) in enumerate(sorted(entries, reverse=True), 1):
            total += size
            if count > self.max_entries or total > self.max_bytes:
                _remove_entry(folder / name)


def _header(key: str, data: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(key.encode() + data).digest()


def _open_plain(path: str, flags: int) -> int:
    return os.open(path, flags | _NO_LINKS_OR_WAITING, 0o600)


def _remove_entry(path: Path) -> None:
    """Its name alone does not prove that gepass wrote it."""
    with suppress(OSError):
        with open(path, "rb", opener=_open_plain) as file:
            ours = file.read(len(_MAGIC)) == _MAGIC
        if ours:
            path.unlink()


def _is_safe_folder(folder: Path) -> bool:
    """It is private, and does not lie where anyone may put another in its place."""
    if os.name == "nt":  # Its modes say nothing about other users.
        return True
    above = folder.parent.stat().st_mode
    return _is_private(folder.stat()) and above & (stat.S_IWOTH | stat.S_ISVTX) != stat.S_IWOTH


def _is_private(status: os.stat_result) -> bool:
    if os.name == "nt":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
