"""Reassignment written in Python."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping

from gepass.ir import Graph, Node, Origin, Plan, RuleTally
from gepass.ir.phases import Phase
from gepass.lang import actions
from gepass.planner.decisions.log import Firing
from gepass.support.diagnostics import InputError, did_you_mean


class ReassignPass(ABC):
    """Proposes moves, which are checked, ranked and explained like a rule's `place`."""

    priority: int = 0

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def propose(
        self, graph: Graph, engines: Mapping[Node, str]
    ) -> Iterable[tuple[Iterable[Node], str]]:
        """Pairs of nodes and an engine's name; each is all or none.

        It is called in every round of its priority, with each node's engine as the round begins.
        """


class Proposer:
    """Turns a pass's proposals into what a rule's matches would be."""

    def __init__(self, reassign_pass: ReassignPass, plan: Plan) -> None:
        self.tally = RuleTally(reassign_pass.name, None, Phase.REASSIGN, reassign_pass.priority)
        self._origin = Origin(reassign_pass.name, None, reassign_pass.priority)
        self._pass = reassign_pass
        self._plan = plan
        plan.record.rules.append(self.tally)

    def firings(self) -> dict[Hashable, Firing]:
        plan, name = self._plan, self.tally.name
        engines = {node: engine.name for node, engine in plan.engine_of.items()}
        firings: dict[Hashable, Firing] = {}
        for proposed, engine in self._pass.propose(plan.graph, engines):
            nodes = tuple(proposed)
            if engine not in plan.engines:
                hint = did_you_mean(engine, plan.engines)
                raise InputError(f'the pass {name} names no known engine: "{engine}"', hint=hint)
            if not all(node in engines for node in nodes):
                raise InputError(f"the pass {name} names what is no compute node of this graph")
            action = actions.Place(self._origin, nodes, plan.engines[engine])
            firings[self, nodes, engine] = Firing(self.tally, nodes, (action,))
        return firings
