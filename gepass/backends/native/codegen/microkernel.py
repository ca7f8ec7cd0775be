"""The one kernel of all products: a tile of the result that stays in registers."""

from __future__ import annotations

from typing import NamedTuple

from gepass.backends.native.codegen.builder import Function, Register
from gepass.backends.native.cpu import Cpu

_LINE = 64


class Operands(NamedTuple):
    """result[i, j] = Σ left[i, o * inner + k] * right[o * outer_step + k * inner_step + j].

    A matrix product has one outer step. A convolution has one per channel, with its taps inside.
    Strides count floats. Rows of `right` and `result` have room for whole vectors.
    """

    left: Register
    row_stride: Register
    depth_stride: Register
    right: Register
    outer: Register
    outer_step: Register
    inner: Register
    inner_step: Register
    result: Register
    result_stride: Register
    accumulate: Register
    """0 to replace the result, and anything else to add to it."""
    ahead: Register
    """What to prefetch meanwhile."""
    ahead_step: Register
    """In bytes for each step of the sum."""


_OPERANDS = "ptr i64 i64 ptr i64 i64 i64 i64 ptr i64 i64 ptr i64"


def multiply(operands: Operands, rows: Register, columns: Register) -> None:
    rows.function.call("@multiply", *operands, rows, columns)


def library_text(cpu: Cpu) -> str:
    rows, vectors = cpu.tile
    shapes = [(m, n) for m in range(1, rows + 1) for n in range(1, vectors + 1)]
    listed = ", ".join(f"ptr @tile{m}x{n}" for m, n in shapes)
    table = f"@tiles = private constant [{len(shapes)} x ptr] [{listed}]\n"
    return "\n".join([table, *[_tile(cpu, *shape) for shape in shapes], _multiply(cpu)])


def _multiply(cpu: Cpu) -> str:
    """Covers `rows` by `columns` with tiles of even heights, which share the prefetching."""
    function, (most_rows, most_vectors) = Function(cpu), cpu.tile
    *given, rows, columns = function.arguments(f"{_OPERANDS} i64 i64")
    whole = Operands(*given)
    tiles = rows.ceil_div(most_rows)
    fewer, longer, step = rows / tiles, rows % tiles, whole.ahead_step.ceil_div(tiles)
    table = Register(function, "ptr", 0, "@tiles")
    with function.span(0, tiles) as number:
        row = number * fewer + number.at_most(longer)
        taken = fewer + (number < longer).convert("zext", "i64")
        with function.span(0, columns, cpu.panel) as column:
            vectors = (columns - column).ceil_div(cpu.lanes).at_most(most_vectors)
            own = whole._replace(
                left=whole.left.offset("float", row * whole.row_stride),
                right=whole.right.offset("float", column),
                result=whole.result.offset("float", row * whole.result_stride + column),
                ahead=whole.ahead.offset("i8", number * step * whole.inner * whole.outer),
                ahead_step=step,
            )
            function.call(table.field((taken - 1) * most_vectors + vectors - 1, "ptr"), *own)
    return function.text("multiply")


def _tile(cpu: Cpu, rows: int, vectors: int) -> str:
    function, lanes = Function(cpu), cpu.lanes
    given = Operands(*function.arguments(_OPERANDS))
    places = [(row, vector) for row in range(rows) for vector in range(vectors)]

    def result_at(row: int, vector: int) -> Register:
        return given.result.offset("float", given.result_stride * row + vector * lanes)

    sums = {place: function.variable(function.constant(0, "float", lanes)) for place in places}
    starts = [given.left.offset("float", given.row_stride * row) for row in range(rows)]
    depth, ahead = function.variable(function.constant(0)), function.variable(given.ahead)
    # A tall tile is one of several, each of which fetches a share of the lines.
    lines = -(-cpu.panel * 4 // _LINE)
    fetches = lines if rows <= 3 else -(-lines // 2)
    with function.span(0, given.outer) as outer:
        right = function.variable(given.right.offset("float", outer * given.outer_step))
        with function.span(0, given.inner):
            loaded = [
                right.get().offset("float", vector * lanes).load("float", lanes)
                for vector in range(vectors)
            ]
            for row, start in enumerate(starts):
                factor = start.offset("float", depth.get()).load("float").splat(lanes)
                for vector, values in enumerate(loaded):
                    sums[row, vector].set(factor.fma(values, sums[row, vector].get()))
            for line in range(fetches):
                ahead.get().offset("i8", line * _LINE).prefetch(2)
            ahead.set(ahead.get().offset("i8", given.ahead_step))
            right.set(right.get().offset("float", given.inner_step))
            depth.set(depth.get() + given.depth_stride)
    # Adding the earlier slabs last keeps each chain of roundings short.
    with function.when(given.accumulate.differs(0)):
        for place, total in sums.items():
            total.set(total.get() + result_at(*place).load("float", lanes))
    for place, total in sums.items():
        result_at(*place).store(total.get())
    return function.text(f"tile{rows}x{vectors}")
