"""A process for the slow work. Planning on a thread would hold the interpreter's lock."""

from __future__ import annotations

import asyncio
import multiprocessing
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import wait
from os import _exit
from typing import TypeVar

from gepass.support.diagnostics import InputError

Result = TypeVar("Result")


class Worker:
    """Runs one job at a time, and starts with the first."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None
        self._turn = asyncio.Lock()

    async def run(self, job: Callable[..., Result], *arguments: object) -> Result:
        """A job that is cancelled while it waits for its turn never runs."""
        await self._turn.acquire()
        if self._pool is None:
            self._pool = ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn"), _follow_parent
            )
        pool = self._pool
        try:
            future = asyncio.get_running_loop().run_in_executor(pool, job, *arguments)
        except BrokenProcessPool as error:  # It died while it was idle.
            future = asyncio.Future()
            future.set_exception(error)
        future.add_done_callback(lambda done: self._finish(pool, done.exception()))
        try:
            return await asyncio.shield(future)
        except BrokenProcessPool:
            raise InputError(
                "the process that plans has died, perhaps for lack of memory"
            ) from None

    def _finish(self, pool: ProcessPoolExecutor, error: BaseException | None) -> None:
        if isinstance(error, BrokenProcessPool) and pool is self._pool:
            self._pool = None
        self._turn.release()

    def stop(self) -> None:
        """Ends the job that is running. The next one starts a new process."""
        self._pool = None
        for process in multiprocessing.active_children():
            process.kill()


def _follow_parent() -> None:
    """An editor may kill the server, which then cannot stop its worker."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        wait([parent.sentinel])
        _exit(1)

    threading.Thread(target=watch, daemon=True).start()
