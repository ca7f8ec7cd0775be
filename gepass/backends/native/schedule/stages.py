"""Puts a kernel's tasks into stages, and writes the table that one native call runs."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from gepass.backends.native.fusion.groups import Fusion, Group, MapBody
from gepass.backends.native.fusion.matmuls import MatMulBody
from gepass.backends.native.schedule.buffers import LINE, Buffer, Buffers, plan_workspace
from gepass.backends.native.schedule.constants import Array, Constants
from gepass.backends.native.schedule.loops import LoopNest
from gepass.backends.native.schedule.matmuls import matmul_task
from gepass.backends.native.schedule.records import Header, Record, StageField
from gepass.backends.native.schedule.tasks import LoopTask, RoundTask, ScanTask, Task, buffers_of
from gepass.backends.native.trace.primitives import Scan, Update
from gepass.ir.sizes import Size, greatest, least, round_up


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
    fusion: Fusion, feeds: int, outputs: int, constants: Constants, threads: int
) -> Schedule:
    buffers = Buffers(fusion, feeds, outputs, constants)
    tasks = [
        _task(buffers.of(value), group, buffers, threads)
        for value, groups in fusion.groups.items()
        for group in groups
    ]
    stages = _staged(tasks)
    scratch = round_up(greatest(0, *[task.scratch for task in tasks]), LINE)
    first = round_up(len(fusion.results) - outputs, LINE)
    temporary = {x for x in fusion.groups if not isinstance(x, Update)}.difference(fusion.results)
    live = [[x for x in buffers_of(stage) if x.value in temporary] for stage in stages]
    workspace = plan_workspace(live, first + scratch * threads)
    table, placed = Record(Header), []
    table.set({Header.SCRATCH: first, Header.SCRATCH_BYTES: scratch})
    for stage in stages:
        placed.append(Stage(len(table), stage))
        record = Record(StageField)
        for task in stage:
            record += task.record()
        units = sum([task.units for task in stage])
        record.set({StageField.LENGTH: len(record), StageField.UNITS: units})
        record[StageField.COST] = least(sum([task.cost for task in stage]), 2**63 - 1)
        table += record
    return Schedule(table, placed, buffers.arrays, workspace, sum(x.cost for x in tasks))


def _task(output: Buffer, group: Group, buffers: Buffers, threads: int) -> Task:
    if isinstance(group, MatMulBody):
        return matmul_task(output, group, buffers, threads)
    if isinstance(group, MapBody):
        value, source = group.value, buffers.of(group.source)
        if isinstance(value, Scan):
            return ScanTask(output, value, source)
        return RoundTask(output, value, source)
    return LoopTask(output, LoopNest(group, buffers))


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
