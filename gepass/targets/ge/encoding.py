"""A `ModelDef` from and to its two encodings: binary in `.air` files, text in any other."""

from __future__ import annotations

import re
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from gepass.support.diagnostics import Diagnostic, InputError, Source, Span
from gepass.support.files import MAX_BINARY_BYTES, read_text, reading, writing
from gepass.targets.ge import protoc
from gepass.targets.ge.schema import Message, ModelDef

MAX_TEXT_BYTES = 1 << 30
MAX_MESSAGE_DEPTH = 64
_BRACKETS = re.compile(r"""([{<])|([}>])|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|#.*""")
"""It also matches strings and comments, so that brackets in them do not count."""
LARGE_TEXT_BYTES = 1 << 19
"""From here on, protoc saves more time than its start takes."""
_TEXT_BYTES_PER_BYTE = 4

_UNKNOWN_FIELD = re.compile(r'Message type "ge\.proto\.([\w.]+)" has no field named "(\w+)"')
# The parser starts with the position, and then often quotes the whole line.
_ERROR_PREFIX = re.compile(r"^\d+:\d+ : ('.*': )?")
_ONNX_FIELDS = {("ModelDef", "ir_version"), ("ModelDef", "producer_name"), ("GraphDef", "node")}


def load_model(path: Path) -> tuple[Message, list[Diagnostic]]:
    """The file's message, and the warnings about it."""
    if _is_binary(path):
        return _parse_binary(path), []
    source = Source(str(path), read_text(path, MAX_TEXT_BYTES))
    parsed = protoc.parse(source.text) if len(source.text) >= LARGE_TEXT_BYTES else None
    if parsed is None:  # The Python parser also words the errors, whatever the size.
        return _parse_text(source)
    model, skipped = parsed
    return model, [
        _unknown_field(source, _spans(source, line, None), message, name)
        for line, message, name in skipped[:1]
    ]


def save_model(model: Message, path: Path) -> list[str]:
    """Write `model`, and return what the user should know about the encoding."""
    notes = []
    if _is_binary(path):
        data = model.SerializeToString(deterministic=True)
    else:
        known = ModelDef()
        known.CopyFrom(model)
        known.DiscardUnknownFields()
        data = _as_text(known)
        notes.append("atc loads only the binary form: write a .air file for it")
        if known.ByteSize() != model.ByteSize():
            notes.append("fields that gepass does not know were left out; a .air file keeps them")
    with writing(path) as file:
        file.write(data)
    return notes


def _is_binary(path: Path) -> bool:
    return path.suffix.lower() == ".air"


def _as_text(model: Message) -> bytes:
    binary = model.SerializeToString(deterministic=True)
    is_large = len(binary) * _TEXT_BYTES_PER_BYTE >= LARGE_TEXT_BYTES
    text = protoc.to_text(binary) if is_large else None
    return text or text_format.MessageToString(model, as_utf8=True).encode()


def _parse_binary(path: Path) -> Message:
    with reading(path) as file:
        if path.stat().st_size > MAX_BINARY_BYTES:
            raise InputError(f"{path} is over the size limit of {MAX_BINARY_BYTES:,} bytes")
        data = file.read()
    try:
        return ModelDef.FromString(data)
    except DecodeError:
        raise InputError(
            f"{path} is cut off, corrupt, or no GE model in binary form",
            hint="a text dump needs the suffix .txt",
        ) from None


def _parse_text(source: Source) -> tuple[Message, list[Diagnostic]]:
    _check_depth(source)
    warnings: list[Diagnostic] = []
    while True:  # At most twice: the parser reports unknown fields only by stopping at the first.
        try:
            model = text_format.Parse(source.text, ModelDef(), allow_unknown_field=bool(warnings))
            return model, warnings
        except text_format.ParseError as error:
            unknown = _UNKNOWN_FIELD.search(str(error))
            if warnings or not unknown:
                raise _syntax_error(source, error) from None
            spans = _spans(source, error.GetLine(), error.GetColumn())
            warnings.append(_unknown_field(source, spans, *unknown.groups()))
        except ValueError as error:
            raise InputError(f"{source.path} is no valid GE dump: {error}") from None


def _unknown_field(source: Source, spans: list[Span], message: str, field: str) -> Diagnostic:
    if (message, field) in _ONNX_FIELDS:
        raise InputError(
            f"{source.path} is in the `ge_onnx` form, which is for viewers and lacks GE's own data",
            *spans,
            hint="use the ge_proto_*.txt file of the same stage, from the same folder",
        )
    return Diagnostic(
        "warning",
        f"`{field}` is no field of {message} that gepass knows: it and any other unknown fields "
        "are skipped, and will be missing from a written file",
        tuple(spans),
        hint="unknown fields of a .air file are kept",
        code="graph",
    )


def _syntax_error(source: Source, error: text_format.ParseError) -> InputError:
    spans = _spans(source, error.GetLine(), error.GetColumn())
    cause = _ERROR_PREFIX.sub("", str(error))[:200]
    end = len(source.text.rstrip())
    on_last_line = not spans or source.text.find("\n", spans[0].start, end) < 0
    if on_last_line and source.text.count("{") > source.text.count("}"):
        return InputError(
            f"{source.path} is cut off: it ends inside a block", Span(source, end - 1, end)
        )
    return InputError(f"{source.path} is no valid GE dump: {cause}", *spans)


def _check_depth(source: Source) -> None:
    """The parser recurses, and only its newest versions have a limit."""
    depth = 0
    for opening, closing in map(re.Match.groups, _BRACKETS.finditer(source.text)):
        depth += bool(opening) - bool(closing)
        if depth > MAX_MESSAGE_DEPTH:
            raise InputError(
                f"{source.path} nests blocks deeper than the limit of {MAX_MESSAGE_DEPTH}"
            )


def _spans(source: Source, line: int | None, column: int | None) -> list[Span]:
    if line is None:
        return []
    rest = source.text.split("\n", line - 1)[-1]
    start = min(len(source.text) - len(rest) + (column or 1) - 1, len(source.text))
    return [Span(source, start, start + 1)]
