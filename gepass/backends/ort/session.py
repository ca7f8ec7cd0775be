"""An ONNX Runtime session over a model without weights, and what its errors say."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, TensorProto
from onnxruntime.capi._pybind_state import SessionIOBinding

from gepass.backends.ort.cache_keys import keyed_by_content
from gepass.backends.ort.conversion import FOREIGN_DTYPES, to_ort_value, widen_outputs
from gepass.backends.ort.messages import plain_message
from gepass.backends.ort.providers import CPU, Provider
from gepass.engines.executable import Value, shared_output
from gepass.targets.onnx.providers import EXACT_SUMS, UNFUSED_UNITS
from gepass.targets.onnx.weights import Weights, stored_tensors
from gepass.targets.onnx.wire import LARGE, refer

SHRINKAGE = "memory.enable_memory_arena_shrinkage"
WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
SHRINK_OWN_ARENA = ContextVar("SHRINK_OWN_ARENA", default=False)
"""While it is set, a session with an arena of its own shrinks it at the end of each run."""
_ONLY_FATAL = 4
_NEVER_BORROWED = {TensorProto.INT32, TensorProto.INT64, *FOREIGN_DTYPES}
"""Its shape inference may read indices of any size, and cannot read a borrowed buffer."""
_ALIASES_SEQUENCES = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 30)
"""An output sequence's items then point into the input sequence's, without keeping them alive."""
_NOT_PLAIN = {TensorProto.UNDEFINED, TensorProto.STRING, *FOREIGN_DTYPES}


class RefusedError(Exception):
    """ONNX Runtime would not load or run a model. Its own errors share no base class."""

    def __init__(self, error: Exception | str) -> None:
        text = str(error)
        named = re.findall(r"Name:'(.*?)' Status Message|Node \((.*?)\) Op \(", text)
        self.nodes = [running or loading for running, loading in named]
        """The names that it gave, outermost first."""
        self.unimplemented = "NOT_IMPLEMENTED" in text
        self.unknown_op = "is not a registered function/op" in text or "No Op registered" in text
        super().__init__(plain_message(text))


def session_options(
    threads: int | None,
    *,
    optimise: bool = True,
    custom_ops: Iterable[str] = (),
    base: onnxruntime.SessionOptions | None = None,
) -> onnxruntime.SessionOptions:
    """`custom_ops` are the paths of libraries. `base` is changed, and returned."""
    options = base or onnxruntime.SessionOptions()
    for library in custom_ops:
        options.register_custom_ops_library(library)
    if options.log_severity_level < 0 or not optimise:
        options.log_severity_level = _ONLY_FATAL  # Errors are reported as exceptions too.
    options.intra_op_num_threads = threads or 0
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def config_entry(options: onnxruntime.SessionOptions, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None


class Session:
    """Takes the model over, and keeps nothing of it."""

    def __init__(
        self,
        weightless: ModelProto,
        weights: Weights,
        options: onnxruntime.SessionOptions,
        provider: Provider = CPU,
        *,
        file: Path | None = None,
        widen: bool = True,
    ) -> None:
        """`file` holds the same model, and is loaded in its place where that is possible.

        A session that will never run need not `widen` its outputs.
        """
        graph = weightless.graph
        self.inputs = [value.name for value in graph.input]
        self._foreign = [
            value.name
            for value in graph.input
            if value.type.tensor_type.elem_type in FOREIGN_DTYPES
        ]
        self.has_plain_ports = all(
            port.type.tensor_type.elem_type not in _NOT_PLAIN
            for port in (*graph.input, *graph.output)
        )
        """Whether all its inputs and outputs are tensors of NumPy's own numbers."""
        self._caches = [
            name
            for node in graph.node
            if node.op_type == "GroupQueryAttention"
            for name in node.input[3:5]
        ]
        self._narrow = widen_outputs(weightless) if widen else {}
        self.outputs = [value.name for value in graph.output]
        provider = keyed_by_content(weightless, weights, provider)
        use_file = file is not None and not self._narrow
        borrowed = [] if use_file else _resolve_weights(weightless, weights, options)
        try:
            model = file if file and use_file else weightless.SerializeToString()
            self.native = _open(provider, model, options)
        except Exception as error:
            raise RefusedError(error) from None
        del borrowed  # It has made its own copies by now.
        self._run = self.native.run
        self._has_arena = options.enable_cpu_mem_arena

    def run(
        self, feeds: dict[str, Value], options: onnxruntime.RunOptions | None = None
    ) -> list[Value]:
        for name in self._foreign:
            if name in feeds:
                feeds[name] = to_ort_value(feeds[name])
        if self._has_arena and SHRINK_OWN_ARENA.get():
            options = options or onnxruntime.RunOptions()
            options.add_run_config_entry(SHRINKAGE, "cpu:0")
        try:
            run = self._run_in_place if self._shares_memory(feeds) else self._run
            results: list[Value] = run(self.outputs, feeds, options)
        except Exception as error:
            raise RefusedError(error) from None
        if _ALIASES_SEQUENCES and not self.has_plain_ports:
            results = [copy.deepcopy(r) if isinstance(r, list) else r for r in results]
        if self._narrow:
            for position, dtype in self._narrow.items():
                results[position] = results[position].astype(dtype)
        return results

    def _shares_memory(self, feeds: dict[str, Value]) -> bool:
        is_plain = bool(self._caches) and self.has_plain_ports and not self._narrow
        return (
            is_plain
            and all(type(feed) is np.ndarray for feed in feeds.values())
            and any(shared_output(feeds.get(name)) for name in self._caches)
        )

    def _run_in_place(
        self, outputs: list[str], feeds: dict[str, Value], options: onnxruntime.RunOptions | None
    ) -> list[Value]:
        binding = SessionIOBinding(self.native)
        values = {name: to_ort_value(np.require(x, None, ["C", "A"])) for name, x in feeds.items()}
        shared = {shared_output(feeds.get(name)): name for name in self._caches}
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value._ortvalue)
        for name in outputs:
            if name in shared:
                binding.bind_ortvalue_output(name, values[shared[name]]._ortvalue)
            else:
                binding.bind_output(name, onnxruntime.OrtDevice.make("cpu", 0)._get_c_device())
        self.native.run_with_iobinding(binding, options)
        made = binding.get_outputs()
        return [
            feeds[shared[name]] if name in shared else made[at].numpy().copy()
            for at, name in enumerate(outputs)
        ]


