"""The buffers, steps and blocks of an execution graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from attrs import define, field

from gepass.engines.executable import Extensions
from gepass.ir import EngineSpec, Graph, Kernel, Tensor
from gepass.lowering.generators import Allocation
from gepass.partition.copies import Use


@define(eq=False, weakref_slot=False)
class Buffer:
    """One tensor in one memory."""

    tensor: Tensor
    memory: str
    slot: int
    """Its number in the execution graph, over all depths."""
    use: Use = Use.NOTHING
    returned: bool = False
    """Whether the model's caller gets it."""


@define(eq=False, weakref_slot=False)
class Step:
    stream: int


@define(eq=False)
class CreateSession(Step):
    engine: EngineSpec


@define(eq=False)
class DestroySession(Step):
    engine: EngineSpec


@define(eq=False)
class Const(Step):
    """Reads a constant that no engine holds: an output, or an operand of control flow."""

    buffer: Buffer


@define(eq=False, weakref_slot=False)
class Launch(Step):
    """Binds a kernel to its feeds' shapes, makes its outputs, and runs it."""

    kernel: Kernel
    feeds: Sequence[Buffer]
    outputs: Sequence[Buffer]
    allocation: Allocation | None
    """None if the engine's own runtime allocates the outputs."""
    extensions: Extensions = ()
    """The outputs that are appended to their feeds, if the caller keeps them."""


@define(eq=False)
class Unload(Step):
    kernels: Sequence[Kernel]


@define(eq=False, weakref_slot=False)
class Copy(Step):
    source: Buffer
    target: Buffer

    @property
    def shape_only(self) -> bool:
        return self.target.use is Use.SHAPE and not self.target.returned


@define(eq=False)
class Send(Step):
    event: int
    inside: bool = False
    """True if it happens in the middle of the GE super kernel that was just launched."""


@define(eq=False)
class Recv(Step):
    event: int
    inside: bool = False


@define(eq=False)
class Control(Step):
    """An If, Loop or Scan, or a GE node with subgraphs, that runs lowered bodies."""

    kernel: Kernel
    operands: Sequence[Buffer | None]
    captures: Sequence[Buffer]
    """The outer buffers that its bodies read, at any depth."""
    outputs: Sequence[Buffer | None]
    """One per output of the node; None for those that nothing reads."""
    bodies: Mapping[str, Block]


@define(eq=False, weakref_slot=False)
class Free(Step):
    """One stream is done with a buffer. The last of its `holders` to say so frees it."""

    buffer: Buffer
    holders: int = 1


@define(eq=False)
class Block:
    """A lowered graph or body.

    `init` runs once, when the block is first entered. Each entry then binds `inputs`, runs `start`,
    runs `main` with a thread per stream, takes `outputs`, and runs `finish`. Closing the plan runs
    `deinit`.
    """

    graph: Graph
    inputs: list[Buffer] = field(factory=list)
    outputs: list[Buffer] = field(factory=list)
    init: list[Step] = field(factory=list)
    kept: list[Buffer] = field(factory=list)
    """What `init` leaves for every entry."""
    start: list[Step] = field(factory=list)
    main: list[Step] = field(factory=list)
    """In an order that is valid on a single thread too."""
    finish: list[Step] = field(factory=list)
    deinit: list[Step] = field(factory=list)

    def blocks(self) -> Iterator[Block]:
        """This block and the bodies at every depth, each before the bodies that it holds."""
        yield self
        for step in self.main:
            if isinstance(step, Control):
                for body in step.bodies.values():
                    yield from body.blocks()
