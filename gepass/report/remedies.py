"""Which rules would give an engine the nodes that it refuses. Each is tried on a copy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec, Graph, Node
from gepass.ir.precision import Precision
from gepass.ir.record import Origin, Rewrite
from gepass.partition.kernels import constant_nodes
from gepass.report.sections import Section
from gepass.support.diagnostics import GepassError
from gepass.targets import target_of

_PRECISIONS = ("float16", "int8", "float32")
_DEPTH = 4
_MOST_NODES = 10**9

_Became = Mapping[Node, list[str]]
"""The names of the nodes that stand for each refused one."""


def remedies(registry: EngineRegistry, engine: EngineSpec, nodes: Sequence[Node]) -> list[Section]:
    """`nodes` are one of each kind that the engine refuses."""
    graph = nodes[0].graph
    while graph.owner:
        graph = graph.owner.graph
    if not target_of(graph).rewritable:
        return []
    trial, sections, left = _Trial(registry, engine), [], list(nodes)
    for expand, precision in [(False, p) for p in _PRECISIONS] + [
        (True, p) for p in (None, *_PRECISIONS)
    ]:
        with suppress(GepassError):
            if helped := trial.helped(graph, left, precision, expand=expand):
                left = [node for node in left if node not in helped]
                sections.append(_advice(engine, helped, precision, expand=expand))
    return sections


def _advice(
    engine: EngineSpec, nodes: list[Node], precision: str | None, *, expand: bool
) -> Section:
    ops, rules = list(dict.fromkeys(node.op for node in nodes)), []
    typed = f"n: {' | '.join(ops)}"
    if expand:
        rules.append(
            f"rule lower {{ match {typed}  where not supports({engine.name}, n)  expand n }}"
        )
    if precision:
        pattern = "n" if expand else typed
        rules.append(f'rule {precision} {{ match {pattern}  precision n as "{precision}" }}')
    what = "Could be expanded into other ops" if expand else "Would be taken"
    how = f" in {precision}" if precision else ""
    needs = ", with --calibrate" if precision == "int8" else ""
    return Section(f"{what}{how}{needs}: {', '.join(ops)}", [(rule,) for rule in rules])


class _Trial:
    def __init__(self, registry: EngineRegistry, engine: EngineSpec) -> None:
        self._registry, self._engine = registry, engine

    def helped(
        self, graph: Graph, nodes: list[Node], precision: str | None, *, expand: bool
    ) -> list[Node]:
        became: _Became = {node: [node.name] for node in nodes}
        for depth in range(_DEPTH if expand else 1):
            if expand:
                graph, became = self._expanded(graph, became, precision)
                if depth == 0:
                    became = {n: names for n, names in became.items() if names != [n.name]}
            refused = self._refused(graph, became, precision)
            if not (expand and any(target_of(graph).why_no_body(n) is None for n in refused)):
                break
        names = {node.name for node in refused}
        return [node for node, new in became.items() if names.isdisjoint(new)]

    def _expanded(
        self, graph: Graph, became: _Became, precision: str | None
    ) -> tuple[Graph, _Became]:
        target, refused = target_of(graph), self._refused(graph, became, precision)
        rewrites = [Rewrite(Origin(""), (n,)) for n in refused if target.why_no_body(n) is None]
        if not rewrites:
            return graph, became
        taken = {node.name for node in graph.compute_nodes()}
        graph, made = target.rewrite(graph, rewrites, taken, _MOST_NODES)
        new = {rewrite.last.name: names for rewrite, names in made.items()}
        return graph, {
            node: [each for name in names for each in new.get(name, [name])]
            for node, names in became.items()
        }

    def _refused(self, graph: Graph, became: _Became, precision: str | None) -> list[Node]:
        names, target = {name for each in became.values() for name in each}, target_of(graph)
        everything = graph.compute_nodes()
        exempt = constant_nodes(everything).difference(became)
        nodes = [node for node in everything if node.name in names and node not in exempt]
        converted = graph
        if precision and nodes:
            wanted = Precision(precision)
            fit = (n for n in nodes if not target.why_not_converted(n, wanted, _any_range))
            converted, _ = target.convert(graph, dict.fromkeys(fit, wanted), _any_range)
        later = {node.name: node for node in converted.compute_nodes()}
        return [n for n in nodes if not self._registry.supports(self._engine, later.get(n.name, n))]


def _any_range(_: object) -> tuple[float, float]:
    """Only the types of a trial are looked at."""
    return -1, 1
