"""gepass's own `gepass_threads`: a parallel-for with work stealing.

A loop's indices are dealt out to the workers in ranges, and a worker that has emptied its own takes
from the others'. So the caller waits for work to be done, and never for a thread to arrive. A
worker reads a loop's memory only while it holds an index, so one that comes late does no harm.
"""

from __future__ import annotations

from enum import IntEnum

from gepass.backends.native.codegen.calls import serial_for
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.vectors.builder import Function, Register

EXPORTS = ("parallel_for", "serve", "shut_down")
_SPINS = 8192
"""About 0.2 ms, after which a waiting thread sleeps."""


class PoolField(IntEnum):
    """Positions of int64 values. What different threads write lies 128 bytes apart."""

    PARALLEL_FOR = 0
    WORKERS = 1
    ACQUIRE = 2
    """A function that blocks on a worker's lock."""
    RELEASE = 3
    CALLERS = 16
    """How many loops are under way."""
    TAKEN = 17
    """Whether one of them has the pool. The others run on their callers' threads."""
    PENDING = 32
    """The iterations that are not reported done."""
    EPOCH = 48
    """It grows whenever there is news: a loop, or the end."""
    SHUT_DOWN = 49
    FIRST_WORKER = 64


class WorkerField(IntEnum):
    LEFT = 0
    """The indices of its range that are not taken. It goes below 0 in a race for the last."""
    STOP = 1
    BODY = 2
    CONTEXT = 3
    SLEEPING = 16
    LOCK = 17
    SIZE = 32


def library_text(cpu: Cpu) -> str:
    functions = (_parallel_for, _serve, _shut_down, _work, _wait)
    return "\n".join(write(Function(cpu)) for write in functions)


def _worker(pool: Register, number: Register | int) -> Register:
    return pool.at(number * WorkerField.SIZE + PoolField.FIRST_WORKER)


def _parallel_for(function: Function) -> str:
    """The caller is worker 0."""
    pool, count, body, context = function.arguments("ptr i64 ptr ptr")
    workers, callers = pool.field(PoolField.WORKERS), pool.at(PoolField.CALLERS)
    taken, pending = pool.at(PoolField.TAKEN), pool.at(PoolField.PENDING)
    # With a caller for every worker, the cores are busy already.
    with (
        function.when(callers.atomic("add", 1) < workers),
        function.when(taken.atomic("xchg", 1).equals(0)),
    ):
        pending.store(count)
        with function.span(0, workers) as number:
            start, stop = ((count * each).ceil_div(workers) for each in (number, number + 1))
            worker = _worker(pool, number)
            worker.set_field(WorkerField.STOP, stop)
            worker.set_field(WorkerField.BODY, body)
            worker.set_field(WorkerField.CONTEXT, context)
            worker.at(WorkerField.LEFT).atomic("xchg", stop - start)
        _announce(pool)
        function.call("@work", pool, 0)
        with function.repeat():
            seen = pending.atomic_load()
            with function.when(seen.equals(0)):
                taken.atomic("xchg", 0)
                callers.atomic("sub", 1)
                function.leave()
            function.call("@wait", pool, 0, pending, seen)
    serial_for(count, body, context)
    callers.atomic("sub", 1)
    return function.text("parallel_for")


def _serve(function: Function) -> str:
    """The whole life of a worker's thread."""
    pool, number = function.arguments("ptr i64")
    epoch = pool.at(PoolField.EPOCH)
    with function.repeat():
        seen = epoch.atomic_load()
        with function.when(pool.at(PoolField.SHUT_DOWN).atomic_load().differs(0)):
            function.leave()
        function.call("@work", pool, number)
        function.call("@wait", pool, number, epoch, seen)
    return function.text("serve")


def _shut_down(function: Function) -> str:
    """Makes `serve` return on every thread. No loop may be under way."""
    (pool,) = function.arguments("ptr")
    pool.at(PoolField.SHUT_DOWN).atomic("xchg", 1)
    _announce(pool)
    return function.text("shut_down")


def _work(function: Function) -> str:
    pool, number = function.arguments("ptr i64")
    workers = pool.field(PoolField.WORKERS)
    done, previous = function.variable(number.like(0)), function.variable(number.like(-1))
    with function.span(0, workers) as distance:
        owner = _worker(pool, (number + distance) % workers)
        counter = owner.at(WorkerField.LEFT)
        with function.repeat(lambda: counter.atomic_load() > 0):
            left = counter.atomic("sub", 1)
            with function.when(left > 0):
                index = owner.field(WorkerField.STOP) - left
                body = owner.field(WorkerField.BODY, "ptr")
                context = owner.field(WorkerField.CONTEXT, "ptr")
                cancelled = function.call_for("i64", body, context, index, number, previous.get())
                previous.set(index)
                done.set(done.get() + 1)
                with function.when(cancelled.differs(0), rarely=True):
                    done.set(done.get() + counter.atomic("xchg", 0).at_least(0))
    with (
        function.when(done.get() > 0),
        function.when(pool.at(PoolField.PENDING).atomic("sub", done.get()).equals(done.get())),
    ):
        _wake(pool, _worker(pool, 0))
    return function.text("work")


def _announce(pool: Register) -> None:
    pool.at(PoolField.EPOCH).atomic("add", 1)
    with pool.function.span(1, pool.field(PoolField.WORKERS)) as number:
        _wake(pool, _worker(pool, number))


def _wake(pool: Register, worker: Register) -> None:
    function, sleeping = pool.function, worker.at(WorkerField.SLEEPING)
    with function.when(sleeping.atomic_load() > 0), function.when(sleeping.atomic("xchg", 0) > 0):
        function.call(pool.field(PoolField.RELEASE, "ptr"), worker.field(WorkerField.LOCK, "ptr"))


def _wait(function: Function) -> str:
    """Until a word is no longer what was seen, or the worker is woken."""
    pool, number, word, seen = function.arguments("ptr i64 ptr i64")
    with function.span(0, number.like(_SPINS)):
        with function.when(word.atomic_load().differs(seen)):
            function.leave()
        if function.cpu.x86:
            function.call("@llvm.x86.sse2.pause")
        elif function.cpu.arm:
            function.call("@llvm.aarch64.isb", "i32 15")
    worker = _worker(pool, number)
    sleeping, lock = worker.at(WorkerField.SLEEPING), worker.field(WorkerField.LOCK, "ptr")
    sleeping.atomic("xchg", 1)
    # Whoever takes the flag down releases the lock, and then this thread must take it again.
    with (
        function.when(word.atomic_load().differs(seen)),
        function.when(sleeping.atomic("xchg", 0) > 0),
    ):
        function.leave()
    function.call(pool.field(PoolField.ACQUIRE, "ptr"), lock, "i32 1")
    return function.text("wait")