def _open(provider: Provider, model: Path | bytes, options: onnxruntime.SessionOptions) -> Any:
    try:
        return provider.open(model, options)
    except Exception as error:
        if "replace the existing tensor" not in str(error) or not config_entry(options, EXACT_SUMS):
            raise
    # It cannot make a weight unsigned that has two readers. Units that are not fused are exact too.
    options.add_session_config_entry(UNFUSED_UNITS, "1")
    return provider.open(model, options)


def _resolve_weights(
    weightless: ModelProto, weights: Weights, options: onnxruntime.SessionOptions
) -> list[Any]:
    """Resolves the references to weights. The result must live until the session is made."""
    borrowed = {}
    for tensor in weightless.graph.initializer:
        extent = weights.locate(tensor)
        # A borrowed array spares the three copies that serialising it would make.
        if extent and extent.embedded and tensor.data_type not in _NEVER_BORROWED:
            borrowed[tensor.name] = to_ort_value(weights.array(tensor))
            tensor.ClearField("data_location")
    external = []
    for tensor in stored_tensors(weightless):
        extent = weights.locate(tensor)
        # Its shape inference cannot read external data, so small tensors go into the model.
        if extent and (extent.embedded or extent.length < LARGE):
            weights.embed([tensor])
        elif extent:
            external.append((tensor, extent))
    for tensor in weightless.graph.initializer:
        if tensor.name in borrowed:
            refer(tensor, "borrowed", 0, 0)
    if borrowed:
        options.add_external_initializers(list(borrowed), list(borrowed.values()))
    if external:
        paths = {store: store.unchanged_path() for store in {e.store for _, e in external}}
        folder = os.path.commonpath([path.parent for path in paths.values()])
        for tensor, extent in external:
            location = os.path.relpath(paths[extent.store], folder)
            refer(tensor, location, extent.offset, extent.length)
        options.add_session_config_entry(WEIGHTS_FOLDER, folder)
    return list(borrowed.values())
