"""Priority resolution among the `expand`s and `replace`s of one round."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache

from attrs import define

from gepass.ir import Graph, Node, Remark, Tensor
from gepass.ir.record import Rewrite
from gepass.ir.replacement import value_key
from gepass.lang.actions import Expand, Replace, Rewriting
from gepass.planner.decisions.log import Firing
from gepass.planner.decisions.priorities import Claim, about_node, conflict

BodyChooser = Callable[[Rewrite], str | None]
"""Gives an expansion its body, or returns why it has none."""


@define(eq=False)
class Candidate:
    """A `replace`, or an `expand` of one node. Its remark says what came of it."""

    firing: Firing
    rewrite: Rewrite
    remark: Remark

    @property
    def covered(self) -> list[Node]:
        return [each for node in self.rewrite.replaced for each in (node, *node.body)]

    def lose_to(self, winner: Candidate) -> None:
        origin = winner.rewrite.origin
        self.remark.outcome = "overridden"
        self.remark.reason = (
            f"`{origin.rule}` (priority {origin.priority}) says: {winner.remark.said}"
        )

    def drop(self, reason: str) -> None:
        self.remark.outcome, self.remark.reason = "dropped", reason


def candidates_of(firing: Firing, action: Rewriting) -> Iterator[Candidate]:
    origin = action.origin
    if isinstance(action, Expand):
        for node in action.nodes:
            yield Candidate(firing, Rewrite(origin, (node,)), Remark(origin, str(action)))
    elif isinstance(action, Replace) and action.nodes:
        arguments, tolerance = tuple(action.arguments), action.options.get("tolerance", 0)
        rewrite = Rewrite(origin, action.nodes, action.function, arguments, tolerance)
        rewrite.taken_by = action.options.get("taken_by", ())
        yield Candidate(firing, rewrite, Remark(origin, str(action)))


def resolve(candidates: Sequence[Candidate], choose_body: BodyChooser) -> list[Rewrite]:
    """Those that win, in file order. No two of them touch one node."""
    ranks: defaultdict[tuple[int, bool], list[Candidate]] = defaultdict(list)
    position = cache(_positions)
    for candidate in candidates:
        rewrite = candidate.rewrite
        reason = _why_unfit(rewrite, position) if rewrite.function else choose_body(rewrite)
        if reason:
            candidate.drop(reason)
        else:
            ranks[rewrite.origin.priority, rewrite.function is not None].append(candidate)

    holder: dict[Node, Candidate] = {}
    for rank in sorted(ranks, reverse=True):
        free = [candidate for candidate in ranks[rank] if _is_free(candidate, holder)]
        # Of those that ask for the same, the strictest is the one to check.
        for candidate in sorted(_without_overlaps(free), key=lambda c: c.rewrite.tolerance):
            for node in candidate.covered:
                rival = holder.setdefault(node, candidate)
                if rival is not candidate and _effect(rival) != _effect(candidate):
                    claims = (
                        Claim(None, c.rewrite.origin, c.remark.said) for c in (rival, candidate)
                    )
                    raise conflict(about_node(node), *claims)

    winners = list(dict.fromkeys(holder.values()))
    lost = {tensor: winner for winner in winners for tensor in _lost(winner.rewrite)}
    for winner in winners:
        for tensor in filter(lost.__contains__, winner.rewrite.tensors):
            winner.drop(
                f'its argument "{tensor.name}" is replaced by `{lost[tensor].remark.origin.rule}`'
            )
    rewrites = [winner.rewrite for winner in winners if winner.remark.outcome == "applied"]
    return sorted(rewrites, key=lambda rewrite: rewrite.last.index)


def _effect(candidate: Candidate) -> Hashable:
    rewrite = candidate.rewrite
    text = rewrite.function and tuple(rewrite.function.text.split())
    return frozenset(rewrite.replaced), rewrite.last, text, *map(value_key, rewrite.arguments)


def _is_free(candidate: Candidate, holder: dict[Node, Candidate]) -> bool:
    winner = next(filter(None, map(holder.get, candidate.covered)), None)
    if winner and _effect(winner) != _effect(candidate):
        candidate.lose_to(winner)
    return winner is None


def _without_overlaps(candidates: list[Candidate]) -> Iterator[Candidate]:
    """Of one rule's matches that share a node, the one whose nodes come first in the file."""
    holder: dict[tuple[object, Node], Candidate] = {}
    for candidate in sorted(candidates, key=lambda c: sorted(n.index for n in c.rewrite.replaced)):
        keys = [(candidate.firing.tally, node) for node in candidate.covered]
        shared = next((key for key in keys if key in holder), None)
        if shared is None:
            holder.update(dict.fromkeys(keys, candidate))
            yield candidate
        elif _effect(holder[shared]) != _effect(candidate):
            candidate.drop(f'an earlier match replaces "{shared[1].name}"')


def _lost(rewrite: Rewrite) -> list[Tensor]:
    """The values that no longer exist afterwards."""
    *inner, last = rewrite.replaced
    beyond = last.outputs[rewrite.function.results :] if rewrite.function else []
    return list(filter(None, [*(t for node in inner for t in node.outputs), *beyond]))


def _positions(graph: Graph) -> dict[Node, int]:
    return {node: position for position, node in enumerate(graph.nodes)}


def _why_unfit(rewrite: Rewrite, positions: Callable[[Graph], dict[Node, int]]) -> str | None:
    last, group = rewrite.last, set(rewrite.replaced)
    if any(node.graph is not last.graph for node in group):
        return "its nodes lie in different bodies"
    inside = group.union(*(node.body for node in group))
    for tensor in _lost(rewrite):
        if tensor.is_output:
            return f'"{tensor.name}" is an output of the graph'
        if reader := next((node for node in tensor.consumers if node not in inside), None):
            return f'"{tensor.name}" is read elsewhere, by "{reader.name}"'
    for tensor in rewrite.tensors:
        if tensor.producer in group:
            return f'its argument "{tensor.name}" is made by a node that it replaces'
        user: Node | None = last
        while user and user.graph is not tensor.graph:
            user = user.parent
        order = positions(tensor.graph)
        if user is None or (tensor.producer and order[tensor.producer] >= order[user]):
            return f'its argument "{tensor.name}" is not made before "{last.name}"'
    return None
