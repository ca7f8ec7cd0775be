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
from gepass.backends.native.fusion.matmuls import Located, MatMulBody
from gepass.backends.native.schedule.buffers import Buffer, Buffers, item_bytes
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
        case Attention() if body.in_place:
            return InPlaceAttentionTask(output, body, buffers)
        case Attention():
            return AttentionTask(output, body, buffers, threads)


class _Place:
    """A `Located` operand, with its buffer."""

    def __init__(self, located: Located, buffers: Buffers) -> None:
        buffer = buffers.checked(located.access)
        assert buffer is not None
        self.buffer, (self._access, self._domain) = buffer, located

    def record(self) -> Record:
        *batch, row, column = self._domain.axes
        strides, each = self._access.strides, WORD // item_bytes(self.buffer.value.dtype)
        loops = merged(batch, [self._access])
        record = Record()
        record += self.buffer.address(self._access.offset)
        record += (strides.get(row, 0) // each, strides.get(column, 0), len(loops), *listed(loops))
        return record


class ContractionTask(Task):
    """What all kinds share: a left operand that lies in memory, and blocks of rows."""

    format: WeightFormat = FLOAT32

    def __init__(self, output: Buffer, body: MatMulBody, buffers: Buffers) -> None:
        self._left = _Place(body.left, buffers)
        self._in_place = [_Place(each, buffers) for each in body.in_place]
        nests = {role: LoopNest(nest, buffers) for role, nest in body.nests.items()}
        super().__init__(output, nests, *[each.buffer for each in (self._left, *self._in_place)])
        self._blocking, first = buffers.constants.blocking, first_of(body.fused)
        *batch, self.rows, self.columns = first.shape
        self.batch, self._depth = product(batch), first.right.shape[-2]

    def _record(self, own: type[IntEnum]) -> Record:
        record = Record(TaskField, MatMulField, own)
        record[MatMulField.GROUPS] = ceil_div(self._depth, self.format.group_size)
        record.attach(MatMulField.LEFT, self._left.record())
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
        self._widened = self.scratch = self._tile + self.block_rows * nc * self._matrices * WORD
        words = self.format.group_size if self.format.widens else self.format.weights.words
        self._kc = max(1, self._blocking.kc // words)
        if self.format.widens:
            self.scratch += self._kc * words * self._blocking.nr * WORD
        self.cost = (self.rows + _WEIGHT_COST) * self.columns * self._depth * self._matrices

    def _own_fields(self) -> Record:
        record = self._record(PackedField)
        record.set({PackedField.PANELS_SLOT: self._slot, PackedField.MATRICES: self._matrices})
        record.set({PackedField.TILE: self._tile, PackedField.WIDENED: self._widened})
        record[PackedField.KC] = self._kc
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
    routine = Routine("streamed", "streamed_matmul")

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
    routine = Routine("streamed", "convolution")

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

    routine = Routine("streamed", "attention")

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


class InPlaceAttentionTask(ContractionTask):
    """A unit is one matrix of the batch."""

    routine = Routine("streamed", "attention_in_place")

    def __init__(self, output: Buffer, body: MatMulBody, buffers: Buffers) -> None:
        super().__init__(output, body, buffers)
        self.block_rows, self.block_columns = self.rows, self.columns
        self._widths = self.columns, body.fused.contractions[0].shape[-1]
        nests = list(zip(self.nests.values(), self._widths, strict=True))
        self._tiles = [greatest(*[nest.scratch(width) for nest, width in nests])]
        for width in self._widths:
            self._tiles.append(self._tiles[-1] + self.rows * row_bytes(width * WORD))
        self.scratch = self._tiles[-1]
        read = self.batch * self.columns * (self._depth + self._widths[1])
        self.cost = read * (self.rows + _WEIGHT_COST) + sum(x.rows * x.cost for x, _ in nests)

    def _own_fields(self) -> Record:
        record = self._record(AttentionField)
        for at, (pointer, nest) in enumerate(zip(AttentionField, self.nests.values(), strict=True)):
            operand, width = Record(OperandField), self._widths[at]
            operand.set({OperandField.WIDTH: width, OperandField.TILE: self._tiles[at]})
            operand[OperandField.TILE_STRIDE] = row_bytes(width * WORD) // WORD
            operand.attach(OperandField.PROLOGUE, self._in_place[at].record())
            operand.attach(OperandField.EPILOGUE, nest.record())
            record.attach(pointer, operand)
        return record
