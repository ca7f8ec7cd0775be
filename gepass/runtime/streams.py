"""Runs the streams of a block on threads of their own."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue

from gepass.diagnostics import LaunchError
from gepass.runtime.frame import Events, Frame, Instruction

MAX_THREADS = 32
"""For one block. Further streams share threads, in launch order, which cannot deadlock."""

_Mailbox = SimpleQueue[tuple[Callable[[], None], threading.Event]]
_idle: list[_Mailbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def run_streams(streams: Sequence[Sequence[Instruction]], frame: Frame, events: Events) -> None:
    """Run the first here and each other on a thread. All have ended when this returns."""

    def fail(error: BaseException) -> None:
        frame.fail(error)
        events.cancel()

    def run(stream: Sequence[Instruction]) -> None:
        try:
            for instruction in stream:
                instruction(frame)
        except BaseException as error:
            fail(error)

    started: list[threading.Event] = []
    try:
        for stream in streams[1:]:
            started.append(_start(partial(run, stream)))
        run(streams[0])
        for ended in started:
            ended.wait()
    except BaseException as error:
        fail(error)
        for ended in started:
            ended.wait()
    if frame.failures:
        # Ctrl-C outranks a kernel's failure.
        interrupts = (error for error in frame.failures if not isinstance(error, Exception))
        raise next(interrupts, frame.failures[0])


def off_the_main_thread(instruction: Instruction) -> Instruction:
    """Only the main thread hears Ctrl-C, and only while it is not inside an engine."""

    def moved(frame: Frame) -> None:
        if threading.current_thread() is threading.main_thread():
            run_streams([(), [instruction]], frame, Events())
        else:
            instruction(frame)

    return moved


def _start(job: Callable[[], None]) -> threading.Event:
    """A stream that queued for a thread could deadlock, so one is made whenever none is idle."""
    try:
        mailbox = _idle.pop()
    except IndexError:
        mailbox = SimpleQueue()
        thread = threading.Thread(target=_serve, args=[mailbox], name="gepass-stream", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            raise LaunchError(f"no thread could be started for a stream: {error}") from error
    ended = threading.Event()
    mailbox.put((job, ended))
    return ended


def _serve(mailbox: _Mailbox) -> None:
    while True:
        job, ended = mailbox.get()
        job()
        del job
        _idle.append(mailbox)
        ended.set()
