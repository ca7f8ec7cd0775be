"""`gepass bench`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from attrs import evolve

from gepass.cli.planning import RULES, Request, is_rule_file, makes_a_plan
from gepass.cli.terminal import (
    milliseconds,
    progress,
    say,
    show_diagnostics,
    show_json,
    show_sections,
)
from gepass.report.sections import Row, Section
from gepass.support.diagnostics import Diagnostic, InputError, PlanError, counted

if TYPE_CHECKING:
    from gepass.driver import Compilation
    from gepass.lang.program import Program

_FORMAT = 1


@click.command("bench")
@makes_a_plan
@click.option("--against", type=RULES, multiple=True, metavar="RULES.ge", help="Another policy.")
@click.option("--each-rule", is_flag=True, help="Time the policy without each of its rules too.")
@click.option("--rounds", type=click.IntRange(2), default=11, show_default=True, metavar="N")
@click.option(
    "--min-speedup", type=click.FloatRange(0), metavar="X", help="Exit with 1 below this."
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(
    request: Request,
    against: tuple[Path, ...],
    each_rule: bool,
    rounds: int,
    min_speedup: float | None,
    as_json: bool,
) -> None:
    """Time policies side by side with stock ONNX Runtime, on one or more graphs.

    The rule files together are one policy. Values are checked first, and the sides take turns.
    """
    for path in against:
        if not is_rule_file(path):
            raise InputError(f"--against takes a rule file, and {path} does not end in .ge")
    programs = _programs(request, against)
    graphs = []
    for graph in [[path] for path in request.graph_files] or [[]]:
        graphs.append(_measure(evolve(request, paths=graph), programs, each_rule, rounds))
        if not as_json:
            show_sections([*_sections(graphs[-1])])
            say("")
    if as_json:
        show_json({"format": _FORMAT, "graphs": graphs})
    for each in graphs if min_speedup is not None else ():
        if not (speedup := each["sides"][1]["speedup"]["median"]) >= min_speedup:
            message = f"on {each['graph']}, the speed-up of {speedup:.3g} is below {min_speedup:g}"
            raise PlanError(message, code="measure")


def _measure(
    request: Request, programs: dict[str, Program], each_rule: bool, rounds: int
) -> dict[str, Any]:
    from gepass.measure.bench import busy_warning, race
    from gepass.targets import target_of

    with ExitStack() as cleanup:

        def planned(program: Program) -> Compilation:
            compilation = cleanup.enter_context(request.compile(program))
            compilation.raise_errors()
            return compilation

        policies = {name: planned(program) for name, program in programs.items()}
        main = next(iter(policies.values()))
        target_of(main.plan.graph).require_executable("executed or timed")
        show_diagnostics(dict.fromkeys(d for p in policies.values() for d in p.plan.diagnostics))
        program = main.interpreter.program
        applied = dict.fromkeys(tally.name for tally in main.plan.record.rules if tally.applied)
        for name in applied if each_rule else ():
            others = [rule for rule in program.rules if rule.name != name]
            try:
                policies[f"without {name}"] = planned(evolve(program, rules=others))
            except PlanError as error:
                cause = next(d.message for d in error.diagnostics if d.severity == "error")
                message = f"without `{name}` there is no plan: {cause}"
                show_diagnostics([Diagnostic("note", message, code="measure")])
        busy = busy_warning(main.registry.threads)
        request.warn([*busy, *_other_plan_warning(request, main)])
        with request.feeding(main.plan.graph) as feeds, progress() as stage:
            sides = race(policies, feeds, rounds, stage)
        if not busy:
            request.warn(busy := busy_warning(main.registry.threads))
    return {
        "graph": request.title,
        "threads": main.registry.threads,
        "rounds": rounds,
        "busy": bool(busy),
        "inputs": {name: list(getattr(value, "shape", ())) for name, value in feeds.items()},
        "sides": sides,
    }


def _other_plan_warning(request: Request, timed: Compilation) -> list[Diagnostic]:
    """Rules read typical sizes, so what is timed may not be what a program would run."""
    if request.inputs is None:
        return []
    plain = evolve(request, inputs=None, static=request.static and bool(request.dims))
    with plain.compile(timed.interpreter.program) as other:
        ours, theirs = (
            {(k.engine.name, *(node.name for node in k.nodes)) for k in each.plan.kernels}
            for each in (timed, other)
        )
    if ours == theirs:
        return []
    message = (
        f"the sizes of --inputs gave another plan ({counted(len(ours), 'kernel')}) than "
        f"`gepass.compile` makes without them ({counted(len(theirs), 'kernel')})"
    )
    return [
        Diagnostic(
            "warning", message, hint="give `gepass.compile` those sizes as `dims`", code="measure"
        )
    ]


def _programs(request: Request, against: tuple[Path, ...]) -> dict[str, Program]:
    """The policies by name, the main one first. `--set` reaches each that declares the param."""
    plain = evolve(request, params={}, disabled=())
    rivals = {f"against {path}": evolve(plain, paths=[path]) for path in against}
    elsewhere = {name for rival in rivals.values() for name in rival.program.params}
    only_elsewhere = {
        name for name in request.params.keys() & elsewhere if name not in plain.program.params
    }

    def with_params(policy: Request, wanted: Collection[str]) -> Program:
        params = {name: text for name, text in request.params.items() if name in wanted}
        return (policy if params == policy.params else evolve(policy, params=params)).program

    named = [path.name for path in request.paths if is_rule_file(path)]
    own = request.params.keys() - only_elsewhere
    return {
        " ".join(named) if 0 < len(named) < 3 else "the rules": with_params(request, own),
        **{name: with_params(rival, rival.program.params) for name, rival in rivals.items()},
    }


def _sections(result: dict[str, Any]) -> Iterator[Section]:
    inputs = ", ".join(f"{name} {shape}" for name, shape in result["inputs"].items())
    yield Section(
        f"{result['graph']}: {counted(result['threads'], 'thread')}, {result['rounds']} rounds",
        [(f"inputs: {inputs}",)],
    )
    header = "", "median", "middle half", "speed-up", "load, first run"
    yield Section("Time per run", [*map(_times, result["sides"])], header)
    main = result["sides"][1]
    total = sum(rule["seconds"] for rule in main["rules"]) or 1

    def cost(entry: dict[str, Any]) -> tuple[str, str]:
        return milliseconds(entry["seconds"]), f"{entry['seconds'] / total:.0%}"

    by_rule = [(r["name"], *cost(r), counted(r["kernels"], "kernel")) for r in main["rules"]]
    by_kernel = [
        (k["name"], *cost(k), counted(k["nodes"], "node"), k["rule"], k["holds"])
        for k in main["kernels"]
    ]
    yield Section("By the rule that made the kernel", by_rule)
    yield Section("By kernel", by_kernel).at_most(8)
    yield Section("Values", [(main["values"],)])


def _times(side: dict[str, Any]) -> Row:
    seconds = side["seconds"]
    return (
        side["name"],
        milliseconds(seconds["median"]),
        f"{seconds['lower_quartile'] * 1e3:.2f} to {milliseconds(seconds['upper_quartile'])}",
        "{median:.2f}x ({lower_quartile:.2f} to {upper_quartile:.2f})".format(**side["speedup"]),
        milliseconds(side["first_run_seconds"]),
    )
