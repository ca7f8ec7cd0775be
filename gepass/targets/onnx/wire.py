"""Takes the large weights out of a serialised model before it is parsed.

Protobuf would copy every weight into memory and keep it as long as any node is in use. Here each
is replaced by its offset and length, as if it were external data.
"""

from __future__ import annotations

from mmap import mmap

from google.protobuf.message import DecodeError
from onnx import TensorProto

EMBEDDED = "<embedded>"
"""The `location` of a weight that was left in the model's own bytes."""
LARGE = 4096
"""The bytes from which a weight is left there."""

_MAX_DEPTH = 100  # Protobuf's own limit.
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_RAW_DATA = TensorProto.RAW_DATA_FIELD_NUMBER
_WAYS_TO_TENSORS: dict[str, dict[int, str]] = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}


def without_weights(data: bytes | mmap) -> bytes:
    try:
        return _strip(data, 0, len(data), "model", 0)
    except IndexError:
        raise DecodeError("the data ends inside a field") from None


def _strip(data: bytes | mmap, start: int, end: int, message: str, depth: int) -> bytes:
    if depth > _MAX_DEPTH:
        raise DecodeError("messages are nested too deeply")
    ways = _WAYS_TO_TENSORS[message]
    parts = []
    reference = b""
    kept_from = at = start
    while at < end:
        field_start = at
        tag, at = _read_varint(data, at)
        number, kind = tag >> 3, tag & 7
        if kind == _VARINT:
            at = _read_varint(data, at)[1]
        elif kind in _FIXED_WIDTHS:
            at += _FIXED_WIDTHS[kind]
        elif kind == _LENGTH_DELIMITED:
            length, payload = _read_varint(data, at)
            at = payload + length
            if length < LARGE or at > end:
                continue
            if number in ways:
                inner = _strip(data, payload, at, ways[number], depth + 1)
                parts += [data[kept_from:field_start], _varint(tag), _varint(len(inner)), inner]
                kept_from = at
            elif message == "tensor" and number == _RAW_DATA:
                parts.append(data[kept_from:field_start])
                kept_from = at
                reference = _reference(payload, length)
        else:
            raise DecodeError("a field has an unknown wire type")
    if at > end:
        raise DecodeError("the data ends inside a field")
    # The reference comes last, so that it overrides a `data_location` that the tensor spells out.
    return b"".join([*parts, data[kept_from:end], reference])


def _reference(offset: int, length: int) -> bytes:
    tensor = TensorProto()
    refer(tensor, EMBEDDED, offset, length)
    return tensor.SerializeToString()


def refer(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    """Make `tensor` point at bytes outside it."""
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def _read_varint(data: bytes | mmap, at: int) -> tuple[int, int]:
    byte = data[at]
    if byte < 0x80:
        return byte, at + 1
    value = 0
    for count in range(10):
        byte = data[at + count]
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise DecodeError("a number is too long")


def _varint(value: int) -> bytes:
    groups = bytearray()
    while value >= 0x80:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*groups, value])
