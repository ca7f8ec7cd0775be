"""The tasks that multiply matrices, and the sizes of their blocks."""

from __future__ import annotations

from collections.abc import Sequence

from gepass.backends.native.schedule import indexing
from gepass.backends.native.schedule.buffers import Buffer, Storage
from gepass.backends.native.schedule.fusion import Fused
from gepass.backends.native.schedule.indexing import Domain, Refine
from gepass.backends.native.schedule.inlining import Access, Tiles
from gepass.backends.native.schedule.loops import (
    LoopNest,
    listed,
    loop_nests,
    merged,
    row_bytes,
    targets,
)
from gepass.backends.native.schedule.nests import Routine
from gepass.backends.native.schedule.records import (
    BLOCK,
    STRIP,
    MatMulField,
    OperandField,
    Record,
    TaskField,
)
from gepass.backends.native.schedule.tasks import Task
from gepass.backends.native.trace.primitives import Product, Reshape, Value, View, flat
from gepass.ir.sizes import Size, ceil_div, greatest, least, product, round_up

_FLOAT = 4
_MAX_BLOCK_ROWS = 256
_PANEL_FLOATS = 1 << 16
"""A streamed block of the right operand, which is to stay in the second-level cache."""
_MAX_BLOCKS = 8
_WEIGHT_COST = 8
"""Of reading one weight from memory, beside a multiplication's 1."""
_STREAMING_COST = 1 << 13
"""Of starting on one matrix, about 0.1 µs. In a batch of tiny ones it is most of the time."""


def matmul_task(value: Value, fused: Fused, output: Buffer, storage: Storage, threads: int) -> Task:
    [(result, target, own)] = targets(value, output, storage)
    [epilogue] = loop_nests(result, target, storage, own=own, tiles=Tiles(fused.products))
    last = fused.products[0]
    if storage.fusion.is_packed(last):
        panels = storage.constants.packed([each.right for each in fused.products])
        return _Packed(output, fused, epilogue, storage, storage.add_array(panels), threads)
    operands = [_Operand(last, epilogue, storage)]
    if fused.scores is not None:
        rowwise = Tiles([fused.scores], fused.reductions)
        [middle] = loop_nests(last.left, None, storage, own=True, tiles=rowwise)
        operands.insert(0, _Operand(fused.scores, middle, storage))
    return _Streamed(output, operands, storage, threads)


class _Product(Task):
    def __init__(
        self, output: Buffer, first: Product, nests: Sequence[LoopNest], storage: Storage
    ) -> None:
        self._left, self._domain = _locate(first.left, storage)
        if self._left.stride_along(self._domain.axes[-1]) == "any" and first.shape[-1] > BLOCK:
            # It is read once for each block of columns, so it pays to transpose it first.
            storage.buffer_of(first.left)
            self._left, self._domain = _locate(first.left, storage)
        super().__init__(output, nests, self._left.buffer)
        *batch, self.rows, self.columns = first.shape
        self.batch, self._depth = product(batch), first.right.shape[-2]

    def _left_fields(self) -> Record:
        assert self._left.buffer is not None
        *batch, row, depth = self._domain.axes
        slot, offset = self._left.buffer.address(self._left.offset)
        loops = merged(batch, [self._left])
        record = Record(TaskField, MatMulField)
        record.set(
            {
                MatMulField.DEPTH: self._depth,
                MatMulField.LEFT_SLOT: slot,
                MatMulField.LEFT_OFFSET: offset,
                MatMulField.LEFT_ROW_STRIDE: self._left.strides.get(row, 0),
                MatMulField.LEFT_DEPTH_STRIDE: self._left.strides.get(depth, 0),
                MatMulField.BATCH_RANK: len(loops),
            }
        )
        record.attach(MatMulField.BATCH_AXES, listed(loops))
        return record

    def _share_rows(self, units: int, most: Size) -> None:
        """As few blocks as give so many units, since each reads the right operand anew."""
        others = self.batch * ceil_div(self.columns, self.block_columns)
        wanted = least(ceil_div(units, others), ceil_div(self.rows, STRIP))
        blocks = greatest(wanted, ceil_div(self.rows, most))
        self.block_rows = ceil_div(self.rows, blocks)


class _Packed(_Product):
    """The right operands are constants, laid out once in the order in which they are read."""

    routine = Routine("matmuls", "packed")

    def __init__(
        self,
        output: Buffer,
        fused: Fused,
        epilogue: LoopNest,
        storage: Storage,
        slot: int,
        threads: int,
    ) -> None:
        super().__init__(output, fused.products[0], [epilogue], storage)
        self._epilogue, self._slot, self._matrices = epilogue, slot, len(fused.products)
        self.block_columns = BLOCK
        self._share_rows(2 * threads, _MAX_BLOCK_ROWS)
        self._tile = epilogue.scratch(BLOCK)
        self.scratch = self._tile + self.block_rows * BLOCK * self._matrices * _FLOAT
        self.cost = (self.rows + _WEIGHT_COST) * self.columns * self._depth * self._matrices

    def _own_fields(self) -> Record:
        record = self._left_fields()
        record.set({MatMulField.RIGHT: self._slot, MatMulField.MATRICES: self._matrices})
        record[MatMulField.TILE] = self._tile
        record.attach(TaskField.NEST, self._epilogue.record())
        return record


