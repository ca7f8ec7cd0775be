"""Puts a kernel's tasks into stages, and writes the table that one native call runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attrs import frozen

from gepass.backends.native.schedule.buffers import LINE, WORKSPACE, Buffer, Storage, plan_workspace
from gepass.backends.native.schedule.constants import Array, Constants
from gepass.backends.native.schedule.fusion import Fusion
from gepass.backends.native.schedule.loops import loop_nests, targets
from gepass.backends.native.schedule.matmul_body import matmul_body
from gepass.backends.native.schedule.matmuls import matmul_task
from gepass.backends.native.schedule.records import Header, Record, StageField
from gepass.backends.native.schedule.tasks import LoopTask, ScanTask, Task, buffers_of
from gepass.backends.native.trace.primitives import Contraction, Scan, Value, flat
from gepass.ir.sizes import Size, greatest, round_up


@frozen
class Stage:
    position: int
    """In the table."""
    tasks: Sequence[Task]


@frozen(eq=False)
class Schedule:
    table: Record
    stages: Sequence[Stage]
    arrays: Sequence[Array]
    """The constants, in the order of their slots."""
    workspace: Size
    """Its first bytes are the flags."""
    cost: Size


def schedule(
    outputs: Sequence[Value],
    flags: Sequence[Value],
    feeds: int,
    constants: Constants,
    threads: int,
    *,
    fold: bool = True,
) -> Schedule:
    fusion = Fusion([*outputs, *flags], fold=fold)
    storage = Storage(fusion, constants, 1 + feeds + len(outputs))
    results = [Buffer(x.dtype, x.size, slot) for slot, x in enumerate(outputs, 1 + feeds)]
    results += [Buffer("bool", 1, WORKSPACE, start) for start in range(len(flags))]
    for value, buffer in zip([*outputs, *flags], results, strict=True):
        storage.add_output(value, buffer)
    # Making a task finds the buffers that it reads, so the list grows meanwhile.
    made = [(value, list(_tasks(value, to, storage, threads))) for value, to in storage.unwritten]
    made.sort(key=lambda pair: pair[0].serial)
    stages = _staged(_needed([task for _, tasks in made for task in tasks], set(results)))

    everything = [task for stage in stages for task in stage]
    scratch = round_up(greatest(0, *[task.scratch for task in everything]), LINE)
    first = round_up(len(flags), LINE)
    temporary = set(buffers_of(everything)).difference(results)
    workspace = plan_workspace(
        [
            [x for x in buffers_of(stage) if x.slot == WORKSPACE and x in temporary]
            for stage in stages
        ],
        first + scratch * threads,
    )
    table, placed = Record(Header), []
    table.set({Header.SCRATCH: first, Header.SCRATCH_BYTES: scratch})
    for stage in stages:
        placed.append(Stage(len(table), stage))
        record = Record(StageField)
        for task in stage:
            record += task.record()
        units = sum([task.units for task in stage])
        record.set({StageField.LENGTH: len(record), StageField.UNITS: units})
        table += record
    return Schedule(table, placed, storage.arrays, workspace, sum(x.cost for x in everything))


def _tasks(value: Value, buffer: Buffer, storage: Storage, threads: int) -> Iterator[Task]:
    own = storage.holds(value, buffer)
    fused = storage.fusion.fused.get(value)
    if fused is None and isinstance(value, Contraction):
        fused = storage.fusion.alone(value)
    if not value.size:
        return
    if own and fused is not None:
        yield matmul_task(matmul_body(value, fused, buffer, storage), storage, threads)
    elif own and isinstance(value, Scan):
        yield ScanTask(buffer, value, storage.buffer_of(flat(value.source)))
    else:
        for part, target, fresh in targets(value, buffer, storage):
            for nest in loop_nests(part, target, storage, own=fresh):
                yield LoopTask(buffer, nest)


def _needed(tasks: Sequence[Task], wanted: set[Buffer]) -> list[Task]:
    """A nest that was begun again on other loops may have asked for buffers that nobody reads."""
    kept = []
    for task in reversed(tasks):
        if task.output in wanted:
            wanted.update(task.reads)
            kept.append(task)
    return kept[::-1]


def _staged(tasks: Sequence[Task]) -> list[list[Task]]:
    """Neighbours that are independent share a stage, such as the matmuls of one input."""
    stages: list[list[Task]] = []
    written: set[Buffer] = set()
    for task in tasks:
        if not stages or not written.isdisjoint(task.reads):
            stages.append([])
            written.clear()
        stages[-1].append(task)
        written.add(task.output)
    return stages
