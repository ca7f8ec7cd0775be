"""Phase 2: `pin`, `forbid` and `together`, which hold at any priority."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import product

from attrs import frozen

from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec, Node, Origin, Plan, Remark
from gepass.ir.phases import Phase
from gepass.ir.reasons import Placed, Reason
from gepass.lang import actions
from gepass.planner.decisions.disjoint import DisjointSets
from gepass.planner.decisions.log import DecisionLog
from gepass.support.diagnostics import PlanError
from gepass.targets import target_of

Unit = tuple[Node, ...]
"""Nodes that share one engine, outermost first. The first stands for them all."""


@frozen
class PinnedNode:
    node: Node
    engine: EngineSpec
    origin: Origin | None
    """None for a pin in the graph's file."""

    def __str__(self) -> str:
        by = f"`{self.origin.rule}`" if self.origin else "the graph's file"
        return f"pinned on {self.engine.name} by {by}"


@frozen
class Refusal:
    node: Node
    reason: Reason
    origin: Origin | None = None

    def __str__(self) -> str:
        return f'"{self.node.name}": {self.reason}'


class Constraints:
    """Where each node may go."""

    def __init__(
        self, plan: Plan, registry: EngineRegistry, excluded: Collection[EngineSpec]
    ) -> None:
        self.registry = registry
        self.excluded = excluded
        self._record = plan.record
        self._record.excluded = [engine.name for engine in excluded]
        self.nodes = [node for graph in plan.graph.graphs() for node in graph.nodes if node.compute]
        """Each owner comes before the nodes of its bodies."""
        self.by_cost = sorted(
            (spec for spec in plan.engines.values() if registry.reads_format(spec)),
            key=lambda spec: (spec.cost, spec.name),
        )
        self.pins: dict[Node, PinnedNode] = {}
        self.tied_by: dict[Node, Origin] = {}
        self._units: dict[Node, Unit] = {}
        self._bans: dict[tuple[Node, EngineSpec], Refusal] = {}

    def unit(self, node: Node) -> Unit:
        return self._units.get(node) or (node,)

    def units(self, nodes: Iterable[Node]) -> list[Unit]:
        return list({(unit := self.unit(node))[0]: unit for node in nodes}.values())

    def tie(self, groups: Iterable[Sequence[Node]]) -> None:
        joined = DisjointSets(groups)
        for unit in joined.sets(self.nodes):
            self._units.update(dict.fromkeys(unit, tuple(unit)))

    def ban(self, node: Node, engine: EngineSpec, verb: str, origin: Origin) -> None:
        self.refuse(engine, Refusal(node, Reason(f"{verb} by `{origin.rule}`", Placed.BAN), origin))

    def refuse(self, engine: EngineSpec, refusal: Refusal) -> None:
        """For the rest of the run. Of several reasons, the first is kept."""
        self._bans.setdefault((refusal.node, engine), refusal)
        self._record.bans.setdefault((refusal.node, engine.name), refusal.reason)

    def is_banned(self, node: Node, engine: EngineSpec) -> bool:
        return (node, engine) in self._bans

    def refusal(self, unit: Unit, engine: EngineSpec, *, pinned: bool = False) -> Refusal | None:
        """Why the unit cannot go on the engine, pins aside. A pin overrules a mere guess."""
        if engine in self.excluded:
            return Refusal(unit[0], Reason("excluded from this run", Placed.BAN))
        for node in unit:
            support = self.registry.supports(engine, node)
            if not support and (support.checked or not pinned):
                return Refusal(node, support.reason)
            if ban := self._bans.get((node, engine)):
                return ban
        return None


def constrain(
    plan: Plan, log: DecisionLog, registry: EngineRegistry, excluded: Collection[EngineSpec]
) -> Constraints:
    log.fire(Phase.CONSTRAIN)
    constraints = Constraints(plan, registry, excluded)
    groups: list[Sequence[Node]] = []
    pins = []
    for node in constraints.nodes:
        if node.pinned_engine is not None:
            pins.append(PinnedNode(node, plan.engines[node.pinned_engine], None))
        if node.bodies and not target_of(plan.graph).lowers_bodies(node):
            groups.append([node, *node.body])

    for action in log.actions(actions.Pin, actions.Forbid, actions.Together):
        log.remark(Phase.CONSTRAIN, action.nodes, Remark(action.origin, str(action)))
        if isinstance(action, actions.Pin):
            pins += (PinnedNode(node, action.engine, action.origin) for node in action.nodes)
        elif isinstance(action, actions.Forbid):
            for node, engine in product(action.nodes, action.engines):
                constraints.ban(node, engine, "forbidden", action.origin)
        else:
            groups.append(action.nodes)
            for node in action.nodes:
                constraints.tied_by.setdefault(node, action.origin)

    constraints.tie(groups)
    for pin in pins:
        _add_pin(constraints, pin)
    return constraints


def _add_pin(constraints: Constraints, pin: PinnedNode) -> None:
    unit = constraints.unit(pin.node)
    earlier = constraints.pins.get(unit[0])
    if earlier is not None and earlier.engine is not pin.engine:
        raise _broken_pin(constraints, pin, earlier.node, f"is {earlier}", earlier.origin)
    if earlier is None:
        if refusal := constraints.refusal(unit, pin.engine, pinned=True):
            problem = f"cannot run there: {refusal.reason}"
            raise _broken_pin(constraints, pin, refusal.node, problem, refusal.origin)
        constraints.pins.update(dict.fromkeys(unit, pin))


def _broken_pin(
    constraints: Constraints, pin: PinnedNode, node: Node, problem: str, cause: Origin | None
) -> PlanError:
    subject, origins = "it", [pin.origin, cause]
    if node is not pin.node:
        subject = f'"{node.name}", which must share its engine,'
        origins.append(constraints.tied_by.get(node))
    return PlanError(
        f'node "{pin.node.name}" ({pin.node.op}) is {pin}, but {subject} {problem}',
        *(origin.span for origin in origins if origin and origin.span),
        hint="a pin holds at any priority; `place` is the action that gives way",
    )
