"""`gepass run`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from attrs import evolve

from gepass.cli.planning import PATH, Request, makes_a_plan
from gepass.cli.terminal import progress, say, show_diagnostics, show_json, show_sections
from gepass.support.diagnostics import InputError, PlanError, counted
from gepass.support.files import refuse_overwriting

if TYPE_CHECKING:
    from gepass.driver import Compilation
    from gepass.verify.exports import ExportCheck

_TOLERANCE: dict[str, Any] = {
    "type": click.FloatRange(0),
    "metavar": "X",
    "show_default": "by type",
}


@click.command("run")
@makes_a_plan
@click.option("--json", "as_json", is_flag=True, help="Print the report, alone on stdout.")
@click.option("--verify", is_flag=True, help="Execute, and compare with stock ONNX Runtime.")
@click.option("--rtol", **_TOLERANCE, help="The relative tolerance of --verify.")
@click.option("--atol", **_TOLERANCE, help="The absolute tolerance of --verify.")
@click.option("--reference", type=PATH, metavar="MODEL.onnx", help="Verify against another model.")
@click.option("--outputs", type=PATH, metavar="OUT.npz", help="Execute, and save the results.")
@click.option("-o", "annotated", type=PATH, metavar="FILE", help="Write the graph, or a GE pass.")
@click.option("--split", type=PATH, metavar="DIR", help="Write one ONNX file per kernel.")
@click.option("--bundle", type=PATH, metavar="DIR", help="Write native kernels for stock to load.")
@click.option("--cpu", metavar="NAME", help="The processor of --bundle; by default this one.")
@click.option("--diff", type=PATH, metavar="REPORT.json", help="Compare with an earlier report.")
@click.option("--exit-code", is_flag=True, help="With --diff, exit with 1 if the plan changed.")
@click.option("--html", type=PATH, metavar="FILE", help="Write the plan as a page to explore.")
@click.option(
    "--show",
    type=click.Choice(["lowered", "trace", "schedule", "llvm", "asm"]),
    help="Print the execution graph, or each native kernel after that pass.",
)
def command(
    request: Request,
    as_json: bool,
    verify: bool,
    rtol: float | None,
    atol: float | None,
    reference: Path | None,
    outputs: Path | None,
    annotated: Path | None,
    split: Path | None,
    bundle: Path | None,
    cpu: str | None,
    diff: Path | None,
    exit_code: bool,
    html: Path | None,
    show: str | None,
) -> None:
    """Apply the rules, lower the result, and print the plan.

    Without rules, the shipped ones apply. Without a graph, a built-in transformer is planned,
    executed and verified.
    """
    from gepass.report.built import compare
    from gepass.report.diff import Outline, diff_entry, read_outline
    from gepass.report.document import report_document
    from gepass.report.summary import summarise
    from gepass.targets import read_graph, target_of

    if exit_code and not diff:
        raise InputError("--exit-code compares with a report", hint="give `--diff REPORT.json`")
    if cpu and not bundle:
        raise InputError("--cpu is the processor of a bundle", hint="give `--bundle DIR`")
    if annotated and annotated.suffix == ".py" and len(request.graph_files) > 1:
        if (
            as_json
            or verify
            or outputs
            or split
            or bundle
            or diff
            or html
            or show
            or request.compiled
        ):
            raise InputError("with several graphs, `run` only writes `-o FILE.py`")
        return _write_several(request, annotated)
    earlier = read_outline(diff) if diff else None
    with request.compile() as compilation, ExitStack() as running:
        plan, lowered = compilation.plan, compilation.lowered
        target = target_of(plan.graph)
        read = [*request.files_read(plan.graph), diff]
        other = read_graph(reference) if reference else None
        if other:
            target_of(other).require_executable("a reference")
            read += target_of(other).input_files(other)
            compilation.warn(
                evolve(each, message=f"in {reference}, {each.message}") for each in other.warnings
            )
            verify = True
        refuse_overwriting(filter(None, [outputs, annotated, split, html]), filter(None, read))
        if annotated:
            target.check_output_suffix(annotated)
        if verify or outputs or split or bundle:
            target.require_executable("executed or split into ONNX files")

        report = report_document(plan, lowered, compilation.seconds) if as_json or earlier else {}
        changes = compare(plan, earlier, Outline.of(report)) if earlier else []
        if earlier:
            report["diff"] = diff_entry(earlier, Outline.of(report), changed=len(changes) > 1)
        if as_json:
            show_json(report)
        else:
            show_sections(summarise(plan, request.title, lowered.peak_bytes))
            say("")
        if earlier:
            show_sections(changes, err=as_json)
        if show == "lowered":
            say(*lowered.render().split("\n"), err=as_json)
        if html:
            request.write_page(compilation, html)
            say(f"wrote {html}", err=as_json)
        compilation.raise_errors()
        show_diagnostics(plan.diagnostics)

        if show and show != "lowered":
            say(*_listings(compilation, request, show), err=as_json)

        verify = verify or request.graph_file is None
        check = None
        if verify or outputs:
            comparison = {"rtol": rtol, "atol": atol, "other": other} if verify else None
            lines, check = _execute(compilation, request, comparison, outputs, running)
            say(*lines, err=as_json)
        if annotated:
            with progress(f"writing {annotated}"):
                advice = target.write(plan, annotated)
            say(f"wrote {annotated}", *advice, err=as_json)
            if check:
                say(_run_written(check.labelled, annotated), err=as_json)
        if split:
            from gepass.targets.onnx.split import write_split

            say(*write_split(plan, split), err=as_json)
            if check:
                say(_run_written(check.split, split), err=as_json)
        if bundle:
            say(*_bundle(compilation, request, bundle, cpu, check), err=as_json)
    if exit_code and report["diff"]["changed"]:
        raise PlanError(f"the plan differs from that of {diff}", code="measure")
    return None


def _write_several(request: Request, path: Path) -> None:
    from gepass.report.summary import summarise
    from gepass.targets import target_of

    plans = []
    for graph in request.graph_files:
        with evolve(request, paths=[graph]).compile(request.program) as compilation:
            plans.append(plan := compilation.plan)
            refuse_overwriting([path], request.files_read(plan.graph))
            target_of(plan.graph).check_output_suffix(path)
            show_sections(summarise(plan, str(graph), compilation.lowered.peak_bytes))
            say("")
            compilation.raise_errors()
            show_diagnostics(plan.diagnostics)
    say(f"wrote {path}", *target_of(plans[0].graph).write_several(plans, path))


def _listings(compilation: Compilation, request: Request, form: str) -> list[str]:
    from gepass.driver.listings import kernels_with, listings

    if not kernels_with(compilation, form):
        return [f"--show {form} prints the kernels of `native`, and this plan has none"]
    with request.feeding(compilation.plan.graph) as feeds, progress() as stage:
        stage("compiling the kernels")
        return list(listings(compilation, form, feeds))


def _bundle(
    compilation: Compilation,
    request: Request,
    folder: Path,
    name: str | None,
    check: ExportCheck | None,
) -> list[str]:
    from gepass.bundle.linking import LIBRARY
    from gepass.bundle.processors import target_cpu, why_not_here
    from gepass.bundle.writing import MODEL, write_bundle

    cpu = target_cpu(name)
    with request.feeding(compilation.plan.graph) as feeds, progress() as stage:
        lines = write_bundle(compilation, folder, cpu, feeds, stage)
    if check and (obstacle := why_not_here(cpu)):
        lines.append(f"the bundle was not run: {obstacle}")
    elif check:
        library = (folder / LIBRARY).absolute()
        lines.append(_run_written(lambda model: check.bundle(model, library), folder / MODEL))
    return lines


def _run_written(verdict: Callable[[Path], str], path: Path) -> str:
    with progress(f"running {path}"):
        return verdict(path)


def _execute(
    compilation: Compilation,
    request: Request,
    comparison: dict[str, Any] | None,
    outputs: Path | None,
    running: ExitStack,
) -> tuple[list[str], ExportCheck | None]:
    """What to print, and after a comparison the check for files, which needs `running` open."""
    from gepass.runtime import Executor
    from gepass.targets.arrays import write_arrays
    from gepass.verify import check_plan, verify_values
    from gepass.verify.exports import ExportCheck

    plan, lowered, registry = compilation.plan, compilation.lowered, compilation.registry
    lines, check = [], None
    executor = running.enter_context(closing(Executor(lowered, registry)))
    with request.feeding(plan.graph) as feeds, progress() as stage:
        if comparison:
            stage("executing, and comparing with stock ONNX Runtime")
            check_plan(plan, lowered, registry)
            verdict = verify_values(plan, executor, feeds, threads=request.threads, **comparison)
            results = verdict.outputs
            lines.append(verdict.summary)
            if plan.record.conversions and not request.inputs:
                lines.append("that SQNR is of made-up inputs; give real ones with --inputs")
            check = ExportCheck(plan, executor, feeds, results, request.threads, **comparison)
        else:
            stage("executing")
            results = executor.run(feeds)
    if outputs:
        write_arrays(outputs, results)
        made_up = "" if request.inputs else ", from made-up inputs (give yours with --inputs)"
        lines.append(f"wrote {counted(len(results), 'output')} to {outputs}{made_up}")
    return lines, check
