"""Weights that are stored as small integers, with a scale and a zero point for each block."""

from __future__ import annotations

from attrs import define

from gepass.backends.native.trace.primitives import (
    Apply,
    Literal,
    Value,
    View,
    along,
    apply,
    broadcast_to,
    cast,
    crop,
    pad,
    positions,
    reshape,
    resized,
    transposed,
)
from gepass.ir.sizes import Size, ceil_div, fixed

_BLOCKS = (128, 64, 32)
"""Tried in turn, where one scale serves a whole column."""


@define(eq=False)
class Blocks(Value):
    """A matrix [K, N] as MatMulNBits stores it. Only a weight format reads one."""

    codes: Value
    """Unsigned, and packed into bytes with the lowest bits first: [N, blocks, bytes]."""
    scales: Value
    zeros: Value
    """Both are float32, and [N, blocks]."""
    bits: int

    @property
    def sources(self) -> tuple[Value, ...]:
        return self.codes, self.scales, self.zeros

    @property
    def block(self) -> int:
        return fixed(self.codes.shape[-1]) * 8 // self.bits


@define(eq=False)
class Dequantised(Apply):
    """The `mul` that ends a DequantizeLinear. It remembers its parts, for `blocks_of`."""

    codes: Value
    scales: Value
    zeros: Value
    """Both have the rank of `codes`, and along each axis a size of 1, or one for each block."""
    bits: int
    block: int


def unpacked(data: Value, bits: int) -> Value:
    """The codes in the bytes along the last axis, as int32."""
    wide, (*outer, length) = cast(data, "int32"), data.shape
    if bits == 8:
        return wide
    shifts = cast(positions(8 // bits), "int32") * bits
    fields = apply("and", apply("shr", reshape(wide, (*data.shape, 1)), shifts), (1 << bits) - 1)
    return reshape(fields, (*outer, length * 8 // bits))


def packed(codes: Value, bits: int) -> Value:
    """The inverse of `unpacked`."""
    each, last = 8 // bits, len(codes.shape) - 1
    fields = [crop(codes, {last: (at, each, codes.shape[-1] // each)}) for at in range(each)]
    total = sum([field * (1 << at * bits) for at, field in enumerate(fields) if at], fields[0])
    return cast(total, "uint8")


def repeated(x: Value, axis: int, times: Size, length: Size | None = None) -> Value:
    """Each element along an axis so many times in a row, up to `length`."""
    size = x.shape[axis]
    each = broadcast_to(
        reshape(x, resized(x.shape, axis, size, 1)), resized(x.shape, axis, size, times)
    )
    whole = reshape(each, resized(x.shape, axis, size * times))
    return whole if length is None else crop(whole, {axis: (0, 1, length)})


def expanded(codes: Value, scales: Value, zeros: Value, bits: int, length: Size) -> Value:
    """The first `length` numbers in each row of blocks, which are laid out as in `Blocks`."""
    scales, zeros = (reshape(each, (*each.shape, 1)) for each in (scales, zeros))
    values = (cast(unpacked(codes, bits), "float32") - zeros) * scales
    *outer, blocks, block = values.shape
    return crop(reshape(values, (*outer, blocks * block)), {len(outer): (0, 1, length)})


def blocks_of(matrix: Value) -> Blocks | None:
    """If it is a dequantised matrix, or the transpose of one, whose blocks run down its columns."""
    flipped = (
        isinstance(matrix, View)
        and matrix.index_map == (along(1), along(0))
        and matrix.shape == matrix.source.shape[::-1]
    )
    found = matrix.sources[0] if flipped else matrix
    if not (isinstance(found, Dequantised) and len(found.shape) == 2 and found.size):
        return None
    parts = found.codes, found.scales, found.zeros
    codes, scales, zeros = parts if flipped else map(transposed, parts)
    (columns, depth), block = map(fixed, codes.shape), found.block
    if scales.shape[1] == 1 and scales.shape[0] in (1, columns):
        block = next((size for size in _BLOCKS if depth % size == 0), _BLOCKS[-1])
    elif scales.shape != (columns, ceil_div(depth, block)) or block * found.bits % 32:
        return None
    count, offset = ceil_div(depth, block), (codes.dtype == "int8") << found.bits - 1
    unsigned = pad(cast(codes, "int32") + offset, 1, 0, -depth % block)
    if isinstance(zeros, Literal):
        zeros = Literal("float32", (), zeros.number + offset)
    else:
        zeros = cast(zeros, "float32") + offset
    return Blocks(
        "float32",
        matrix.shape,
        reshape(packed(unsigned, found.bits), (columns, count, block * found.bits // 8)),
        broadcast_to(scales, (columns, count)),
        broadcast_to(zeros, (columns, count)),
        found.bits,
    )
