"""What the interpreter hands to the passes: matches, with their actions evaluated."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from attrs import define

from gepass.diagnostics import Span
from gepass.ir import NOTHING, EngineSpec, Origin

if TYPE_CHECKING:
    from gepass.lang.program import Rule

Bound = tuple[Any, ...]
"""A candidate: the nodes of a pattern's names in order, one kernel, or nothing."""


@define(eq=False, weakref_slot=False)
class Action:
    verb: str
    """The action's keyword."""
    origin: Origin
    """One object for all matches of this action of this rule."""
    targets: tuple[Any, ...] = ()
    """Compute nodes, each once; kernels for `evict` and `dissolve`."""
    engines: tuple[EngineSpec, ...] = ()
    """One for `pin` and `place`, any number for `forbid`."""
    text: str = ""
    """The label, the scope's name, the message, the attribute of `set`, or the side of `split`."""
    value: Any = None
    """The value of `set`."""
    options: Mapping[str, Any] = NOTHING
    """The checked `with {...}` of `scope` and `fuse`."""


@define(eq=False, weakref_slot=False)
class Match:
    rule: Rule
    bound: Bound
    actions: tuple[Action, ...]


@define(eq=False, weakref_slot=False)
class Failure:
    """A candidate that does not fire."""

    rule: Rule
    bound: Bound
    clause: Span
    """The condition that was false or unknown, or the action that had an unknown argument."""
    unknown: bool
    progress: int
    """How near it came: the number of conditions, and parts of an `and`, that held."""
