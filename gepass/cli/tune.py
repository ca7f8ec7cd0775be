"""`gepass tune`."""

from __future__ import annotations

import functools
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import click
from attrs import evolve

from gepass.backends import catalog
from gepass.cli.planning import PATH, Request, is_rule_file, makes_a_plan
from gepass.cli.terminal import say
from gepass.measure.clock import Deadline, OutOfTime
from gepass.support.diagnostics import InputError, Source, counted
from gepass.support.files import writing
from gepass.support.shipped import PREFIX, default_rules

if TYPE_CHECKING:
    from gepass.driver import Compilation
    from gepass.measure.tuning.contest import Standing
    from gepass.measure.tuning.policy import Writer


@click.command("tune")
@functools.partial(makes_a_plan, several_inputs=True)
@click.option(
    "--seconds", type=click.FloatRange(0, 1e7), default=60, metavar="N", help="Search so long (60)."
)
@click.option("-o", "output", type=PATH, default="tuned.ge", show_default=True, metavar="FILE.ge")
def command(request: Request, input_files: tuple[Path, ...], seconds: float, output: Path) -> None:
    """Measure which engines and super kernels run a model fastest, and write that as rules."""
    started, deadline = time.monotonic(), Deadline.after(seconds)
    if not is_rule_file(output):
        raise InputError(f"{output} would not be read as rules", hint="end its name in .ge")
    if not output.parent.is_dir():
        raise InputError(f"cannot write {output}: there is no folder {output.parent}")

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
        engines, writer = _engines_and_writer(request, given)
        store = Store(threads, keep=not busy)
        plan_under = functools.partial(_plan_under, request, output, cleanup)
        search = Search(given, plan_under, writer, store, cases, deadline, report)
        cleanup.enter_context(closing(search))
        try:
            search.run(engines)
        except OutOfTime:
            report("the time is up")
        except KeyboardInterrupt:
            report("interrupted")
        best = search.contest.best
        summary = [
            f"Written by `gepass tune`, for its machine and {counted(threads, 'thread')}.",
            *_verdict(best),
        ]
        with writing(output) as file:
            file.write(writer.text(best.entrant.policy, summary).encode())
    report(f"{counted(store.measured, 'measurement')} made, and {store.reused:,} reused")
    say(f"wrote {output}", *_verdict(best))


def _engines_and_writer(request: Request, given: Compilation) -> tuple[list[str], Writer]:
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
    priority = max([0, *(rule.priority for rule in request.program.rules)]) + 1
    return engines, Writer(given.plan.graph, imports, declarations, priority)


def _plan_under(request: Request, output: Path, cleanup: ExitStack, text: str) -> Compilation:
    from gepass.lang.syntax.modules import read_source

    program = request.load(
        [*request.rule_files, output],
        read=lambda path: Source(str(output), text) if path == output else read_source(path),
    )
    program = evolve(program, timings=request.program.timings)
    compilation = cleanup.enter_context(request.compile(program))
    compilation.raise_errors()
    return compilation


def _verdict(best: Standing) -> list[str]:
    lines = ["Nothing beat the given rules."]
    if best.entrant.policy:
        lines = [f"It runs at {best.over_given:.2f} times the speed of the given rules."]
    if best.over_stock:
        lines.append(f"That is {best.over_stock:.2f} times the speed of stock ONNX Runtime.")
    return lines
