"""The merged graph: a copy in which a `SuperKernel` node, which owns a subgraph, is each kernel."""

from __future__ import annotations

from collections import defaultdict

from attrs import evolve

from gepass.ir import Graph, Kernel, Node, Plan, Tensor
from gepass.support.collections import grouped, unique_name

SUPER_KERNEL = "SuperKernel"
SUBGRAPH = "subgraph"


def merge_kernels(plan: Plan, *, keep_order: bool = False) -> Graph:
    """Copy the plan's graph, with data and control edges rewired to the merged nodes.

    Copied nodes keep their names and indices. A `SuperKernel` is named after its kernel.
    """
    return _Merger(plan, keep_order).merge()


def _is_merged(kernel: Kernel) -> bool:
    return kernel.scope is not None or len(kernel.members) > 1


class _Merger:
    def __init__(self, plan: Plan, keep_order: bool) -> None:
        self._plan = plan
        self._keep_order = keep_order
        self._names = {node.name for graph in plan.graph.graphs() for node in graph.nodes}
        self._launches = grouped((kernel.graph, kernel) for kernel in plan.kernels)
        self._copy_of: dict[Node, Node] = {}
        self._merged_into: dict[Node, Node] = {}

    def merge(self) -> Graph:
        root = self._graph(self._plan.graph, None, {})
        controls: defaultdict[Node, dict[Node, None]] = defaultdict(dict)
        for node, copy in self._copy_of.items():
            holder = self._merged_into.get(node, copy)
            for source in node.control_inputs:
                source_holder = self._merged_into.get(source, self._copy_of[source])
                if source_holder is holder:
                    controls[copy][self._copy_of[source]] = None
                else:
                    controls[holder][source_holder] = None
        for node, sources in controls.items():
            node.control_inputs = list(sources)
        return root

    def _graph(self, graph: Graph, owner: Node | None, outer: dict[Tensor, Tensor]) -> Graph:
        copy = evolve(graph, nodes=[], owner=owner)
        tensors = outer.copy()
        copy.inputs = [_tensor(tensor, copy, tensors) for tensor in graph.inputs]
        for step in self._steps(graph):
            if isinstance(step, Kernel):
                self._super_kernel(step, copy, tensors)
            else:
                self._node(step, copy, tensors)
        copy.outputs = [_tensor(tensor, copy, tensors) for tensor in graph.outputs]
        for tensor, tensor_copy in zip(graph.inputs, copy.inputs, strict=True):
            if tensor.outer is not None:
                tensor_copy.outer = outer.get(tensor.outer)
        return copy

    def _steps(self, graph: Graph) -> list[Node | Kernel]:
        """The order of launch, or else the file's, with each kernel at its first member."""
        kernels = self._launches.get(graph, [])
        if kernels and not self._keep_order:
            return [kernel if _is_merged(kernel) else kernel.members[0] for kernel in kernels]
        merged = {node: k for k in kernels if _is_merged(k) for node in k.members}
        steps: dict[Node | Kernel, None] = {merged.get(node, node): None for node in graph.nodes}
        return list(steps)

    def _node(self, node: Node, graph: Graph, tensors: dict[Tensor, Tensor]) -> None:
        copy = self._copy_of[node] = evolve(node, graph=graph, control_inputs=())
        _connect(copy, tensors)
        if node.bodies:
            seen = {tensor: tensors[tensor] for tensor in node.inputs if tensor is not None}
            copy.bodies = {key: self._graph(body, copy, seen) for key, body in node.bodies.items()}

    def _super_kernel(self, kernel: Kernel, graph: Graph, tensors: dict[Tensor, Tensor]) -> None:
        name = unique_name(kernel.name, self._names)
        merged = Node(name, SUPER_KERNEL, graph, kernel.nodes[0].index, stream=kernel.stream)
        merged.inputs, merged.outputs = [*kernel.inputs], [*kernel.outputs]
        merged.attrs = {"kernel": kernel.name, "engine": kernel.engine.name, "scope": kernel.scope}
        _connect(merged, tensors)

        body = Graph(name, graph.format, owner=merged, static=graph.static)
        merged.bodies = {SUBGRAPH: body}
        inner: dict[Tensor, Tensor] = {}
        body.inputs = [_tensor(tensor, body, inner) for tensor in kernel.inputs]
        for port, feed in zip(body.inputs, merged.inputs, strict=True):
            port.is_input, port.is_output, port.constant, port.outer = True, False, None, feed
        for member in kernel.members:
            self._node(member, body, inner)
            self._merged_into[member] = merged
        body.outputs = [inner[tensor] for tensor in kernel.outputs]
        for tensor in body.outputs:
            tensor.is_output = True


def _tensor(tensor: Tensor, graph: Graph, copies: dict[Tensor, Tensor]) -> Tensor:
    if tensor not in copies:
        copies[tensor] = evolve(tensor, graph=graph, producer=None, consumers=[])
    return copies[tensor]


def _connect(node: Node, copies: dict[Tensor, Tensor]) -> None:
    """Add the node to its graph, and swap its tensors for their copies."""
    graph = node.graph
    graph.nodes.append(node)
    node.inputs = [None if t is None else _tensor(t, graph, copies) for t in node.inputs]
    node.outputs = [None if t is None else _tensor(t, graph, copies) for t in node.outputs]
    for tensor in dict.fromkeys(node.inputs):
        if tensor is not None:
            tensor.consumers.append(node)
    for tensor in node.outputs:
        if tensor is not None:
            tensor.producer = node
