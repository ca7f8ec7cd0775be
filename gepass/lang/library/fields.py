"""The fields of nodes, tensors and the rest. A new field is one more line in `FIELDS`."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from gepass.ir import EngineSpec, Graph, Kernel, Node, Tensor
from gepass.ir.phases import GROUPED, PLACED, Phase
from gepass.ir.traffic import typical_bytes
from gepass.lang import limits
from gepass.lang.library.context import Context
from gepass.lang.library.display import ABSENT
from gepass.lang.library.signatures import Signature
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
from gepass.targets import target_of

NODES, TENSORS = list_of(NODE), list_of(TENSOR)


def _field(type: Type, read: Callable[..., object], phase: Phase | None = None) -> Signature:
    return Signature((), type, read, phase)


def _stored(**types: Type) -> dict[str, Signature]:
    """Fields that the IR has under the same names."""
    return {
        name: Signature(
            (), type, lambda _, owner, get=attrgetter(name): get(owner), inline=f"{{0}}.{name}"
        )
        for name, type in types.items()
    }


def _ports(tensors: list[Tensor | None]) -> list[Any]:
    return [tensor or ABSENT for tensor in tensors] if None in tensors else tensors


def _paid(context: Context, items: list[Any]) -> list[Any]:
    context.spend(len(items))
    return items


def _original_names(context: Context, node: Node) -> list[str]:
    return _paid(context, target_of(node.graph).original_names(node))


def _engine(context: Context, node: Node) -> EngineSpec | None:
    context.dependencies.note(node)
    return context.plan.engine_of.get(node)


def _marks(context: Context, node: Node) -> list[str]:
    context.dependencies.note((node,))
    return [*context.plan.marks.get(node, ())]


def _scope(context: Context, node: Node) -> str | None:
    kernel = context.plan.kernel_of.get(node)
    return kernel.scope if kernel else None


def _kernel_seconds(context: Context, kernel: Kernel) -> float | None:
    times = [context.timings.seconds.get(node.name) for node in _paid(context, kernel.nodes)]
    return None if None in times else sum(filter(None, times), 0.0)


def _bytes_in(context: Context, kernel: Kernel) -> int | None:
    made = [t for t in kernel.inputs if t.producer and t.producer.compute]
    return _total_bytes(context, made)


def _bytes_out(context: Context, kernel: Kernel) -> int | None:
    own = set(_paid(context, kernel.nodes))
    read = [t for t in kernel.outputs if any(n.compute and n not in own for n in t.consumers)]
    return _total_bytes(context, read)


def _total_bytes(context: Context, tensors: list[Tensor]) -> int | None:
    sizes = [*map(typical_bytes, _paid(context, tensors))]
    return None if None in sizes else sum(filter(None, sizes))


def _shape(_: Context, tensor: Tensor) -> list[int | None] | None:
    if tensor.shape is None:
        return None
    return [dim if isinstance(dim, int) else None for dim in tensor.shape]


def _value(context: Context, tensor: Tensor) -> Any:
    elements = tensor.elements
    if tensor.constant is None or tensor.is_input:
        return None
    if elements is None or elements > limits.VALUE_ELEMENTS:
        return None
    context.spend(elements)
    array = tensor.constant.array()
    return None if array is None else as_data(array.tolist())


def _observed(end: int) -> Signature:
    def read(context: Context, tensor: Tensor) -> float | None:
        found = context.ranges(tensor) if context.ranges else None
        return None if found is None else found[end]

    return _field(FLOAT, read)


def as_data(value: Any) -> Any:
    """A value from a graph as the language holds it, or unknown if it has no type for it."""
    if type(value) in (int, float, str, bool):
        return value
    if isinstance(value, list | tuple):
        return [as_data(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, dict) else None


def _producer(_: Context, tensor: Tensor) -> Node | None:
    return tensor.producer if tensor.producer and tensor.producer.compute else None


def _consumers(context: Context, tensor: Tensor) -> list[Node]:
    return _paid(context, [node for node in tensor.consumers if node.compute])


def _outermost(_: Context, tensor: Tensor) -> Tensor:
    while tensor.outer:
        tensor = tensor.outer
    return tensor


def _nodes(context: Context, graph: Graph) -> list[Node]:
    return context.nodes if graph is context.plan.graph else _paid(context, graph.compute_nodes())


def _engines(context: Context, graph: Graph) -> list[EngineSpec]:
    usable = context.catalog.backends_for(context.engines.values(), graph)
    return sorted((each for each in usable if each.automatic), key=attrgetter("cost", "name"))


def _planned(name: str, item: Type, way_to_graph: str) -> Signature:
    """The items of one of the plan's lists that lie in a graph or its bodies."""
    graph_of = attrgetter(way_to_graph)

    def read(context: Context, graph: Graph) -> object:
        items = getattr(context.plan, name)
        if graph is context.plan.graph:
            return items
        graphs = set(graph.graphs())
        return [item for item in _paid(context, items) if graph_of(item) in graphs]

    return _field(list_of(item), read, GROUPED)


