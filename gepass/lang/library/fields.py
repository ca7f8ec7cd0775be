"""The fields of nodes, tensors and the rest. A new field is one more line in `FIELDS`."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from gepass.ir import EngineSpec, Graph, Node, Tensor
from gepass.lang import limits
from gepass.lang.library.context import World
from gepass.lang.library.display import ABSENT
from gepass.lang.library.signatures import GROUPED, PLACED, Signature
from gepass.lang.library.types import (
    ANY,
    BOOL,
    COPY,
    ENGINE,
    EVENT,
    FLOAT,
    GRAPH,
    INT,
    KERNEL,
    NODE,
    STR,
    TENSOR,
    Type,
    list_of,
    map_of,
)

NODES, TENSORS = list_of(NODE), list_of(TENSOR)


def _field(type: Type, read: Callable[[World, Any], Any], phase: int | None = None) -> Signature:
    return Signature((), type, read, phase)


def _stored(**types: Type) -> dict[str, Signature]:
    """Fields that the IR has under the same names."""

    def reader(name: str) -> Callable[[World, Any], Any]:
        get = attrgetter(name)
        return lambda _, owner: get(owner)

    return {name: _field(type, reader(name)) for name, type in types.items()}


def _ports(tensors: list[Tensor | None]) -> list[Any]:
    return [tensor or ABSENT for tensor in tensors] if None in tensors else tensors


def _paid(world: World, items: list[Any]) -> list[Any]:
    world.spend(len(items))
    return items


def _engine(world: World, node: Node) -> EngineSpec | None:
    world.readings.note(node)
    return world.plan.engine_of.get(node)


def _marks(world: World, node: Node) -> list[str]:
    world.readings.note((node,))
    return list(world.plan.marks.get(node, ()))


def _scope(world: World, node: Node) -> str | None:
    kernel = world.plan.kernel_of.get(node)
    return kernel.scope if kernel else None


def _shape(_: World, tensor: Tensor) -> list[int | None] | None:
    if tensor.shape is None:
        return None
    return [dim if isinstance(dim, int) else None for dim in tensor.shape]


def _value(world: World, tensor: Tensor) -> Any:
    elements = tensor.elements
    if tensor.constant is None or tensor.is_input:
        return None
    if elements is None or elements > limits.VALUE_ELEMENTS:
        return None
    world.spend(elements)
    array = tensor.constant.array()
    return None if array is None else as_data(array.tolist())


def as_data(value: Any) -> Any:
    """A value from a graph as the language holds it, or unknown if it has no type for it."""
    if type(value) in (int, float, str, bool):
        return value
    if isinstance(value, list | tuple):
        return [as_data(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, dict) else None


def _producer(_: World, tensor: Tensor) -> Node | None:
    return tensor.producer if tensor.producer and tensor.producer.compute else None


def _consumers(world: World, tensor: Tensor) -> list[Node]:
    return _paid(world, [node for node in tensor.consumers if node.compute])


def _outermost(_: World, tensor: Tensor) -> Tensor:
    while tensor.outer:
        tensor = tensor.outer
    return tensor


def _nodes(world: World, graph: Graph) -> list[Node]:
    return world.nodes if graph is world.plan.graph else _paid(world, graph.compute_nodes())


def _within(
    world: World, graph: Graph, items: list[Any], graph_of: Callable[[Any], Graph]
) -> list[Any]:
    if graph is world.plan.graph:
        return items
    graphs = set(graph.graphs())
    return [item for item in _paid(world, items) if graph_of(item) in graphs]


def _kernels(world: World, graph: Graph) -> list[Any]:
    return _within(world, graph, world.plan.kernels, attrgetter("graph"))


def _copies(world: World, graph: Graph) -> list[Any]:
    return _within(world, graph, world.plan.copies, attrgetter("tensor.graph"))


def _events(world: World, graph: Graph) -> list[Any]:
    return _within(world, graph, world.plan.events, attrgetter("before.graph"))


def _streams(world: World, graph: Graph) -> list[int]:
    return sorted({kernel.stream for kernel in _paid(world, _kernels(world, graph))})


FIELDS: dict[Type, dict[str, Signature]] = {
    NODE: {
        **_stored(name=STR, index=INT, op=STR, domain=STR, attrs=map_of(ANY), meta=map_of(STR)),
        **_stored(static=BOOL, graph=GRAPH, parent=NODE),
        "inputs": _field(TENSORS, lambda _, node: _ports(node.inputs)),
        "outputs": _field(TENSORS, lambda _, node: _ports(node.outputs)),
        "producers": _field(NODES, lambda world, node: _paid(world, node.producers)),
        "consumers": _field(NODES, lambda world, node: _paid(world, node.consumers)),
        "body": _field(NODES, lambda world, node: _paid(world, node.body)),
        "engine": _field(ENGINE, _engine, PLACED),
        "marks": _field(list_of(STR), _marks, PLACED),
        "stream": _field(INT, lambda world, n: world.plan.stream_of.get(n, n.stream), GROUPED),
        "scope": _field(STR, _scope, GROUPED),
        "kernel": _field(KERNEL, lambda world, node: world.plan.kernel_of.get(node), GROUPED),
    },
    TENSOR: {
        **_stored(name=STR, dtype=STR, format=STR, attrs=map_of(ANY), rank=INT, bytes=INT),
        **_stored(elements=INT, max_elements=INT, typical_elements=INT, static=BOOL),
        **_stored(is_const=BOOL, is_input=BOOL, is_output=BOOL, outer=TENSOR),
        "shape": _field(list_of(INT), _shape),
        "value": _field(ANY, _value),
        "producer": _field(NODE, _producer),
        "consumers": _field(NODES, _consumers),
        "outermost": _field(TENSOR, _outermost),
    },
    KERNEL: {
        **_stored(name=STR, engine=ENGINE, scope=STR, stream=INT),
        **_stored(nodes=NODES, inputs=TENSORS, outputs=TENSORS),
    },
    ENGINE: _stored(name=STR, backend=STR, cost=FLOAT, memory=STR),
    COPY: _stored(tensor=TENSOR, source=STR, target=STR),
    EVENT: _stored(after=NODE, before=NODE),
    GRAPH: {
        **_stored(name=STR, format=STR, static=BOOL, inputs=TENSORS, outputs=TENSORS),
        "nodes": _field(NODES, _nodes),
        "kernels": _field(list_of(KERNEL), _kernels, GROUPED),
        "copies": _field(list_of(COPY), _copies, GROUPED),
        "events": _field(list_of(EVENT), _events, GROUPED),
        "streams": _field(list_of(INT), _streams, GROUPED),
    },
}
