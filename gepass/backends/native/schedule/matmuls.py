"""The tasks of matmuls, convolutions and attention, and the sizes of their blocks."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

from attrs import define, field

from gepass.backends.native.cpu import Blocking
from gepass.backends.native.formats import FLOAT32, WeightFormat
from gepass.backends.native.formats.base import WORD
from gepass.backends.native.fusion.contractions import (
    Attention,
    DirectConvolution,
    PackedMatMul,
    StreamedMatMul,
    first_of,
)
from gepass.backends.native.fusion.matmuls import MatMulBody
from gepass.backends.native.schedule.buffers import Buffer, Buffers
from gepass.backends.native.schedule.loops import LoopNest, listed, merged, row_bytes
from gepass.backends.native.schedule.nests import Routine
from gepass.backends.native.schedule.records import (
    AttentionField,
    ConvolutionField,
    MatMulField,
    OperandField,
    PackedField,
    Record,
    StreamedField,
    TaskField,
)
from gepass.backends.native.schedule.tasks import Task
from gepass.backends.native.trace.primitives import Contraction, MatMul, Window
from gepass.ir.sizes import Size, ceil_div, greatest, least, product, round_up

_MAX_STREAMED_BLOCKS = 8
_WEIGHT_COST = 8
"""Of reading one weight from memory, beside a multiplication's 1."""
_STREAMING_COST = 1 << 13
"""Of starting on one matrix, about 0.1 µs. In a batch of tiny ones it is most of the time."""


def matmul_task(output: Buffer, body: MatMulBody, buffers: Buffers, threads: int) -> Task:
    match body.fused:
        case PackedMatMul(matmuls):
            return PackedTask(output, body, buffers, threads, matmuls)
        case StreamedMatMul():
            return StreamedTask(output, body, buffers, threads)
        case DirectConvolution(convolutions):
            return ConvolutionTask(output, body, buffers, threads, convolutions[0].window)
        case Attention():
            return AttentionTask(output, body, buffers, threads)


