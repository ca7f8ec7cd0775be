"""Matmuls, convolutions and attention whose right operands are no packed weights."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gepass.backends.native.codegen.calls import (
    Left,
    Range,
    Unit,
    leave_if_stopped,
    located,
)
from gepass.backends.native.codegen.microkernel import STRIDED, Operands, words_on
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.formats.base import WORD
from gepass.backends.native.schedule.buffers import LINE
from gepass.backends.native.schedule.records import (
    AttentionField,
    ConvolutionField,
    MatMulField,
    OperandField,
    StreamedField,
    TaskField,
)
from gepass.backends.native.vectors.builder import Function, Register

_IN_PLACE_WORDS = 2048
"""So much of an operand stays in the first-level cache while the next part is fetched."""


def library_text(cpu: Cpu) -> str:
    texts = [STRIDED.text(cpu)]
    for name, write in ROUTINES.items():
        function = Function(cpu)
        write(_Block(Unit.of(function)))
        texts.append(function.text(name))
    return "\n".join(texts)


def _streamed_matmul(block: _Block) -> None:
    right = _Operand(block, StreamedField.RIGHT, MatMulField.GROUPS)
    right.fill(block.columns)
    with block.row_blocks() as (left, rows):
        right.multiply(left, rows, block.columns)


def _convolution(block: _Block) -> None:
    field = block.unit.task.field
    taps, dilation = field(ConvolutionField.TAPS), field(ConvolutionField.DILATION)
    channels = _Operand(block, ConvolutionField.INPUT, MatMulField.GROUPS)
    channels.fill(block.columns, field(ConvolutionField.PADDING), halo=(taps - 1) * dilation)
    with block.row_blocks() as (kernels, rows):
        channels.multiply(kernels, rows, block.columns, taps=(taps, dilation))


def _attention(block: _Block) -> None:
    keys = _Operand(block, AttentionField.KEYS, MatMulField.GROUPS)
    values = _Operand(block, AttentionField.VALUES, TaskField.COLUMNS)
    whole = block.matrix.like(0), values.field(OperandField.WIDTH)
    keys.fill(block.columns)
    values.fill(whole)
    with block.row_blocks() as (queries, rows):
        values.multiply(keys.multiply(queries, rows, block.columns), rows, whole)


def _attention_in_place(block: _Block) -> None:
    """For a few queries, which could not repay a copy of the keys and the values."""
    keys = _Operand(block, AttentionField.KEYS, MatMulField.GROUPS)
    values = _Operand(block, AttentionField.VALUES, TaskField.COLUMNS)
    with block.row_blocks() as (queries, rows):
        values.multiply_in_place(keys.dot_in_place(queries, rows), rows)


ROUTINES = {
    "attention_in_place": _attention_in_place,
    "streamed_matmul": _streamed_matmul,
    "convolution": _convolution,
    "attention": _attention,
}


class _Block:
    """The part of the result that one unit of a streamed task computes."""

    def __init__(self, unit: Unit) -> None:
        down = unit.blocks(TaskField.ROWS, TaskField.BLOCK_ROWS)
        across = unit.blocks(TaskField.COLUMNS, TaskField.BLOCK_COLUMNS)
        number, previous = unit.number / down, unit.previous / down
        self.unit, self.matrix, self._previous_matrix = unit, number / across, previous / across
        self._rows, self.columns = unit.rows(unit.number % down), unit.columns(number % across)
        self._has_moved = (unit.previous < 0) | (previous % across).differs(number % across)

    def needs_filling(self, shared: Register) -> Register:
        """The thread's scratch memory still holds the operands of its previous unit."""
        return self._has_moved | (self.matrix / shared).differs(self._previous_matrix / shared)

    @contextmanager
    def row_blocks(self) -> Iterator[tuple[Left, Range]]:
        """A loop that gives each one's left operand, and its rows within the whole batch."""
        unit, function = self.unit, self.matrix.function
        height = function.cpu.blocking.row_block
        with function.span(*self._rows, height) as row:
            leave_if_stopped(unit.frame)
            first, end = self.matrix * unit.task.field(TaskField.ROWS), self._rows[1]
            yield unit.left(self.matrix, row), (first + row, first + (row + height).at_most(end))


