"""What a caller's `SessionOptions` and `RunOptions` ask for.

Python can read few of their settings. The rest are either handed on unread, in a copy for each
kernel, or found by their effect on a probe model.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, TensorProto, TensorShapeProto, ValueInfoProto, helper
from onnxruntime.capi import _pybind_state

from gepass.backends.ort.arena import SHARED_ALLOCATORS
from gepass.backends.ort.session import SHRINKAGE, RefusedError, config_entry, session_options
from gepass.drop_in.errors import also, cannot_honour
from gepass.engines import MAX_THREADS
from gepass.support.diagnostics import InputError, LaunchError
from gepass.targets.onnx.source import ModelSource

_NO_SUCH_MODEL = "there is no one optimised model to write; `plan.save` writes the placement"
_REFUSED_ENTRIES = {
    "ep.context_enable": _NO_SUCH_MODEL,
    "session.disable_cpu_ep_fallback": "rules say that: `forbid n on ort, native, host`",
    "session.intra_op_thread_affinities": "each kernel has threads of its own; pin the process",
    "session.layer_assignment_settings": "rules place the nodes",
    "session.name_based_layer_assignment": "rules place the nodes",
    "session.resource_cuda_partitioning_settings": "rules place the nodes",
}
_DISABLED_OPTIMISERS = "optimization.disable_specified_optimizers"
_SENTINEL = 0x5EED


class CallerOptions:
    """A snapshot: as in stock, later changes to the caller's object have no effect."""

    def __init__(self, given: onnxruntime.SessionOptions | None, disabled: Iterable[str]) -> None:
        if not isinstance(given, onnxruntime.SessionOptions | None):
            message = f"`sess_options` must be a SessionOptions, not {given!r}"
            raise also(InputError(message), TypeError)
        given = given or onnxruntime.SessionOptions()
        _refuse_what_cannot_be_honoured(given)
        self.threads: int | None = min(given.intra_op_num_threads, MAX_THREADS) or None
        self.has_arena: bool = given.enable_cpu_mem_arena
        self._pools = given.intra_op_num_threads, given.inter_op_num_threads
        # A session hands out copies of its options. One that is only loaded starts no provider,
        # but it does start threads, so the one that is kept is told to have none.
        try:
            options = load_only(_probe_model([], ["probe"]), given).session_options
            options.intra_op_num_threads = options.inter_op_num_threads = 1
            if names := ";".join(disabled):
                options.add_session_config_entry(_DISABLED_OPTIMISERS, names)
            if not self.has_arena and config_entry(options, SHARED_ALLOCATORS) is None:
                # The pieces of a cut model would share an arena otherwise.
                options.add_session_config_entry(SHARED_ALLOCATORS, "0")
            self._holder = load_only(_probe_model([], ["probe"]), options)
        except Exception as error:
            raise cannot_honour("these `sess_options`", str(RefusedError(error))) from None

    def copy(self) -> onnxruntime.SessionOptions:
        options = self._holder.session_options
        options.intra_op_num_threads, options.inter_op_num_threads = self._pools
        return options

    def quiet_copy(self) -> onnxruntime.SessionOptions:
        """Without threads or a log, for a session that only answers questions."""
        options = self._holder.session_options
        options.log_severity_level = 4
        return options

    def apply_to(self, source: ModelSource) -> None:
        """Fixes the dimensions that are overridden, and refuses weights that are."""
        graph = source.model.graph
        weights = dict.fromkeys(weight.name for weight in graph.initializer)
        try:
            values = self._probe([], weights).run([*weights], {}, None) if weights else []
        except Exception:  # Its errors share no base class.
            values = [np.empty(0)]
        if any(value.tolist() != _SENTINEL for value in values):
            raise cannot_honour(
                "`add_initializer` or `add_external_initializers`",
                "put the weights in the model, or in files beside it",
            )
        inputs = [value for value in graph.input if any(map(_is_free, _dims(value)))]
        if not inputs:
            return
        stand_ins = [ValueInfoProto(name=f"x{n}", type=v.type) for n, v in enumerate(inputs)]
        for stand_in in stand_ins:
            stand_in.type.tensor_type.elem_type = TensorProto.FLOAT
        for value, argument in zip(inputs, self._probe(stand_ins, []).inputs_meta, strict=True):
            for dim, size in zip(_dims(value), argument.shape, strict=True):
                if _is_free(dim) and isinstance(size, int):
                    source.before_edit()
                    dim.dim_value = size

    def _probe(self, inputs: list[ValueInfoProto], weights: Iterable[str]) -> Any:
        probe = load_only(_probe_model(inputs, weights), self.quiet_copy())
        initialise(probe)
        return probe


def _dims(value: ValueInfoProto) -> Sequence[TensorShapeProto.Dimension]:
    return value.type.tensor_type.shape.dim


def _is_free(dim: TensorShapeProto.Dimension) -> bool:
    return not dim.HasField("dim_value")


def _refuse_what_cannot_be_honoured(options: onnxruntime.SessionOptions) -> None:
    if options.optimized_model_filepath:
        raise cannot_honour("`optimized_model_filepath`", _NO_SUCH_MODEL)
    if options.enable_profiling:
        raise cannot_honour("`enable_profiling`", "`gepass profile` times each kernel")
    if options.has_providers():
        raise cannot_honour("providers that are added to `sess_options`", "pass `providers`")
    for key, why in _REFUSED_ENTRIES.items():
        if config_entry(options, key) not in (None, "", "0"):
            raise cannot_honour(f"`{key}`", why)


def check_run_options(options: onnxruntime.RunOptions) -> None:
    """A LoRA adapter shows as an input that a model without any does not have."""
    if not isinstance(options, onnxruntime.RunOptions):
        raise also(InputError(f"`run_options` must be a RunOptions, not {options!r}"), TypeError)
    raise_if_terminated(options)
    try:
        idle_probe().run(["probe"], {}, options)
    except Exception as error:
        raise_if_terminated(options)
        why = f"it takes no adapters, and no entries about devices ({RefusedError(error)})"
        raise cannot_honour("these `run_options`", why) from None


def asks_to_shrink(options: onnxruntime.RunOptions) -> bool:
    """`check_run_options` has refused any arena but the CPU's."""
    try:
        return bool(options.get_run_config_entry(SHRINKAGE))
    except RuntimeError:
        return False


def raise_if_terminated(options: onnxruntime.RunOptions) -> None:
    if options.terminate:
        raise LaunchError(
            "the run was stopped: `terminate` is set in its `run_options`", code="stopped"
        )


@cache
def idle_probe() -> _pybind_state.InferenceSession:
    probe = load_only(_probe_model([], ["probe"]), session_options(1))
    initialise(probe)
    return probe


def load_only(
    model: ModelProto, options: onnxruntime.SessionOptions
) -> _pybind_state.InferenceSession:
    """A stock session that has checked the model and inferred its types, and cannot run yet."""
    return _pybind_state.InferenceSession(options, model.SerializeToString(), False, False)


def initialise(session: _pybind_state.InferenceSession) -> None:
    session.initialize_session(["CPUExecutionProvider"], [{}], set())


def _probe_model(inputs: list[ValueInfoProto], weights: Iterable[str]) -> ModelProto:
    """A model without nodes, whose outputs are its inputs and a sentinel for each weight."""
    sentinels = [helper.make_tensor(name, TensorProto.INT32, [], [_SENTINEL]) for name in weights]
    outputs = [helper.make_tensor_value_info(s.name, s.data_type, []) for s in sentinels]
    graph = helper.make_graph([], "probe", inputs, [*inputs, *outputs], sentinels)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
