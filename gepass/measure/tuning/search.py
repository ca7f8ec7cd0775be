"""The search: each engine alone, then a path through measured regions, then op by op."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from attrs import evolve

from gepass.driver import Compilation
from gepass.ir import Node
from gepass.measure.clock import Deadline, OutOfTime
from gepass.measure.profiling.measure import profile
from gepass.measure.tuning.contest import LEAST_GAIN, Cases, Contest, Entrant
from gepass.measure.tuning.costs import Pieces, Timer, inner_values, kernel_facts
from gepass.measure.tuning.paths import Choice, Costs, Span, cheapest_path, estimates
from gepass.measure.tuning.policy import MOST_LINES, Move, Policy, Writer
from gepass.measure.tuning.regions import find_regions
from gepass.measure.tuning.store import Store
from gepass.partition.kernels import make_kernel
from gepass.support.collections import grouped
from gepass.support.diagnostics import GepassError, counted

_CUT_PRICES = (0, 0.005, 0.03)
"""As shares of a run. Kernels that are timed apart miss what a change of engine costs in cold
caches and waking threads, so paths with fewer cuts are confirmed too."""
_SHORT_SPAN_NODES = 8
_HEAVY_OP_SHARE = 0.04
_NODES_OF_AN_OP = 3
_SUMMARY_LINES = 3


class Search:
    def __init__(
        self,
        given: Compilation,
        plan_under: Callable[[str], Compilation],
        writer: Writer,
        store: Store,
        cases: Cases,
        deadline: Deadline,
        say: Callable[[str], None],
    ) -> None:
        """`plan_under` plans the graph under the given rules and the text of one more file."""
        self.contest = Contest(Entrant([], given), cases, deadline)
        self._plan_under, self._writer, self._store, self._say = plan_under, writer, store, say
        self._deadline = deadline
        self._nodes = [node for node in given.plan.graph.nodes if node.compute]
        self._pieces: dict[Choice, Pieces] = {None: Pieces(self.contest.given)}
        self._scoped: dict[str, bool] = {}
        self._entrants = {writer.text([]): self.contest.given}
        self._timed = {self.contest.given.kernels}
        self._measured: dict[Span, float] = {}
        self._seconds: dict[Node, float] = {}
        self._regions: list[Sequence[Node]] = []

    def run(self, engines: Sequence[str]) -> None:
        """Raises `OutOfTime`. The best plan so far is always the contest's."""
        contest = self.contest
        contest.open()
        with self._attempt("stock ONNX Runtime"):
            self._say(f"the given rules: {contest.enter_stock():.2f} times the speed of stock")
        contest.deadline = self._deadline.part(0.9)  # The rest is for confirming the winner.
        try:
            for engine in engines:
                with self._attempt(f"all on {engine}"):
                    self._try_alone(engine)
            with self._attempt("a search by parts"):
                self._search_parts()
        except OutOfTime:
            self._say("the time is up for searching; the rest is for confirming")
        contest.deadline = self._deadline
        contest.confirm()

    def close(self) -> None:
        for entrant in self._entrants.values():
            entrant.unload()

    def _try_alone(self, engine: str) -> None:
        """A composite engine needs no scope, unless the given rules' scopes would cut it."""
        everything = frozenset(self._nodes)
        entrant = self._entrant([Move(engine, everything, None)])
        plan = entrant.compilation.plan
        own = [kernel for kernel in plan.kernels if kernel.engine.name == engine]
        if not own:
            self._say(f"all on {engine}: it can take no node")
            return
        self._scoped[engine] = not own[0].engine.composite or any(k.scope for k in own)
        move = Move(engine, everything, self._scope(engine))
        self._pieces[engine] = Pieces(self._entrant([move]))
        self._challenge(f"all on {engine}", [move])

    def _search_parts(self) -> None:
        self._seconds = self._profile()
        self._regions = find_regions(self._nodes, self._seconds)
        samples = self._samples_of_heavy_ops()
        parts = [*self._regions, *([node] for nodes in samples.values() for node in nodes)]
        names = {
            tensor.name
            for pieces in self._pieces.values()
            for part in parts
            for kernel in pieces.within(part)
            for tensor in (*kernel.feeds, *kernel.outputs)
        }
        values = inner_values(self._pieces[None].plan.graph, names, self.contest.cases)
        timer = Timer(self._store, values, self._deadline)

        engines = counted(len(self._pieces) - 1, "engine")
        self._say(f"measuring {counted(len(self._regions), 'region')} on {engines}")
        with self._measuring(timer, 0.6):
            self._measure(timer, self._single_regions())
            while spans := [s for s in self._joins_on_the_path() if s not in self._measured]:
                self._measure(timer, spans)
        self._try_paths()
        self._try_ops(timer, samples)
        self._say("measuring what fusing neighbours gains")
        with self._measuring(timer, 0.6):
            self._measure(timer, self._short_spans())
        self._try_paths()

    def _profile(self) -> dict[Node, float]:
        """It is kept, so that a second search has the same regions."""
        given, cases = self.contest.given.compilation, self.contest.cases

        def measure() -> list[float]:
            self.contest.given.unload()  # The profile opens the same engines.
            seconds: Counter[str] = Counter()
            for feeds in cases:
                timed = profile(given, feeds, 1, lambda stage: self.contest.deadline.check())
                seconds.update({node.name: each for node, each in timed.node_seconds().items()})
            self.contest.open()
            return [sum(seconds[n.name] for n in [node, *node.body]) for node in self._nodes]

        whole = make_kernel(self._nodes, given.plan.kernels[0].engine, 0)
        facts = kernel_facts(whole, cases), sorted(self.contest.given.kernels)
        return dict(zip(self._nodes, self._store.recall(facts, measure), strict=True))

    def _single_regions(self) -> list[Span]:
        """The slowest first, in case the time runs out."""
        order = sorted(range(len(self._regions)), key=lambda at: -self._profiled(at))
        return [Span(choice, at, at + 1) for at in order for choice in self._pieces]

    def _joins_on_the_path(self) -> Iterator[Span]:
        for choice, start, end in cheapest_path(self._costs(), len(self._regions)):
            yield from (Span(choice, at, at + 2) for at in range(start, end - 1))

    def _short_spans(self) -> Iterator[Span]:
        yield from self._single_regions()
        for length in range(2, _SHORT_SPAN_NODES + 1):
            for start in range(len(self._regions) - length + 1):
                spans = [Span(choice, start, start + length) for choice in self._pieces]
                if length == 2 or len(self._nodes_of(spans[0])) <= _SHORT_SPAN_NODES:
                    yield from spans

    def _measure(self, timer: Timer, spans: Iterable[Span]) -> None:
        for span in spans:
            if span not in self._measured:
                nodes = self._nodes_of(span)
                self._measured[span] = timer.seconds(self._pieces[span.choice], nodes)

    def _costs(self) -> Costs:
        """A region that could not be timed stays as it is given, at its time in the profile."""
        count = len(self._regions)
        known = {Span(None, at, at + 1): self._profiled(at) for at in range(count)}
        known |= {s: t for s, t in self._measured.items() if s.choice or math.isfinite(t)}
        return {s: t for c in self._pieces for s, t in estimates(known, c, count).items()}

    def _try_paths(self) -> None:
        costs, count = self._costs(), len(self._regions)
        for price in _CUT_PRICES:
            path = cheapest_path(costs, count, price * self.contest.seconds)
            engines = dict.fromkeys(span.choice or "the given rules" for span in path)
            label = f"{counted(len(path), 'part')} by {' and '.join(engines)}"
            with self._attempt(label):
                self._challenge(label, self._moves(path, costs))

    def _moves(self, path: Sequence[Span], costs: Costs) -> Policy:
        """Two scopes are enough for an engine: its kernels that follow each other alternate."""
        groups: defaultdict[tuple[str, bool], list[Span]] = defaultdict(list)
        second = False
        for at, span in enumerate(path):
            second = at > 0 and path[at - 1].choice == span.choice and not second
            if span.choice is not None:
                groups[span.choice, second].append(span)
        given = [self._nodes_of(span) for span in path if span.choice is None]
        neighbours = {self._pieces[None].engine_of(nodes[at]) for nodes in given for at in (0, -1)}
        moves = []
        for (engine, second), spans in groups.items():
            nodes = frozenset(node for span in spans for node in self._nodes_of(span))
            before = sum(costs[span._replace(choice=None)] for span in spans)
            after = sum(costs[span] for span in spans)
            gain = f"Timed alone, these take {after * 1e3:.3g} ms instead of {before * 1e3:.3g}"
            scope = f"tuned_{engine}_2" if second else self._scope(engine, engine in neighbours)
            moves.append(Move(engine, nodes, scope, 0, gain if len(path) > 1 else ""))
        return moves

    def _samples_of_heavy_ops(self) -> dict[str, list[Node]]:
        slowest_first = sorted(self._nodes, key=lambda node: -self._seconds[node])
        by_op = grouped((node.op, node) for node in slowest_first)
        heavy = [op for op in by_op if self._share_of(op) >= _HEAVY_OP_SHARE]
        return {op: by_op[op][:_NODES_OF_AN_OP] for op in heavy}

    def _try_ops(self, timer: Timer, samples: dict[str, list[Node]]) -> None:
        """Where an op's slowest nodes are faster on another engine, all its nodes may move."""
        champion, promising = Pieces(self.contest.best.entrant), []
        with self._measuring(timer, 0.4):
            for op, nodes in samples.items():
                now = sum(timer.seconds(champion, [node]) for node in nodes)
                for engine, pieces in self._pieces.items():
                    if engine and all(pieces.engine_of(node) == engine for node in nodes):
                        there = sum(timer.seconds(pieces, [node]) for node in nodes)
                        saved = self._share_of(op) * (1 - there / now) if now else 0
                        if saved > LEAST_GAIN - 1:
                            promising.append((saved, op, engine))
        moved = set()
        for _, op, engine in sorted(promising, reverse=True):
            if op not in moved:
                nodes_of_op = frozenset(node for node in self._nodes if node.op == op)
                move = Move(engine, nodes_of_op, self._scope(engine), rank=1)
                with self._attempt(label := f"{op} on {engine}"):
                    if self._challenge(label, [*self.contest.best.entrant.policy, move]):
                        moved.add(op)

    def _challenge(self, label: str, policy: Policy) -> bool:
        fixed = sum(rule.count("\n") + 2 for rule in self._writer.precisions)
        if self._writer.text(policy).count("\n") - fixed + _SUMMARY_LINES > MOST_LINES:
            return False
        rival = self._entrant(policy)
        if rival.kernels in self._timed:
            return False
        self._timed.add(rival.kernels)
        contest = self.contest

        def described(ratio: float) -> Policy:
            if len(policy) > 1 and policy[-1].rank:
                gain = f"Makes the model {ratio:.2f} times as fast as the rules above"
            else:
                gain = f"Makes the model {ratio * contest.best.over_given:.2f} times as fast"
            return [evolve(move, gain=move.gain or gain) for move in policy]

        won, ratio = contest.challenge(rival, described)
        verdict = "taken" if won else "within the noise" if ratio > 1 else "not taken"
        self._say(f"{label}: {ratio:.2f} times the speed of the best so far, {verdict}")
        return won

    def _entrant(self, policy: Policy) -> Entrant:
        text = self._writer.text([evolve(move, gain="") for move in policy])
        if text not in self._entrants:
            self.contest.deadline.check()
            self._entrants[text] = Entrant(policy, self._plan_under(text))
        return self._entrants[text]

    @contextmanager
    def _attempt(self, label: str) -> Iterator[None]:
        try:
            yield
        except GepassError as error:
            self._say(f"{label}: left out, as {error.diagnostics[0].message}")

    @contextmanager
    def _measuring(self, timer: Timer, share: float) -> Iterator[None]:
        """For that share of the time left, so that what is found can still be confirmed."""
        timer.deadline = self.contest.deadline.part(share)
        with suppress(OutOfTime):
            yield

    def _scope(self, engine: str, to_cut: bool = False) -> str | None:
        return f"tuned_{engine}" if to_cut or self._scoped[engine] else None

    def _nodes_of(self, span: Span) -> list[Node]:
        return [node for region in self._regions[span.start : span.end] for node in region]

    def _profiled(self, region: int) -> float:
        return sum(self._seconds[node] for node in self._regions[region])

    def _share_of(self, op: str) -> float:
        total = sum(self._seconds.values()) or 1
        return sum(seconds for node, seconds in self._seconds.items() if node.op == op) / total
