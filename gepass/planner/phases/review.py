"""Phase 6: `evict` and `dissolve`. Both last and must change something, so reviews end."""

from __future__ import annotations

from gepass.ir import Kernel, Node, Remark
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
    affected = _Affected(constraints)
    for priority in sorted({firing.tally.priority for firing in firings}, reverse=True):
        peers = [firing for firing in firings if firing.tally.priority == priority]
        for kind, phase in ((Evict, Phase.PLACE), (Dissolve, Phase.GROUP)):
            changes = [
                (firing, action, kernel, nodes)
                for firing in peers
                for action in firing.actions
                if isinstance(action, kind)
                for kernel in action.kernels
                if (nodes := affected.by(action, kernel))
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


class _Affected:
    def __init__(self, constraints: Constraints) -> None:
        self._constraints = constraints
        self._can_leave: dict[Node, bool] = {}
        self._evictable: dict[Kernel, list[Node]] = {}

    def by(self, action: KernelAction, kernel: Kernel) -> list[Node]:
        if isinstance(action, Dissolve):
            return [] if kernel.scope is None else kernel.members
        if kernel not in self._evictable:
            self._evictable[kernel] = [n for n in kernel.nodes if self._is_evictable(n, kernel)]
        return self._evictable[kernel]

    def _is_evictable(self, node: Node, kernel: Kernel) -> bool:
        constraints = self._constraints
        if node in constraints.pins or constraints.is_banned(node, kernel.engine):
            return False
        unit = constraints.unit(node)
        if unit[0] not in self._can_leave:
            self._can_leave[unit[0]] = any(
                engine.automatic
                and engine is not kernel.engine
                and constraints.refusal(unit, engine) is None
                for engine in constraints.by_cost
            )
        return self._can_leave[unit[0]]


def _why_no_effect(firing: Firing) -> str:
    action = next(action for action in firing.actions if isinstance(action, KernelAction))
    return _NO_EFFECT[type(action)] if action.kernels else "it names no kernel"
