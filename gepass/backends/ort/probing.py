"""Asks a provider other than the CPU's whether it takes some nodes.

It is shown what a kernel would show it. CoreML and XNNPACK take a convolution only if its weight is
constant, and most providers take only some ranks and sizes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from gepass.backends.ort import DEFAULT_PROVIDER
from gepass.backends.ort.precision import qnn_backend
from gepass.backends.ort.session import RefusedError, Session
from gepass.backends.ort.settings import Settings
from gepass.ir import Node, Tensor
from gepass.ir.quantised import DEQUANTISE, QUANTISE, quantised_units
from gepass.targets.onnx.pieces import extract_model
from gepass.targets.onnx.source import model_source, signature
from gepass.targets.onnx.traits import is_random
from gepass.targets.onnx.types import without_symbols

LEFT_TO_THE_CPU = "fallback to CPU EP has been explicitly disabled"
"""In ONNX Runtime's message when a provider does not take every node."""
_UNIT_DEPTH = 3
"""From a QuantizeLinear, past a clamp and the op, to a DequantizeLinear."""
_FOLDED_DEPTH = 4
_PARAMETER_ELEMENTS = 16
"""A constant up to this size may be axes, pads or scales, whose values decide support."""


def question(nodes: Sequence[Node]) -> Hashable:
    """Equal for two lists of nodes that a provider cannot tell apart, but by their weights."""
    return tuple(
        (signature(node), *(t and _seen(t, node) for t in node.inputs + node.outputs))
        for node in nodes
    )


def _seen(tensor: Tensor, node: Node) -> Hashable:
    shape = without_symbols(tensor).shape
    if tensor.constant is None or not tensor.is_const:
        return shape
    is_parameter = (tensor.elements or 0) <= _PARAMETER_ELEMENTS and tensor.dtype != "string"
    # Each conversion has a scale of its own, and a session for each would take minutes.
    valued = is_parameter and node.op not in (QUANTISE, DEQUANTISE)
    return shape, np.asarray(tensor.constant.array()).tobytes() if valued else "constant"


def contexts_of(node: Node) -> Iterator[list[Node]]:
    """The node with others, producers first, among which it may be taken though refused alone.

    An NPU takes an op between its conversions, and a weight may be constant only once folded.
    """
    upstream = [node]
    for _ in range(_UNIT_DEPTH):
        upstream = list({p: None for n in upstream for p in (n, *n.producers)})
    units = ([*unit.before, unit.op, *unit.after] for unit in quantised_units(upstream))
    yield from (unit for unit in units if node in unit)
    operands = [_folded_from(tensor, _FOLDED_DEPTH) for tensor in node.inputs if tensor]
    if None in operands and any(operands):  # With no other operand, it would be folded itself.
        yield [*dict.fromkeys(maker for makers in operands for maker in makers or ()), node]


def _folded_from(tensor: Tensor, depth: int) -> list[Node] | None:
    """The nodes that make it from constants alone, or None if they do not."""
    maker = tensor.producer
    if tensor.is_const:
        return []
    if maker is None or not depth or maker.bodies or is_random(maker):
        return None
    operands = [_folded_from(operand, depth - 1) for operand in maker.inputs if operand]
    return None if None in operands else [*(n for each in operands for n in each or ()), maker]


def require_taken(nodes: Sequence[Node], settings: Settings) -> None:
    """Raises a `RefusedError` unless the provider takes them all."""
    provider = settings.provider
    if provider.family == "QNN" and "cpu" in qnn_backend(provider.options):
        # That back end takes nothing from a session that may not fall back to the CPU.
        _require_assigned(nodes, settings)
        return
    try:
        _open(nodes, settings, "session.disable_cpu_ep_fallback")
    except RefusedError:
        if provider.family != "Xnnpack":
            raise
        _require_assigned(nodes, settings)  # It leaves its changes of layout to the CPU.


def _require_assigned(nodes: Sequence[Node], settings: Settings) -> None:
    session = _open(nodes, settings, "session.record_ep_graph_assignment_info")
    if left_to_cpu(session, nodes):
        raise RefusedError(LEFT_TO_THE_CPU)


def left_to_cpu(session: Session, nodes: Sequence[Node]) -> list[tuple[str, str]]:
    """Names and ops, if it recorded them, without the changes of layout that it added itself."""
    names = {node.name for node in nodes}
    return [
        (node.name, node.op_type)
        for part in session.native.get_provider_graph_assignment_info()
        if part.ep_name == DEFAULT_PROVIDER
        for node in part.get_nodes()
        if node.name in names or node.op_type != "Transpose"
    ]


def _open(nodes: Sequence[Node], settings: Settings, switch: str) -> Session:
    made = {tensor for node in nodes for tensor in node.outputs}
    read = {tensor: None for node in nodes for tensor in node.inputs if tensor}
    inputs = [tensor for tensor in read if tensor not in made and not tensor.is_const]
    outputs = [t for node in nodes for t in node.outputs if t and t not in read]
    weights = model_source(nodes[0].graph).weights

    def attempt(shapes: bool) -> Session:
        options = settings.options(1, optimise=len(nodes) > 1, alone=True)
        options.add_session_config_entry(switch, "1")
        model = extract_model(nodes, inputs, outputs, shapes=shapes)
        return Session(model, weights, options, settings.provider, widen=False)

    try:
        return attempt(shapes=True)
    except RefusedError as refusal:
        if "ShapeInferenceError" not in str(refusal):
            raise
        return attempt(shapes=False)  # As its kernel would be: it may be in a branch never taken.
