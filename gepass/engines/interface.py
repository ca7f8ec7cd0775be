"""What gepass asks of an engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from attrs import field, frozen

from gepass.engines.devices import Device
from gepass.engines.executable import Bin, Executable, Extensions, ShapeFunction, Value
from gepass.engines.tasks import Task
from gepass.ir import EngineSpec, Kernel, Node
from gepass.ir.reasons import Kind, Reason, as_reason
from gepass.support.diagnostics import Diagnostic

Stages = list[tuple[list[Node], float]]
"""What a kernel does, in order: the nodes that it computes in one go, and the seconds."""


@frozen
class OpInfo:
    """An op that an engine runs, with the types and formats it takes. Empty means any."""

    op: str
    dtypes: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()
    domain: str = ""


@frozen
class Support:
    """An engine's answer about a node. It is true if the answer is yes."""

    supported: bool
    reason: Reason = field(default=Reason(""), converter=as_reason)
    """Why not, as a clause: `it takes no float16`."""
    static_only: bool = False
    """The node must be compiled for exact shapes."""
    checked: bool = True
    """False if the engine has no op table, and is taken at its word."""

    def __bool__(self) -> bool:
        return self.supported


class AcceptedLoss(Support):
    """A no about precision that comes with the device: it keeps its nodes, with a warning."""


YES = Support(True)


def no(reason: str, kind: Kind | None = None) -> Support:
    return Support(False, Reason(reason, kind) if kind else reason)


class Engine(ABC):
    """A kernel info store. A plug-in needs only `ops`, `supports` and `compile`.

    One instance serves one engine of one plan. Its life: `initialise`, questions about nodes,
    `create_session` before the first compile, `destroy_session`, `finalise`.
    """

    options: ClassVar[Mapping[str, type]] = {}
    """The names and types that a plug-in's `options = {...}` takes."""
    composite: ClassVar[bool] = False
    """Whether a plug-in's unscoped nodes are grouped into kernels, unless the rules say."""
    forms: ClassVar[tuple[str, ...]] = ()
    """The forms in which `listing` can print a kernel."""
    many_bins: bool = False
    """Whether a kernel is compiled for each bin of shapes, or once for all shapes."""
    stores_intermediates: bool = False
    """Whether it rounds each value inside a kernel to its type, as if the kernel were cut there."""
    widens_float16: bool = False
    """Whether it may be given float32 for float16, where stock's CPU provider computes so."""
    copied_bytes: int = 0
    """What its launches have moved between memories themselves, beside the plan's copies."""

    def __init__(self, spec: EngineSpec, threads: int) -> None:
        self.spec = spec
        self.threads = threads

    @abstractmethod
    def ops(self) -> Iterable[OpInfo]: ...

    @abstractmethod
    def supports(self, node: Node) -> Support:
        """For a node with bodies, whether it can own them; their nodes are asked about apart."""

    @abstractmethod
    def compile(self, kernel: Kernel, bin: Bin | None) -> Task | Executable:
        """The kernel, compiled for the shapes of `bin`, or for every shape where that is None."""

    def listing(self, kernel: Kernel, form: str, feeds: Sequence[Value]) -> Iterable[str]:
        """The lines of the kernel as it is compiled for these feeds, in one of `forms`."""
        return ()

    def keeps_precision(self, node: Node) -> Support:
        """Whether it computes a node that it supports in the node's own precision."""
        return YES

    def shape_operands(self, node: Node) -> Collection[int]:
        """The positions of the inputs whose values it must know before a launch, to size it."""
        return ()

    def extensions(self, kernel: Kernel) -> Extensions:
        """The outputs that its `Executable` can append to their feeds, by `bind_in_place`."""
        return ()

    def can_fold(self, node: Node) -> bool:
        """Whether the node, given constant inputs, may be computed once for all runs."""
        return False

    def can_fuse(self, node: Node) -> Support:
        """Whether the node may share a super kernel with others."""
        return YES

    def can_wait(self) -> bool:
        """Whether a kernel can wait for an event, and signal one, from inside."""
        return False

    def slice_axes(self, kernel: Kernel) -> tuple[int, ...]:
        """The axes, shared by all feeds and outputs, along which threads may split a `Task`."""
        return ()

    def shape_function(self, kernel: Kernel) -> ShapeFunction | None:
        """The shapes of the outputs that its `Executable` fills. None if it compiles a `Task`."""
        return None

    def plan_diagnostics(self, kernels: Sequence[Kernel]) -> Iterable[Diagnostic]:
        """What the user should know about the kernels that the final plan gives it."""
        return ()

    def stock_options(self) -> Mapping[str, Any] | None:
        """The options of an `ort` engine that stands for it in exports. None leaves it the CPU."""
        return None

    def time_stages(
        self, kernel: Kernel, feeds: Sequence[Value], runs: int, folded: Collection[Node]
    ) -> Stages:
        """The medians of `runs` launches, if it can look inside. `folded` nodes are constant."""
        return []

    def initialise(self) -> None:  # noqa: B027
        """Called once, before any question."""

    def create_session(self) -> None:  # noqa: B027
        """Called once before the first compile. Raises if the engine cannot execute here."""

    def memory_device(self) -> Device | None:
        """Where its tasks' feeds and outputs are, if not in NumPy arrays. Asked once."""
        return None

    def destroy_session(self) -> None:  # noqa: B027
        """Called after the last task is unloaded."""

    def refresh(self) -> bool:
        """Read the op list again. True if earlier answers may no longer hold."""
        return False

    def finalise(self) -> None:  # noqa: B027
        """Called once, last."""
