"""`gepass tune`."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
from attrs import evolve, frozen

from gepass.backends import catalog
from gepass.cli.planning import PATH, Request, is_rule_file, makes_a_plan
from gepass.cli.terminal import say
from gepass.measure.clock import Deadline, OutOfTime
from gepass.support.diagnostics import InputError, Source, counted
from gepass.support.files import writing
from gepass.support.shipped import PREFIX, default_rules

if TYPE_CHECKING:
    from gepass.driver import Compilation
    from gepass.measure.accuracy import Cases
    from gepass.measure.tuning.contest import Standing
    from gepass.measure.tuning.policy import Writer
    from gepass.runtime import Executor


@click.command("tune")
@functools.partial(makes_a_plan, several_inputs=True)
@click.option(
    "--seconds", type=click.FloatRange(0, 1e7), default=60, metavar="N", help="Search so long (60)."
)
@click.option("--min-sqnr", type=float, metavar="DB", help="Search precisions too, down to this.")
@click.option("-o", "output", type=PATH, default="tuned.ge", show_default=True, metavar="FILE.ge")
def command(
    request: Request, input_files: list[Path], seconds: float, min_sqnr: float | None, output: Path
) -> None:
    """Measure which engines, super kernels and precisions run a model fastest, and write rules."""
    started, deadline = time.monotonic(), Deadline.after(seconds)
    if not is_rule_file(output):
        raise InputError(f"{output} would not be read as rules", hint="end its name in .ge")
    if not output.parent.is_dir():
        raise InputError(f"cannot write {output}: there is no folder {output.parent}")

    if min_sqnr is not None:
        if not input_files:
            raise InputError(
                "--min-sqnr is measured on real inputs", hint="give `--inputs FILE.npz`"
            )
        request = evolve(request, calibrate=request.calibrate or input_files)

    def report(line: str) -> None:
        say(f"[{time.monotonic() - started:3.0f} s] {line}", err=True)

    with ExitStack() as cleanup:
        given = cleanup.enter_context(request.compile())
        from gepass.measure.tuning.search import Search
        from gepass.measure.tuning.store import Store
        from gepass.targets.arrays import read_arrays

        busy = request.check_before_timing(given, [output], input_files)
        graph, threads = given.plan.graph, given.registry.threads
        cases = [cleanup.enter_context(request.feeding(graph)), *map(read_arrays, input_files[1:])]
        found = _Precisions()
        if min_sqnr is not None:
            found = _search_precisions(request, output, given, cases, min_sqnr, deadline, report)
            given = cleanup.enter_context(_planned(request, output, "\n".join(found.rules)))
        engines, writer = _engines_and_writer(request, given, found.rules)
        store = Store(threads, keep=not busy)

        def plan_under(text: str) -> Compilation:
            return cleanup.enter_context(_planned(request, output, text))

        search = Search(given, plan_under, writer, store, cases, deadline, report)
        cleanup.enter_context(closing(search))
        try:
            search.run(engines)
        except OutOfTime:
            report("the time is up")
        except KeyboardInterrupt:
            report("interrupted")
        best, sqnr = search.contest.best, None
        if found.sqnr_of and min_sqnr is not None:
            if found.sqnr_of(best.entrant.executor) < min_sqnr:  # Other engines round otherwise.
                best = evolve(best, entrant=search.contest.given, over_given=1, over_stock=None)
            sqnr = found.sqnr_of(best.entrant.executor)
        verdict = _verdict(best, found, sqnr)
        summary = [
            f"Written by `gepass tune`, for its machine and {counted(threads, 'thread')}.",
            *verdict,
        ]
        with writing(output) as file:
            file.write(writer.text(best.entrant.policy, summary).encode())
    report(f"{counted(store.measured, 'measurement')} made, and {store.reused:,} reused")
    say(f"wrote {output}", *verdict)


@frozen
class _Precisions:
    rules: Sequence[str] = ()
    speed: float = 1
    sqnr_of: Callable[[Executor], float] | None = None


def _search_precisions(
    request: Request,
    output: Path,
    given: Compilation,
    cases: Cases,
    budget: float,
    deadline: Deadline,
    report: Callable[[str], None],
) -> _Precisions:
    from gepass.measure.tuning.policy import precision_rules
    from gepass.measure.tuning.precision import PrecisionSearch, Tiers

    def rules(tiers: Tiers) -> list[str]:
        graph = given.plan.record.unconverted or given.plan.graph
        return precision_rules(tiers, graph, _priority(request))

    def plan_under(tiers: Tiers) -> AbstractContextManager[Compilation]:
        return _planned(request, output, "\n".join(rules(tiers)))

    search = PrecisionSearch(given, plan_under, cases, budget, deadline.part(0.85), report)
    return _Precisions(rules(search.run()), search.speed, search.outputs.sqnr)


def _priority(request: Request) -> int:
    return max([0, *(rule.priority for rule in request.program.rules)]) + 1


def _engines_and_writer(
    request: Request, given: Compilation, precisions: Sequence[str]
) -> tuple[list[str], Writer]:
    from gepass.measure.tuning.policy import Writer

    declared = request.program.engines.values()
    usable = filter(catalog.worth_tuning, filter(given.registry.reads_format, declared))
    declarations = {
        name: f"{text}  # It gets only what rules give it."
        for name, text in catalog.extra_engines(declared).items()
    }
    engines = [*(spec.name for spec in usable if spec.name not in request.excluded), *declarations]
    alone = not any(map(is_rule_file, request.paths))
    imports = [f"{PREFIX}{path.name}" for path in default_rules() if alone]
    return engines, Writer(given.plan.graph, imports, declarations, _priority(request), precisions)


@contextmanager
def _planned(request: Request, output: Path, text: str) -> Iterator[Compilation]:
    """Under the given rules, and `text` in the place of the output."""
    from gepass.lang.syntax.modules import read_source

    program = request.load(
        [*request.rule_files, output],
        read=lambda path: Source(str(output), text) if path == output else read_source(path),
    )
    program = evolve(program, timings=request.program.timings, ranges=request.program.ranges)
    with request.compile(program) as compilation:
        compilation.raise_errors()
        yield compilation


def _verdict(best: Standing, found: _Precisions, sqnr: float | None) -> list[str]:
    lines = ["Nothing beat the given rules."]
    if best.entrant.policy or found.rules:
        lines = [
            f"It runs at {best.over_given * found.speed:.2f} times the speed of the given rules."
        ]
    if best.over_stock:
        lines.append(f"That is {best.over_stock:.2f} times the speed of stock ONNX Runtime.")
    if sqnr is not None:
        lines.append(f"Its lowest SQNR on the given inputs is {sqnr:.1f} dB.")
    if any(each.precision == "int8" for each in best.entrant.compilation.plan.record.conversions):
        lines.append("Run it with those inputs as `--calibrate`.")
    return lines
