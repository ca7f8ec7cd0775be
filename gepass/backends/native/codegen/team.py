"""Runs a table's stages, alone or on a team of threads that meets without Python.

No thread waits for another to arrive, only for work to be done. A stage's units are dealt out to
the seats in ranges, and a thread that has emptied its own takes from the others'. Whoever finishes
a stage's last unit deals out the next stage. A thread reads the launch's memory only while it
holds a unit, so one that comes late does no harm.

Once a launch's stop flag is set, its units count as done without being run.
"""

from __future__ import annotations

from enum import IntEnum

from gepass.backends.native.codegen.builder import Function, Register, Variable
from gepass.backends.native.codegen.calls import (
    Unit,
    buffer_at,
    data_of,
    is_stopped,
    leave_if_stopped,
)
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.schedule.buffers import WORKSPACE
from gepass.backends.native.schedule.records import Header, StageField, TaskField

_SPINS = 8192
"""About 0.2 ms, after which a waiting thread sleeps."""


class TeamField(IntEnum):
    """Positions of int64 values. What different threads write lies 128 bytes apart."""

    SEATS = 0
    ACQUIRE = 1
    """A function that blocks on a seat's lock."""
    RELEASE = 2
    BUFFERS = 3
    SCRATCH = 4
    SCRATCH_BYTES = 5
    END = 6
    CALLERS = 16
    """How many launches are under way."""
    TAKEN = 17
    """Whether one of them has the team. The others run alone, and ask again before each stage."""
    STAGE = 32
    PENDING = 48
    """The units of the stage that are not reported done."""
    EPOCH = 64
    """It grows whenever there is news: a stage, or the end."""
    RUNNING = 65
    DISMISSED = 66
    """Whether the threads are to end."""
    FIRST_SEAT = 80


class SeatField(IntEnum):
    LEFT = 0
    """The units of its range that are not taken. It goes below 0 when threads race for the last."""
    STOP = 1
    SLEEPING = 16
    LOCK = 17
    TEAM = 18
    NUMBER = 19
    SIZE = 32


def library_text(cpu: Cpu) -> str:
    functions = (_launch, _serve, _dismiss, _work, _deal, _wait, _run_unit, _loops)
    return "\n".join(write(Function(cpu)) for write in functions)


def _at(record: Register, position: int) -> Register:
    return record.offset("i64", position)


def _seat(team: Register, number: Register) -> Register:
    return team.offset("i64", number * SeatField.SIZE + TeamField.FIRST_SEAT)


def _next(record: Register) -> Register:
    return record.follow(StageField.LENGTH)


def _launch(function: Function) -> str:
    """`launch(team or null, buffers, table, begin, end)` runs the stages between two positions."""
    team, buffers, array, begin, end = function.arguments("ptr ptr ptr i64 i64")
    table = data_of(array)
    stage, last = function.variable(table.offset("i64", begin)), table.offset("i64", end)
    scratch = buffer_at(buffers, WORKSPACE, table.field(Header.SCRATCH))
    has_team = team.convert("ptrtoint", "i64").differs(0)
    callers = _at(team, TeamField.CALLERS)
    with function.when(has_team):
        callers.atomic("add", 1)
    with function.repeat(lambda: stage.get().differs(last)):
        # With a caller for every seat, the cores are busy already.
        with (
            function.when(has_team),
            function.when(callers.atomic_load() <= team.field(TeamField.SEATS)),
            function.when(_at(team, TeamField.TAKEN).atomic("xchg", 1).equals(0)),
        ):
            _at(team, TeamField.BUFFERS).store(buffers)
            _at(team, TeamField.SCRATCH).store(scratch)
            _at(team, TeamField.SCRATCH_BYTES).store(table.field(Header.SCRATCH_BYTES))
            _at(team, TeamField.END).store(last)
            _lead(team, stage.get(), scratch)
        units, counter = stage.get().field(StageField.UNITS), function.variable(begin.like(0))
        with function.loop(counter, units) as unit:
            function.call("@run_unit", buffers, stage.get(), scratch, unit, unit - 1)
            counter.set(is_stopped(buffers).select(units, unit + 1))
        stage.set(_next(stage.get()))
    with function.when(has_team):
        callers.atomic("sub", 1)
    return function.text("launch")


def _lead(team: Register, stage: Register, scratch: Register) -> None:
    """Run the rest of a launch from seat 0, and return."""
    function = team.function
    _at(team, TeamField.RUNNING).atomic("xchg", 1)
    function.call("@deal", team, stage, scratch)
    with function.repeat():
        seen = _at(team, TeamField.EPOCH).atomic_load()
        with function.when(_at(team, TeamField.RUNNING).atomic_load().equals(0)):
            _at(team, TeamField.TAKEN).atomic("xchg", 0)
            _at(team, TeamField.CALLERS).atomic("sub", 1)
            function.leave()
        function.call("@work", team, 0)
        function.call("@wait", team, 0, seen)


def _serve(function: Function) -> str:
    """The whole life of a thread of the team."""
    (seat,) = function.arguments("ptr")
    team, number = seat.field(SeatField.TEAM, "ptr"), seat.field(SeatField.NUMBER)
    with function.repeat():
        seen = _at(team, TeamField.EPOCH).atomic_load()
        with function.when(_at(team, TeamField.DISMISSED).atomic_load().differs(0)):
            function.leave()
        function.call("@work", team, number)
        function.call("@wait", team, number, seen)
    return function.text("serve")


def _dismiss(function: Function) -> str:
    """Makes `serve` return on every thread. No launch may be under way."""
    (team,) = function.arguments("ptr")
    _at(team, TeamField.DISMISSED).atomic("xchg", 1)
    _announce(team, team.field(TeamField.SEATS))
    return function.text("dismiss")


