"""Runs the streams of a block on threads of their own."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue

from gepass.diagnostics import LaunchError
from gepass.runtime.frame import Action, Frame, Stopped

MAX_THREADS = 32
"""For one block. Further streams share threads, in launch order, which cannot deadlock."""

_Mailbox = SimpleQueue[tuple[Callable[[], None], threading.Event]]
_idle: list[_Mailbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


class Signals:
    """The events of one entry into a block."""

    def __init__(self) -> None:
        self._sent: set[int] = set()
        self._aborted = False
        self._changed = threading.Condition()

    def send(self, event: int) -> None:
        with self._changed:
            self._sent.add(event)
            self._changed.notify_all()

    def receive(self, event: int) -> None:
        with self._changed:
            while event not in self._sent:
                if self._aborted:
                    raise Stopped
                self._changed.wait()

    def abort(self) -> None:
        with self._changed:
            self._aborted = True
            self._changed.notify_all()


def run_lanes(lanes: Sequence[Sequence[Action]], frame: Frame) -> None:
    """Run the first lane here and each other on a thread. All have ended when this returns."""
    signals = Signals()

    def fail(error: BaseException) -> None:
        frame.fail(error)
        signals.abort()

    def run(lane: Sequence[Action]) -> None:
        own = frame.fork()
        own.signals = signals
        try:
            for action in lane:
                action(own)
        except BaseException as error:
            own.feeds = own.outputs = ()
            fail(error)

    started: list[threading.Event] = []
    try:
        for lane in lanes[1:]:
            started.append(_start(partial(run, lane)))
        run(lanes[0])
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


def off_the_main_thread(action: Action) -> Action:
    """Only the main thread hears Ctrl-C, and only while it is not inside an engine."""

    def moved(frame: Frame) -> None:
        if threading.current_thread() is threading.main_thread():
            run_lanes([(), [lambda _: action(frame)]], frame)
        else:
            action(frame)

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
