"""Decides which loop nests compute a kernel's outputs, and in what stages."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING

from attrs import define, field, frozen

from gepass.engines.native.schedule.indexing import Cut, Domain, Refine
from gepass.engines.native.schedule.inlining import Inliner, Store
from gepass.engines.native.schedule.nests import Program
from gepass.engines.native.schedule.tables import Table
from gepass.engines.native.trace.primitives import ONE, Concat, Reduce, Reshape, Stored, Value

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_MAX_STORES = 16
_MAX_PIECES = 16


@frozen
class Stage:
    units: int
    seconds: float
    """A rough guess at its time on one thread."""
    fills: tuple[tuple[int, int, str], ...]
    """The slot, elements and type of the scratch buffers that it writes."""
    frees: tuple[int, ...]
    """The slots of those that it is the last to read."""


@frozen(eq=False)
class Schedule:
    program: Program
    table: NDArray[np.int64]
    stages: tuple[Stage, ...]


@define
class _Scratch:
    first_slot: int
    values: list[Value] = field(factory=list)
    slots: dict[Value, int] = field(factory=dict)

    def __contains__(self, value: Value) -> bool:
        return value in self.slots

    def slot_for(self, value: Value) -> int:
        if value not in self.slots:
            self.slots[value] = self.first_slot + len(self.values)
            self.values.append(value)
        return self.slots[value]

    def read_by(self, nests: Sequence[Inliner]) -> list[int]:
        slots = {access.slot for nest in nests for access in nest.accesses}
        return sorted(slot for slot in slots if slot >= self.first_slot)


def schedule(outputs: Sequence[tuple[Value, Hashable]], first_slot: int) -> Schedule:
    """Slots number the buffers: the inputs, from `first_slot` the outputs, and then scratch.

    Outputs share a nest only if their second items are equal. That keeps apart those whose shapes
    agree by chance, so that this launch gets the same code as others.
    """
    scratch = _Scratch(first_slot + len(outputs))
    groups: dict[Hashable, list[Store]] = {}
    for slot, (value, kind) in enumerate(outputs, first_slot):
        for part, store in enumerate(_stores(value, slot)):
            shape = tuple([None if size is ONE else size for size in store.value.shape])
            groups.setdefault((shape, kind, part), []).append(store)
    last = [
        nest
        for group in groups.values()
        for start in range(0, len(group), _MAX_STORES)
        for nest in _nests(group[start : start + _MAX_STORES], None, scratch)
    ]
    fillers: dict[int, list[Inliner]] = {}
    for slot, value in enumerate(scratch.values, scratch.first_slot):  # It grows meanwhile.
        stores = _stores(value, slot)
        fillers[slot] = [nest for store in stores for nest in _nests([store], value, scratch)]
    return _staged(fillers, last, scratch)


def _stores(value: Value, slot: int) -> Iterator[Store]:
    if not value.size:
        return
    while isinstance(value, Reshape | Stored):
        value = value.source
    corner = [0] * len(value.shape)
    if not isinstance(value, Concat):
        yield Store(value, slot, value.shape, tuple(corner))
        return
    for part in value.parts:
        yield Store(part, slot, value.shape, tuple(corner))
        corner[value.axis] += part.shape[value.axis]


def _nests(stores: Sequence[Store], owner: Value | None, scratch: _Scratch) -> list[Inliner]:
    pending = [Domain.over(stores[0].value.shape)]
    reduced: dict[Reduce, Domain] = {}
    nests: list[Inliner] = []
    while pending:
        domain = pending.pop()
        nest = Inliner(domain, reduced, scratch, len(nests) + len(pending) + 1 < _MAX_PIECES)
        try:
            nest.store(stores, owner)
        except Cut as cut:
            pending.append(domain.between(cut.axis, cut.position, cut.axis.size))
            pending.append(domain.between(cut.axis, 0, cut.position))
        except Refine as refine:
            for value, own in reduced.items():
                if refine.axis in own.axes:
                    reduced[value] = own.refined(refine.axis, refine.size)
            mine = refine.axis in domain.axes
            pending.append(domain.refined(refine.axis, refine.size) if mine else domain)
        else:
            nests.append(nest)
    return nests


def _staged(fillers: dict[int, list[Inliner]], last: list[Inliner], scratch: _Scratch) -> Schedule:
    needs = {
        slot: [other for other in scratch.read_by(nests) if other != slot]
        for slot, nests in fillers.items()
    }
    sorter = TopologicalSorter(needs)
    sorter.prepare()
    rounds: list[tuple[int, ...]] = []
    while sorter.is_active():
        rounds.append(sorter.get_ready())
        sorter.done(*rounds[-1])
    nests = [[nest for slot in slots for nest in fillers[slot]] for slots in rounds] + [last]
    last_use = {slot: at for at, stage in enumerate(nests) for slot in scratch.read_by(stage)}
    frees: list[list[int]] = [[] for _ in nests]
    for slot, at in last_use.items():
        frees[at].append(slot)
    table, stages = Table(), []
    for slots, stage, freed in zip([*rounds, ()], nests, frees, strict=True):
        filled = [(slot, scratch.values[slot - scratch.first_slot]) for slot in slots]
        fills = tuple([(slot, value.size, value.dtype) for slot, value in filled])
        stages.append(Stage(*table.add_stage(stage), fills, tuple(freed)))
    return Schedule(Program(tuple(table.stages)), table.array(), tuple(stages))
