"""A second plan, for inputs that stock ONNX Runtime takes and the declared shapes do not.

Shapes, and so kernels, are derived from the hint that dimensions of one name are equal. Each run
checks the hint. One that breaks it uses no kernel of that plan.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from gepass.driver import Compilation, compile_graph
from gepass.runtime import Executor
from gepass.runtime.inputs import BrokenHintError
from gepass.support.diagnostics import InputError, LaunchError, PlanError


class GuardFallback:
    """Made by the same rules, at the first run that needs it."""

    def __init__(self, first: Compilation) -> None:
        self._graph = first.plan.graph
        self._program, self._settings = first.interpreter.program, first.settings
        self._lock = threading.Lock()
        self._resources: ExitStack | None = ExitStack()
        self.executor: Executor | None = None

    def run(
        self, inputs: Mapping[str, Any], keep: Iterable[str], broken: BrokenHintError
    ) -> dict[str, Any]:
        try:
            return (self.executor or self._compile()).run(inputs, None, keep)
        except (LaunchError, PlanError) as error:
            # The sizes did have to agree, so the input is the likelier fault.
            note = f"run as it is, {error.diagnostics[0].message}"
            raise InputError(broken.diagnostics[0].message, notes=[note]) from error

    def close(self) -> None:
        with self._lock:
            resources, self._resources = self._resources, None
        if resources is not None:
            resources.close()

    def _compile(self) -> Executor:
        from gepass.targets.onnx.reader import read_loosely  # Planning a GE graph loads no ONNX.

        with self._lock:
            if self._resources is None:
                raise InputError("the plan is closed")
            if self.executor is None:
                with ExitStack() as made:
                    again = compile_graph(
                        lambda: read_loosely(self._graph), self._program, self._settings
                    )
                    made.callback(again.registry.close)
                    again.raise_errors()
                    self.executor = Executor(again.lowered, again.registry)
                    made.callback(self.executor.close)
                    self._resources = made.pop_all()
            return self.executor
