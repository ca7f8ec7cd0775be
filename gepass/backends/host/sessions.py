"""One node on ONNX Runtime, on the caller's thread."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cache
from weakref import WeakValueDictionary

from gepass.backends.host.task import Call
from gepass.backends.ort import DEFAULT_PROVIDER
from gepass.backends.ort.providers import registered_kernels
from gepass.backends.ort.session import RefusedError, Session, session_options
from gepass.ir import Node, Tensor
from gepass.targets.onnx.pieces import extract_model
from gepass.targets.onnx.source import model_source, node_source, signature
from gepass.targets.onnx.traits import is_random
from gepass.targets.onnx.wire import LARGE


class NodeSessions:
    """Nodes with the same op, attributes and types share a session, which is fed all operands."""

    def __init__(self) -> None:
        self._shared: WeakValueDictionary[Hashable, Session] = WeakValueDictionary()

    def call(self, node: Node) -> Call:
        operands = [tensor for tensor in dict.fromkeys(node.inputs) if tensor]
        if _can_share(node):
            key = signature(node), *map(node.inputs.index, node.inputs)  # Mul(x, x) has one feed.
            # Some ops are expanded, or checked, by their operands' ranks and values.
            with suppress(RefusedError):
                session = self._shared.get(key) or _open(node, operands, shapes=False)
                return _call(self._shared.setdefault(key, session), operands)
        feeds = [tensor for tensor in operands if not tensor.is_const]
        try:
            return _call(_open(node, feeds, shapes=True), feeds)
        except RefusedError:
            # Knowing more than it does of the uncut model, it may fault a branch that never runs.
            return _call(_open(node, feeds, shapes=False), feeds)


def _can_share(node: Node) -> bool:
    """A session packs its weights, and holds the state of a seeded generator.

    An op outside the standard may compute otherwise, or not at all, if its constants are fed.
    An op without a kernel runs as its function's body, which may need the shapes.
    """
    if (node.domain, node.op) not in _ops_with_kernels():
        return False
    has_weights = any(t and t.is_const and (t.bytes or 0) >= LARGE for t in node.inputs)
    return not (has_weights or is_random(node) or node_source(node).operation.schema is None)


@cache
def _ops_with_kernels() -> frozenset[tuple[str, str]]:
    return frozenset((k.domain, k.op_name) for k in registered_kernels(DEFAULT_PROVIDER))


def _open(node: Node, feeds: Sequence[Tensor], *, shapes: bool) -> Session:
    options = session_options(1, optimise=False)
    options.enable_cpu_mem_arena = False  # An arena each would add up their peaks.
    options.enable_mem_pattern = False
    outputs = [tensor for tensor in node.outputs if tensor]
    model = extract_model([node], feeds, outputs, shapes=shapes)
    return Session(model, model_source(node.graph).weights, options)


def _call(session: Session, feeds: Sequence[Tensor]) -> Call:
    names = session.inputs
    return Call(feeds, lambda *values: session.run(dict(zip(names, values, strict=True))))
