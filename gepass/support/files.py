"""Reading users' files with clear errors, and writing outputs whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gepass.support.diagnostics import InputError

MAX_BINARY_BYTES = (1 << 31) - 1  # Protobuf's own limit.
_STAND_INS = {
    b"version https://git-lfs": (
        "is a Git LFS pointer, not the file it stands for",
        "fetch the file with `git lfs pull`",
    ),
    b"\x1f\x8b\x08": ("is compressed with gzip", "unpack it first"),
}


@contextmanager
def reading(path: Path, *, raw: bool = False) -> Iterator[BinaryIO]:
    """Open an input. The system's refusals, and a stand-in for the file, are an `InputError`.

    A `raw` file has no format, so its first bytes say nothing.
    """
    try:
        with path.open("rb") as file:
            for start, (cause, hint) in _STAND_INS.items():
                if not raw and file.peek(len(start)).startswith(start):
                    raise InputError(f"{path} {cause}", hint=hint)
            yield file
    except OSError as error:
        if os.path.isdir(path):  # noqa: PTH112  It never raises. Windows says "Permission denied".
            raise InputError(f"{path} is a folder, not a file") from None
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read_text(path: Path, max_bytes: int) -> str:
    """The text of a UTF-8 file, without its BOM and with `\\n` for every line end."""
    with reading(path) as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise InputError(f"{path} is over the size limit of {max_bytes:,} bytes")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}:{line}: the text is not UTF-8",
            hint="if it was saved as UTF-16 or GBK, save it again as UTF-8",
        ) from None


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Open an output, which takes the place of `path` only once it is complete and on disk."""
    try:
        # A pipe or a device, such as /dev/stdout, must not be replaced, and has nothing to lose.
        in_place = path.exists() and not path.is_file()
        with path.open("wb") if in_place else _replacing(Path(os.path.realpath(path))) as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".gepass-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse an output that is, under any name, one of the inputs or another output."""
    taken = {_identity(path): f"the input {path}" for path in inputs}
    for path in outputs:
        if victim := taken.get(_identity(path)):
            raise InputError(f"writing {path} would replace {victim}", hint="choose another name")
        taken[_identity(path)] = "another output of this run"


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
