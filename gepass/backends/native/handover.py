"""The launches that `native` leaves to ONNX Runtime."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from gepass.backends.ort.fallback import Fallback
from gepass.engines.executable import Binding, LaunchFunction, OnStop, Value
from gepass.support.diagnostics import GepassError, LaunchError

DOUBT = "doubt"
"""The code of a fault that is no error to ONNX Runtime."""


def handed_over(fallback: Fallback, error: Exception) -> Binding:
    """For feeds that could not be bound. `error` stands if ONNX Runtime refuses them too."""
    # The error itself would keep a whole trace alive.
    problem = (
        error.diagnostics if isinstance(error, GepassError) else f"{type(error).__name__}: {error}"
    )

    def launch(feeds: Sequence[Value], *_: object) -> Sequence[Value]:
        results = fallback.launch(feeds)
        if results is None:
            raise LaunchError(problem)
        return results

    return Binding(launch)


@frozen
class Doubted:
    """A launch whose code reports the values on which it may differ from ONNX Runtime."""

    launch: LaunchFunction
    fallback: Fallback

    def __call__(
        self,
        feeds: Sequence[Value],
        outputs: Sequence[Value],
        workspace: Value,
        on_stop: OnStop | None,
    ) -> Sequence[Value]:
        try:
            return self.launch(feeds, outputs, workspace, on_stop)
        except LaunchError as error:
            if error.diagnostics[0].code != DOUBT:
                raise
            # Where it has no kernel for these types, there is nothing to differ from.
            for output, result in zip(outputs, self.fallback.launch(feeds) or outputs, strict=True):
                output[...] = result
            return outputs
