"""Keeps the graph's names and each open file's trial up to date, in the background."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from pathlib import Path

from gepass.lsp.project import EditorSettings, Project
from gepass.lsp.trial import GraphNames, Trial, read_names, try_rules
from gepass.lsp.worker import Worker
from gepass.support.diagnostics import GepassError

_PAUSE = 0.2
"""Seconds without a change before a plan is made."""


class LiveGraph:
    def __init__(self, complain: Callable[[GepassError], None]) -> None:
        self.names = GraphNames()
        self.worker = Worker()
        self._complain = complain
        self._read_from: object = None
        self._reading: asyncio.Task[bool] | None = None

    def follow(self, settings: EditorSettings) -> bool:
        """Starts to read the graph, and says so, if it is another one or its file has changed."""
        graph = settings.graph
        try:
            state = graph and (graph, settings.dims, graph.stat().st_mtime_ns)
        except (OSError, ValueError):
            state = graph
        if state == self._read_from:
            return False
        if self._reading:
            self._reading.cancel()
        self.worker.stop()
        self._read_from, self.names = state, GraphNames()
        self._reading = asyncio.create_task(self._read(settings)) if graph else None
        return True

    async def _read(self, settings: EditorSettings) -> bool:
        try:
            self.names = await self.worker.run(read_names, settings)
        except GepassError as error:
            self._complain(error)
            return False
        return True

    async def trial(self, project: Project, path: Path) -> Trial | None:
        """None without a graph that can be read."""
        if self._reading is None or not await asyncio.shield(self._reading):
            return None
        await asyncio.sleep(_PAUSE)
        try:
            return await self.worker.run(try_rules, project, path)
        except GepassError as error:
            return Trial({}, list(error.diagnostics), f"no plan: {error.diagnostics[0].message}")
