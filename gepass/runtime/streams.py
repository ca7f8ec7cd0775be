"""Runs the streams of a block on threads of their own."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial
from queue import SimpleQueue

from gepass.engines import workers
from gepass.runtime.frame import Events, Frame, Instruction

MAX_THREADS = 32
"""For one block. Further streams share threads, in launch order, which cannot deadlock."""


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
            workers.start(partial(run_apart, stream), ended)
        run(streams[0])
        for _ in streams[1:]:
            workers.wait(ended)
    except BaseException as error:
        # The count of streams may be off by one now. One that begins after this does nothing.
        fail(error)
        for busy in begun:
            with busy:
                pass
    if frame.failures:
        # Ctrl-C outranks a kernel's failure.
        raise min(frame.failures, key=lambda error: isinstance(error, Exception))
