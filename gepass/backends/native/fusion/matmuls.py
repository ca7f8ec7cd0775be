"""What a fused matmul reads and computes, apart from its blocking."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from attrs import frozen

from gepass.backends.native.fusion import indexing
from gepass.backends.native.fusion.bodies import bodies, targets
from gepass.backends.native.fusion.contractions import Attention, Fused, PackedMatMul, first_of
from gepass.backends.native.fusion.indexing import Domain, Split
from gepass.backends.native.fusion.inlining import Access, Body, Tiles
from gepass.backends.native.fusion.memory import Memory
from gepass.backends.native.trace.primitives import BYTES, Contraction, Reshape, Value, View
from gepass.ir.sizes import is_one, same

_FEW_QUERIES = 8


class Located(NamedTuple):
    """Matrices that a microkernel reads from memory, by their strides."""

    access: Access
    domain: Domain

    def is_dense(self, axis: int) -> bool:
        loop = self.domain.axes[axis]
        return is_one(loop.size) or self.access.stride_along(loop) == "unit"


@frozen
class MatMulBody:
    fused: Fused
    left: Located
    nests: Mapping[str, Body]
    """By role, in the order in which they run."""
    in_place: Sequence[Located] = ()
    """An attention's keys and values, if no nests copy them."""

    @property
    def accesses(self) -> list[Access]:
        located = [each.access for each in (self.left, *self.in_place)]
        return located + [access for nest in self.nests.values() for access in nest.accesses]


def matmul_body(value: Value, fused: Fused, memory: Memory) -> MatMulBody:
    def into_tile(operand: Value, tiles: Tiles, *, own: bool = False) -> Body:
        [nest] = bodies(operand, None, memory, own=own, tiles=tiles)
        return nest

    first, last = first_of(fused), fused.contractions[-1]
    [(result, target, own)] = targets(value, memory)
    [epilogue] = bodies(result, target, memory, own=own, tiles=Tiles(fused.contractions))
    left = _locate(first.left, memory)
    # A transposed one is read once for each block of columns, so it pays to transpose it first.
    if first.left.dtype in (*BYTES, "int16") or (
        not left.is_dense(-1)
        and (isinstance(fused, PackedMatMul) or first.shape[-1] > memory.cpu.blocking.nc)
    ):
        memory.store(first.left)
        left = _locate(first.left, memory)
    assert left.access.value is not None
    memory.stored.add(left.access.value)
    nests, in_place = {}, []
    if isinstance(fused, Attention):
        in_place = _in_place(left, first, last, memory)
        if not in_place:
            values = into_tile(last.right, Tiles())
            nests = {"keys": into_tile(first.right, Tiles()), "values": values}
        nests["softmax"] = into_tile(last.left, Tiles([first], fused.reductions), own=True)
    elif not isinstance(fused, PackedMatMul):
        nests = {"prologue": into_tile(last.right, Tiles())}
    return MatMulBody(fused, left, {**nests, "epilogue": epilogue}, in_place)


def _in_place(
    queries: Located, scores: Contraction, second: Contraction, memory: Memory
) -> list[Located]:
    """The keys and values, if they are in memory already, each head's vectors lying dense."""
    keys, values = (_locate(each.right, memory) for each in (scores, second))
    sizes = scores.left.shape[-1], second.shape[-1]
    suits = (
        all(each.access.value and each.access.value in memory for each in (keys, values))
        and (queries.is_dense(-1) and keys.is_dense(-2) and values.is_dense(-1))
        and not same(scores.shape[-2], scores.shape[-1])
        and scores.shape[-2] <= _FEW_QUERIES
        and all(size % memory.cpu.lanes == 0 for size in sizes)
    )
    return [keys, values] if suits else []


def _locate(matrices: Value, memory: Memory) -> Located:
    """In the memory of the nearest value that they are a view of. That may be themselves."""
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
    position = indexing.flattened(value.shape, index)
    return Located(Access.at(memory.holder(value), position), domain)
