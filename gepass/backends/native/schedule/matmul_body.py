"""What a fused matmul reads and computes, apart from its blocking."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import frozen

from gepass.backends.native.schedule import indexing
from gepass.backends.native.schedule.buffers import Buffer, Storage
from gepass.backends.native.schedule.fused import Attention, Fused, PackedMatMul, first_of
from gepass.backends.native.schedule.indexing import Domain, Refine
from gepass.backends.native.schedule.inlining import Access, Tiles
from gepass.backends.native.schedule.loops import LoopNest, loop_nests, targets
from gepass.backends.native.trace.primitives import Reshape, Value, View, flat


@frozen
class MatMulBody:
    fused: Fused
    output: Buffer
    left: Access
    """The microkernel reads the left operand from memory, by its strides."""
    left_domain: Domain
    nests: Mapping[str, LoopNest]
    """By role, in the order in which they run."""


def matmul_body(value: Value, fused: Fused, output: Buffer, storage: Storage) -> MatMulBody:
    def into_tile(operand: Value, tiles: Tiles, *, own: bool = False) -> LoopNest:
        [nest] = loop_nests(operand, None, storage, own=own, tiles=tiles)
        return nest

    first, last = first_of(fused), fused.contractions[-1]
    [(result, target, own)] = targets(value, output, storage)
    [epilogue] = loop_nests(result, target, storage, own=own, tiles=Tiles(fused.contractions))
    nests = {}
    if isinstance(fused, Attention):
        values = into_tile(last.right, Tiles())
        softmax = into_tile(last.left, Tiles([first], fused.reductions), own=True)
        nests = {"keys": into_tile(first.right, Tiles()), "values": values, "softmax": softmax}
    elif not isinstance(fused, PackedMatMul):
        nests = {"prologue": into_tile(last.right, Tiles())}
    left, domain = _locate(first.left, storage)
    is_transposed = left.stride_along(domain.axes[-1]) == "any"
    if is_transposed and first.shape[-1] > storage.constants.blocking.nc:
        # It is read once for each block of columns, so it pays to transpose it first.
        storage.buffer_of(first.left)
        left, domain = _locate(first.left, storage)
    return MatMulBody(fused, output, left, domain, {**nests, "epilogue": epilogue})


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
