"""From a file, a text or a caller's model to a private `ModelSource`."""

from __future__ import annotations

import mmap
import os
import stat
from pathlib import Path

import onnx.parser
from google.protobuf import text_format
from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto

from gepass.support.diagnostics import InputError
from gepass.support.files import MAX_BINARY_BYTES, read_text, reading
from gepass.targets.onnx.source import ModelSource
from gepass.targets.onnx.weights import Store, Weights, stamp
from gepass.targets.onnx.wire import without_weights

TEXT_FORMS = {
    ".onnxtxt": "onnxtxt",
    ".onnxtext": "onnxtxt",
    ".textproto": "textproto",
    ".txtpb": "textproto",
}
PARSE_ERRORS = (onnx.parser.ParseError, ValueError, IndexError, RuntimeError)
MAX_TEXT_BYTES = 1 << 30
KEPT_IN_MEMORY = 16 << 20
"""Up to this size a file is read once, so nothing that happens to it later can matter."""


def load_file(path: Path) -> ModelSource:
    form = TEXT_FORMS.get(path.suffix.lower())
    if form is not None:
        return load_proto(parse_text(read_text(path, MAX_TEXT_BYTES), form, str(path)), path)
    with reading(path) as file:
        status = os.fstat(file.fileno())
        piped = not stat.S_ISREG(status.st_mode)
        if piped or status.st_size <= KEPT_IN_MEMORY:
            data = file.read(MAX_BINARY_BYTES if piped else KEPT_IN_MEMORY + 1)
            model, store = _parse(data, str(path)), Store(data)
        else:
            store = Store(path.resolve())
            store.hold()
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                model = _parse(mapped, str(path))
    known = None if piped else stamp(status)
    return ModelSource(model, Weights(store, path), path.absolute(), known)


def load_proto(model: ModelProto, path: Path | None = None) -> ModelSource:
    try:
        data = model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise InputError(
            "a model above 2 GB cannot be passed in memory",
            hint="save it with `save_as_external_data=True`, and pass the path",
        ) from error
    parsed = _parse(data, str(path or "the model"))
    return ModelSource(parsed, Weights(Store(data), path), path and path.absolute())


def load_bytes(data: bytes, folder: Path) -> ModelSource:
    """`folder` holds its external weights."""
    return ModelSource(_parse(data, "the model"), Weights(Store(data), folder / "model"))


def parse_text(text: str, form: str, label: str) -> ModelProto:
    if not text.strip():
        raise InputError(f"{label} is empty")
    try:
        if form == "onnxtxt":
            return onnx.parser.parse_model(text)
        return text_format.Parse(text, ModelProto())
    except (*PARSE_ERRORS, text_format.ParseError, DecodeError) as error:
        lines = [line[:200] for line in parser_message(error).split("\n") if line.strip()]
        raise InputError(f"{label} is not valid ONNX text", notes=lines) from error


def parser_message(error: Exception) -> str:
    said = error.args[0] if error.args else ""
    return said.decode(errors="replace") if isinstance(said, bytes) else str(said)


def _parse(data: bytes | mmap.mmap, label: str) -> ModelProto:
    if not len(data):
        raise InputError(f"{label} is empty")
    try:
        model = ModelProto.FromString(without_weights(data))
    except DecodeError as error:
        raise InputError(
            f"{label} is cut off, or is not an ONNX model", notes=[str(error)]
        ) from error
    if not model.HasField("graph"):
        raise InputError(f"{label} holds no graph: it is cut off, or is not an ONNX model")
    if not model.opset_import:
        raise InputError(f"{label} imports no operator set: it is cut off, or was saved without")
    imports = [*model.opset_import, *(o for f in model.functions for o in f.opset_import)]
    if not all(isinstance(entry.domain, str) for entry in imports):
        raise InputError(f"{label} is damaged: the name of an operator set is not UTF-8")
    return model
