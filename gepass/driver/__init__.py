"""From a graph and rules to a lowered plan."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from time import perf_counter

from attrs import define, evolve, frozen

from gepass.driver.float16 import carry_float16
from gepass.engines.registry import EngineRegistry
from gepass.ir import Graph, Plan
from gepass.ir.record import Rewrite
from gepass.lang.eval.interpreter import Interpreter
from gepass.lang.program import Program
from gepass.lowering import ExecutionGraph, Generators, lower
from gepass.planner.custom import ReassignPass
from gepass.planner.pipeline import run_passes
from gepass.support.collector import collector_paused
from gepass.support.diagnostics import Diagnostic, PlanError
from gepass.targets import target_of


@frozen
class Settings:
    excluded: Collection[str] = ()
    threads: int | None = None
    strict: bool = False
    passes: Sequence[ReassignPass] = ()
    generators: Generators | None = None


@define
class Compilation:
    plan: Plan
    registry: EngineRegistry
    interpreter: Interpreter
    lowered: ExecutionGraph
    seconds: dict[str, float]
    settings: Settings

    def warn(self, warnings: Iterable[Diagnostic]) -> None:
        """Adds what was found outside the planner, so that the report and `strict` see it too."""
        self.plan.diagnostics += as_errors(warnings) if self.settings.strict else warnings

    def raise_errors(self) -> None:
        """A plan that its rules failed is still whole, so that it can be reported and explained."""
        if any(diagnostic.severity == "error" for diagnostic in self.plan.diagnostics):
            raise PlanError(self.plan.diagnostics)


def as_errors(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """With each warning turned into an error."""
    return [evolve(d, severity="error") if d.severity == "warning" else d for d in diagnostics]


def _choose_body(rewrite: Rewrite) -> str | None:
    from gepass.verify.rewrites import choose_body  # It imports a runtime.

    return choose_body(rewrite)


def compile_graph(
    read: Callable[[], Graph],
    program: Program,
    settings: Settings,
    progress: Callable[[str], None] = lambda stage: None,
) -> Compilation:
    with collector_paused():
        start = perf_counter()
        progress("reading the graph")
        graph = read()
        said: list[Diagnostic] = []
        if program.profile:
            timings, said = program.profile(graph)
            program = evolve(program, timings=timings)
        loaded = perf_counter()
        progress("applying the rules")
        plan, registry, interpreter = run_passes(
            graph,
            program,
            excluded=settings.excluded,
            threads=settings.threads,
            passes=settings.passes,
            choose_body=_choose_body,
        )
        try:
            plan.diagnostics[:0] = said
            if plan.record.rewrites:
                from gepass.verify.rewrites import check_rewrites  # It imports a runtime.

                progress("checking the replacements")
                plan.diagnostics += check_rewrites(plan)
            planned = perf_counter()
            progress("lowering the plan")
            if target_of(plan.graph).executable:
                carry_float16(plan, registry)
            lowered = lower(plan.executed, registry, settings.generators)
        except BaseException:
            registry.close()
            raise
        seconds = {
            "load": loaded - start,
            "rules": interpreter.seconds,
            "passes": planned - loaded - interpreter.seconds,
            "lowering": perf_counter() - planned,
        }
    if settings.strict:
        plan.diagnostics = as_errors(plan.diagnostics)
    return Compilation(plan, registry, interpreter, lowered, seconds, settings)
