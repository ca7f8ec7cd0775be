"""Transposes a strip of floats through registers, which is several times as fast as gathering."""

from __future__ import annotations

from gepass.backends.native.cpu import Cpu
from gepass.backends.native.vectors.builder import Function, Register


def call(*arguments: Register) -> None:
    """`(source, stride, height, width, target, row_bytes)`: target[i, j] = source[j * stride + i].

    It reads only those elements, but writes whole squares of vectors.
    """
    arguments[0].function.call("@transpose", *arguments)


def function_text(cpu: Cpu) -> str:
    function, lanes = Function(cpu), cpu.lanes
    source, stride, height, width, target, row_bytes = function.arguments("ptr i64 i64 i64 ptr i64")
    zero = function.constant(0, "float", lanes)
    with function.span(0, height, lanes) as row, function.span(0, width, lanes) as column:
        mask = function.lane_numbers("i32", lanes) < (height - row).convert("trunc", "i32").splat(
            lanes
        )
        vectors = []
        for lane in range(lanes):
            address = source.offset("float", (column + lane).at_most(width - 1) * stride + row)
            address.offset("float", 2 * lanes).prefetch(2)
            load = f"@llvm.masked.load.{zero.suffix}.p0(ptr align 4 {address.name}, {mask}, {zero})"
            vectors.append(zero.derive(f"call {zero.type} {load}"))
        # Interleaving the two halves, once for each bit of an index, swaps row and column.
        for _ in range(lanes.bit_length() - 1):
            pairs = zip(vectors[: lanes // 2], vectors[lanes // 2 :], strict=True)
            vectors = [_interleaved(*pair, half) for pair in pairs for half in (0, 1)]
        for lane, vector in enumerate(vectors):
            target.offset("i8", (row + lane) * row_bytes).offset("float", column).store(vector)
    return function.text("transpose").replace("define", "define internal")


def _interleaved(first: Register, second: Register, half: int) -> Register:
    lanes = first.lanes
    order = [half * lanes // 2 + at // 2 + at % 2 * lanes for at in range(lanes)]
    return first.shuffle(order, second)
