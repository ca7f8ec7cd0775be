"""The patterns of `match`, checked."""

from __future__ import annotations

from itertools import pairwise

from attrs import frozen

from gepass.ir.orderings import Cycle, topological_order
from gepass.lang import limits
from gepass.lang.check.checker import Checker
from gepass.lang.library.types import KERNEL, NODE
from gepass.lang.syntax import tree as syntax
from gepass.support.diagnostics import Hint, change

OpType = tuple[str | None, str]
"""A domain, or None for any, and an op."""


@frozen
class Pattern:
    """With no names, it matches the graph once."""

    names: tuple[str, ...] = ()
    op_types: tuple[frozenset[OpType], ...] = ()
    """For each name; empty for any op."""
    edges: tuple[tuple[int, int], ...] = ()
    """The positions of a producer's name and of its consumer's."""
    of_kernels: bool = False


def check_pattern(match: syntax.Match | syntax.MatchKernel, checker: Checker) -> Pattern:
    """Also declares the names, which get the checker's first slots."""
    if isinstance(match, syntax.MatchKernel):
        checker.declare(match.name, KERNEL)
        return Pattern((match.name.text,), of_kernels=True)
    error = checker.problems.error
    slots: dict[str, int] = {}
    typed: dict[str, syntax.Binding] = {}
    edges: dict[tuple[int, int], None] = {}
    for chain in match.chains:
        for binding in chain.bindings:
            name = binding.name
            if name.text[0].isupper():
                binds = f"{name.text[0].lower()}: {name.text}"
                advice = f"name the node, then give its op type: `{binds}`"
                hint: str = Hint(advice, change(name.span, binds))
                message = "a name in a pattern cannot start with a capital"
                error("pattern", message, name.span, hint=hint)
            if name.text not in slots:
                slots[name.text] = checker.declare(name, NODE).slot
            if binding.op_types and typed.setdefault(name.text, binding) is not binding:
                hint = "give them once; for two nodes, use two names"
                error("pattern", f"`{name.text}` is given op types twice", binding.span, hint=hint)
        path = [slots[binding.name.text] for binding in chain.bindings]
        edges |= dict.fromkeys(pairwise(path))
    if len(slots) > limits.PATTERN_NAMES:
        message = f"this pattern is over the limit of {limits.PATTERN_NAMES} names"
        error("limit", message, match.span)
    elif not _connected(len(slots), list(edges)):
        hint = "join the chains by a shared name, as in `a -> c, b -> c`"
        error("pattern", "the chains of this pattern are not connected", match.span, hint=hint)
    else:
        try:
            topological_order({slot: [b for a, b in edges if a == slot] for slot in slots.values()})
        except Cycle:
            hint = "each name is one node; for two nodes, use two names"
            error("pattern", "this pattern is a cycle, which no graph has", match.span, hint=hint)
    op_types = [typed[name].op_types if name in typed else () for name in slots]
    return Pattern(
        tuple(slots),
        tuple(frozenset(op_type(w.text) for w in each) for each in op_types),
        tuple(edges),
    )


def op_type(written: str) -> OpType:
    domain, separator, op = written.rpartition("::")
    return (("" if domain == "ai.onnx" else domain) if separator else None), op


def _connected(names: int, edges: list[tuple[int, int]]) -> bool:
    # Every check comes through here, and networkx takes longer to import than a check takes.
    reached = {0}
    for _ in range(names):
        reached.update(*(edge for edge in edges if not reached.isdisjoint(edge)))
    return len(reached) == names
