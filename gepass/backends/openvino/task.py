"""A kernel as one compiled OpenVINO model."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto

from gepass.backends.openvino.library import cause, claim_process
from gepass.engines.executable import Value
from gepass.engines.tasks import Task
from gepass.ir import Kernel
from gepass.support.diagnostics import LaunchError
from gepass.targets.onnx.pieces import kernel_model
from gepass.targets.onnx.types import numpy_dtype

_converting = threading.Lock()
"""OpenVINO's binding gives up the GIL while it sets up a C++ static for its first array. A second
thread would wait for that static with the GIL held, and neither could go on."""


class OpenVinoTask(Task):
    def __init__(self, kernel: Kernel, compile_model: Callable[[ModelProto], Any]) -> None:
        claim_process()
        self._kernel = kernel
        self._dtypes = [numpy_dtype(str(tensor.dtype)) for tensor in kernel.outputs]
        self._idle: list[Any] = []
        """Requests that no launch is using. One request serves one launch at a time."""
        self._compiled = None
        if kernel.outputs:
            model = kernel_model(kernel)
            try:
                self._compiled = compile_model(model)
            except Exception as error:  # Its errors share no base class.
                raise self._failure(error, "compile") from None

    def launch(self, feeds: Sequence[Value]) -> Sequence[Value]:
        if self._compiled is None:
            return ()
        claim_process()
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._compiled.create_infer_request()
        try:
            with _converting:
                # On one thread, `infer` swallows an error and returns the previous launch's values.
                request.start_async(list(feeds))
            request.wait()
            with _converting:
                # These are views of buffers that the next launch overwrites.
                results = [tensor.data for tensor in request.output_tensors]
            outputs = [np.array(*pair) for pair in zip(results, self._dtypes, strict=True)]
        except Exception as error:
            raise self._failure(error, "run") from None
        self._idle.append(request)
        return outputs

    def _failure(self, error: Exception, verb: str) -> LaunchError:
        kernel, text = self._kernel, str(error)
        named = [
            node
            for node in kernel.nodes
            if any(
                f"'{name}'" in text for name in (node.name, *(t.name for t in node.outputs if t))
            )
        ]
        node = named[0] if named else kernel.nodes[0] if len(kernel.nodes) == 1 else None
        subject = f'node "{node.name}" ({node.op})' if node else f"kernel {kernel.name}"
        return LaunchError(f"{subject} failed to {verb} on {kernel.engine.name}: {cause(error)}")

    def unload(self) -> None:
        self._idle.clear()
        del self._compiled
