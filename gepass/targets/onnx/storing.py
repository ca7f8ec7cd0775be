"""Turns models without weights into files that any ONNX tool can read."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from onnx import TensorProto

from gepass.support.files import reading, writing
from gepass.targets.onnx.weights import Extent, Weights
from gepass.targets.onnx.wire import LARGE, refer

_DIGITS = 12
_ALIGNMENT = 4096
"""Runtimes map external weights into memory by the page."""
_OWN_NAME = re.compile(rf"[A-Za-z0-9_-]+\.([0-9a-f]{{{_DIGITS}}})\.(?:onnx|data)")


class ContentStore:
    """A content-addressed store: the files in one folder, each named after its hash.

    So a new file never changes what an older model or manifest refers to, and replacing that one
    file switches over to all the new ones at once.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.names: list[str] = []
        self._created: list[Path] = []

    def put(self, stem: str, suffix: str, content: Callable[[], Iterable[bytes]]) -> str:
        digest = hashlib.sha256()
        for chunk in content():
            digest.update(chunk)
        safe_stem = re.sub(r"[^A-Za-z0-9_-]", "_", stem)[:64]
        name = f"{safe_stem}.{digest.hexdigest()[:_DIGITS]}{suffix}"
        if not self.wrote(name):
            path = self.folder / name
            if path.is_symlink():
                path.unlink()  # Writing would follow it out of the folder.
            with writing(path) as file:
                file.writelines(content())
            self._created.append(path)
        self.names.append(name)
        return name

    def wrote(self, name: object) -> bool:
        """Whether a store made this file, and nothing has changed it since."""
        own = _OWN_NAME.fullmatch(name) if isinstance(name, str) else None
        if own is None or not (path := self.folder / own[0]).is_file() or path.is_symlink():
            return False
        with reading(path, raw=True) as file:
            digest: str = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        return digest.startswith(own[1])

    def undo(self) -> None:
        for path in self._created:
            path.unlink(missing_ok=True)

    def put_weights(self, stem: str, tensors: Sequence[TensorProto], weights: Weights) -> None:
        """Copies the large weights that `tensors` refer to into one file, and embeds the small."""
        located = [(tensor, extent) for tensor in tensors if (extent := weights.locate(tensor))]
        weights.embed(tensor for tensor, extent in located if extent.length < LARGE)
        offsets: dict[Extent, int] = {}
        end = 0
        for _, extent in located:
            if extent.length >= LARGE and extent not in offsets:
                offsets[extent] = end
                end += extent.length + -extent.length % _ALIGNMENT
        if not offsets:
            return

        def content() -> Iterator[bytes]:
            for extent in offsets:
                yield from extent.chunks()
                yield bytes(-extent.length % _ALIGNMENT)

        name = self.put(stem, ".data", content)
        for tensor, extent in located:
            if extent in offsets:
                refer(tensor, name, offsets[extent], extent.length)
