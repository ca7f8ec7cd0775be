"""Tries each engine alone, then the cheapest path through the regions' measured kernels."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager

import networkx
from attrs import define, field
from onnx import ValueInfoProto

from gepass.diagnostics import GepassError
from gepass.driver import Compilation
from gepass.engines.executable import Value
from gepass.engines.ort.stock import StockSession
from gepass.ir import Kernel, Node
from gepass.planner.partition.kernels import make_kernel
from gepass.runtime import Executor
from gepass.targets.onnx.pieces import weightless_model
from gepass.tuning.costs import cached_seconds
from gepass.tuning.policy import find_regions
from gepass.verify import verify_values

Placement = dict[str, list[str]]
"""Each engine's conditions. The empty placement is the given policy."""
_ROUNDS = 7
_LEAST_GAIN = 1.03
_SETTLE_SECONDS = 0.05
_CUT_SECONDS = 50e-6


@define
class Search:
    planned: Callable[[Placement], Compilation]
    cases: Sequence[Mapping[str, Value]]
    deadline: float
    say: Callable[[str], None]
    best: Placement = field(factory=dict)
    gain: float = 1.0

    def run(self, given: Compilation, engines: Sequence[str]) -> None:
        with ExitStack() as cleanup:
            incumbent = cleanup.enter_context(closing(Executor(given.lowered, given.registry)))
            self._time(incumbent)
            for label, placement in self._candidates(given, engines):
                with self._attempt(label), ExitStack() as own:
                    rival = self.planned(placement)
                    executor = own.enter_context(closing(Executor(rival.lowered, rival.registry)))
                    low, ratio = self._duel(executor, incumbent)
                    self.say(f"{label}: {ratio:.2f} times the speed of the best so far")
                    if low > 1 and ratio > _LEAST_GAIN:
                        for feeds in self.cases:
                            verify_values(rival.plan, executor, feeds)
                        self.best, self.gain = placement, self.gain * ratio
                        incumbent.close()
                        incumbent = executor
                        cleanup.push(own.pop_all())

    @contextmanager
    def _attempt(self, label: str) -> Iterator[None]:
        self._check_time()
        try:
            yield
        except GepassError as error:
            self.say(f"{label}: left out, as {error.diagnostics[0].message}")

    def _check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise TimeoutError

    def _candidates(
        self, given: Compilation, engines: Sequence[str]
    ) -> Iterator[tuple[str, Placement]]:
        for name in engines:
            yield f"all on {name}", {name: []}
        if len(mixed := self._cheapest_path(given, engines)) > 1:
            yield f"{' and '.join(mixed)}, by region", mixed

    def _cheapest_path(self, given: Compilation, engines: Sequence[str]) -> Placement:
        graph = given.plan.graph
        regions = find_regions(graph)
        costs: dict[str, list[float]] = {}
        for name in engines:
            with self._attempt(f"the regions on {name}"):
                self.say(f"measuring {len(regions)} regions on {name}")
                costs[name] = self._region_costs(self.planned({name: []}), list(regions.values()))
        paths: networkx.DiGraph[tuple[int, str]] = networkx.DiGraph()
        for at in range(len(regions)):
            for name, seconds in costs.items():
                for before in costs if at else [""]:
                    weight = seconds[at] + _CUT_SECONDS * (before != name)
                    paths.add_edge((at - 1, before), (at, name), weight=weight)
                if at == len(regions) - 1:
                    paths.add_edge((at, name), (at + 1, ""), weight=0)
        placement: Placement = {}
        if paths:
            path = networkx.shortest_path(paths, (-1, ""), (len(regions), ""), "weight")
            for condition, (_, name) in zip(regions, path[1:-1], strict=True):
                placement.setdefault(name, []).append(condition)
        return placement

    def _region_costs(self, uniform: Compilation, regions: Sequence[list[Node]]) -> list[float]:
        """The planner has cut the kernels, so pins, bans and tables hold in what is measured."""
        plan, pieces = uniform.plan, []
        for region in regions:
            names = {node.name for node in region}
            parts = [(k, [n for n in k.members if n.name in names]) for k in plan.kernels]
            pieces.append([make_kernel(nodes, k.engine, 0) for k, nodes in parts if nodes])
        model = weightless_model(plan.graph)
        read = {t.name for each in pieces for k in each for t in k.feeds if t.producer}
        read -= {output.name for output in model.graph.output}
        model.graph.output.extend(ValueInfoProto(name=name) for name in sorted(read))
        stock = StockSession(plan.graph, uniform.registry.threads, weightless=model)
        values = [{**feeds, **stock.run(feeds)} for feeds in self.cases]
        del stock

        def measured(kernel: Kernel) -> float:
            self._check_time()
            return cached_seconds(uniform.registry[kernel.engine], kernel, values)

        with ExitStack() as sessions:
            for spec in {kernel.engine for kernel in plan.kernels}:
                uniform.registry[spec].create_session()
                sessions.callback(uniform.registry[spec].destroy_session)
            return [sum(map(measured, kernels)) for kernels in pieces]

    def _duel(self, rival: Executor, incumbent: Executor) -> tuple[float, float]:
        """The lower quartile and the median of the rival's speed-up, taking turns."""
        self._time(rival)
        ratios: list[float] = []
        while len(ratios) < _ROUNDS and not (len(ratios) > 1 and max(ratios) < 1):
            self._check_time()
            ratios.append(self._time(incumbent) / self._time(rival))
        low, median, _ = statistics.quantiles(ratios, method="inclusive")
        return low, median

    def _time(self, executor: Executor) -> float:
        time.sleep(_SETTLE_SECONDS)  # The other side's threads may still spin.
        start, runs = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < _SETTLE_SECONDS or not runs:
            for feeds in self.cases:
                executor.run(feeds)
            runs += 1
        return elapsed / runs
