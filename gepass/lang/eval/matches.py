"""What the interpreter hands to the planner: matches, with their actions evaluated."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from attrs import define

from gepass.diagnostics import Span
from gepass.lang.actions import Action

if TYPE_CHECKING:
    from gepass.lang.program import Rule

Bound = tuple[Any, ...]
"""A candidate: the nodes of a pattern's names in order, one kernel, or nothing."""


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