class _Operand:
    """A right operand in the thread's scratch memory."""

    def __init__(self, block: _Block, pointer: int, depth: int) -> None:
        self._block, self._unit, self._depth = block, block.unit, block.unit.task.field(depth)
        self._record = block.unit.task.follow(pointer)
        self.field = self._record.field

    def _scratch(self, start: OperandField) -> Register:
        return self._unit.scratch.offset("i8", self.field(start))

    def fill(self, columns: Range, padding: Register | int = 0, halo: Register | int = 0) -> None:
        """Write the columns that a block of the result needs, with 0 beyond the operand's edges."""
        matrix, function = self._block.matrix, self._depth.function
        with function.when(self._block.needs_filling(self.field(OperandField.SHARED))):
            panel, stride = self._scratch(OperandField.PANEL), self.field(OperandField.PANEL_STRIDE)
            lanes, start = function.cpu.lanes, columns[0] - padding
            width = (columns[1] - columns[0]).ceil_div(lanes) * lanes + halo
            low = (-start).at_least(0).at_most(width)
            high = (self.field(OperandField.WIDTH) - start).at_least(low).at_most(width)
            for begin, end in ((low.like(0), low), (high, width)):
                with function.when(begin < end), function.span(0, self._depth) as row:
                    edge, size = words_on(panel, row * stride + begin), (end - begin) * WORD
                    function.call("@llvm.memset.p0.i64", edge, "i8 0", size, "i1 0")
            rows = matrix * self._depth, (matrix + 1) * self._depth
            prologue, inside = self._record.follow(OperandField.PROLOGUE), words_on(panel, low)
            with function.when(low < high):
                self._unit.run_nest(prologue, rows, (start + low, start + high), inside, stride)

    def multiply(
        self, left: Left, rows: Range, columns: Range, taps: tuple[Register, Register] | None = None
    ) -> Left:
        """One row block, and its epilogue. Gives its tile. `taps` is their number and dilation."""
        tile, tile_stride = self._scratch(OperandField.TILE), self.field(OperandField.TILE_STRIDE)
        zero, height = self._depth.like(0), rows[1] - rows[0]
        down = self._depth, self.field(OperandField.PANEL_STRIDE)
        outer, inner = (down, taps) if taps else ((zero + 1, zero), down)
        operands = Operands(
            *left,
            self._scratch(OperandField.PANEL),
            *outer,
            *inner,
            result=tile,
            result_stride=tile_stride,
            accumulate=zero,
            # The next row block of the left operand, such as a convolution's weights.
            ahead=words_on(left[0], left[1] * height),
            ahead_step=height * WORD,
        )
        STRIDED.run(operands, height, columns[1] - columns[0])
        return self._finish(rows, columns)

    def _finish(self, rows: Range, columns: Range) -> Left:
        tile, tile_stride = self._scratch(OperandField.TILE), self.field(OperandField.TILE_STRIDE)
        epilogue = self._record.follow(OperandField.EPILOGUE)
        self._unit.run_nest(epilogue, rows, columns, tile, tile_stride)
        return tile, tile_stride, tile_stride.like(1)

    def _in_place(self) -> Left:
        place = self._record.follow(OperandField.PROLOGUE)
        return located(self._unit.frame, place, self._block.matrix, self._depth.like(0))

    def multiply_in_place(self, left: Left, rows: Range) -> None:
        """Its rows are dense, and whole vectors. A few at a time are read across."""
        (right, stride, _), zero = self._in_place(), self._depth.like(0)
        width, function = self.field(OperandField.WIDTH), zero.function
        chunk = (zero + _IN_PLACE_WORDS).ceil_div(width)
        with function.span(0, self._depth, chunk) as k:
            taken = (self._depth - k).at_most(chunk)
            with function.span(0, width, function.cpu.blocking.nr) as column:
                corner = words_on(right, k * stride + column)
                operands = Operands(
                    words_on(left[0], k),
                    *left[1:],
                    corner,
                    *(zero + 1, zero, taken, stride),
                    result=words_on(self._scratch(OperandField.TILE), column),
                    result_stride=self.field(OperandField.TILE_STRIDE),
                    accumulate=k,
                    ahead=words_on(corner, chunk * stride),
                    ahead_step=stride * WORD,
                )
                STRIDED.run(
                    operands, rows[1] - rows[0], (width - column).at_most(function.cpu.blocking.nr)
                )
        self._finish(rows, (zero, width))

    def dot_in_place(self, left: Left, rows: Range) -> Left:
        """Its columns are dense, and whole vectors. Each lane of a result is one dot product."""
        (right, _, stride), width = self._in_place(), self.field(OperandField.WIDTH)
        function, tile = width.function, self._scratch(OperandField.TILE)
        lanes, tile_stride = function.cpu.lanes, self.field(OperandField.TILE_STRIDE)
        with function.span(0, width, lanes) as column:
            starts = [
                words_on(right, (column + n).at_most(width - 1) * stride) for n in range(lanes)
            ]
            with function.span(0, self._depth, LINE // WORD) as k:
                for start in starts:
                    words_on(start, stride * (2 * lanes) + k).prefetch()
            with function.span(0, rows[1] - rows[0]) as row:
                sums = [function.variable(function.constant(0, "float", lanes)) for _ in starts]
                with function.span(0, self._depth, lanes) as k:
                    query = words_on(left[0], row * left[1] + k).load("float", lanes)
                    for start, total in zip(starts, sums, strict=True):
                        total.set(query.fma(words_on(start, k).load("float", lanes), total.get()))
                words_on(tile, row * tile_stride + column).store(
                    _lane_sums([x.get() for x in sums])
                )
        return self._finish(rows, (width.like(0), width))


def _lane_sums(vectors: list[Register]) -> Register:
    """Lane n is the sum of the nth vector's lanes."""
    lanes, run = vectors[0].lanes, 1
    while len(vectors) > 1:
        # Swap the odd runs of one vector with the even runs of the next, and add.
        kept = [at + lanes * (at // run % 2) for at in range(lanes)]
        swapped = [at ^ run for at in kept]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors, run = [x.shuffle(kept, y) + x.shuffle(swapped, y) for x, y in pairs], 2 * run
    return vectors[0]
