"""The actions, with their arguments evaluated for one match. Each is named after its keyword."""

from collections.abc import Mapping
from typing import Any, ClassVar

from attrs import define

from gepass.ir import EngineSpec, Kernel, Node, Origin
from gepass.ir.phases import Phase
from gepass.ir.replacement import Replacement
from gepass.lang.library.display import show, written


@define(eq=False, weakref_slot=False)
class Action:
    phase: ClassVar[Phase]
    quoted: ClassVar[str] = ""
    """How `explain` quotes it, after its keyword."""
    origin: Origin
    """One object for all matches of this action of this rule."""

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()} {self.quoted.format(self)}".strip()


@define(eq=False)
class NodeAction(Action):
    nodes: tuple[Node, ...]


class Rewriting(NodeAction):
    phase = Phase.REWRITE


class Expand(Rewriting):
    """Puts each node's own body in its place."""


@define(eq=False)
class Replace(Rewriting):
    options: Mapping[str, Any]
    function: Replacement
    arguments: list[object]

    def __str__(self) -> str:
        return (
            f"replace by {self.function.name}({written(self.arguments, 60)[1:].removesuffix(']')})"
        )


@define(eq=False)
class Precision(NodeAction):
    phase = Phase.PRECISION
    options: Mapping[str, int]
    name: str

    def __str__(self) -> str:
        block = f" with {{block: {self.options['block']}}}" if self.options else ""
        return f'precision as "{self.name}"{block}'


@define(eq=False)
class Set(NodeAction):
    phase = Phase.ANNOTATE
    attribute: str
    value: object

    def __str__(self) -> str:
        return f"set {self.attribute} = {show(self.value)}"


@define(eq=False)
class Pin(NodeAction):
    phase = Phase.CONSTRAIN
    quoted = "on {0.engine.name}"
    engine: EngineSpec


@define(eq=False)
class Forbid(NodeAction):
    phase = Phase.CONSTRAIN
    engines: tuple[EngineSpec, ...]

    def __str__(self) -> str:
        return f"forbid on {', '.join(e.name for e in self.engines)}" if self.engines else "forbid"


class Together(NodeAction):
    phase = Phase.CONSTRAIN


@define(eq=False)
class Place(NodeAction):
    phase = Phase.REASSIGN
    quoted = "on {0.engine.name}"
    engine: EngineSpec


@define(eq=False)
class Mark(NodeAction):
    phase = Phase.REASSIGN
    quoted = 'as "{0.label}"'
    label: str


@define(eq=False)
class Stream(NodeAction):
    phase = Phase.GROUP
    quoted = 'as "{0.label}"'
    label: str


@define(eq=False)
class Grouping(NodeAction):
    phase = Phase.GROUP
    options: Mapping[str, object]


@define(eq=False)
class Scope(Grouping):
    quoted = 'as "{0.name}"'
    name: str


class Fuse(Grouping):
    """A scope without a name."""


@define(eq=False)
class Split(NodeAction):
    phase = Phase.GROUP
    quoted = "{0.side}"
    side: str


@define(eq=False)
class KernelAction(Action):
    phase = Phase.REVIEW
    kernels: tuple[Kernel, ...]


class Evict(KernelAction):
    """Forbids the kernels' nodes on their engine."""


class Dissolve(KernelAction):
    """Takes the kernels' nodes out of their scope."""


@define(eq=False)
class Warn(Action):
    phase = Phase.CHECK
    message: str


class Error(Warn):
    """A warning that fails the run."""


_ON_NODES = Expand, Replace, Set, Pin, Forbid, Together, Place, Mark, Stream, Scope, Fuse, Split
ACTIONS: dict[str, type[Action]] = {
    kind.__name__.lower(): kind for kind in (*_ON_NODES, Precision, Evict, Dissolve, Warn, Error)
}
