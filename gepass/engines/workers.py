"""Python threads that all plans share. They start on demand, and sleep between jobs.

A `ThreadPoolExecutor` would not do: Ctrl-C in its `submit` can leave a lock held for good.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import TypeVar

from gepass.support.diagnostics import LaunchError

Job = Callable[[], None]
OnStop = Callable[[Job], None]
_Result = TypeVar("_Result")

_JOIN_SECONDS = 0.5
"""A finaliser may end threads while it holds a lock that they need, so the wait has a limit."""
_SIGNAL_SECONDS = 0.1
"""A signal does not wake a waiting thread on Windows, or when another thread receives it."""


class Worker(threading.Thread):
    def __init__(self, name: str) -> None:
        super().__init__(name=name, daemon=True)
        self.jobs: SimpleQueue[Job | None] = SimpleQueue()
        """None ends the thread."""
        try:
            self.start()
        except RuntimeError as error:
            raise LaunchError(f"no thread could be started: {error}") from error

    def run(self) -> None:
        while job := self.jobs.get():
            job()
            del job


_idle: list[Worker] = []
_helpers: dict[int, Worker] = {}
if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(after_in_child=_helpers.clear)


def start(job: Job, ended: SimpleQueue[None]) -> None:
    """A job that queued for a thread could deadlock, so one is made whenever none is idle."""
    try:
        worker = _idle.pop()
    except IndexError:
        worker = Worker("gepass-worker")

    def work() -> None:
        nonlocal job
        job()
        del job  # Its arrays must be free by the time the caller goes on.
        _idle.append(worker)
        ended.put(None)

    worker.jobs.put(work)


def wait(ended: SimpleQueue[None]) -> None:
    while True:
        with suppress(Empty):
            return ended.get(timeout=_SIGNAL_SECONDS)


def offer(job: Job, helpers: int) -> None:
    """Queue a job for so many threads. They may come late, or never."""
    for number in range(helpers):
        helper = _helpers.get(number)
        if helper is None:
            started = Worker("gepass-slices")
            helper = _helpers.setdefault(number, started)
            if helper is not started:
                started.jobs.put(None)
        helper.jobs.put(job)


def end_idle() -> None:
    """For when a plan ends. Another plan that needs threads starts them again."""
    ending = []
    with suppress(IndexError):
        while True:
            ending.append(_idle.pop())
    with suppress(KeyError):
        while True:
            ending.append(_helpers.popitem()[1])
    for worker in ending:
        worker.jobs.put(None)
    join(ending)


def join(threads: Iterable[threading.Thread]) -> None:
    for thread in threads:
        with suppress(RuntimeError):  # It is this thread, or has not started.
            thread.join(_JOIN_SECONDS)


def interruptibly(work: Callable[[OnStop], _Result]) -> _Result:
    """Call `work(on_stop)`, so that Ctrl-C calls what it has given to `on_stop`.

    Only the main thread hears Ctrl-C, and only while it runs Python, so it leaves the work to
    another. The work has ended when this returns or raises.
    """
    stoppers: list[Job] = []
    if threading.current_thread() is not threading.main_thread():
        return work(stoppers.append)
    results: list[_Result] = []
    failures: list[BaseException] = []
    busy, context, interrupted = threading.Lock(), copy_context(), False

    def on_stop(stop: Job) -> None:
        stoppers.append(stop)
        if interrupted:
            stop()

    def job() -> None:
        with busy:
            try:
                if not interrupted:
                    results.append(context.run(work, on_stop))
            except BaseException as error:
                failures.append(error)

    ended: SimpleQueue[None] = SimpleQueue()
    try:
        start(job, ended)
        wait(ended)
    except BaseException:
        interrupted = True
        for stop in stoppers.copy():
            stop()
        with busy:
            failures.clear()
        raise
    if failures:
        raise failures.pop()
    return results.pop()