class ContractionTask(Task):
    """What the four kinds share: a left operand that lies in memory, and blocks of rows."""

    format: WeightFormat = FLOAT32

    def __init__(self, output: Buffer, body: MatMulBody, buffers: Buffers) -> None:
        left = buffers.checked(body.left)
        assert left is not None
        nests = {role: LoopNest(nest, buffers) for role, nest in body.nests.items()}
        super().__init__(output, nests, left)
        self._blocking, first = buffers.constants.blocking, first_of(body.fused)
        self._left, self._domain = body.left, body.left_domain
        self._left_buffer = left
        *batch, self.rows, self.columns = first.shape
        self.batch, self._depth = product(batch), first.right.shape[-2]

    def _record(self, own: type[IntEnum]) -> Record:
        *batch, row, depth = self._domain.axes
        slot, offset = self._left_buffer.address(self._left.offset)
        loops = merged(batch, [self._left])
        record = Record(TaskField, MatMulField, own)
        record.set(
            {
                MatMulField.GROUPS: ceil_div(self._depth, self.format.group_size),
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
        wanted = least(ceil_div(units, others), ceil_div(self.rows, self._blocking.row_block))
        blocks = greatest(wanted, ceil_div(self.rows, most))
        self.block_rows = ceil_div(self.rows, blocks)


class PackedTask(ContractionTask):
    def __init__(
        self,
        output: Buffer,
        body: MatMulBody,
        buffers: Buffers,
        threads: int,
        matmuls: Sequence[MatMul],
    ) -> None:
        super().__init__(output, body, buffers)
        self.format, self._matrices = matmuls[0].format, len(matmuls)
        self.routine = Routine(self.format, "packed_matmul")
        self._slot = buffers.add_array(buffers.constants.packed(matmuls))
        nc = self.block_columns = self._blocking.nc
        self._share_rows(2 * threads, self._blocking.mc)
        self._tile = self.nests["epilogue"].scratch(nc)
        self.scratch = self._tile + self.block_rows * nc * self._matrices * WORD
        self.cost = (self.rows + _WEIGHT_COST) * self.columns * self._depth * self._matrices

    def _own_fields(self) -> Record:
        record = self._record(PackedField)
        record.set({PackedField.PANELS_SLOT: self._slot, PackedField.MATRICES: self._matrices})
        record[PackedField.TILE] = self._tile
        record.attach(TaskField.NEST, self.nests["epilogue"].record())
        return record


@define
class _Operand:
    """A right operand that is computed, or gathered, into scratch memory as it is needed."""

    contraction: Contraction
    prologue: LoopNest
    epilogue: LoopNest
    blocking: Blocking
    halo: int = 0
    """How many more columns a block of it has than a block of the result."""
    _fields: dict[int, Size] = field(factory=dict)

    @property
    def cost(self) -> Size:
        nests = sum(nest.rows * nest.cost for nest in (self.prologue, self.epilogue))
        return nests + self.contraction.size * self.contraction.left.shape[-1]

    def nests_scratch(self, columns: Size) -> Size:
        width = round_up(columns, self.blocking.nc) + self.halo
        return greatest(self.prologue.scratch(width), self.epilogue.scratch(columns))

    def lay_out(self, columns: Size, start: Size) -> Size:
        """Place the block of the operand, and a row block of the result. Returns where they end."""
        *_, depth, width = self.contraction.right.shape
        panel_bytes, tile_bytes = (row_bytes(x * WORD) for x in (columns + self.halo, columns))
        tile = start + depth * panel_bytes
        self._fields = {
            OperandField.SHARED: self.prologue.repeats(depth),
            OperandField.WIDTH: width,
            OperandField.PANEL: start,
            OperandField.PANEL_STRIDE: panel_bytes // WORD,
            OperandField.TILE: tile,
            OperandField.TILE_STRIDE: tile_bytes // WORD,
        }
        return tile + self.blocking.row_block * tile_bytes

    def record(self) -> Record:
        record = Record(OperandField)
        record.set(self._fields)
        record.attach(OperandField.PROLOGUE, self.prologue.record())
        record.attach(OperandField.EPILOGUE, self.epilogue.record())
        return record


class StreamedTask(ContractionTask):
    routine = Routine(FLOAT32, "streamed_matmul")

    def __init__(
        self, output: Buffer, body: MatMulBody, buffers: Buffers, threads: int, halo: int = 0
    ) -> None:
        super().__init__(output, body, buffers)
        blocking, nests = self._blocking, (self.nests["prologue"], self.nests["epilogue"])
        right = self._right = _Operand(first_of(body.fused), *nests, blocking, halo)
        blocks = ceil_div(self.columns, blocking.nc)
        fitting = blocking.streamed_words // blocking.nc // self._depth
        most = greatest(least(fitting, _MAX_STREAMED_BLOCKS), 1)
        # Few rows cannot be shared out, so then the columns must be.
        wanted = ceil_div(4 * threads, self.batch * ceil_div(self.rows, blocking.row_block))
        across = greatest(ceil_div(blocks, most), least(wanted, blocks))
        self.block_columns = ceil_div(blocks, across) * blocking.nc
        self._share_rows(4 * threads, self.rows)
        self.scratch = right.lay_out(self.block_columns, right.nests_scratch(self.block_columns))
        self.cost = right.cost + self.batch * _STREAMING_COST

    def _own_fields(self) -> Record:
        record = self._record(StreamedField)
        record.attach(StreamedField.RIGHT, self._right.record())
        return record


class ConvolutionTask(StreamedTask):
    routine = Routine(FLOAT32, "convolution")

    def __init__(
        self, output: Buffer, body: MatMulBody, buffers: Buffers, threads: int, window: Window
    ) -> None:
        super().__init__(output, body, buffers, threads, halo=(window.taps - 1) * window.dilation)
        self._window = window

    def _own_fields(self) -> Record:
        record, (taps, dilation, padding) = self._record(ConvolutionField), self._window
        record.set({ConvolutionField.TAPS: taps, ConvolutionField.DILATION: dilation})
        record[ConvolutionField.PADDING] = padding
        record.attach(ConvolutionField.INPUT, self._right.record())
        return record


class AttentionTask(ContractionTask):
    """A unit has whole rows of the scores, since the reductions need them."""

    routine = Routine(FLOAT32, "attention")

    def __init__(self, output: Buffer, body: MatMulBody, buffers: Buffers, threads: int) -> None:
        super().__init__(output, body, buffers)
        scores, second, nests = first_of(body.fused), body.fused.contractions[0], self.nests
        keys = self._keys = _Operand(scores, nests["keys"], nests["softmax"], self._blocking)
        values = self._values = _Operand(second, nests["values"], nests["epilogue"], self._blocking)
        self.block_columns, width = self.columns, second.shape[-1]
        self._share_rows(4 * threads, self.rows)
        # The nests run one after another, so they share the start of the scratch memory.
        shared = greatest(keys.nests_scratch(self.columns), values.nests_scratch(width))
        self.scratch = values.lay_out(width, keys.lay_out(self.columns, shared))
        self.cost = keys.cost + values.cost + self.batch * _STREAMING_COST

    def _own_fields(self) -> Record:
        record = self._record(AttentionField)
        record.attach(AttentionField.KEYS, self._keys.record())
        record.attach(AttentionField.VALUES, self._values.record())
        return record
