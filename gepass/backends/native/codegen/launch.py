"""`gepass_launch`: runs a binding's stages in order, each as one parallel loop over its units."""

from __future__ import annotations

from gepass.backends.native.abi import BindingField, Status
from gepass.backends.native.codegen.calls import (
    FrameField,
    Unit,
    buffer_at,
    function_at,
    is_stopped,
    serial_for,
)
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.schedule.buffers import WORKSPACE
from gepass.backends.native.schedule.records import Header, StageField, TaskField
from gepass.backends.native.vectors.builder import Function

_SHARED_COST = 1 << 16
"""About a microsecond. Less work is done before another core would have its operands."""


def functions_text(cpu: Cpu) -> str:
    return "\n".join(write(Function(cpu)) for write in (_launch, _run_unit, _loops))


def _launch(function: Function) -> str:
    binding, functions, buffers, threads, stop = function.arguments("ptr ptr ptr ptr ptr")
    # As a vector it has cache lines of its own, which the workers read while this stack changes.
    frame = function.variable(function.constant(0, "i64", 16)).address
    frame.set_field(FrameField.BUFFERS, buffers)
    frame.set_field(FrameField.FUNCTIONS, functions)
    frame.set_field(FrameField.STOP, stop.is_null().select(frame.at(FrameField.ZERO), stop))
    table = binding.follow(BindingField.TABLE)
    frame.set_field(FrameField.SCRATCH, buffer_at(frame, WORKSPACE, table.field(Header.SCRATCH)))
    frame.set_field(FrameField.SCRATCH_BYTES, table.field(Header.SCRATCH_BYTES))

    body = function.address_of("@run_unit")
    position = function.variable(binding.field(BindingField.BEGIN))
    with function.loop(position, binding.field(BindingField.END)) as at:
        stage = table.at(at)
        units = stage.field(StageField.UNITS)
        frame.set_field(FrameField.STAGE, stage)
        alone = threads.is_null() | (units <= 1) | (stage.field(StageField.COST) < _SHARED_COST)
        with function.when(alone):
            serial_for(units, body, frame)
        with function.when(~alone):
            function.call(threads.load("ptr"), threads, units, body, frame)
        with function.when(is_stopped(frame), rarely=True):
            function.leave(function.constant(Status.STOPPED))
        position.set(at + stage.field(StageField.LENGTH))
    with function.span(0, binding.field(BindingField.FAULTS)) as fault:
        raised = buffer_at(frame, WORKSPACE, fault).load("i8").equals(1)
        with function.when(raised, rarely=True):
            function.leave(fault + 1)
    return function.text("gepass_launch", function.constant(Status.OK))


def _run_unit(function: Function) -> str:
    """The `gepass_body` of a stage. It finds the task that a unit belongs to."""
    frame, unit, worker, previous = function.arguments("ptr i64 i64 i64")
    with function.when(is_stopped(frame), rarely=True):
        function.leave(unit.like(1))
    task = function.variable(frame.field(FrameField.STAGE, "ptr").at(len(StageField)))
    first = function.variable(unit.like(0))
    with function.repeat(lambda: first.get() + task.get().field(TaskField.UNITS) <= unit):
        first.set(first.get() + task.get().field(TaskField.UNITS))
        task.set(task.get().follow(TaskField.LENGTH))
    before = previous - first.get()
    before = (before < task.get().field(TaskField.UNITS)).select(before, -1)
    own = worker * frame.field(FrameField.SCRATCH_BYTES)
    scratch = frame.field(FrameField.SCRATCH, "ptr").offset("i8", own)
    code = function_at(frame, task.get().field(TaskField.CODE))
    function.call(code, frame, task.get(), scratch, unit - first.get(), before)
    return function.text("run_unit", unit.like(0))


def _loops(function: Function) -> str:
    """A unit of a task that is only a nest."""
    unit = Unit.of(function)
    across = unit.blocks(TaskField.COLUMNS, TaskField.BLOCK_COLUMNS)
    window = unit.rows(unit.number / across), unit.columns(unit.number % across)
    unit.run_nest(unit.task.follow(TaskField.NEST), *window, unit.scratch, 0)
    return function.text("loops")
