"""The standard ONNX backend interface. `prepare` also takes the keywords of `gepass.compile`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict
from onnx.defs import onnx_opset_version

from gepass import api
from gepass.support.diagnostics import InputError, counted

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_COMPILE_KEYWORDS = (
    "rules",
    "params",
    "dims",
    "threads",
    "passes",
    "generators",
    "allow_libraries",
)


class PreparedModel(BackendRep):
    def __init__(self, plan: api.CompiledPlan) -> None:
        self.plan = plan
        self._names = [tensor.name for tensor in plan._plan.graph.outputs]
        self._outputs = namedtupledict("Outputs", self._names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict, one array, or a list in the graph's order."""
        results = self.plan.run(inputs if isinstance(inputs, Mapping) else self._by_name(inputs))
        return self._outputs(*(results[name] for name in self._names))

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        tensors = self.plan._plan.graph.inputs
        if len(values) > len(tensors):
            raise InputError(f"the model has {counted(len(tensors), 'input')}, not {len(values)}")
        if len(values) < len(tensors):
            # Inputs with a default take only what is left over.
            tensors = sorted(tensors, key=lambda tensor: tensor.constant is not None)
        return {tensor.name: value for tensor, value in zip(tensors, values, strict=False)}


class GepassBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Arrays come and go on the CPU, wherever the rules run the kernels."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise InputError(f'the device must be "CPU", not "{device}"')
        # Test runners pass keywords of their own to every backend.
        keywords = {name: kwargs[name] for name in _COMPILE_KEYWORDS if name in kwargs}
        return PreparedModel(api.compile(model, **keywords))

    @classmethod
    def run_model(
        cls, model: ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        prepared = cls.prepare(model, device, **kwargs)
        with prepared.plan:
            return prepared.run(inputs)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` holds an array, or a list of arrays, for each named input.

        `opset_version` defaults to the newest.
        """
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InputError(f"the node has {counted(len(names), 'input')}, not {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_declare(name, value) for name, value in inputs.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.get("opset_version", 1 if node.domain else onnx_opset_version())
        opsets = [helper.make_opsetid(node.domain, version)]
        model = helper.make_model(graph, opset_imports=opsets)
        model.ir_version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        return cls.run_model(model, inputs, device, **kwargs)


def _declare(name: str, value: Any) -> ValueInfoProto:
    is_sequence = isinstance(value, list) and any(isinstance(item, np.ndarray) for item in value)
    array = np.asarray(value[0] if is_sequence else value)
    is_text = array.dtype.kind in "OSU"
    element = TensorProto.STRING if is_text else helper.np_dtype_to_tensor_dtype(array.dtype)
    if is_sequence:
        return helper.make_tensor_sequence_value_info(name, element, None)
    return helper.make_tensor_value_info(name, element, array.shape)


is_compatible = GepassBackend.is_compatible
prepare = GepassBackend.prepare
run_model = GepassBackend.run_model
run_node = GepassBackend.run_node
supports_device = GepassBackend.supports_device
