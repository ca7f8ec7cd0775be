"""Times a part of a plan by itself, on the values that the model really has there."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, partial

from attrs import define, field
from onnx import ValueInfoProto

from gepass.backends.ort.stock import StockSession
from gepass.engines.executable import Value
from gepass.ir import EngineSpec, Graph, Kernel, Node, Plan, Tensor
from gepass.ir.plan import HOST_MEMORY
from gepass.lowering import steps
from gepass.lowering.generators import CheckedGenerators, Generators
from gepass.measure import clock
from gepass.measure.tuning.contest import Cases, Entrant
from gepass.measure.tuning.store import Store
from gepass.partition.kernels import constant_nodes, make_kernel
from gepass.runtime.frame import Frame
from gepass.runtime.inputs import Inputs
from gepass.runtime.launches import launcher
from gepass.runtime.sessions import Sessions
from gepass.support.diagnostics import GepassError
from gepass.targets.onnx.pieces import weightless_model

_RUNS = 3
_SAMPLING_SECONDS = 0.01
_SMALL_CONSTANT = 8


def inner_values(graph: Graph, names: Iterable[str], cases: Cases) -> Cases:
    """For each case, the inputs and the named tensors, as stock ONNX Runtime computes them."""
    model, inputs = weightless_model(graph), Inputs(graph.inputs)
    input_names = [tensor.name for tensor in graph.inputs]
    wanted = set(names).difference(input_names, (output.name for output in model.graph.output))
    model.graph.output.extend(ValueInfoProto(name=name) for name in sorted(wanted))
    stock = StockSession(graph, weightless=model)
    return [
        dict(zip(input_names, inputs.bind(feeds, {}), strict=True)) | stock.run(feeds)
        for feeds in cases
    ]


def kernel_facts(kernel: Kernel, cases: Cases) -> object:
    """What its time depends on. Names and the values of weights are left out."""
    tensors = dict.fromkeys(tensor for node in kernel.members for tensor in node.tensors)
    number, outputs = {tensor: at for at, tensor in enumerate(tensors)}, set(kernel.outputs)
    spec = kernel.engine
    return [
        (spec.backend, spec.bins, dict(spec.options), dict(kernel.options)),
        [(n.domain, n.op, dict(n.attrs), [number[t] for t in n.tensors]) for n in kernel.members],
        [(n.domain, n.op) for member in kernel.members for n in member.body],
        [(t.dtype, t.is_const and t.shape, t in outputs) for t in tensors],
        [[_value_facts(values.get(t.name)) for t in kernel.feeds] for values in cases],
    ]


def _value_facts(value: Value) -> object:
    """A few integers are a shape or a count, which decides the work."""
    if not hasattr(value, "shape"):
        return None
    counts = value.dtype.kind in "iub" and value.size <= _SMALL_CONSTANT
    return value.shape, value.tolist() if counts else None


@define(slots=False)
class Pieces:
    """Parts of the kernels that the planner has formed, so pins, bans and tables hold in them."""

    entrant: Entrant

    @property
    def plan(self) -> Plan:
        return self.entrant.compilation.plan

    @cached_property
    def _constants(self) -> set[Node]:
        return constant_nodes(self.plan.graph.compute_nodes())

    @cached_property
    def _nodes(self) -> dict[str, Node]:
        return {node.name: node for node in self.plan.kernel_of}

    def engine_of(self, node: Node) -> str:
        return self.plan.engine_of[self._nodes[node.name]].name

    def within(self, nodes: Iterable[Node]) -> list[Kernel]:
        """The plan's kernels, cut down to `nodes`, which may be another plan's."""
        wanted = {self._nodes[node.name] for node in nodes} - self._constants
        kernels = {self.plan.kernel_of[node] for node in wanted}
        pieces = [self._piece(kernel, wanted) for kernel in self.plan.kernels if kernel in kernels]
        return [piece for piece in pieces if piece.outputs]

    def _piece(self, kernel: Kernel, wanted: Collection[Node]) -> Kernel:
        """It keeps the nodes that prepare its weights."""
        kept: set[Node] = set()
        for node in reversed(kernel.members):
            if node in wanted or (node in self._constants and not kept.isdisjoint(node.consumers)):
                kept.add(node)
        piece = make_kernel([node for node in kernel.members if node in kept], kernel.engine, 0)
        piece.name, piece.scope, piece.options = kernel.name, kernel.scope, kernel.options
        piece.outputs = [t for t in piece.outputs if t.producer not in self._constants]
        return piece


@define
class Timer:
    store: Store
    values: Cases
    deadline: clock.Deadline
    _failed: set[str] = field(factory=set)

    def seconds(self, pieces: Pieces, nodes: Sequence[Node]) -> float:
        """Of the kernels over `nodes` and of their copies, for all cases. Infinite if one fails."""
        kernels, total = pieces.within(nodes), 0.0
        for kernel in kernels:
            facts = kernel_facts(kernel, self.values)
            total += self._recall(facts, partial(self._launch, pieces.entrant, kernel))
        for tensor, spec in dict.fromkeys(_crossings(kernels)):
            shapes = [getattr(values[tensor.name], "shape", None) for values in self.values]
            facts = "copy", spec.backend, dict(spec.options), tensor.dtype, shapes
            total += self._recall(facts, partial(self._copy, pieces.entrant, tensor, spec.memory))
        return total

    def _recall(self, facts: object, measure: Callable[[], float]) -> float:
        if repr(facts) not in self._failed:
            self.deadline.check()
            try:
                return self.store.recall(facts, measure)
            except GepassError:
                self._failed.add(repr(facts))
        return math.inf

    def _launch(self, entrant: Entrant, kernel: Kernel) -> float:
        """Through the runtime's own launch, so that its fixed cost counts as the price of a cut."""
        sessions, spec = _sessions(entrant), kernel.engine
        memory, count = sessions.memory(spec.memory), len(kernel.feeds)
        tensors = [*kernel.feeds, *kernel.outputs]
        buffers = [steps.Buffer(tensor, spec.memory, slot) for slot, tensor in enumerate(tensors)]
        engine = entrant.compilation.registry[spec]
        allocation = CheckedGenerators(Generators()).allocation(kernel, engine, kernel.outputs)
        step = steps.Launch(0, kernel, buffers[:count], buffers[count:], allocation)
        selector, total = sessions.selector(step), 0.0
        try:
            launch = launcher(step, selector, memory)
            for values in self.values:
                frame = Frame(len(buffers), sessions.pool, set())
                frame.values[:count] = [memory.upload(values[t.name], t) for t in kernel.feeds]
                total += _typical(partial(launch, frame))
        finally:
            selector.unload()
        return total

    def _copy(self, entrant: Entrant, tensor: Tensor, name: str) -> float:
        """Half of the way there and back."""
        host, memory = map(_sessions(entrant).memory, (HOST_MEMORY, name))

        def round_trip(value: Value) -> None:
            host.copy_from(memory, memory.copy_from(host, value, tensor), tensor)

        return sum(_typical(partial(round_trip, each[tensor.name])) for each in self.values) / 2


def _sessions(entrant: Entrant) -> Sessions:
    entrant.executor.initialise()
    return entrant.executor.sessions


def _typical(work: Callable[[], object]) -> float:
    work()
    return statistics.median(clock.samples(work, _RUNS, _SAMPLING_SECONDS))


def _crossings(kernels: Sequence[Kernel]) -> Iterable[tuple[Tensor, EngineSpec]]:
    """What enters or leaves a device, if all that lies around the kernels is on the host."""
    memory = {node: kernel.engine.memory for kernel in kernels for node in kernel.nodes}
    for kernel in kernels:
        if (own := kernel.engine.memory) != HOST_MEMORY:
            for tensor in kernel.feeds:
                if not tensor.producer or memory.get(tensor.producer) != own:
                    yield tensor, kernel.engine
            for tensor in kernel.outputs:
                if tensor.is_output or any(memory.get(node) != own for node in tensor.consumers):
                    yield tensor, kernel.engine
