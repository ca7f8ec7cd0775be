"""ONNX Runtime, for a launch that another engine cannot be trusted with, or fails."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from gepass.backends.ort.session import RefusedError, Session, session_options
from gepass.engines.executable import Value
from gepass.ir import Node, Tensor
from gepass.targets.onnx.pieces import extract_model
from gepass.targets.onnx.source import model_source


class Fallback:
    """Its session is made at the first launch that needs it."""

    def __init__(
        self,
        nodes: Sequence[Node],
        feeds: Sequence[Tensor],
        outputs: Sequence[Tensor],
        threads: int,
    ) -> None:
        self._nodes, self._feeds, self._outputs, self._threads = nodes, feeds, outputs, threads
        self._session: Session | None = None

    def launch(self, values: Sequence[Value]) -> Sequence[Value] | None:
        """None if ONNX Runtime refuses. There is then nothing for the engine to disagree with."""
        with suppress(RefusedError):
            session = self._session
            if session is None:
                session = self._session = Session(
                    extract_model(self._nodes, self._feeds, self._outputs, shapes=False),
                    model_source(self._nodes[0].graph).weights,
                    session_options(self._threads),
                )
            return session.run(dict(zip(session.inputs, values, strict=True)))
        return None

    def unload(self) -> None:
        """A later launch makes a new session."""
        self._session = None
