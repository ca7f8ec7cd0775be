"""The simple form of a compiled kernel, and its adapter to `Executable`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from gepass.engines.executable import Binding, Executable, OnStop, Value
from gepass.engines.slices import launch_in_slices
from gepass.support.diagnostics import LaunchError, counted


class Task(ABC):
    """A kernel that allocates its own outputs. Any number of threads may launch it at once."""

    @abstractmethod
    def launch(self, feeds: Sequence[Value]) -> Sequence[Value]:
        """The values of `kernel.outputs` from those of `kernel.feeds`, which it leaves unchanged.

        An output may be a view of a feed, or of a constant that is flagged read-only. No later
        launch may overwrite it.
        """

    def launch_stoppably(self, feeds: Sequence[Value], on_stop: OnStop) -> Sequence[Value]:
        """`launch`, for a kernel that holds a Loop and so may never end.

        It may give `on_stop` a function that makes this launch fail soon, from any thread.
        """
        return self.launch(feeds)

    def load(self) -> None:  # noqa: B027
        """Called once, before the first launch."""

    def unload(self) -> None:  # noqa: B027
        """Called once, when it leaves the cache or the plan closes, and no launch is under way."""


class TaskAdapter(Executable):
    def __init__(self, task: Task, outputs: int, slice_axes: Sequence[int], threads: int) -> None:
        self._task = task
        self._outputs = outputs
        self._slice_axes = tuple(slice_axes) if threads > 1 else ()
        self._threads = threads
        task.load()

    def bind(self, feeds: Sequence[Value]) -> Binding:
        return Binding(self._launch)

    def unload(self) -> None:
        self._task.unload()

    def _launch(
        self, feeds: Sequence[Value], _: Sequence[Value], workspace: None, on_stop: OnStop | None
    ) -> Sequence[Value]:
        if on_stop is not None:
            outputs = self._task.launch_stoppably(feeds, on_stop)
        elif self._slice_axes:
            outputs = launch_in_slices(self._task.launch, feeds, self._slice_axes, self._threads)
        else:
            outputs = self._task.launch(feeds)
        if not isinstance(outputs, (list, tuple)) or len(outputs) != self._outputs:
            raise LaunchError(f"its task gave no list of {counted(self._outputs, 'value')}")
        return outputs
