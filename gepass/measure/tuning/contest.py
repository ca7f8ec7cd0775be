"""Plans timed end to end, interleaved. A challenger must beat the champion beyond the noise."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from attrs import define, field, frozen

from gepass.backends.ort.stock import StockSession
from gepass.driver import Compilation
from gepass.engines.executable import Value
from gepass.measure import clock
from gepass.measure.tuning.policy import Policy
from gepass.runtime import Executor
from gepass.verify import verify_values

Cases = Sequence[Mapping[str, Value]]
Runner = Executor | StockSession

LEAST_GAIN = 1.03
_HOPELESS = 0.7
_ROUNDS = 5
_CONFIRMING_ROUNDS = 3
_SAMPLE_SECONDS = 0.05


@define(slots=False, eq=False)
class Entrant:
    policy: Policy
    compilation: Compilation

    @cached_property
    def executor(self) -> Executor:
        return Executor(self.compilation.lowered, self.compilation.registry)

    @property
    def kernels(self) -> frozenset[tuple[str, ...]]:
        kernels = self.compilation.plan.kernels
        return frozenset((k.engine.name, *(node.name for node in k.nodes)) for k in kernels)

    def unload(self) -> None:
        """Free what its engines hold. It may be run again."""
        if executor := vars(self).pop("executor", None):
            executor.close()


@frozen
class Standing:
    """The best plan so far, and its speed as a multiple of the others'."""

    entrant: Entrant
    over_given: float = 1
    over_stock: float | None = None


@define(slots=False)
class Contest:
    given: Entrant
    cases: Cases
    deadline: clock.Deadline
    best: Standing = field(init=False)
    """Replaced whole, so that Ctrl-C finds it consistent."""
    seconds: float = 0
    """One run of every case, under the given rules."""
    _stock: StockSession | None = None

    def __attrs_post_init__(self) -> None:
        self.best = Standing(self.given)

    def open(self) -> None:
        self._warm_up(self.given)
        self.seconds = self._time(self.given.executor)

    def enter_stock(self) -> float:
        """The speed of the given rules over stock's, which runs the model as it was read."""
        given = self.given.compilation
        stock = StockSession.as_read(given.plan.graph, given.registry.threads)
        self._time(stock)
        self._stock = stock
        ratio = self._confirmed(self.given.executor, stock)
        self.best = Standing(self.given, 1, ratio)
        return ratio

    def challenge(self, rival: Entrant, describe: Callable[[float], Policy]) -> tuple[bool, float]:
        """Whether it won, and its speed over the champion's, which `describe` puts in its rules."""
        champion = self.best.entrant
        try:
            self.deadline.check(2 * _ROUNDS * self.seconds)
            self._warm_up(rival)
            ratios = self._ratios(rival.executor, champion.executor, _ROUNDS, give_up=True)
            ratio = statistics.median(ratios)
            if ratio < LEAST_GAIN or sum(each <= 1 for each in ratios) > _ROUNDS // 4:
                return False, ratio
            threads = rival.compilation.registry.threads
            for feeds in self.cases:
                verify_values(rival.compilation.plan, rival.executor, feeds, threads=threads)
            rival.policy = describe(ratio)
            before = self.best
            over_stock = before.over_stock and before.over_stock * ratio
            self.best = Standing(rival, before.over_given * ratio, over_stock)
            return True, ratio
        finally:
            for entrant in {rival, champion} - {self.best.entrant, self.given}:
                entrant.unload()

    def confirm(self) -> None:
        """Time the champion afresh: the ratios that made it win were picked for being high."""
        champion = self.best.entrant
        if champion is not self.given:
            over_given = self._confirmed(champion.executor, self.given.executor)
            winner = champion if over_given > 1 else self.given
            over_stock = self._confirmed(winner.executor, self._stock) if self._stock else None
            self.best = Standing(winner, max(over_given, 1), over_stock)

    def _warm_up(self, entrant: Entrant) -> None:
        """Each kernel is compiled in the first run, so the time is checked after each."""
        for feeds in self.cases:
            entrant.executor.run(feeds, lambda *launch: self.deadline.check())

    def _confirmed(self, ours: Runner, theirs: Runner) -> float:
        return statistics.median(self._ratios(ours, theirs, _CONFIRMING_ROUNDS))

    def _ratios(
        self, ours: Runner, theirs: Runner, rounds: int, *, give_up: bool = False
    ) -> list[float]:
        ratios: list[float] = []
        while len(ratios) < rounds:
            self.deadline.check(2 * self.seconds)
            ratios.append(self._time(theirs) / self._time(ours))
            losing = len(ratios) > 1 and sorted(ratios)[1] <= 1
            if give_up and (losing or max(ratios) < _HOPELESS):
                break
        return ratios

    def _time(self, runner: Runner) -> float:
        clock.settle()
        taken = clock.samples(lambda: [*map(runner.run, self.cases)], 1, _SAMPLE_SECONDS)
        return statistics.median(taken)
