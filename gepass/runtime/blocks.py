"""Turns the steps of a block into closures, once, and runs them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from operator import methodcaller

from gepass.engines.executable import Value
from gepass.lowering import steps
from gepass.lowering.failures import describe_kernel
from gepass.lowering.steps import Block, Buffer, Step
from gepass.runtime.appending import Appender
from gepass.runtime.containers import constant_value, map_arrays, read_only, size_of
from gepass.runtime.control import Malformed, run_control
from gepass.runtime.device_control import run_control_on_device
from gepass.runtime.frame import Cancelled, Events, Frame, Instruction
from gepass.runtime.launches import launcher
from gepass.runtime.sessions import Sessions
from gepass.runtime.streams import MAX_THREADS, run_streams
from gepass.runtime.transfers import copier
from gepass.support.diagnostics import LaunchError


class BlockRunner:
    """A block that can be entered, from any number of runs at once."""

    def __init__(self, block: Block, sessions: Sessions) -> None:
        self._block = block
        self._sessions = sessions
        self._inputs = list(enumerate(buffer.slot for buffer in block.inputs))
        self._outputs = [buffer.slot for buffer in block.outputs]
        self._folded = set(block.kept)
        self.strided = {
            buffer.tensor
            for step in block.main
            if isinstance(step, steps.Launch)
            for feed, output, _ in step.extensions
            for buffer in (step.feeds[feed], step.outputs[output])
        }
        self._main: list[Instruction] = []
        self._finish: list[Instruction] = []
        self._kept: list[tuple[int, Value]] | None = None

    def run(self, frame: Frame, inputs: Sequence[Value]) -> list[Value]:
        if frame.failures:
            raise Cancelled
        kept = self._kept
        if kept is None:
            kept = self.initialise(frame)
        values = frame.values
        for slot, value in kept:
            values[slot] = value
        for position, slot in self._inputs:
            values[slot] = inputs[position]
        for instruction in self._main:
            instruction(frame)
        outputs = [values[slot] for slot in self._outputs]
        for instruction in self._finish:
            instruction(frame)
        return outputs

    def deinitialise(self, frame: Frame) -> list[Exception]:
        """Run the DeInit of every depth, whatever fails, and return the failures."""
        self._kept, self._main = None, []
        failures = []
        for block in reversed(list(self._block.blocks())):
            # An Init that failed has not reached its own Unload.
            unloads = [step for step in block.init if isinstance(step, steps.Unload)]
            for instruction in self._instructions([*unloads, *block.deinit]):
                try:
                    instruction(frame)
                except Exception as error:
                    failures.append(error)
        return failures

    def initialise(self, frame: Frame) -> list[tuple[int, Value]]:
        """Run Init, unless that is done. Returns the values that it leaves for Main."""
        block = self._block
        with self._sessions.initialising:
            if self._kept is None:
                for instruction in self._instructions(block.init):
                    instruction(frame)
                kept = [(b.slot, map_arrays(read_only, frame.values[b.slot])) for b in block.kept]
                frame.free(slot for slot, _ in kept)  # They now belong to the plan.
                self._main = self._instructions(block.start) + self._streams(block.main)
                self._finish = self._instructions(block.finish)
                self._kept = kept
            return self._kept

    def _streams(self, main: Sequence[Step]) -> list[Instruction]:
        streams = sorted({step.stream for step in main})
        if len(streams) < 2:
            return self._instructions(main)
        queues: list[list[Step]] = [[] for _ in streams[:MAX_THREADS]]
        queue_of = {stream: queues[rank % MAX_THREADS] for rank, stream in enumerate(streams)}
        for step in main:
            queue_of[step.stream].append(step)
        sent = [step.event for step in main if isinstance(step, steps.Send)]
        threads = [self._instructions(queue) for queue in queues]

        def instruction(frame: Frame) -> None:
            frame.events[self._block.graph] = events = Events(sent)
            run_streams(threads, frame, events)

        return [instruction]

    def _instructions(self, part: Sequence[Step]) -> list[Instruction]:
        instructions: list[Instruction] = []
        for frees, run in groupby(part, lambda s: isinstance(s, steps.Free) and s.holders == 1):
            if frees:
                slots = [step.buffer.slot for step in run if isinstance(step, steps.Free)]
                instructions.append(methodcaller("free", slots))
            else:
                instructions += [each for step in run for each in self._translate(step)]
        return instructions

    def _translate(self, step: Step) -> list[Instruction]:
        sessions, graph = self._sessions, self._block.graph
        match step:
            case steps.Launch():
                selector, memory = (
                    sessions.selector(step),
                    sessions.memory(step.kernel.engine.memory),
                )
                launch = launcher(step, selector, memory, self.strided)
                return [
                    Appender(step, selector, memory.pool, launch) if step.extensions else launch
                ]
            case steps.Control():
                return [self._control(step)]
            case steps.Copy():
                source, target = (sessions.memory(b.memory) for b in (step.source, step.target))
                return [copier(step, source, target, once=step.target in self._folded)]
            case steps.Free():
                return [methodcaller("release", step.buffer.slot, step.holders)]
            case steps.Const():
                return [self._constant(step.buffer)]
            case steps.Send(event=event):
                return [lambda frame: frame.events[graph].send(event)]
            case steps.Recv(event=event):
                return [lambda frame: frame.events[graph].receive(event)]
            case steps.Unload():
                return [partial(lambda kernel, _: sessions.unload(kernel), k) for k in step.kernels]
            case steps.CreateSession(engine=engine):
                return [lambda _: sessions.create(engine)]
            case steps.DestroySession(engine=engine):
                return [lambda _: sessions.destroy(engine)]
        raise AssertionError(step)

    def _constant(self, buffer: Buffer) -> Instruction:
        upload, tensor = self._sessions.memory(buffer.memory).upload, buffer.tensor
        return lambda frame: frame.hold(
            [buffer.slot], [upload(constant_value(tensor), tensor)], [0]
        )

    def _control(self, step: steps.Control) -> Instruction:
        node = step.kernel.members[0]
        runners = {label: BlockRunner(body, self._sessions) for label, body in step.bodies.items()}
        memory = self._sessions.memory(step.kernel.engine.memory)
        run = run_control if memory.device is None else partial(run_control_on_device, memory)

        def instruction(frame: Frame) -> None:
            operands = [None if b is None else frame.values[b.slot] for b in step.operands]
            bodies = {label: partial(runner.run, frame) for label, runner in runners.items()}
            try:
                results = run(node, bodies, operands)
            except Malformed as error:
                raise LaunchError(f"{describe_kernel(step.kernel)} failed: {error}") from None
            for buffer, value in zip(step.outputs, results, strict=False):
                if buffer is not None:
                    frame.hold([buffer.slot], [value], [size_of(value)])

        return instruction