class _Operand:
    """A right operand that is computed, or gathered, into scratch memory as it is needed."""

    def __init__(self, made: Product, epilogue: LoopNest, storage: Storage) -> None:
        self.product, self.epilogue = made, epilogue
        right = made.right
        [self.prologue] = loop_nests(right, None, storage, own=False, tiles=Tiles())
        self._fields: dict[int, Size] = {}

    def nests_scratch(self, columns: Size) -> Size:
        taps, dilation, _ = self.product.window
        width = round_up(columns, BLOCK) + (taps - 1) * dilation
        return greatest(self.prologue.scratch(width), self.epilogue.scratch(columns))

    def lay_out(self, columns: Size, start: Size) -> Size:
        """Place the block of the operand, and a strip of the result. Returns where they end."""
        right, (taps, dilation, padding) = self.product.right, self.product.window
        panel_stride = _row_floats(columns + (taps - 1) * dilation)
        tile, tile_stride = start + right.shape[-2] * panel_stride * _FLOAT, _row_floats(columns)
        self._fields = {
            OperandField.SHARED: self.prologue.repeats(right.shape[-2]),
            OperandField.WIDTH: right.shape[-1],
            OperandField.TAPS: taps,
            OperandField.DILATION: dilation,
            OperandField.PADDING: padding,
            OperandField.PANEL: start,
            OperandField.PANEL_STRIDE: panel_stride,
            OperandField.TILE: tile,
            OperandField.TILE_STRIDE: tile_stride,
        }
        return tile + STRIP * tile_stride * _FLOAT

    def record(self) -> Record:
        record = Record(OperandField)
        record.set(self._fields)
        record.attach(OperandField.PROLOGUE, self.prologue.record())
        record.attach(OperandField.EPILOGUE, self.epilogue.record())
        return record


def _row_floats(columns: Size) -> Size:
    return row_bytes(columns * _FLOAT) // _FLOAT


class _Streamed(_Product):
    """A convolution, or a product of two computed values. With two operands it is attention."""

    routine = Routine("matmuls", "streamed")

    def __init__(
        self, output: Buffer, operands: Sequence[_Operand], storage: Storage, threads: int
    ) -> None:
        nests = [nest for each in operands for nest in (each.prologue, each.epilogue)]
        super().__init__(output, operands[0].product, nests, storage)
        self._operands = operands
        self.block_columns = self.columns
        if len(operands) == 1:
            blocks = ceil_div(self.columns, BLOCK)
            fitting = greatest(least(_PANEL_FLOATS // BLOCK // self._depth, _MAX_BLOCKS), 1)
            # Few rows cannot be shared out, so then the columns must be.
            wanted = ceil_div(4 * threads, self.batch * ceil_div(self.rows, STRIP))
            across = greatest(ceil_div(blocks, fitting), least(wanted, blocks))
            self.block_columns = ceil_div(blocks, across) * BLOCK
        self._share_rows(4 * threads, self.rows)
        widths = list(
            zip(operands, (self.block_columns, operands[-1].product.shape[-1]), strict=False)
        )
        # The nests take turns at the start of the scratch memory.
        self.scratch = greatest(*[each.nests_scratch(columns) for each, columns in widths])
        for each, columns in widths:
            self.scratch = each.lay_out(columns, self.scratch)
        self.cost = sum(nest.rows * nest.cost for nest in nests)
        self.cost += sum(each.product.size * each.product.left.shape[-1] for each in operands)
        self.cost += self.batch * _STREAMING_COST

    def _own_fields(self) -> Record:
        record = self._left_fields()
        for pointer, operand in zip(
            (MatMulField.RIGHT, MatMulField.VALUES), self._operands, strict=False
        ):
            record.attach(pointer, operand.record())
        return record


def _locate(matrices: Value, storage: Storage) -> tuple[Access, Domain]:
    """The strides of a left operand in memory. It is stored itself if it has none as a view."""
    domain = Domain.by_rows(matrices.shape, axes=2)
    value, index = matrices, domain.index
    while isinstance(value, View | Reshape) and value not in storage:
        if isinstance(value, View):
            index, value = indexing.through_view(value, index), value.source
            continue
        if not isinstance(value.source, View) or value.source in storage:
            break
        try:
            inner = indexing.through_reshape(value.shape, value.source.shape, index)
        except Refine as refine:
            if refine.axis in domain.axes[-2:]:
                break
            domain = domain.refined(refine.axis, refine.size)
            value, index = matrices, domain.index
            continue
        if inner is None:
            break
        value, index = value.source, inner
    buffer = storage.buffer_of(value if value in storage else flat(value))
    return Access.checked(buffer, indexing.flattened(value.shape, index)), domain
