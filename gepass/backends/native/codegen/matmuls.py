"""The loops around the register tile: blocking, and the calls of prologues and epilogues."""

from __future__ import annotations

from gepass.backends.native.codegen import microkernel
from gepass.backends.native.codegen.builder import Function, Register
from gepass.backends.native.codegen.calls import (
    Range,
    Unit,
    buffer_at,
    leave_if_stopped,
    offsets_at,
)
from gepass.backends.native.codegen.microkernel import Operands, multiply
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.schedule.records import (
    BLOCK,
    STRIP,
    MatMulField,
    OperandField,
    TaskField,
)

_SLAB = 384
"""The rows of a panel that all tiles go over, while the next ones are fetched."""

Left = tuple[Register, Register, Register]
"""An address, the stride of its rows, and that along the sum."""


def library_text(cpu: Cpu) -> str:
    return "\n".join([microkernel.library_text(cpu), _packed(cpu), _streamed(cpu)])


def _left(unit: Unit, matrix: Register, row: Register) -> Left:
    task = unit.task
    axes, rank = task.follow(MatMulField.BATCH_AXES), task.field(MatMulField.BATCH_RANK)
    slot, offset = task.field(MatMulField.LEFT_SLOT), task.field(MatMulField.LEFT_OFFSET)
    stride = task.field(MatMulField.LEFT_ROW_STRIDE)
    moved = offsets_at(matrix, rank, axes, 1, [0])[0] + row * stride
    start = buffer_at(unit.buffers, slot, offset).offset("float", moved)
    return start, stride, task.field(MatMulField.LEFT_DEPTH_STRIDE)


def _packed(cpu: Cpu) -> str:
    function = Function(cpu)
    unit, zero = Unit.of(function), function.constant(0)
    task, panels = unit.task, BLOCK // cpu.panel
    down = unit.blocks(TaskField.ROWS, TaskField.BLOCK_ROWS)
    block = unit.number / down
    rows, columns = unit.rows(unit.number % down), unit.columns(block)
    depth, matrices = task.field(MatMulField.DEPTH), task.field(MatMulField.MATRICES)
    left, row_stride, depth_stride = _left(unit, zero, rows[0])
    weights = buffer_at(unit.buffers, task.field(MatMulField.RIGHT))
    tile = unit.scratch.offset("i8", task.field(MatMulField.TILE))
    slab = depth.ceil_div(depth.ceil_div(_SLAB))
    with function.span(0, matrices * panels) as panel:
        width = (columns[1] - columns[0] - panel % panels * cpu.panel).at_most(cpu.panel)
        first = (block * matrices * panels + panel) * depth
        with function.span(0, depth, slab) as k:
            right = weights.offset("float", (first + k) * cpu.panel)
            steps = (depth - k).at_most(slab)
            operands = Operands(
                left=left.offset("float", k * depth_stride),
                row_stride=row_stride,
                depth_stride=depth_stride,
                right=right,
                outer=zero + 1,
                outer_step=zero,
                inner=steps,
                inner_step=zero + cpu.panel,
                result=tile.offset("float", panel * cpu.panel),
                result_stride=matrices * BLOCK,
                accumulate=k,
                ahead=right.offset("float", steps * cpu.panel),
                ahead_step=zero + cpu.panel * 4,
            )
            multiply(operands, rows[1] - rows[0], width)
    unit.run_nest(task.follow(TaskField.NEST), rows, columns, tile, matrices * BLOCK)
    return function.text("packed")


