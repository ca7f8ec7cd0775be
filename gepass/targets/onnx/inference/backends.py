"""The back ends that infer the output types of one node: ONNX, and ONNX Runtime as a fallback."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, checker, numpy_helper, shape_inference

from gepass.ir import Node
from gepass.targets.onnx.inference.contents import Given
from gepass.targets.onnx.pieces import empty_model
from gepass.targets.onnx.source import model_source, node_source
from gepass.targets.onnx.types import (
    UNKNOWN,
    ValueType,
    parse_type,
    read_type,
    type_proto,
    value_info,
)
from gepass.targets.onnx.weights import stored_tensors

REFUSALS = (
    shape_inference.InferenceError,
    checker.ValidationError,
    ValueError,
    RuntimeError,
    IndexError,
)
_MAY_GIVE_SCALARS = ("Size", "SequenceLength", "OptionalHasElement", "DynamicQuantize", "Reduce")


def ask_schema(node: Node, given: Given) -> list[ValueType]:
    """Raises one of `REFUSALS` if the node does not go with these inputs."""
    proto, operation = node_source(node)
    assert operation.schema is not None
    source = model_source(node.graph)
    named = _by_name(node, given)
    found = shape_inference.infer_node_outputs(
        operation.schema,
        proto,
        {name: type_proto(value) for name, value in named.items()},
        {name: data for name, value in named.items() if (data := _data(name, value))},
        opset_imports=list(source.model.opset_import),
    )
    results = [read_type(found[name]) if name in found else UNKNOWN for name in proto.output]
    if not node.op.startswith(_MAY_GIVE_SCALARS) and any(v.shape is None for v in named.values()):
        # Some rules start an output's shape, and leave it empty on finding a rank unknown.
        results = [value._replace(shape=value.shape or None) for value in results]
    return results


def ask_onnx(node: Node, given: Given) -> list[ValueType]:
    """For ops that are defined by a function or have bodies."""
    try:
        inferred = shape_inference.infer_shapes(_alone(node, given), data_prop=True).graph
    except REFUSALS:
        return [UNKNOWN] * len(node.outputs)
    found = {info.name: read_type(info.type) for info in (*inferred.output, *inferred.value_info)}
    return [
        _with_known_symbols(found.get(t.name, UNKNOWN), given) if t else UNKNOWN
        for t in node.outputs
    ]


def runtime_outputs(node: Node, given: Given) -> list[Any]:
    """The outputs as ONNX Runtime describes them. Empty if it refuses the node."""
    import onnxruntime  # Slow to import, and most models never get here.
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = InferenceSession(
            _alone(node, given).SerializeToString(),
            options,
            ["CPUExecutionProvider"],
            enable_fallback=False,
        )
    except Exception:  # Its errors share no other base class.
        return []
    return list(session.get_outputs())


def ask_runtime(node: Node, given: Given) -> list[ValueType]:
    """For the ops that only ONNX Runtime has a schema of."""
    found = {}
    for position, output in enumerate(runtime_outputs(node, given)):
        # An empty shape also stands for an unknown rank. Sizes are only loosely stated for the
        # later outputs, such as attention caches.
        shape = tuple(dim if position == 0 else None for dim in output.shape) or None
        found[output.name] = _with_known_symbols(
            parse_type(output.type)._replace(shape=shape), given
        )
    return [found.get(tensor.name, UNKNOWN) if tensor else UNKNOWN for tensor in node.outputs]


def _with_known_symbols(value: ValueType, given: Given) -> ValueType:
    """Without the symbols that the back end made up, which it would use again for other sizes."""
    if value.shape is None:
        return value
    known = {dim for operand in given if operand for dim in operand.shape or ()}
    shape = tuple(dim if isinstance(dim, int) or dim in known else None for dim in value.shape)
    return value._replace(shape=shape)


def _by_name(node: Node, given: Given) -> dict[str, ValueType]:
    pairs = zip(node.inputs, given, strict=True)
    return {tensor.name: value for tensor, value in pairs if tensor and value}


def _data(name: str, value: ValueType) -> TensorProto | None:
    items = () if value.shape == (0,) and value.dtype in ("int64", "float32") else value.items
    if items is None or not all(isinstance(item, int | float) for item in items):
        return None
    return numpy_helper.from_array(np.array(items, value.dtype).reshape(value.shape), name)  # type: ignore[arg-type]


def _alone(node: Node, given: Given) -> ModelProto:
    source = model_source(node.graph)
    model = empty_model(source, [node_source(node).proto])
    source.weights.embed(stored_tensors(model))
    for name, value in _by_name(node, given).items():
        if data := _data(name, value):
            model.graph.initializer.append(data)
        else:
            model.graph.input.append(value_info(name, value))
    model.graph.output.extend(value_info(t.name, UNKNOWN) for t in node.outputs if t)
    return model
