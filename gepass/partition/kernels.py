"""What forming kernels starts from and ends in, for both graph formats."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from attrs import define, field

from gepass.ir import EngineSpec, Kernel, Node, Origin, Plan, Scope, Tensor
from gepass.ir.graph import file_order


@define
class SplitRequests:
    """The nodes that rules keep from a kernel: those of `split` by side, and the constrained."""

    before: dict[Node, Origin] = field(factory=dict)
    after: dict[Node, Origin] = field(factory=dict)
    around: dict[Node, Origin] = field(factory=dict)
    """These have been taken out of their scopes already."""
    constrained: set[Node] = field(factory=set)
    """The nodes that `forbid` or `together` name. No other engine repeats one of them."""


def make_kernel(
    members: list[Node],
    engine: EngineSpec,
    stream: int,
    scope: Scope | None = None,
    *,
    runs_bodies: bool = False,
) -> Kernel:
    """A kernel of `members`, which lie in one graph, producers first. `adopt` names it."""
    graph = members[0].graph
    inside = set(members)
    inputs: dict[Tensor, None] = {}
    outputs: list[Tensor] = []
    nodes = members.copy()
    for node in members:
        for tensor in node.inputs:
            if tensor is not None and tensor.producer not in inside:
                inputs[tensor] = None
        for tensor in node.outputs:
            # A reader in a body is stood for by its owner, which is a consumer too.
            if tensor is not None and (
                tensor.is_output
                or any(c.graph is graph and c not in inside for c in tensor.consumers)
            ):
                outputs.append(tensor)
        if node.bodies and not runs_bodies:
            nodes += node.body
    nodes.sort(key=file_order)
    kernel = Kernel("", engine, graph, members, nodes, list(inputs), outputs, stream)
    kernel.runs_bodies = runs_bodies
    if scope is not None:
        kernel.scope, kernel.options = scope.name, scope.options
    return kernel


def set_outputs(kernels: Sequence[Kernel]) -> None:
    """Derive each one's outputs from the others' inputs, since a reader may repeat a producer."""
    needed = {t for kernel in kernels for t in kernel.inputs if t.graph is kernel.graph}
    for kernel in kernels:
        own = set(kernel.nodes)
        made = (t for node in kernel.members if node in own for t in node.outputs if t)
        kernel.outputs = [tensor for tensor in made if tensor.is_output or tensor in needed]


def adopt(plan: Plan, kernels: Iterable[Kernel]) -> None:
    """Make `kernels`, given in launch order, the plan's, and name each after its engine."""
    plan.kernels = list(kernels)
    plan.kernel_of = {node: kernel for kernel in plan.kernels for node in kernel.nodes}
    seen: Counter[str] = Counter()
    for kernel in plan.kernels:
        kernel.name = f"{kernel.engine.name}_{seen[kernel.engine.name]}"
        seen[kernel.engine.name] += 1


def constant_nodes(
    nodes: Iterable[Node], can_fold: Callable[[Node], bool] = lambda node: any(node.inputs)
) -> set[Node]:
    """Those that read only constants, directly or not. `nodes` has producers first."""
    found: set[Node] = set()
    for node in nodes:
        for tensor in node.inputs:
            if tensor and not tensor.is_const and tensor.producer not in found:
                break
        else:
            if can_fold(node):
                found.add(node)
    return found


def has_lowerable_bodies(node: Node) -> bool:
    """Whether gepass can run the node's bodies itself. If not, its engine must take them whole."""
    return node.domain == "" and node.op in ("If", "Loop", "Scan")