def _work(function: Function) -> str:
    team, number = function.arguments("ptr i64")
    seats = team.field(TeamField.SEATS)
    done, previous = function.variable(number.like(0)), function.variable(number.like(-1))

    def scratch() -> Register:
        own = number * team.field(TeamField.SCRATCH_BYTES)
        return team.field(TeamField.SCRATCH, "ptr").offset("i8", own)

    with function.span(0, seats) as turn:
        seat = _seat(team, (number + turn) % seats)
        counter = _at(seat, SeatField.LEFT)
        with function.repeat(lambda: counter.atomic_load() > 0):
            left = counter.atomic("sub", 1)
            with function.when(left > 0):
                unit = seat.field(SeatField.STOP) - left
                buffers, stage = (
                    team.field(at, "ptr") for at in (TeamField.BUFFERS, TeamField.STAGE)
                )
                function.call("@run_unit", buffers, stage, scratch(), unit, previous.get())
                previous.set(unit)
                done.set(done.get() + 1)
                with function.when(is_stopped(buffers), rarely=True):
                    done.set(done.get() + counter.atomic("xchg", 0).at_least(0))
    with function.when(done.get() > 0):
        pending = _at(team, TeamField.PENDING).atomic("sub", done.get())
        with function.when(pending.equals(done.get())):
            function.call("@deal", team, _next(team.field(TeamField.STAGE, "ptr")), scratch())
    return function.text("work")


def _deal(function: Function) -> str:
    """Offer a stage to the team. A stage of one unit is not worth offering."""
    team, first, scratch = function.arguments("ptr ptr ptr")
    seats, last = team.field(TeamField.SEATS), team.field(TeamField.END, "ptr")
    stage = function.variable(first)
    with function.repeat(lambda: stage.get().differs(last)):
        units = stage.get().field(StageField.UNITS)
        with function.when(units > 1):
            _at(team, TeamField.STAGE).store(stage.get())
            _at(team, TeamField.PENDING).store(units)
            with function.span(0, seats) as number:
                start, stop = (
                    (units * number).ceil_div(seats),
                    (units * (number + 1)).ceil_div(seats),
                )
                # Once the last unit is out, the stage may end: an empty range must not be written.
                with function.when(start < stop):
                    _at(_seat(team, number), SeatField.STOP).store(stop)
                    _at(_seat(team, number), SeatField.LEFT).atomic("xchg", stop - start)
            _announce(team, seats)
            function.leave()
        function.call(
            "@run_unit", team.field(TeamField.BUFFERS, "ptr"), stage.get(), scratch, 0, -1
        )
        stage.set(_next(stage.get()))
    _at(team, TeamField.RUNNING).atomic("xchg", 0)
    _announce(team, seats.like(1))
    return function.text("deal")


def _announce(team: Register, seats: Register) -> None:
    """Count the news, and wake those of the first `seats` that sleep."""
    function = team.function
    _at(team, TeamField.EPOCH).atomic("add", 1)
    with function.span(0, seats) as number:
        seat = _seat(team, number)
        sleeping = _at(seat, SeatField.SLEEPING)
        with (
            function.when(sleeping.atomic_load() > 0),
            function.when(sleeping.atomic("xchg", 0) > 0),
        ):
            function.call(team.field(TeamField.RELEASE, "ptr"), seat.field(SeatField.LOCK, "ptr"))


def _wait(function: Function) -> str:
    """Until the epoch is no longer the one that was seen."""
    team, number, seen = function.arguments("ptr i64 i64")
    epoch, seat = _at(team, TeamField.EPOCH), _seat(team, number)
    with function.span(0, number.like(_SPINS)):
        with function.when(epoch.atomic_load().differs(seen)):
            function.leave()
        if function.cpu.x86:
            function.call("@llvm.x86.sse2.pause")
        elif function.cpu.arm:
            function.call("@llvm.aarch64.isb", "i32 15")
    sleeping = _at(seat, SeatField.SLEEPING)
    sleeping.atomic("xchg", 1)
    # Whoever takes the flag down releases the lock, and then this thread must take it again.
    with (
        function.when(epoch.atomic_load().differs(seen)),
        function.when(sleeping.atomic("xchg", 0) > 0),
    ):
        function.leave()
    function.call(team.field(TeamField.ACQUIRE, "ptr"), seat.field(SeatField.LOCK, "ptr"), "i32 1")
    return function.text("wait")


def _run_unit(function: Function) -> str:
    """Finds the task that a unit of a stage belongs to."""
    buffers, stage, scratch, unit, previous = function.arguments("ptr ptr ptr i64 i64")
    leave_if_stopped(buffers)
    task: Variable = function.variable(_at(stage, len(StageField)))
    first = function.variable(unit.like(0))
    with function.repeat(lambda: first.get() + task.get().field(TaskField.UNITS) <= unit):
        first.set(first.get() + task.get().field(TaskField.UNITS))
        task.set(task.get().follow(TaskField.LENGTH))
    before = previous - first.get()
    before = (before < task.get().field(TaskField.UNITS)).select(before, -1)
    code = task.get().field(TaskField.CODE, "ptr")
    function.call(code, buffers, task.get(), scratch, unit - first.get(), before)
    return function.text("run_unit")


def _loops(function: Function) -> str:
    unit = Unit.of(function)
    across = unit.blocks(TaskField.COLUMNS, TaskField.BLOCK_COLUMNS)
    window = unit.rows(unit.number / across), unit.columns(unit.number % across)
    unit.run_nest(unit.task.follow(TaskField.NEST), *window, unit.scratch, 0)
    return function.text("loops")
