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

_Mailbox = SimpleQueue[tuple[Callable[[], None], SimpleQueue[None]]]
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

    def run_apart(stream: Sequence[Instruction]) -> None:
        busy = threading.Lock()
        with busy:
            begun.append(busy)
            if frame.failures:
                events.cancel()
            else:
                run(stream)

    begun: list[threading.Lock] = []
    ended: SimpleQueue[None] = SimpleQueue()
    try:
        for stream in streams[1:]:
            _idle_thread().put((partial(run_apart, stream), ended))
        run(streams[0])
        for _ in streams[1:]:
            ended.get()
    except BaseException as error:
        # The count of streams may be off by one now. One that begins after this does nothing.
        fail(error)
        for busy in begun:
            with busy:
                pass
    if frame.failures:
        # Ctrl-C outranks a kernel's failure.
        raise min(frame.failures, key=lambda error: isinstance(error, Exception))


def off_the_main_thread(instruction: Instruction) -> Instruction:
    """Only the main thread hears Ctrl-C, and only while it is not inside an engine."""

    def moved(frame: Frame) -> None:
        if threading.current_thread() is threading.main_thread():
            run_streams([(), [instruction]], frame, Events())
        else:
            instruction(frame)

    return moved


def _idle_thread() -> _Mailbox:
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
    return mailbox


def _serve(mailbox: _Mailbox) -> None:
    while True:
        job, ended = mailbox.get()
        job()
        del job
        _idle.append(mailbox)
        ended.put(None)
