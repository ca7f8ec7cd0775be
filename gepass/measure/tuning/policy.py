"""A tuned policy, and its text as a rule file."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import groupby

from attrs import field, frozen

from gepass.ir import Graph, Node
from gepass.lang.tools.formatter import format_source
from gepass.measure.tuning.regions import module_starts, modules_around, stack_of
from gepass.partition.kernels import constant_nodes
from gepass.support.diagnostics import Source

MOST_LINES = 80
_WIDTH = 100
_MOST_TERMS = 6
_OP_NAME = re.compile(r"[A-Z][A-Za-z0-9_]*")
_WILDCARD = re.compile(r"[*?\[]")
_START_OF = "def start_of(module: Str) = min(n.index for n in graph.nodes if in_module(n, module))"


@frozen
class Move:
    """One rule."""

    engine: str
    nodes: Set[Node]
    scope: str | None
    rank: int = 0
    """Of two moves of one node, the higher rank wins."""
    gain: str = field(default="", eq=False)


Policy = Sequence[Move]


@frozen(cache_hash=True)
class Tier:
    """One rule that gives a precision."""

    precision: str
    nodes: frozenset[Node]
    rank: int = 0
    gain: str = field(default="", eq=False)


def precision_rules(tiers: Sequence[Tier], graph: Graph, priority: int) -> list[str]:
    """`graph` is the one that they see, before any conversion."""
    rules, nodes = [], graph.compute_nodes()
    for number, tier in enumerate(tiers, 1):
        ops = sorted({node.op for node in tier.nodes})
        by_op = len(ops) <= _MOST_TERMS and all(map(_OP_NAME.fullmatch, ops))
        others = [n for n in nodes if n not in tier.nodes and (n.op in ops or not by_op)]
        terms = _terms(sorted(tier.nodes, key=lambda node: node.index), others) if others else []
        clauses = [
            f"priority {priority + tier.rank}",
            f"match n: {' | '.join(ops)}" if by_op else "match n",
            "where " + "\n    or ".join(_filled(terms)) if terms else "",
            f"precision n as {quoted(tier.precision)}",
        ]
        rules.append(_rule_text(f"tuned_{tier.precision}_{number}", tier.gain, clauses))
    return rules


def _terms(wanted: Sequence[Node], others: Sequence[Node]) -> list[str]:
    """By the modules around them, or else by their very modules, or else by name."""
    around = {module for node in others for module in modules_around(node)}
    inside = [node for node in wanted if node.module and node.module not in around]
    patterns = _module_patterns(inside, others)
    rest = [node for node in wanted if patterns is None or node not in inside]
    shared = {node.module for node in others}
    exact = {
        "module": [node.module for node in rest if node.module not in shared],
        "name": [node.name for node in rest if node.module in shared],
    }
    return [f"in_module(n, {quoted(pattern)})" for pattern in patterns or ()] + [
        f"n.{field} == {quoted(text)}"
        for field, texts in exact.items()
        for text in dict.fromkeys(texts)
    ]


def _rule_text(name: str, description: str, clauses: Sequence[str]) -> str:
    body = "".join(f"  {clause}\n" for clause in clauses if clause)
    return f"rule {name} {quoted(description)} {{\n{body}}}"


def quoted(text: str) -> str:
    """As a string of the rule language, which has no escape for a character beyond 16 bits."""

    def escaped(c: str) -> str:
        if c in '"\\':
            return f"\\{c}"
        return c if c.isprintable() or ord(c) > 0xFFFF else f"\\u{ord(c):04x}"

    return f'"{"".join(map(escaped, text))}"'


class Writer:
    def __init__(
        self,
        graph: Graph,
        imports: Sequence[str],
        declarations: Mapping[str, str],
        priority: int,
        precisions: Sequence[str] = (),
    ) -> None:
        """`declarations` has those of the engines that the given rules do not know.

        `precisions` are the rules that made `graph` of the model.
        """
        self.precisions = precisions
        self._graph = graph
        self._imports = imports
        self._declarations = declarations
        self._priority = priority
        self._nodes = [node for node in graph.nodes if node.compute]
        # Nodes that read only constants are computed once, so a rule may take them or leave them.
        self._running = set(self._nodes) - constant_nodes(graph.compute_nodes())
        self._starts = module_starts(self._nodes)

    def text(self, policy: Policy, summary: Sequence[str] = ()) -> str:
        seen: Counter[str] = Counter()
        rules = []
        for move in policy:
            seen[move.engine] += 1
            suffix = f"_{seen[move.engine]}" if seen[move.engine] > 1 else ""
            rules.append(self._rule(f"tuned_{move.engine}{suffix}", move))
        paragraphs = [
            "\n".join([*(f"# {line}" for line in summary), "gepass 1"]),
            "\n".join(f"import {quoted(name)}" for name in self._imports),
            *(self._declarations.get(engine, "") for engine in seen),
            _START_OF if any("start_of(" in rule for rule in rules) else "",
            *self.precisions,
            *rules,
            self._check(),
        ]
        return format_source(Source("tuned.ge", "\n\n".join(filter(None, paragraphs))))

    def _rule(self, name: str, move: Move) -> str:
        pattern, terms = self._selection(move.nodes & self._running)
        has_bodies = any(node.bodies for node in self._nodes)
        clauses = [
            f"priority {self._priority + move.rank}",
            "optional",
            f"match {pattern}",
            "where not known(n.parent)" if has_bodies else "",
            "where " + "\n    or ".join(_filled(terms)) if terms else "",
            f"place n on {move.engine}",
            f"scope n as {quoted(move.scope)}" if move.scope else "",
        ]
        return _rule_text(name, move.gain, clauses)

    def _selection(self, wanted: Set[Node]) -> tuple[str, list[str]]:
        """A pattern, and terms of which one must hold: by op, by module, or else by position."""
        others = self._running - wanted
        if not others:
            return "n", []
        ops = sorted({node.op for node in wanted})
        own_ops = {node.op for node in others}.isdisjoint(ops)
        if own_ops and 0 < len(ops) <= _MOST_TERMS and all(map(_OP_NAME.fullmatch, ops)):
            return f"n: {' | '.join(ops)}", []
        ranges = list(self._ranges(wanted, others))
        patterns = _module_patterns(sorted(wanted, key=lambda node: node.index), others)
        if patterns and len(patterns) <= max(_MOST_TERMS, len(ranges)):
            return "n", [f"in_module(n, {quoted(pattern)})" for pattern in patterns]
        return "n", ranges or ["false"]

    def _ranges(self, wanted: Set[Node], others: Set[Node]) -> Iterator[str]:
        for is_other, run in groupby(enumerate(self._nodes), lambda item: item[1] in others):
            places = [at for at, _ in run]
            taken = [at for at in places if self._nodes[at] in wanted]
            if is_other or not taken:
                continue
            start, end = places[0], places[-1] + 1
            low = f"{self._border(range(start, taken[0] + 1))} <= " if start else ""
            if end == len(self._nodes):
                yield f"{low}n.index"
            else:
                yield f"{low}n.index < {self._border(range(taken[-1] + 1, end + 1))}"

    def _border(self, places: range) -> str:
        """Any of `places` will do. One where a module starts says more than a number."""
        for module in filter(None, map(self._starts.get, places)):
            if not _WILDCARD.search(module):
                return f"start_of({quoted(module)})"
        return str(self._nodes[places[0]].index)

    def _check(self) -> str:
        nodes = self._graph.compute_nodes()
        ops = ", ".join(map(quoted, list(dict.fromkeys(node.op for node in nodes))[:4]))
        weights = sum(
            math.prod(size for size in tensor.shape or () if isinstance(size, int))
            for node in nodes
            for tensor in node.inputs
            if tensor and tensor.is_const and tensor.shape is not None
        )
        return f"""rule tuned_for_one_graph {{
  let weights = sum(t.elements ?? 0 for n in graph.nodes for t in n.inputs if t.is_const)
  where len(graph.nodes) != {len(nodes):_} or weights != {weights:_}
    or unique([n.op for n in graph.nodes])[:4] != [{ops}]
  warn "these rules were tuned for another graph; run `gepass tune` again"
}}"""


def _module_patterns(wanted: Iterable[Node], others: Iterable[Node]) -> list[str] | None:
    """The outermost modules that hold none of the `others`, with `*` for the layers of a stack."""
    shared = {module for node in others for module in modules_around(node)}
    stacks: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for node in wanted:
        module = next((m for m in modules_around(node) if m not in shared), None)
        if module is None or _WILDCARD.search(module):
            return None
        stacks[stack_of(module)][module] = None
    patterns = []
    for stack, modules in stacks.items():
        whole = len(modules) > 1 and not any(_fits(module, stack) for module in shared)
        patterns += [stack] if whole else list(modules)
    return patterns


def _fits(module: str, stack: str) -> bool:
    parts, wanted = module.split("."), stack.split(".")
    return len(parts) == len(wanted) and all(
        each in ("*", part) for part, each in zip(parts, wanted, strict=True)
    )


def _filled(terms: Sequence[str]) -> list[str]:
    lines = [terms[0]]
    for term in terms[1:]:
        if len(f"  where {lines[-1]} or {term}") <= _WIDTH:
            lines[-1] += f" or {term}"
        else:
            lines.append(term)
    return lines
