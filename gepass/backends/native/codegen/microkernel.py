"""The microkernel: an MR by NR tile of the result, which stays in registers along K."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from attrs import frozen

from gepass.backends.native.cpu import Cpu
from gepass.backends.native.formats import FLOAT32
from gepass.backends.native.formats.base import WORD, WeightFormat
from gepass.backends.native.vectors.builder import ELEMENTS, Function, Register, Variable

_LINE = 64


class Operands(NamedTuple):
    """result[i, j] = Σ left[i, o * inner + k] * right[o * outer_step + k * inner_step + j].

    A matmul has one outer step, or one for each group if groups have headers. A convolution has
    one for each channel, with its taps inside. Strides count words. Rows of `right` and `result`
    have room for whole vectors.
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


@frozen
class Tiling:
    """The microkernels of one format, and the macrokernel that calls them."""

    format: WeightFormat
    packed: bool
    """Whether `right` is a whole panel and `left` is dense, so that their steps are constants."""

    @property
    def _name(self) -> str:
        return type(self.format).__name__.lower() + "_packed" * self.packed

    def run(self, operands: Operands, rows: Register, columns: Register) -> None:
        rows.function.call(f"@macrokernel_{self._name}", *operands, rows, columns)

    def text(self, cpu: Cpu) -> str:
        """There is a microkernel for each size up to the whole tile, so edges need no masks."""
        most = cpu.blocking.nr // cpu.lanes
        widths = [most] if self.packed else range(1, most + 1)
        shapes = [(m, n) for m in range(1, self.format.tile_rows(cpu) + 1) for n in widths]
        names = [f"microkernel_{self._name}_{m}x{n}" for m, n in shapes]
        listed = ", ".join(f"ptr @{name}" for name in names)
        table = f"@microkernels_{self._name} = private constant [{len(names)} x ptr] [{listed}]\n"
        texts = [
            self._microkernel(cpu, *shape).text(x) for x, shape in zip(names, shapes, strict=True)
        ]
        texts.append(self._macrokernel(cpu, len(widths)).text(f"macrokernel_{self._name}"))
        return "\n".join([table, *texts]).replace("define", "define internal")

    def _macrokernel(self, cpu: Cpu, widths: int) -> Function:
        """Covers `rows` by `columns` with tiles of even heights, which share the prefetching."""
        function = Function(cpu)
        *given, rows, columns = function.arguments(f"{_OPERANDS} i64 i64")
        whole = Operands(*given)
        tiles = rows.ceil_div(self.format.tile_rows(cpu))
        fewer, longer, step = rows / tiles, rows % tiles, whole.ahead_step.ceil_div(tiles)
        table = function.address_of(f"@microkernels_{self._name}")
        with function.span(0, tiles) as number:
            row = number * fewer + number.at_most(longer)
            taken = fewer + (number < longer).convert("zext", "i64")
            with function.span(0, columns, cpu.blocking.nr) as column:
                vectors = (columns - column).ceil_div(cpu.lanes).at_most(widths)
                own = whole._replace(
                    left=words_on(whole.left, row * whole.row_stride),
                    right=words_on(whole.right, column),
                    result=words_on(whole.result, row * whole.result_stride + column),
                    ahead=whole.ahead.offset("i8", number * step * whole.inner * whole.outer),
                    ahead_step=step,
                )
                function.call(table.field((taken - 1) * widths + vectors - 1, "ptr"), *own)
        return function

    def _microkernel(self, cpu: Cpu, rows: int, vectors: int) -> Function:
        function, lanes, form = Function(cpu), cpu.lanes, self.format
        given = Operands(*function.arguments(_OPERANDS))
        weights, activations = form.weights, form.activations
        is_integer = activations.dtype == "int32"
        if self.packed:
            one = function.constant(1)
            given = given._replace(depth_stride=one, inner_step=one.like(cpu.blocking.nr))
            given = given._replace(inner=one.like(weights.body)) if weights.header else given
        places = [(row, vector) for row in range(rows) for vector in range(vectors)]
        starts = [words_on(given.left, given.row_stride * row) for row in range(rows)]
        depth, ahead = function.variable(function.constant(0)), function.variable(given.ahead)
        right = function.variable(given.right)

        def zeros(dtype: str) -> dict[tuple[int, int], Variable]:
            zero = function.constant(0, ELEMENTS[dtype], lanes)
            return {place: function.variable(zero) for place in places}

        def next_weights() -> list[Register]:
            at, element = right.get(), ELEMENTS[weights.dtype]
            right.set(words_on(at, given.inner_step))
            return [words_on(at, n * lanes).load(element, lanes) for n in range(vectors)]

        def next_activations() -> Iterator[Register]:
            """Each row's is loaded only when it is needed, so that one register serves them all."""
            at, element = depth.get(), ELEMENTS[activations.dtype]
            depth.set(at + given.depth_stride)
            return (words_on(start, at).load(element).splat(lanes) for start in starts)

        def steps(count: int) -> None:
            partial = {place: form.begin(total.get()) for place, total in sums.items()}
            for _ in range(count):
                for loaded in zip(*map(form.load, next_weights(), headers), strict=True):
                    for row, activation in enumerate(next_activations()):
                        for at, values in enumerate(loaded):
                            added = form.multiply_add(activation, values, partial[row, at])
                            partial[row, at] = added.pinned() if is_integer else added
            for place, total in sums.items():
                total.set(form.end(total.get(), partial[place]))
            # A tall tile is one of several, each of which fetches a share of the lines.
            size = count * cpu.blocking.nr * WORD * weights.words // weights.body
            # One row of float32 only waits for memory, which the CPU's own prefetcher reads faster.
            size *= not (self.packed and rows == 1 and form == FLOAT32)
            for line in range(0, size if rows <= 3 else size // 2, _LINE):
                ahead.get().offset("i8", line).prefetch(2)
            ahead.set(ahead.get().offset("i8", given.ahead_step * count))

        def result_at(row: int, vector: int) -> Register:
            return words_on(given.result, given.result_stride * row + vector * lanes)

        totals = zeros(form.result)
        with function.span(0, given.outer) as outer:
            right.set(words_on(given.right, outer * given.outer_step))
            header_words = [next_weights() for _ in range(weights.header)]
            headers = [[word[vector] for word in header_words] for vector in range(vectors)]
            left_header = [next_activations() for _ in range(activations.header)]
            sums = zeros("int32") if activations.header else totals
            # Only a body of a known length is sure to be whole runs.
            unroll, done = form.unroll, function.variable(function.constant(0))
            with function.loop(done, given.inner - (unroll - 1), unroll):
                steps(unroll)
            if unroll > 1 and not weights.header:
                with function.loop(done, given.inner, 1):
                    steps(1)
            for row, own in enumerate(zip(*left_header, strict=True)):
                for at, header in enumerate(headers):
                    total = totals[row, at]
                    total.set(form.scale(total.get(), sums[row, at].get(), header, own))
        # Adding the earlier KC blocks last keeps each chain of roundings short.
        with function.when(given.accumulate.differs(0)):
            for place, total in totals.items():
                total.set(total.get() + result_at(*place).load(total.first.element, lanes))
        for place, total in totals.items():
            result_at(*place).store(total.get())
        return function


STRIDED = Tiling(FLOAT32, packed=False)
