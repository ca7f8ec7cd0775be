"""Tries each engine alone, then the cheapest path through the regions' measured kernels."""

from __future__ import annotations

import copy
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import pairwise

import networkx
from attrs import define, field, frozen
from onnx import ValueInfoProto

from gepass.diagnostics import GepassError
from gepass.driver import Compilation
from gepass.engines.executable import Value
from gepass.engines.ort.stock import StockSession
from gepass.ir import Kernel, Node
from gepass.ir.plan import HOST_MEMORY
from gepass.planner.partition.kernels import make_kernel
from gepass.profiling.work import effort
from gepass.runtime import Executor
from gepass.targets.onnx.pieces import weightless_model
from gepass.targets.onnx.source import model_source
from gepass.tuning.costs import cached_seconds, copy_seconds, cut_seconds
from gepass.tuning.policy import find_regions
from gepass.verify import verify_values

Placement = dict[str, list[str]]
"""Each engine's conditions. The empty placement is the given policy."""
_ROUNDS = 7
_STOCK_ROUNDS = 3
_LEAST_GAIN = 1.03
_SETTLE_SECONDS = 0.05


@frozen
class _Costs:
    """Of one engine. The lists have an item for each region."""

    memory: str
    launch: float
    work: list[float]
    """Without the launch, which regions that follow each other on the engine share."""
    copies: list[float]


def _kernels(compilation: Compilation) -> set[tuple[str, ...]]:
    return {(k.engine.name, *(node.name for node in k.nodes)) for k in compilation.plan.kernels}


@define
class Search:
    planned: Callable[[Placement], Compilation]
    cases: Sequence[Mapping[str, Value]]
    deadline: float
    say: Callable[[str], None]
    best: Placement = field(factory=dict)
    gain: float = 1.0
    stock_ratio: float | None = None
    """The given policy's speed, as a multiple of stock's."""
    savings: dict[str, float] = field(factory=dict)
    """The seconds that each engine of the mixed plan saves against the next best."""

    _plans: dict[str, Compilation] = field(factory=dict, init=False)

    def _plan(self, placement: Placement) -> Compilation:
        if (key := repr(placement)) not in self._plans:
            self._plans[key] = self.planned(placement)
        return self._plans[key]

    def run(self, given: Compilation, engines: Sequence[str]) -> None:
        tried = [_kernels(given)]
        with ExitStack() as cleanup:
            incumbent = cleanup.enter_context(closing(Executor(given.lowered, given.registry)))
            self._time(incumbent)
            self._against_stock(given, incumbent)
            for label, placement in self._candidates(given, engines):
                with self._attempt(label), ExitStack() as own:
                    rival = self._plan(placement)
                    if (kernels := _kernels(rival)) in tried:
                        self.say(f"{label}: the same kernels as a plan that was timed")
                        continue
                    tried.append(kernels)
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

    def _against_stock(self, given: Compilation, executor: Executor) -> None:
        with self._attempt("stock ONNX Runtime"):
            graph = given.plan.graph
            as_read = copy.deepcopy(model_source(graph).as_read)
            stock = StockSession(graph, given.registry.threads, weightless=as_read)
            self.stock_ratio = 1 / self._duel(stock, executor, _STOCK_ROUNDS)[1]
            self.say(f"the given rules: {self.stock_ratio:.2f} times the speed of stock")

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
        costs: dict[str, _Costs] = {}
        for name in engines:
            with self._attempt(f"the regions on {name}"):
                self.say(f"measuring {len(regions)} regions on {name}")
                costs[name] = self._region_costs(name, list(regions.values()))
        paths: networkx.DiGraph[tuple[int, str]] = networkx.DiGraph()
        for at in range(len(regions)):
            for name, cost in costs.items():
                for before in costs if at else [""]:
                    weight = cost.work[at] + cost.launch * (before != name)
                    if cost.memory != (costs[before].memory if at else HOST_MEMORY):
                        weight += cost.copies[at]
                    paths.add_edge((at - 1, before), (at, name), weight=weight)
                if at == len(regions) - 1:
                    paths.add_edge((at, name), (at + 1, ""), weight=0)
        placement: Placement = {}
        if paths:
            path = networkx.shortest_path(paths, (-1, ""), (len(regions), ""), "weight")
            for condition, (at, name) in zip(regions, path[1:-1], strict=True):
                others = [cost.work[at] for other, cost in costs.items() if other != name]
                saved = min(others, default=0) - costs[name].work[at]
                self.savings[name] = self.savings.get(name, 0) + saved
                placement.setdefault(name, []).append(condition)
        return placement

    def _region_costs(self, name: str, regions: Sequence[list[Node]]) -> _Costs:
        """The planner has cut the kernels, so pins, bans and tables hold in what is measured."""
        uniform = self._plan({name: []})
        plan, pieces = uniform.plan, []
        for region in regions:
            names = {node.name for node in region}
            parts = [(k, [n for n in k.members if n.name in names]) for k in plan.kernels]
            pieces.append([make_kernel(nodes, k.engine, 0) for k, nodes in parts if nodes])
        pairs = [
            make_kernel([first, second], kernel.engine, 0)
            for kernel in plan.kernels
            if kernel.engine.name == name
            for first, second in pairwise(kernel.members)
            if first.consumers == [second]
        ]
        probe = sorted(pairs, key=lambda pair: sum(map(effort, pair.members)))[:1]
        model = weightless_model(plan.graph)
        read = {t.name for each in (*pieces, probe) for k in each for t in k.feeds if t.producer}
        read |= {t.name for pair in probe for t in pair.members[0].outputs if t}
        read -= {output.name for output in model.graph.output}
        model.graph.output.extend(ValueInfoProto(name=each) for each in sorted(read))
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
            launch = sum(cut_seconds(uniform.registry[k.engine], k, values) for k in probe)
            work = [max(sum(map(measured, kernels)) - launch, 0) for kernels in pieces]
        crossing = [
            [case.get(t.name) for case in values for kernel in kernels for t in kernel.feeds]
            for kernels in pieces
        ]
        return _Costs(plan.engines[name].memory, launch, work, list(map(copy_seconds, crossing)))

    def _duel(
        self, rival: Executor | StockSession, incumbent: Executor, rounds: int = _ROUNDS
    ) -> tuple[float, float]:
        """The lower quartile and the median of the rival's speed-up, taking turns."""
        self._time(rival)
        ratios: list[float] = []
        while len(ratios) < rounds and not (len(ratios) > 1 and max(ratios) < 1):
            self._check_time()
            ratios.append(self._time(incumbent) / self._time(rival))
        low, median, _ = statistics.quantiles(ratios, method="inclusive")
        return low, median

    def _time(self, executor: Executor | StockSession) -> float:
        time.sleep(_SETTLE_SECONDS)  # The other side's threads may still spin.
        start, runs = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < _SETTLE_SECONDS or not runs:
            for feeds in self.cases:
                executor.run(feeds)
            runs += 1
        return elapsed / runs
