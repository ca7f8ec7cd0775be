"""The search for precisions within a budget of SQNR.

Each trial plans and runs the very rules that would be written. Nodes are tried by op and by stack
of modules, which keeps those rules short.
"""

from __future__ import annotations

import heapq
import math
import statistics
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial

from attrs import evolve

from gepass.driver import Compilation
from gepass.ir import Node
from gepass.measure import clock
from gepass.measure.accuracy import Cases, Outputs, local_losses
from gepass.measure.profiling.work import effort, flops
from gepass.measure.tuning.policy import Tier
from gepass.measure.tuning.regions import stack_of
from gepass.runtime import Executor
from gepass.support.collections import grouped
from gepass.support.diagnostics import GepassError, PlanError

Tiers = Sequence[Tier]

_CANDIDATES = ("w8a8", "w4a8", "int8_dynamic", "w8", "w4")
_LEAST_GAIN = 1.05
_LEAST_SHARE = 0.01
"""Of the work. A smaller part of a group is not worth a term in a rule."""
_ROUNDS = 3


class PrecisionSearch:
    def __init__(
        self,
        given: Compilation,
        plan_under: Callable[[Tiers], AbstractContextManager[Compilation]],
        cases: Cases,
        budget: float,
        deadline: clock.Deadline,
        say: Callable[[str], None],
    ) -> None:
        self._given, self._plan_under, self._budget = given, plan_under, budget
        self._deadline, self._say = deadline, say
        plan = given.plan
        self.outputs = Outputs.of(plan.graph, cases, given.registry.threads)
        self._nodes = {n.name: n for n in (plan.record.unconverted or plan.graph).compute_nodes()}
        self._known: dict[tuple[Tier, ...], float] = {}
        self.speed = 1.0
        """Of what `run` gives, over the given rules'."""

    def run(self) -> Tiers:
        """Raises a `PlanError` if even float32 misses the budget."""
        with closing(Executor(self._given.lowered, self._given.registry)) as self._yardstick:
            sqnr = self._known[()] = self.outputs.sqnr(self._yardstick)
            self._say(f"the given rules: {sqnr:.1f} dB")
            return self._fastest() if sqnr >= self._budget else self._raised()

    def sqnr(self, tiers: Tiers) -> float:
        if tuple(tiers) not in self._known:
            with self._running(tiers) as (_, executor):
                self._known[tuple(tiers)] = self.outputs.sqnr(executor)
        return self._known[tuple(tiers)]

    def _raised(self) -> Tiers:
        noise = self._noise(self._given)

        def tiers(lowered: Set[Node]) -> Tiers:
            by_op = grouped((node.op, node) for node in noise if node not in lowered)
            return [Tier("float32", frozenset(nodes)) for nodes in by_op.values()]

        if (best := self.sqnr(tiers(set()))) < self._budget:
            message = f"even in float32 the plan has {best:.1f} dB, below {self._budget:g}"
            raise PlanError(message, hint="`gepass accuracy` shows where the error comes from")
        lowered = self._most_lowered(noise, tiers, self._deadline.part(0.85))
        found = tiers(lowered)
        self._say(f"{self._matmul_share(lowered):.0%} of the matmuls' work keeps its precision")
        self.speed = self._speed(found)
        return [evolve(tier, gain=self._worth(tier, found)) for tier in found]

    def _worth(self, tier: Tier, tiers: Tiers) -> str:
        share = sum(map(effort, tier.nodes)) / sum(map(effort, self._nodes.values()))
        with suppress(clock.OutOfTime):
            self._deadline.check()
            gain = self.sqnr(tiers) - self.sqnr([each for each in tiers if each is not tier])
            return f"Raises {share:.1%} of the work, and gains {gain:.1f} dB"
        return f"Raises {share:.1%} of the work"

    def _fastest(self) -> Tiers:
        best: Tiers = []
        missing: list[tuple[float, Tier]] = []
        with suppress(clock.OutOfTime):
            for tier in self._uniform():
                self._deadline.check()
                with suppress(GepassError):
                    speed, sqnr = self._speed([tier]), self.sqnr([tier])
                    self._say(f"{tier.precision}: {speed:.2f} times the speed, at {sqnr:.1f} dB")
                    if sqnr < self._budget:
                        missing.append((speed, tier))
                    elif speed > self.speed * _LEAST_GAIN:
                        best, self.speed = [self._described(tier, [], speed)], speed
            base = best
            for at, (speed, tier) in enumerate(sorted(missing, key=lambda pair: -pair[0])):
                if speed > self.speed * _LEAST_GAIN**2:
                    best = self._mixed(base, tier, self._deadline.part(0.6 if at else 0.5)) or best
        return best

    def _uniform(self) -> Iterator[Tier]:
        nodes = self._nodes.values()
        matmuls = frozenset(node for node in nodes if node.op in ("Gemm", "MatMul"))
        if self._matmul_share({node for node in nodes if node.op == "Conv"}) > 0.5:
            yield Tier("int8", frozenset(nodes))  # Only this has a fast form of a convolution.
        yield from (Tier(name, matmuls) for name in _CANDIDATES if matmuls)

    def _mixed(self, base: Tiers, fast: Tier, deadline: clock.Deadline) -> Tiers:
        """As much of a faster precision as the budget allows, if that beats the best so far."""
        self._deadline.check()
        with self._running([fast]) as (compilation, _):
            noise = {
                node: each for node, each in self._noise(compilation).items() if node in fast.nodes
            }

        def tiers(lowered: Set[Node]) -> Tiers:
            return [*base, evolve(fast, nodes=frozenset(lowered), rank=1)] if lowered else base

        if not (lowered := self._most_lowered(noise, tiers, deadline)):
            return []
        speed, share = self._speed(tiers(lowered)), self._matmul_share(lowered)
        self._say(
            f"{fast.precision} for {share:.0%} of the matmuls' work: {speed:.2f} times the speed"
        )
        if speed <= self.speed * _LEAST_GAIN:
            return []
        self.speed = speed
        return [*base, self._described(tiers(lowered)[-1], base, speed)]

    def _described(self, tier: Tier, above: Tiers, speed: float) -> Tier:
        sqnr, lead = (
            self.sqnr([*above, tier]),
            "With this too, the model is" if above else "The model is",
        )
        return evolve(tier, gain=f"{lead} {speed:.2f} times as fast, at {sqnr:.1f} dB")

    def _most_lowered(
        self,
        noise: dict[Node, float],
        tiers: Callable[[Set[Node]], Tiers],
        deadline: clock.Deadline,
    ) -> set[Node]:
        """A bisection by noise for the work, and then each other group, the most work first."""

        def work(nodes: Sequence[Node]) -> float:
            return sum(map(effort, nodes))

        def holds(nodes: set[Node]) -> bool:
            deadline.check()
            return self.sqnr(tiers(nodes)) >= self._budget

        groups = list(grouped(((node.op, stack_of(node.module)), node) for node in noise).values())
        groups.sort(key=lambda nodes: sum(noise[node] for node in nodes) / work(nodes))
        lowered: set[Node] = set()
        least, low, high = _LEAST_SHARE * work([*noise]), 0, len(groups)
        with suppress(clock.OutOfTime):
            while high - low > 1:
                middle = (low + high) // 2
                if holds(trial := lowered.union(*groups[low:middle])):
                    lowered, low = trial, middle
                else:
                    high = middle
            queue = [(-work(nodes), nodes[0].index, nodes) for nodes in groups[low:]]
            heapq.heapify(queue)
            while queue:
                *_, nodes = heapq.heappop(queue)
                if holds(lowered.union(nodes)):
                    lowered.update(nodes)
                    continue
                for part in _parts(nodes):
                    if work(part) >= least:
                        heapq.heappush(queue, (-work(part), part[0].index, part))
        return lowered

    def _noise(self, compilation: Compilation) -> dict[Node, float]:
        """For each node that is lowered, what it adds by itself on the first case."""
        plan, threads = compilation.plan, compilation.registry.threads
        losses = local_losses(plan, None, self.outputs.cases[:1], threads)
        by_name = {node.name: min(loss.noise, 1e6) for node, loss in losses.items()}
        lowered = (
            each.node.name for each in plan.record.conversions if each.precision != "float32"
        )
        return {self._nodes[name]: by_name.get(name, 0) for name in lowered}

    def _matmul_share(self, nodes: Set[Node]) -> float:
        work = {node: flops(node, 1) or 0 for node in self._nodes.values()}
        return math.fsum(work[node] for node in nodes) / (math.fsum(work.values()) or 1)

    def _speed(self, tiers: Tiers) -> float:
        def seconds(executor: Executor) -> float:
            clock.settle()
            return statistics.median(
                clock.samples(partial(executor.run, self.outputs.cases[0]), 1, 0.1)
            )

        with self._running(tiers) as (_, executor):
            self._known[tuple(tiers)] = self.outputs.sqnr(executor)
            return statistics.median(
                seconds(self._yardstick) / seconds(executor) for _ in range(_ROUNDS)
            )

    @contextmanager
    def _running(self, tiers: Tiers) -> Iterator[tuple[Compilation, Executor]]:
        with (
            self._plan_under(tiers) as compilation,
            closing(Executor(compilation.lowered, compilation.registry)) as executor,
        ):
            yield compilation, executor


def _parts(nodes: list[Node]) -> list[list[Node]]:
    """A stack's modules, or a module's nodes."""
    modules = list(grouped((node.module, node) for node in nodes).values())
    return modules if len(modules) > 1 else [[node] for node in nodes if len(nodes) > 1]
