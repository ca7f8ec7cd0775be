"""Holds each engine to its `capacity`, once the nodes have been placed and reassigned."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gepass.ir import EngineSpec, Node, Plan, Tensor
from gepass.ir.graph import file_order
from gepass.ir.reasons import Placed, Reason
from gepass.partition.kernels import constant_nodes
from gepass.planner.phases.constrain import Constraints, Refusal
from gepass.support.diagnostics import PlanError, counted


def ban_overflow(plan: Plan, constraints: Constraints) -> bool:
    """True if nodes have to be placed again. Each time there are more bans, so that ends."""
    limited = [engine for engine in constraints.by_cost if engine.capacity is not None]
    computed = constant_nodes(constraints.nodes) if limited else set()
    overflowed = [_Filling(plan, constraints, engine, computed).fill() for engine in limited]
    return any(overflowed)


class _Filling:
    def __init__(
        self, plan: Plan, constraints: Constraints, engine: EngineSpec, computed: set[Node]
    ) -> None:
        self._plan, self._constraints, self._engine = plan, constraints, engine
        self._computed = computed
        self._capacity = engine.capacity or 0
        self._admitted: set[Node] = set()
        self._held: set[Tensor] = set()
        self._bytes = 0

    def fill(self) -> bool:
        """Admit the engine's nodes in file order, pins first. True if any had to be banned."""
        constraints = self._constraints
        nodes = sorted(constraints.nodes, key=file_order)
        placed = [node for node in nodes if self._plan.engine_of[node] is self._engine]
        pinned = [node for node in placed if node in constraints.pins]
        self._admit(pinned)
        if self._bytes > self._capacity:
            raise self._too_many_pins(pinned)
        limit = f"the capacity of {counted(self._capacity, 'byte')}"
        for unit in constraints.units(node for node in placed if node not in constraints.pins):
            weights = self._weights(unit)
            if _size(weights) > self._capacity:
                self._ban(unit, Reason(f"its weights alone are over {limit}", Placed.CAPACITY))
            elif self._bytes + _size(weights - self._held) > self._capacity:
                # Those on other engines too, or they could still take the room that is left.
                start = min(map(file_order, unit))
                later = (n for n in nodes if n.index >= start and n not in self._admitted)
                used_up = f'{limit} is used up at "{unit[0].name}"'
                self._ban(later, Reason(used_up, Placed.CAPACITY, like=limit))
                break
            else:
                self._admit(unit)
        self._plan.record.weight_bytes[self._engine.name] = self._bytes
        return len(self._admitted) < len(placed)

    def _weights(self, nodes: Iterable[Node]) -> set[Tensor]:
        """What another engine computes from weights alone has to be held like one."""
        members = set(nodes)
        read = {tensor for node in members for tensor in filter(None, node.operands)}
        elsewhere = ({t.producer for t in read} & self._computed) - members - self._admitted
        return {t for t in read if t.constant is not None or t.producer in elsewhere}

    def _admit(self, nodes: Sequence[Node]) -> None:
        added = self._weights(nodes) - self._held
        self._bytes += _size(added)
        self._held |= added
        self._admitted.update(nodes)

    def _ban(self, nodes: Iterable[Node], reason: Reason) -> None:
        for node in nodes:
            self._constraints.refuse(self._engine, Refusal(node, reason))

    def _too_many_pins(self, pinned: list[Node]) -> PlanError:
        origins = (self._constraints.pins[node].origin for node in pinned)
        return PlanError(
            f"the nodes pinned on {self._engine.name} have {self._bytes:,} bytes of weights, "
            f"and its capacity is {self._capacity:,}",
            *dict.fromkeys(origin.span for origin in origins if origin and origin.span),
            hint="a pin holds at any priority; `place` is the action that gives way",
        )


def _size(weights: Iterable[Tensor]) -> int:
    return sum(tensor.bytes or 0 for tensor in weights)
