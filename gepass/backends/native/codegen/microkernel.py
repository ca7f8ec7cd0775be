"""The microkernel: an MR by NR tile of the result, which stays in registers along K."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gepass.backends.native.codegen.builder import ELEMENTS, Function, Register, Variable
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.formats.base import WORD, WeightFormat

_LINE = 64


class Operands(NamedTuple):
    """result[i, j] = Σ left[i, o * inner + k] * right[o * outer_step + k * inner_step + j].

    A matmul has one outer step, or one for each group if its format scales. A convolution has one
    for each channel, with its taps inside. Strides count words. Rows of `right` and `result` have
    room for whole vectors.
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
    """In bytes for each inner step."""


_OPERANDS = "ptr i64 i64 ptr i64 i64 i64 i64 ptr i64 i64 ptr i64"


def words_on(pointer: Register, count: Register | int) -> Register:
    return pointer.offset("i32", count)


def run_macrokernel(operands: Operands, rows: Register, columns: Register) -> None:
    rows.function.call("@macrokernel", *operands, rows, columns)


def library_text(weight_format: WeightFormat, cpu: Cpu) -> str:
    """There is a microkernel for each size up to the whole tile, so edges need no masks."""
    mr, vectors = cpu.blocking.mr, cpu.blocking.nr // cpu.lanes
    shapes = [(m, n) for m in range(1, mr + 1) for n in range(1, vectors + 1)]
    listed = ", ".join(f"ptr @microkernel{m}x{n}" for m, n in shapes)
    table = f"@microkernels = private constant [{len(shapes)} x ptr] [{listed}]\n"
    microkernels = [_microkernel(weight_format, cpu, *shape) for shape in shapes]
    return "\n".join([table, *microkernels, _macrokernel(cpu)])


def _macrokernel(cpu: Cpu) -> str:
    """Covers `rows` by `columns` with tiles of even heights, which share the prefetching."""
    function, most_vectors = Function(cpu), cpu.blocking.nr // cpu.lanes
    *given, rows, columns = function.arguments(f"{_OPERANDS} i64 i64")
    whole = Operands(*given)
    tiles = rows.ceil_div(cpu.blocking.mr)
    fewer, longer, step = rows / tiles, rows % tiles, whole.ahead_step.ceil_div(tiles)
    table = Register(function, "ptr", 0, "@microkernels")
    with function.span(0, tiles) as number:
        row = number * fewer + number.at_most(longer)
        taken = fewer + (number < longer).convert("zext", "i64")
        with function.span(0, columns, cpu.blocking.nr) as column:
            vectors = (columns - column).ceil_div(cpu.lanes).at_most(most_vectors)
            own = whole._replace(
                left=words_on(whole.left, row * whole.row_stride),
                right=words_on(whole.right, column),
                result=words_on(whole.result, row * whole.result_stride + column),
                ahead=whole.ahead.offset("i8", number * step * whole.inner * whole.outer),
                ahead_step=step,
            )
            function.call(table.field((taken - 1) * most_vectors + vectors - 1, "ptr"), *own)
    return function.text("macrokernel")


def _microkernel(weight_format: WeightFormat, cpu: Cpu, rows: int, vectors: int) -> str:
    function, lanes = Function(cpu), cpu.lanes
    given = Operands(*function.arguments(_OPERANDS))
    weights, activations = weight_format.weights, weight_format.activations
    places = [(row, vector) for row in range(rows) for vector in range(vectors)]
    starts = [words_on(given.left, given.row_stride * row) for row in range(rows)]
    depth, ahead = function.variable(function.constant(0)), function.variable(given.ahead)
    right = function.variable(given.right)

    def zeros(dtype: str) -> dict[tuple[int, int], Variable]:
        return {
            at: function.variable(function.constant(0, ELEMENTS[dtype], lanes)) for at in places
        }

    def next_weights() -> list[Register]:
        at, element = right.get(), ELEMENTS[weights.dtype]
        right.set(words_on(at, given.inner_step))
        return [words_on(at, n * lanes).load(element, lanes) for n in range(vectors)]

    def next_activations() -> Iterator[Register]:
        """Each row's is loaded only when it is needed, so that one register serves them all."""
        at = depth.get()
        depth.set(at + given.depth_stride)
        return (words_on(x, at).load(ELEMENTS[activations.dtype]).splat(lanes) for x in starts)

    def result_at(row: int, vector: int) -> Register:
        return words_on(given.result, given.result_stride * row + vector * lanes)

    totals = zeros(weight_format.result)
    # A tall tile is one of several, each of which fetches a share of the lines.
    lines = -(-cpu.blocking.nr * WORD // _LINE)
    fetches = lines if rows <= 3 else -(-lines // 2)
    with function.span(0, given.outer) as outer:
        right.set(words_on(given.right, outer * given.outer_step))
        header_words = [next_weights() for _ in range(weights.header)]
        headers = [[word[vector] for word in header_words] for vector in range(vectors)]
        left_header = [list(next_activations()) for _ in range(activations.header)]
        sums = zeros(weight_format.accumulator) if weight_format.is_scaled else totals
        with function.span(0, given.inner):
            for loaded in zip(*map(weight_format.load, next_weights(), headers), strict=True):
                for row, activation in enumerate(next_activations()):
                    for vector, values in enumerate(loaded):
                        total = sums[row, vector]
                        total.set(weight_format.multiply_add(activation, values, total.get()))
            for line in range(fetches):
                ahead.get().offset("i8", line * _LINE).prefetch(2)
            ahead.set(ahead.get().offset("i8", given.ahead_step))
        if weight_format.is_scaled:
            for (row, vector), total in totals.items():
                own = [word[row] for word in left_header]
                scaled = weight_format.scale(sums[row, vector].get(), headers[vector], own)
                total.set(total.get() + scaled)
    # Adding the earlier KC blocks last keeps each chain of roundings short.
    with function.when(given.accumulate.differs(0)):
        for place, total in totals.items():
            total.set(total.get() + result_at(*place).load(total.first.element, lanes))
    for place, total in totals.items():
        result_at(*place).store(total.get())
    return function.text(f"microkernel{rows}x{vectors}")
