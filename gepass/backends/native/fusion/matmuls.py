"""What a fused matmul reads and computes, apart from its blocking."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import frozen

from gepass.backends.native.fusion import indexing
from gepass.backends.native.fusion.bodies import bodies, targets
from gepass.backends.native.fusion.contractions import Attention, Fused, PackedMatMul, first_of
from gepass.backends.native.fusion.indexing import Domain, Split
from gepass.backends.native.fusion.inlining import Access, Body, Tiles
from gepass.backends.native.fusion.memory import Memory
from gepass.backends.native.trace.primitives import Reshape, Value, View, flat


@frozen
class MatMulBody:
    fused: Fused
    left: Access
    """The microkernel reads the left operand from memory, by its strides."""
    left_domain: Domain
    nests: Mapping[str, Body]
    """By role, in the order in which they run."""

    @property
    def accesses(self) -> list[Access]:
        return [self.left, *[access for nest in self.nests.values() for access in nest.accesses]]


def matmul_body(value: Value, fused: Fused, memory: Memory) -> MatMulBody:
    def into_tile(operand: Value, tiles: Tiles, *, own: bool = False) -> Body:
        [nest] = bodies(operand, None, memory, own=own, tiles=tiles)
        return nest

    first, last = first_of(fused), fused.contractions[-1]
    [(result, target, own)] = targets(value, memory)
    [epilogue] = bodies(result, target, memory, own=own, tiles=Tiles(fused.contractions))
    nests = {}
    if isinstance(fused, Attention):
        values = into_tile(last.right, Tiles())
        softmax = into_tile(last.left, Tiles([first], fused.reductions), own=True)
        nests = {"keys": into_tile(first.right, Tiles()), "values": values, "softmax": softmax}
    elif not isinstance(fused, PackedMatMul):
        nests = {"prologue": into_tile(last.right, Tiles())}
    left, domain = _locate(first.left, memory)
    is_transposed = left.stride_along(domain.axes[-1]) == "any"
    if is_transposed and first.shape[-1] > memory.blocking.nc:
        # It is read once for each block of columns, so it pays to transpose it first.
        memory.stored.add(first.left)
        left, domain = _locate(first.left, memory)
    return MatMulBody(fused, left, domain, {**nests, "epilogue": epilogue})


def _locate(matrices: Value, memory: Memory) -> tuple[Access, Domain]:
    """The strides of a left operand in memory. It is stored itself if it has none as a view."""
    domain = Domain.by_rows(matrices.shape, axes=2)
    value, index = matrices, domain.index
    while isinstance(value, View | Reshape) and value not in memory:
        if isinstance(value, View):
            index, value = indexing.through_view(value, index), value.source
            continue
        if not isinstance(value.source, View) or value.source in memory:
            break
        inner = indexing.through_reshape(value.shape, value.source.shape, index)
        if isinstance(inner, Split) and inner.axis not in domain.axes[-2:]:
            domain = domain.split(inner)
            value, index = matrices, domain.index
        elif isinstance(inner, tuple):
            value, index = value.source, inner
        else:
            break
    stored = value if value in memory else flat(value)
    memory.stored.add(stored)
    return Access.at(stored, indexing.flattened(value.shape, index)), domain
