"""Whether an execution graph is safe however its streams interleave.

It is walked once, with a vector clock per stream.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gepass.ir import Kernel, Plan, Tensor
from gepass.ir.plan import HOST_MEMORY
from gepass.lowering import ExecutionGraph, steps
from gepass.lowering.steps import Block, Buffer, Step
from gepass.targets import target_of


class _Moment(NamedTuple):
    position: int
    stream: int | None = None
    """None in the parts of a block that no other thread runs beside."""
    clock: Mapping[int | None, int] = {}
    """For each other stream, the position up to which it is known to have run."""

    def precedes(self, other: _Moment) -> bool:
        if self.stream is None or other.stream in (None, self.stream):
            return self.position < other.position
        return self.position <= other.clock.get(self.stream, -1)


def schedule_faults(plan: Plan, lowered: ExecutionGraph) -> Iterator[str]:
    launches: Counter[Kernel] = Counter()
    root = _Walk(lowered.root, HOST_MEMORY, launches)
    yield from root.faults()
    for buffer in root.outer:
        yield f"{_name(buffer)} is read, but never made"
    for kernel in plan.kernels:
        if launches[kernel] != 1:
            yield f"kernel {kernel.name} is launched {launches[kernel]} times"


class _Walk:
    def __init__(self, block: Block, memory: str, launches: Counter[Kernel]) -> None:
        self._block = block
        self._memory = memory
        self._launches = launches
        # A GE kernel waits and signals from inside, and its file need not order its edges.
        self._ordered = not target_of(block.graph).fixed_schedule
        self._writes: defaultdict[Buffer, list[_Moment]] = defaultdict(list)
        self._reads: list[tuple[Buffer, _Moment, str]] = []
        self._frees: defaultdict[Buffer, list[tuple[_Moment, int]]] = defaultdict(list)
        self._position = 0
        self.outer: dict[Buffer, None] = {}
        """What the block reads and does not make."""

    def faults(self) -> Iterator[str]:
        block = self._block
        yield from self._serial(block.init)
        once = set(self._writes)
        for buffer in block.inputs:
            self._writes[buffer].append(self._now())
        yield from self._serial(block.start)
        yield from self._parallel(block.main)
        yield from _mismatches("the return", block.outputs, block.graph.outputs, self._memory)
        self._reads += [(buffer, self._now(), "the return") for buffer in block.outputs]
        yield from self._serial(block.finish)
        last_entry = self._position
        yield from self._serial(block.deinit)
        kept = set(block.kept)
        for buffer, frees in self._frees.items():
            if (buffer in once and buffer in kept) != (frees[0][0].position > last_entry):
                yield f"{_name(buffer)} is freed in the wrong part: DeInit frees what Init keeps"
        yield from self._read_faults()
        yield from self._lifetime_faults()

    def _now(self) -> _Moment:
        self._position += 1
        return _Moment(self._position)

    def _serial(self, part: Sequence[Step]) -> Iterator[str]:
        for step in part:
            yield from self._visit(step, self._now())

    def _parallel(self, part: Sequence[Step]) -> Iterator[str]:
        clocks: defaultdict[int, Mapping[int | None, int]] = defaultdict(dict)
        sent: dict[int, _Moment] = {}
        for step in part:
            self._position += 1
            now = _Moment(self._position, step.stream, clocks[step.stream])
            if isinstance(step, steps.Send):
                sent[step.event] = now
            elif not isinstance(step, steps.Recv):
                yield from self._visit(step, now)
            elif (send := sent.get(step.event)) is not None:
                clock = {**now.clock}
                for stream, position in (*send.clock.items(), (send.stream, send.position)):
                    clock[stream] = max(position, clock.get(stream, -1))
                clocks[step.stream] = clock
            elif self._ordered:
                yield f"stream {step.stream} waits for event {step.event} before it is sent"

    def _visit(self, step: Step, now: _Moment) -> Iterator[str]:
        if isinstance(step, steps.Free):
            self._frees[step.buffer].append((now, step.holders))
        elif isinstance(step, steps.Launch):
            kernel, memory = step.kernel, step.kernel.engine.memory
            yield from self._launched(step, step.feeds, step.outputs, now)
            yield from _mismatches(f"kernel {kernel.name}", step.feeds, kernel.feeds, memory)
            if self._ordered:
                yield from _mismatches(
                    f"kernel {kernel.name}", step.outputs, kernel.outputs, memory
                )
        elif isinstance(step, steps.Control):
            kernel, memory = step.kernel, step.kernel.engine.memory
            reads = list(filter(None, step.operands))
            operands = list(filter(None, kernel.members[0].operands))
            yield from _mismatches(f"kernel {kernel.name}", reads, operands, memory)
            for body in step.bodies.values():
                walk = _Walk(body, memory, self._launches)
                yield from walk.faults()
                reads += walk.outer
            yield from self._launched(step, reads, list(filter(None, step.outputs)), now)
        elif isinstance(step, steps.Const):
            self._writes[step.buffer].append(now)
        elif isinstance(step, steps.Copy):
            source, target = step.source, step.target
            if source.tensor is not target.tensor or source.memory == target.memory:
                yield f"{_name(source)} is copied to {_name(target)}"
            if self._ordered:
                self._reads.append((source, now, "a copy"))
            self._writes[target].append(now)

    def _launched(
        self,
        step: steps.Launch | steps.Control,
        reads: Sequence[Buffer],
        writes: Sequence[Buffer],
        now: _Moment,
    ) -> Iterator[str]:
        kernel = step.kernel
        self._launches[kernel] += 1
        if step.stream != kernel.stream:
            yield f"kernel {kernel.name} of stream {kernel.stream} runs on stream {step.stream}"
        self._reads += [(buffer, now, f"kernel {kernel.name}") for buffer in reads]
        for buffer in writes:
            self._writes[buffer].append(now)

    def _read_faults(self) -> Iterator[str]:
        for buffer, moment, reader in self._reads:
            if buffer not in self._writes:
                self.outer[buffer] = None
                continue
            if self._ordered and not self._writes[buffer][0].precedes(moment):
                yield f"nothing makes {reader} wait until {_name(buffer)} is written"
            frees = self._frees.get(buffer)
            if frees and not any(moment.precedes(free) for free, _ in frees):
                yield f"{_name(buffer)} may be freed before {reader} has read it"

    def _lifetime_faults(self) -> Iterator[str]:
        for buffer, writes in self._writes.items():
            frees = self._frees.pop(buffer, [])
            if len(writes) > 1:
                yield f"{_name(buffer)} is written {len(writes)} times"
            if not frees or any(holders > len(frees) for _, holders in frees):
                yield f"{_name(buffer)} is never freed"
            elif any(holders < len(frees) for _, holders in frees):
                yield f"{_name(buffer)} is freed more than once"
            elif self._ordered and not any(writes[0].precedes(free) for free, _ in frees):
                yield f"{_name(buffer)} may be freed before it is written"
        for buffer in self._frees:
            yield f"{_name(buffer)} is freed by a block that does not make it"


def _mismatches(
    user: str, buffers: Sequence[Buffer], tensors: Sequence[Tensor], memory: str
) -> Iterator[str]:
    if [buffer.tensor for buffer in buffers] != list(tensors):
        yield f"{user} is wired to other tensors than its own"
    for buffer in buffers:
        if buffer.memory != memory:
            yield f"{user} works in memory {memory}, but is given {_name(buffer)}"


def _name(buffer: Buffer) -> str:
    return f'"{buffer.tensor.name}" in memory {buffer.memory}'