def _streamed(cpu: Cpu) -> str:
    function = Function(cpu)
    unit, zero = Unit.of(function), function.constant(0)
    task = unit.task
    down = unit.blocks(TaskField.ROWS, TaskField.BLOCK_ROWS)
    across = unit.blocks(TaskField.COLUMNS, TaskField.BLOCK_COLUMNS)
    matrix, block = unit.number / down / across, unit.number / down % across
    rows, columns = unit.rows(unit.number % down), unit.columns(block)
    first = _Operand(unit, MatMulField.RIGHT, task.field(MatMulField.DEPTH))
    second = _Operand(unit, MatMulField.VALUES, task.field(TaskField.COLUMNS))
    attends = task.field(MatMulField.VALUES).differs(0)

    # The thread's scratch memory still holds the operands of its previous unit.
    previous = unit.previous / down
    fresh = (unit.previous < 0) | (previous % across).differs(block)
    first.fill(matrix, columns, fresh, previous / across)
    with function.when(attends):
        second.fill(matrix, (zero, second.field(OperandField.WIDTH)), fresh, previous / across)
    with function.span(*rows, STRIP) as row:
        leave_if_stopped(unit.buffers)
        flat = matrix * task.field(TaskField.ROWS)
        strip = flat + row, flat + (row + STRIP).at_most(rows[1])
        weights = first.multiply(_left(unit, matrix, row), strip, columns)
        with function.when(attends):
            second.multiply(weights, strip, (zero, second.field(OperandField.WIDTH)))
    return function.text("streamed")


class _Operand:
    def __init__(self, unit: Unit, pointer: MatMulField, depth: Register) -> None:
        self._unit, self._depth = unit, depth
        self._record = unit.task.follow(pointer)
        self.field = self._record.field

    def _scratch(self, start: OperandField) -> Register:
        return self._unit.scratch.offset("i8", self.field(start))

    def fill(self, matrix: Register, columns: Range, fresh: Register, previous: Register) -> None:
        """Write the columns that a block of the result needs, with 0 beyond the operand's edges."""
        function, shared = matrix.function, self.field(OperandField.SHARED)
        with function.when(fresh | (matrix / shared).differs(previous / shared)):
            panel, stride = self._scratch(OperandField.PANEL), self.field(OperandField.PANEL_STRIDE)
            halo = (self.field(OperandField.TAPS) - 1) * self.field(OperandField.DILATION)
            lanes = function.cpu.lanes
            width = (columns[1] - columns[0]).ceil_div(lanes) * lanes + halo
            start = columns[0] - self.field(OperandField.PADDING)
            low = (-start).at_least(0).at_most(width)
            high = (self.field(OperandField.WIDTH) - start).at_least(low).at_most(width)
            for begin, end in ((low.like(0), low), (high, width)):
                with function.when(begin < end), function.span(0, self._depth) as row:
                    edge = panel.offset("float", row * stride + begin)
                    function.call("@llvm.memset.p0.i64", edge, "i8 0", (end - begin) * 4, "i1 0")
            rows = matrix * self._depth, (matrix + 1) * self._depth
            prologue, inside = (
                self._record.follow(OperandField.PROLOGUE),
                panel.offset("float", low),
            )
            with function.when(low < high):
                self._unit.run_nest(prologue, rows, (start + low, start + high), inside, stride)

    def multiply(self, left: Left, rows: Range, columns: Range) -> Left:
        """One strip of rows, and its epilogue. Gives the strip's tile."""
        taps, stride = self.field(OperandField.TAPS), self.field(OperandField.PANEL_STRIDE)
        tile, tile_stride = self._scratch(OperandField.TILE), self.field(OperandField.TILE_STRIDE)
        convolves, zero, height = taps > 1, taps.like(0), rows[1] - rows[0]
        operands = Operands(
            *left,
            right=self._scratch(OperandField.PANEL),
            outer=convolves.select(self._depth, 1),
            outer_step=stride,
            inner=convolves.select(taps, self._depth),
            inner_step=convolves.select(self.field(OperandField.DILATION), stride),
            result=tile,
            result_stride=tile_stride,
            accumulate=zero,
            # The next strip of the left operand, such as a convolution's weights.
            ahead=left[0].offset("float", left[1] * height),
            ahead_step=height * 4,
        )
        multiply(operands, height, columns[1] - columns[0])
        epilogue = self._record.follow(OperandField.EPILOGUE)
        self._unit.run_nest(epilogue, rows, columns, tile, tile_stride)
        return tile, tile_stride, zero + 1