def _streams(context: Context, graph: Graph) -> list[int]:
    kernels = FIELDS[GRAPH]["kernels"].run(context, graph)
    return sorted({kernel.stream for kernel in _paid(context, kernels)})


FIELDS: dict[Type, dict[str, Signature]] = {
    NODE: {
        **_stored(name=STR, index=INT, op=STR, domain=STR, attrs=map_of(ANY), meta=map_of(STR)),
        **_stored(static=BOOL, graph=GRAPH, parent=NODE, module=STR),
        "opset": _field(INT, lambda _, node: node.version or None),
        "original_names": _field(list_of(STR), _original_names),
        "seconds": _field(FLOAT, lambda context, node: context.timings.seconds.get(node.name)),
        "wait_seconds": _field(FLOAT, lambda context, node: context.timings.waits.get(node.name)),
        "recorded_stream": _field(INT, lambda _, node: node.stream),
        "crossing_bytes": _field(INT, lambda context, n: context.crossing_bytes[n.graph][n]),
        "inputs": _field(TENSORS, lambda _, node: _ports(node.inputs)),
        "outputs": _field(TENSORS, lambda _, node: _ports(node.outputs)),
        "producers": _field(NODES, lambda context, node: _paid(context, context.producers[node])),
        "consumers": _field(NODES, lambda context, node: _paid(context, context.consumers[node])),
        "body": _field(NODES, lambda context, node: _paid(context, node.body)),
        "engine": _field(ENGINE, _engine, PLACED),
        "marks": _field(list_of(STR), _marks, PLACED),
        "stream": _field(INT, lambda context, n: context.plan.stream_of.get(n, n.stream), GROUPED),
        "scope": _field(STR, _scope, GROUPED),
        "kernel": _field(KERNEL, lambda context, node: context.plan.kernel_of.get(node), GROUPED),
    },
    TENSOR: {
        **_stored(name=STR, dtype=STR, format=STR, attrs=map_of(ANY), rank=INT, bytes=INT),
        **_stored(elements=INT, max_elements=INT, typical_elements=INT, static=BOOL),
        **_stored(is_const=BOOL, is_input=BOOL, is_output=BOOL, outer=TENSOR),
        "typical_bytes": _field(INT, lambda _, tensor: typical_bytes(tensor)),
        "shape": _field(list_of(INT), _shape),
        "value": _field(ANY, _value),
        "min": _observed(0),
        "max": _observed(1),
        "producer": _field(NODE, _producer),
        "consumers": _field(NODES, _consumers),
        "outermost": _field(TENSOR, _outermost),
    },
    KERNEL: {
        **_stored(name=STR, engine=ENGINE, scope=STR, stream=INT),
        **_stored(nodes=NODES, inputs=TENSORS, outputs=TENSORS),
        "seconds": _field(FLOAT, _kernel_seconds),
        "bytes_in": _field(INT, _bytes_in),
        "bytes_out": _field(INT, _bytes_out),
    },
    ENGINE: _stored(name=STR, backend=STR, cost=FLOAT, memory=STR),
    COPY: _stored(tensor=TENSOR, source=STR, target=STR),
    EVENT: _stored(after=NODE, before=NODE),
    GRAPH: {
        **_stored(name=STR, format=STR, static=BOOL, inputs=TENSORS, outputs=TENSORS),
        "nodes": _field(NODES, _nodes),
        "engines": _field(list_of(ENGINE), _engines),
        "kernels": _planned("kernels", KERNEL, "graph"),
        "copies": _planned("copies", COPY, "tensor.graph"),
        "events": _planned("events", EVENT, "before.graph"),
        "streams": _field(list_of(INT), _streams, GROUPED),
    },
}
