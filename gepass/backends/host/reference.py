"""One node on `onnx.reference`, for a form that ONNX Runtime has no kernel for."""

from __future__ import annotations

import numpy as np

from gepass.backends.host.task import Call
from gepass.engines.executable import Value
from gepass.ir import Node, Tensor
from gepass.targets.onnx.pieces import extract_model, with_weights
from gepass.targets.onnx.types import numpy_dtype


def reference_call(node: Node) -> Call:
    """Raises whatever the reference raises for a node that it lacks."""
    from onnx.reference import ReferenceEvaluator  # Slow to import, and seldom needed.

    outputs = [tensor for tensor in node.outputs if tensor]
    inputs = [tensor for tensor in dict.fromkeys(node.inputs) if tensor]
    model = with_weights(extract_model([node], inputs, outputs, shapes=True), node.graph)
    proto = model.graph.node[0]
    proto.domain = node.domain
    # It takes "" for a name like any other, and counts absent operands at the end as present.
    for names in (proto.input, proto.output):
        while names and not names[-1]:
            names.pop()
    evaluator = ReferenceEvaluator(model)

    def evaluate(*operands: Value) -> list[Value]:
        feeds = {t.name: _lent(value) for t, value in zip(inputs, operands, strict=True)}
        results = evaluator.run(None, feeds)
        return [_typed(tensor, value) for tensor, value in zip(outputs, results, strict=True)]

    return Call(inputs, evaluate)


def _lent(value: Value) -> Value:
    """So that an op which works in place fails, or harms only a copy."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return list(value) if isinstance(value, list) else value


def _typed(tensor: Tensor, value: Value) -> Value:
    """It often returns NumPy's promoted type, or a scalar."""
    if tensor.dtype is None or tensor.containers not in ((), ("sequence",)):
        return value
    dtype = numpy_dtype(tensor.dtype)
    if tensor.containers:
        return [np.asarray(item, dtype) for item in value]
    return np.asarray(value, dtype)
