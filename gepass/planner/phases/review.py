"""Phase 6: `evict` and `dissolve`. Both last and must change something, so reviews end."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from gepass.ir import EngineSpec, Kernel, Node, Remark
from gepass.ir.phases import Phase
from gepass.lang.actions import Dissolve, Evict, KernelAction
from gepass.planner.decisions.log import DecisionLog, Firing
from gepass.planner.phases.constrain import Constraints

_NO_EFFECT = {
    Evict: "its nodes are pinned, or have no other engine",
    Dissolve: "it is no super kernel",
}


def review(log: DecisionLog, constraints: Constraints, dissolved: set[Node]) -> Phase | None:
    """Apply one round. Returns the phase to repeat from, or None if nothing would change."""
    firings = log.evaluate(Phase.REVIEW)
    for firing in firings:
        firing.tally.fired = True
    affected = _affected_nodes(constraints)
    for priority in sorted({firing.tally.priority for firing in firings}, reverse=True):
        peers = [firing for firing in firings if firing.tally.priority == priority]
        for kind, phase in ((Evict, Phase.PLACE), (Dissolve, Phase.GROUP)):
            changes = [
                (firing, action, kernel, nodes)
                for firing in peers
                for action in firing.actions
                if isinstance(action, kind)
                for kernel in action.kernels
                if (nodes := affected(kind, kernel))
            ]
            # `evict n.kernel` names a kernel once for each of its nodes.
            distinct = {(action.origin, kernel): nodes for _, action, kernel, nodes in changes}
            for (origin, kernel), nodes in distinct.items():
                if kind is Evict:
                    said = f"evict from {kernel.engine.name}"
                    for node in nodes:
                        constraints.ban(node, kernel.engine, "evicted", origin)
                else:
                    said = f'dissolve out of "{kernel.scope}"'
                    dissolved.update(nodes)
                log.remark(Phase.REVIEW, nodes, Remark(origin, said))
            if changes:
                log.keep(Phase.REVIEW, dict.fromkeys(firing for firing, *_ in changes))
                return phase

    log.keep(Phase.REVIEW, firings)
    for firing in firings:
        log.drop(Phase.REVIEW, firing, _why_no_effect(firing))
    return None


def _affected_nodes(constraints: Constraints) -> Callable[[type, Kernel], list[Node]]:
    """What an `Evict` or a `Dissolve` of a kernel would change, as the constraints stand."""

    @cache
    def can_leave(first: Node, engine: EngineSpec) -> bool:
        others = (e for e in constraints.by_cost if e.automatic and e is not engine)
        return any(constraints.refusal(constraints.unit(first), e) is None for e in others)

    @cache
    def affected(kind: type, kernel: Kernel) -> list[Node]:
        if kind is Dissolve:
            return [] if kernel.scope is None else kernel.members
        return [
            node
            for node in kernel.nodes
            if node not in constraints.pins and not constraints.is_banned(node, kernel.engine)
            if can_leave(constraints.unit(node)[0], kernel.engine)
        ]

    return affected


def _why_no_effect(firing: Firing) -> str:
    action = next(action for action in firing.actions if isinstance(action, KernelAction))
    return _NO_EFFECT[type(action)] if action.kernels else "it names no kernel"
