"""Lowers each kernel to its steps, and each graph or body to a block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gepass.engines.registry import EngineRegistry
from gepass.ir import Graph, Kernel, Node, Plan, Tensor
from gepass.ir.plan import HOST_MEMORY
from gepass.lowering import steps
from gepass.lowering.failures import kernel_failure
from gepass.lowering.generators import CheckedGenerators, Generators
from gepass.lowering.graph import ExecutionGraph
from gepass.lowering.interleaving import interleave
from gepass.lowering.liveness import StepGroup, add_frees
from gepass.lowering.steps import Block, Buffer, Step
from gepass.partition.copies import Use, memory_reads
from gepass.targets import target_of


def lower(
    plan: Plan, registry: EngineRegistry, generators: Generators | None = None
) -> ExecutionGraph:
    """The execution graph of a plan. Nothing is compiled, and no weight is read."""
    return _Builder(plan, registry, generators or Generators()).build()


class _Builder:
    def __init__(self, plan: Plan, registry: EngineRegistry, generators: Generators) -> None:
        self._generators = CheckedGenerators(generators)
        self._plan = plan
        self._fixed_schedule = target_of(plan.graph).fixed_schedule
        specs = {kernel.engine: None for kernel in plan.kernels}
        self._engines = {spec: registry[spec] for spec in specs}
        self._buffers: dict[Tensor, dict[str, Buffer]] = {}
        self._slots = 0
        self._folded: set[Buffer] = set()
        self._kernels: defaultdict[Graph, list[Kernel]] = defaultdict(list)
        self._constants: defaultdict[Graph, dict[Buffer, None]] = defaultdict(dict)
        self._sends: defaultdict[Node, list[int]] = defaultdict(list)
        self._recvs: defaultdict[Node, list[int]] = defaultdict(list)

    def build(self) -> ExecutionGraph:
        plan = self._plan
        # Each tensor gets a buffer in each memory that reads it, before any is defined.
        for tensor, memory, use, _ in memory_reads(plan):
            buffer = self._buffer(tensor, memory)
            if use > buffer.use:
                buffer.use = use
            elif use is Use.NOTHING:
                buffer.returned = True
            if self._is_resident(tensor):
                self._constants[tensor.graph][buffer] = None
        for kernel in plan.kernels:
            self._kernels[kernel.graph].append(kernel)
        for number, event in enumerate(plan.events):
            # The return from a block waits for every stream, so an event to NetOutput adds nothing.
            if event.after.compute and event.before.compute:
                self._sends[event.after].append(number)
                self._recvs[event.before].append(number)
        root, _ = self._block(plan.graph, HOST_MEMORY)
        root.init[:0] = [steps.CreateSession(0, spec) for spec in self._engines]
        root.deinit += [steps.DestroySession(0, spec) for spec in reversed(self._engines)]
        return ExecutionGraph(root, self._slots, self._generators.calculate_size)

    def _is_resident(self, tensor: Tensor) -> bool:
        """Whether it is there before any run: a constant, or a GE variable."""
        if tensor.is_input:
            # Only the caller can override a default; a body's owner never does.
            return tensor.constant is not None and tensor.graph is not self._plan.graph
        return tensor.producer is None or not tensor.producer.compute

    def _buffer(self, tensor: Tensor, memory: str) -> Buffer:
        homes = self._buffers.get(tensor)
        if homes is None:
            homes = self._buffers[tensor] = {}
        buffer = homes.get(memory)
        if buffer is None:
            buffer = homes[memory] = Buffer(tensor, memory, self._slots)
            self._slots += 1
        return buffer

    def _block(self, graph: Graph, memory: str) -> tuple[Block, list[Buffer]]:
        """The block of a graph whose ports lie in `memory`, and the outer buffers that it reads."""
        block = Block(graph)
        block.inputs = [self._buffer(t, memory) for t in graph.inputs if not self._is_resident(t)]
        block.outputs = [self._buffer(tensor, memory) for tensor in graph.outputs]
        constants = list(self._constants[graph])
        self._folded.update(constants)
        init = [StepGroup(0, [steps.Const(0, buffer) for buffer in constants], writes=constants)]
        start = StepGroup(0)
        self._define(start, block.inputs)
        main, loaded = [], []
        for kernel in self._kernels[graph]:
            group = self._control(kernel) if kernel.runs_bodies else self._launch(kernel)
            if self._folds(kernel, group.reads):
                group.steps.append(steps.Unload(kernel.stream, [kernel]))
                self._folded.update(group.writes)
                init.append(group)
                # Its events stay, since they may also order the kernels around it.
                group = StepGroup(kernel.stream)
            elif not kernel.runs_bodies:
                loaded.append(kernel)
            if self._plan.events:
                self._add_events(group, kernel)
            main.append(group)

        returned = dict.fromkeys(block.outputs)
        read = {buffer: None for group in main for buffer in group.reads} | returned
        add_frees(init, outliving=read)
        add_frees([start, *main], outliving=returned)
        block.kept = [buffer for group in init for buffer in group.writes if buffer in read]
        block.init, block.start = _steps(init), start.steps
        block.main = interleave(main) if self._fixed_schedule else _steps(main)
        block.finish = [
            steps.Free(0, buffer)
            for buffer in returned
            if buffer.tensor.graph is graph and buffer not in self._folded
        ]
        block.deinit = [steps.Free(0, buffer) for buffer in block.kept]
        if loaded:
            block.deinit.append(steps.Unload(0, loaded))
        read |= {buffer: None for group in init for buffer in group.reads}
        return block, [buffer for buffer in read if buffer.tensor.graph is not graph]

    def _add_events(self, group: StepGroup, kernel: Kernel) -> None:
        before: list[Step] = []
        within: list[Step] = []
        after: list[Step] = []
        for node in kernel.members:
            inside = self._fixed_schedule and node is not kernel.members[0]
            for event in self._recvs.get(node, ()):
                (within if inside else before).append(steps.Recv(group.stream, event, inside))
            inside = self._fixed_schedule and node is not kernel.members[-1]
            for event in self._sends.get(node, ()):
                (within if inside else after).append(steps.Send(group.stream, event, inside))
        launch = [step for step in group.steps if not isinstance(step, steps.Copy)]
        copies = [step for step in group.steps if isinstance(step, steps.Copy)]
        group.steps = [*before, *launch, *within, *copies, *after]

    def _folds(self, kernel: Kernel, feeds: Sequence[Buffer]) -> bool:
        if self._fixed_schedule or kernel.runs_bodies or not self._folded.issuperset(feeds):
            return False
        try:
            return all(map(self._engines[kernel.engine].can_fold, kernel.nodes))
        except Exception as error:
            raise kernel_failure(kernel, "could not be lowered", error) from error

    def _launch(self, kernel: Kernel) -> StepGroup:
        stream, memory = kernel.stream, kernel.engine.memory
        # The members of an Ascend super kernel still hand their values on through memory.
        made = kernel.outputs
        if self._fixed_schedule:
            made = [t for node in kernel.members for t in node.outputs if t is not None]
        feeds = [self._buffer(tensor, memory) for tensor in kernel.feeds]
        outputs = [self._buffer(tensor, memory) for tensor in made]
        engine = self._engines[kernel.engine]
        allocation = self._generators.allocation(kernel, engine, made, always=self._fixed_schedule)
        extensions = tuple(
            each
            for each in engine.extensions(kernel)
            if self._is_host_port(feeds[each.feed]) and self._is_host_port(outputs[each.output])
        )
        launch = steps.Launch(stream, kernel, feeds, outputs, allocation, extensions)
        group = StepGroup(stream, [launch], feeds)
        self._define(group, outputs)
        return group

    def _is_host_port(self, buffer: Buffer) -> bool:
        """Whether it is an input or an output of the model, which only the host's launches read."""
        tensor = buffer.tensor
        return (
            tensor.graph.owner is None
            and tensor.is_input != tensor.is_output
            and list(self._buffers[tensor]) == [HOST_MEMORY]
            and not any(node.bodies for node in tensor.consumers)
        )

    def _control(self, kernel: Kernel) -> StepGroup:
        owner, memory = kernel.members[0], kernel.engine.memory
        bodies: dict[str, Block] = {}
        captures: dict[Buffer, None] = {}
        for label, body in owner.bodies.items():
            bodies[label], outer = self._block(body, memory)
            captures |= dict.fromkeys(outer)
        used = set(kernel.outputs)
        operands = [self._buffer(t, memory) if t else None for t in owner.operands]
        outputs = [self._buffer(t, memory) if t and t in used else None for t in owner.outputs]
        step = steps.Control(kernel.stream, kernel, operands, list(captures), outputs, bodies)
        group = StepGroup(kernel.stream, [step], [*filter(None, operands), *captures])
        self._define(group, list(filter(None, outputs)))
        return group

    def _define(self, group: StepGroup, buffers: Sequence[Buffer]) -> None:
        """Copies follow their source at once, so the events that order its readers order them."""
        for source in dict.fromkeys(buffers):
            for buffer in self._buffers[source.tensor].values():
                group.writes.append(buffer)
                if buffer is not source:
                    group.steps.append(steps.Copy(group.stream, source, buffer))


def _steps(groups: Iterable[StepGroup]) -> list[Step]:
    return [step for group in groups for step in group.steps]
