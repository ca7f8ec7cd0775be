"""The loops around the microkernel: blocking, and the calls of prologues and epilogues."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gepass.backends.native.codegen import microkernel
from gepass.backends.native.codegen.builder import Function, Register
from gepass.backends.native.codegen.calls import (
    Range,
    Unit,
    buffer_at,
    leave_if_stopped,
    offsets_at,
)
from gepass.backends.native.codegen.microkernel import Operands, run_macrokernel, words_on
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.formats import FLOAT32
from gepass.backends.native.formats.base import WORD, WeightFormat
from gepass.backends.native.schedule.records import (
    AttentionField,
    ConvolutionField,
    MatMulField,
    OperandField,
    PackedField,
    StreamedField,
    TaskField,
)

Left = tuple[Register, Register, Register]
"""An address, the stride of its rows, and that along K."""


def library_text(weight_format: WeightFormat, cpu: Cpu) -> str:
    texts = [microkernel.library_text(weight_format, cpu)]
    for name in exports(weight_format):
        function = Function(cpu)
        if name in _STREAMED:
            _STREAMED[name](_Block(Unit.of(function)))
        else:
            _packed_matmul(Unit.of(function), weight_format)
        texts.append(function.text(name))
    return "\n".join(texts)


def exports(weight_format: WeightFormat) -> tuple[str, ...]:
    return ("packed_matmul", *(_STREAMED if weight_format == FLOAT32 else ()))


def _left(unit: Unit, matrix: Register, row: Register) -> Left:
    task = unit.task
    axes, rank = task.follow(MatMulField.BATCH_AXES), task.field(MatMulField.BATCH_RANK)
    slot, offset = task.field(MatMulField.LEFT_SLOT), task.field(MatMulField.LEFT_OFFSET)
    stride = task.field(MatMulField.LEFT_ROW_STRIDE)
    moved = offsets_at(matrix, rank, axes, 1, [0])[0] + row * stride
    start = words_on(buffer_at(unit.frame, slot, offset), moved)
    return start, stride, task.field(MatMulField.LEFT_DEPTH_STRIDE)


def _packed_matmul(unit: Unit, weight_format: WeightFormat) -> None:
    task, function, group = unit.task, unit.task.function, weight_format.weights
    blocking, zero = function.cpu.blocking, function.constant(0)
    nr, panels = blocking.nr, blocking.nc // blocking.nr
    down = unit.blocks(TaskField.ROWS, TaskField.BLOCK_ROWS)
    block = unit.number / down
    rows, columns = unit.rows(unit.number % down), unit.columns(block)
    groups, matrices = task.field(MatMulField.GROUPS), task.field(PackedField.MATRICES)
    left, row_stride, depth_stride = _left(unit, zero, rows[0])
    weights = buffer_at(unit.frame, task.field(PackedField.PANELS_SLOT))
    tile, tile_stride = (
        unit.scratch.offset("i8", task.field(PackedField.TILE)),
        matrices * blocking.nc,
    )
    kc = groups.ceil_div(groups.ceil_div(max(1, blocking.kc // group.words)))
    with function.span(0, matrices * panels) as panel:
        width = (columns[1] - columns[0] - panel % panels * nr).at_most(nr)
        first = (block * matrices * panels + panel) * groups
        with function.span(0, groups, kc) as k:
            right, taken = (
                words_on(weights, (first + k) * group.words * nr),
                (groups - k).at_most(kc),
            )
            # Groups that need no scaling are summed as one.
            outer, merged = (taken, zero + 1) if weight_format.is_scaled else (zero + 1, taken)
            operands = Operands(
                left=words_on(left, k * weight_format.activations.words * depth_stride),
                row_stride=row_stride,
                depth_stride=depth_stride,
                right=right,
                outer=outer,
                outer_step=zero + group.words * nr,
                inner=merged * group.body,
                inner_step=zero + nr,
                result=words_on(tile, panel * nr),
                result_stride=tile_stride,
                accumulate=k,
                ahead=words_on(right, taken * group.words * nr),
                ahead_step=zero + nr * WORD * group.words // group.body,
            )
            run_macrokernel(operands, rows[1] - rows[0], width)
    unit.run_nest(task.follow(TaskField.NEST), rows, columns, tile, tile_stride)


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


_STREAMED = {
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
            yield _left(unit, self.matrix, row), (first + row, first + (row + height).at_most(end))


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
        run_macrokernel(operands, height, columns[1] - columns[0])
        epilogue = self._record.follow(OperandField.EPILOGUE)
        self._unit.run_nest(epilogue, rows, columns, tile, tile_stride)
        return tile, tile_stride, zero + 1
