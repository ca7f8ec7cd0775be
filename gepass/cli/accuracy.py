"""`gepass accuracy`."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import click

from gepass.cli.planning import PATH, Request, makes_a_plan
from gepass.cli.terminal import progress, say, show_diagnostics, show_json, show_sections
from gepass.report.sections import Section, some_names
from gepass.support.diagnostics import InputError, PlanError, counted
from gepass.support.files import refuse_overwriting


@click.command("accuracy")
@functools.partial(makes_a_plan, several_inputs=True)
@click.option("--reference", type=PATH, metavar="MODEL.onnx", help="Compare with another model.")
@click.option("--min-sqnr", type=float, metavar="DB", help="Exit with 1 below this.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures, alone on stdout.")
@click.option("--html", type=PATH, metavar="FILE", help="Write the plan's page, with the errors.")
def command(
    request: Request,
    input_files: list[Path],
    reference: Path | None,
    min_sqnr: float | None,
    as_json: bool,
    html: Path | None,
) -> None:
    """Compare a plan's outputs with the model's as it was read, and rank where errors come from."""
    if not input_files:
        hint = (
            "save real ones with numpy.savez(file, name=array, ...), and give `--inputs FILE.npz`"
        )
        raise InputError("accuracy is measured on inputs, and there are none", hint=hint)
    with request.compile() as compilation:
        from gepass.measure.accuracy import accuracy
        from gepass.report.summary import summarise_engines
        from gepass.targets import read_graph, target_of
        from gepass.targets.arrays import read_arrays

        compilation.raise_errors()
        graph, other = compilation.plan.graph, read_graph(reference) if reference else None
        for each in filter(None, (graph, other)):
            target_of(each).require_executable()
        read = [*request.files_read(graph), *input_files, reference]
        refuse_overwriting(filter(None, [html]), filter(None, read))
        show_diagnostics(compilation.plan.diagnostics)
        with progress("comparing the outputs, and then each node"):
            document = accuracy(compilation, other, [*map(read_arrays, input_files)])
        if as_json:
            show_json(document)
        else:
            against = f"against {reference or 'the model as it was read'}"
            total, *ranks = _sections(
                document, f"{against}, on {counted(len(input_files), 'input')}"
            )
            show_sections([total, summarise_engines(compilation.plan).at_most(5), *ranks])
        if html:
            errors = {entry["name"]: entry["sqnr"] for entry in document["nodes"]}
            request.write_page(compilation, html, errors)
            say(f"wrote {html}", err=as_json)
    if min_sqnr is not None and not document["sqnr"] >= min_sqnr:
        raise PlanError(
            f"the SQNR of {document['sqnr']:.1f} dB is below {min_sqnr:g}", code="measure"
        )


def _decibels(entry: dict[str, Any]) -> str:
    return "overflows" if entry["overflows"] else f"{entry['sqnr']:.1f} dB"


def _sections(document: dict[str, Any], against: str) -> list[Section]:
    outputs = [
        (
            entry["name"],
            _decibels(entry),
            f"{entry['cosine']:.4f}",
            "" if entry["max_error"] is None else f"{entry['max_error']:.3g}",
            "" if entry["top1_agreement"] is None else f"{entry['top1_agreement']:.1%}",
        )
        for entry in sorted(
            document["outputs"], key=lambda x: (x["top1_agreement"] is None, x["sqnr"])
        )
    ]
    header = (
        "output",
        "SQNR",
        "cosine",
        "largest error",
        "same top choice" * any(x[4] for x in outputs),
    )
    sections = [Section(f"{document['sqnr']:.1f} dB {against}", outputs, header).at_most(4)]
    for kind, most in (("modules", 8), ("ops", 5)):
        rows = [
            (x["name"], _decibels(x), counted(x["nodes"], "node"), some_names(x["overflows"], 2))
            for x in document[kind]
        ]
        if rows:
            title = f"{kind.capitalize()}, by the error in their own results (--json lists all)"
            sections.append(Section(title, rows).at_most(most))
    return sections
