"""The reasons behind a plan, written down as each decision is made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from attrs import define, field, frozen

from gepass.ir.graph import Graph, Node, Tensor
from gepass.ir.phases import Phase
from gepass.ir.reasons import Reason
from gepass.ir.replacement import Replacement
from gepass.support.diagnostics import Span

if TYPE_CHECKING:
    from gepass.ir.plan import EngineSpec


@frozen(eq=False)
class Origin:
    """The action of a rule, or the Python pass, that asked for something."""

    rule: str
    span: Span | None = None
    priority: int = 0


@define(weakref_slot=False)
class Remark:
    """What one rule said about one node, and what came of it."""

    origin: Origin
    said: str
    """Such as `place on npu`."""
    outcome: Literal["applied", "overridden", "dropped"] = "applied"
    reason: str = ""


@frozen
class Split:
    """A cut in a scope, at `node`."""

    scope: str
    node: Node
    reason: Reason
    forced: bool = True
    """False for a cut that a `split` rule or `max_nodes` asked for."""
    path: Sequence[Node] = ()
    """The path or the chain of waits that forced it, if one did."""
    origin: Origin | None = None


@frozen
class BuiltKernel:
    """A super kernel that a compiler has built, which is one node of its output."""

    scope: str
    members: Mapping[str, str | None]
    """In order, each with its op if that is known. Only the first and last, unless `complete`."""
    complete: bool
    possible_ends: Sequence[tuple[str, str]]
    """Each first and last member that the node's name could stand for, the likeliest first."""


@define
class Miss:
    """A candidate of a rule that did not fire, with the values that it met at that moment."""

    bound: tuple[str, ...]
    """The names of the matched nodes, or of the kernel."""
    clause: Span | None
    unknown: bool = False
    values: tuple[tuple[str, str], ...] = ()
    """Parts of the clause, each with its value as a user would write it."""


@define(eq=False)
class RuleTally:
    """What one rule did in the round that made the plan, and in every review."""

    name: str
    span: Span | None
    phase: Phase
    priority: int = 0
    description: str = ""
    optional: bool = False
    text: str = ""
    """The rule as it is written."""
    matches: list[tuple[Any, ...]] = field(factory=list)
    """The nodes, or the kernel, of each match whose conditions held."""
    dropped: list[tuple[tuple[Any, ...], str]] = field(factory=list)
    """The matches that had no effect, each with the reason."""
    unknown: list[tuple[tuple[Any, ...], Span]] = field(factory=list)
    """The candidates that ended unknown, each with the clause or action."""
    nearest_miss: Miss | None = None
    absent_ops: Sequence[str] = ()
    """The op types to blame, if its pattern is nowhere in the graph."""
    hint: str | None = None
    """The op type that was probably meant."""
    fired: bool = False
    """Whether it matched in any round, even one that a review took back."""

    @property
    def applied(self) -> int:
        return len(self.matches) - len(self.dropped)

    @property
    def why_no_candidate(self) -> str:
        absent = " or ".join(self.absent_ops)
        return f"the graph has no {absent}" if absent else "nothing in the graph has its pattern"


@define(eq=False, repr=False)
class Rewrite:
    origin: Origin
    replaced: tuple[Node, ...]
    """Nodes of the graph as it stood. The results take the place of the last one's outputs."""
    function: Replacement | None = None
    """None for an expansion."""
    arguments: tuple[object, ...] = ()
    """Tensors, values, and tuples of tensors in which None is an absent one."""
    tolerance: float = 0
    taken_by: Sequence[EngineSpec] = ()
    """If there are any, one of these engines must take all the new nodes."""

    parent: Rewrite | None = None
    """The rewrite that made the node which this one expands, if one did."""
    nodes: list[Node] = field(factory=list)
    """The nodes of the plan that it led to, through any further expansion."""
    error: float | None = None
    """The largest difference from what it replaces, on samples. None if it was not run."""
    unchecked: str | None = None
    """Why it was not run."""
    stable: bool = False
    """Whether an expansion has a numerically stable body in the place of the standard's."""
    fault: str | None = None
    """How an expansion's body failed the check, so that the node was left."""

    @property
    def last(self) -> Node:
        return self.replaced[-1]

    @property
    def tensors(self) -> list[Tensor]:
        """Those among the arguments."""
        items = (i for each in self.arguments for i in (each if type(each) is tuple else [each]))
        return [item for item in items if isinstance(item, Tensor)]

    def lineage(self) -> Iterator[Rewrite]:
        """From itself back to the rewrite of nodes of the model as it was read."""
        rewrite: Rewrite | None = self
        while rewrite:
            yield rewrite
            rewrite = rewrite.parent


@frozen(eq=False)
class Conversion:
    """A node whose precision a rule has changed."""

    origin: Origin
    node: Node
    """Of the graph as it stood."""
    precision: str
    nodes: tuple[Node, ...]
    """What it became, with the conversions that were added for it."""


@define
class Record:
    rules: list[RuleTally] = field(factory=list)
    remarks: defaultdict[Node, list[Remark]] = field(factory=lambda: defaultdict(list))
    engine_origin: dict[Node, Origin] = field(factory=dict)
    """The rule that decided a node's engine, where one did."""
    engine_reason: dict[Node, Reason] = field(factory=dict)
    """Why a node is on its engine, where that is not simply the cheapest."""
    folded: int = 0
    """How many nodes of shape arithmetic became constants, because the sizes are fixed."""
    rewrites: list[Rewrite] = field(factory=list)
    """Each comes before those that expand its nodes."""
    rewrite_of: dict[Node, Rewrite] = field(factory=dict)
    """The rewrite that made a node, where one did."""
    conversions: list[Conversion] = field(factory=list)
    unconverted: Graph | None = None
    """The graph before them, if there are any."""
    group_cuts: list[Split] = field(factory=list)
    """Why a composite engine's nodes make several groups. `scope` holds the engine's name."""
    stream_labels: dict[Node, str] = field(factory=dict)
    scope_marks: dict[Node, tuple[str, int | None] | None] = field(factory=dict)
    """Where a file's marks must change: the scope and the number of its piece, or None for none."""
    cuts_unknown: str | None = None
    """If some scopes cannot be cut yet: why not, and what to do about it."""
    is_compiler_output: bool = False
    """Whether the graph's own compiler has already built all the super kernels that it will."""
    built: dict[Node, BuiltKernel] = field(factory=dict)
    excluded: list[str] = field(factory=list)
    """The engines that the run may not use."""
    bans: dict[tuple[Node, str], Reason] = field(factory=dict)
    """Why a node may not go on the engine of that name, whether or not that supports it."""
    weight_bytes: dict[str, int] = field(factory=dict)
    """What each engine with a capacity holds."""
