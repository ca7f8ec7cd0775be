"""`gepass profile`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gepass.cli.planning import PATH, Request, makes_a_plan
from gepass.cli.terminal import milliseconds, progress, show_diagnostics, show_json, show_sections
from gepass.measure.tuning.regions import stack_of
from gepass.report.sections import Row, Section, size_text
from gepass.support.collections import grouped
from gepass.support.diagnostics import InputError, counted
from gepass.support.files import writing

if TYPE_CHECKING:
    from gepass.driver import Compilation

_Entry = dict[str, Any]


@click.command("profile")
@makes_a_plan
@click.option("--runs", type=click.IntRange(1, 1000), default=5, show_default=True, metavar="N")
@click.option("--json", "as_json", is_flag=True, help="Print every node's time as JSON.")
@click.option("--trace", type=PATH, metavar="FILE", help="Write a timeline for Perfetto.")
def command(request: Request, runs: int, as_json: bool, trace: Path | None) -> None:
    """Show where a run's time goes: by kernel, op, module and rule, and the copies.

    On a GE graph, it shows the times of --profile, and what each super kernel could save.
    """
    with request.compile() as compilation:
        if compilation.plan.graph.format == "ge":
            return _show_gaps(request, compilation, as_json, trace)
        from gepass.measure.profiling.documents import profile_document, trace_document
        from gepass.measure.profiling.measure import profile

        request.check_before_timing(compilation, [trace] if trace else [])
        graph, threads = compilation.plan.graph, compilation.registry.threads
        with request.feeding(graph) as feeds, progress() as stage:
            measured = profile(compilation, feeds, runs, stage)
    if trace:
        with writing(trace) as file:
            file.write(json.dumps(trace_document(measured)).encode())
    document = profile_document(measured)
    if as_json:
        show_json(document)
    else:
        run = f"{milliseconds(measured.seconds)} a run on {counted(threads, 'thread')}"
        show_sections([Section(f"{request.title}: {run}"), *_sections(document)])
    return None


def _show_gaps(
    request: Request, compilation: Compilation, as_json: bool, trace: Path | None
) -> None:
    from gepass.measure.profiling.gaps import gaps_document

    if request.profile is None or trace:
        hint = "give the device's own times with `--profile op_summary.csv`, and no --trace"
        raise InputError("a GE graph cannot be executed or timed", hint=hint)
    compilation.raise_errors()
    show_diagnostics(compilation.plan.diagnostics)
    document = gaps_document(compilation.plan, compilation.interpreter.program.timings)
    if as_json:
        show_json(document)
    else:
        busy, idle = (_microseconds(document[key]) for key in ("seconds", "wait_seconds"))
        title = f"{request.title}: {busy} in launches and {idle} in gaps, for one step"
        show_sections([Section(title), *(each for each in _gap_sections(document) if each.rows)])


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f} us"


def _gap_sections(document: _Entry) -> Iterator[Section]:
    keys: dict[str, Callable[[_Entry], str]] = {
        "op": lambda node: node["op"],
        "module": lambda node: stack_of(node["module"]) or "(outermost)",
        "stream": lambda node: f"stream {node['stream']}",
    }
    for kind, key in keys.items():
        groups = grouped((key(node), node) for node in document["nodes"])
        rows = [
            (
                name,
                _microseconds(_seconds(nodes)),
                f"{_seconds(nodes) / (document['seconds'] or 1):.0%}",
                f"{len(nodes):,}",
                _microseconds(sum(node["wait_seconds"] or 0 for node in nodes)),
            )
            for name, nodes in sorted(groups.items(), key=lambda item: -_seconds(item[1]))
        ]
        yield Section(f"By {kind}", rows, ("", "time", "share", "launches", "gaps")).at_most(6)
    kernels, cuts = document["super_kernels"], document["cuts"]
    bound = _microseconds(sum(kernel["wait_seconds"] for kernel in kernels))
    yield Section(
        f"Super kernels: their gaps of {bound} are a bound on the gain, and no prediction",
        [
            (
                k["name"],
                k["scope"],
                f"{k['launches_saved']:,}",
                _microseconds(k["wait_seconds"]),
                k["holds"],
            )
            for k in kernels
        ],
        ("", "scope", "launches saved", "gaps", ""),
    ).at_most(8)
    rows_of_cuts = [
        (_microseconds(cut["wait_seconds"]), cut["scope"], f'at "{cut["node"]}": {cut["reason"]}')
        for cut in cuts
    ]
    yield Section("Cuts, by the gaps that they leave", rows_of_cuts).at_most(8)


def _sections(document: _Entry) -> Iterator[Section]:
    kernels, nodes, copies = document["kernels"], document["nodes"], document["copies"]

    def table(
        title: str, entries: list[_Entry], key: Callable[[_Entry], str], *more: Callable[..., str]
    ) -> Section:
        groups = grouped((key(entry), entry) for entry in entries)
        rows: list[Row] = []
        for name, group in sorted(groups.items(), key=lambda item: -_seconds(item[1])):
            share = f"{_seconds(group) / document['seconds']:.0%}"
            rows.append(
                (name, milliseconds(_seconds(group)), share, *(cell(group) for cell in more))
            )
        return Section(title, rows)

    def count(noun: str) -> Callable[[list[_Entry]], str]:
        return lambda group: counted(len(group), noun)

    def module(node: _Entry) -> str:
        return stack_of(node["module"]) or "(outermost)"

    def size(group: list[_Entry]) -> str:
        return size_text(sum(copy["bytes"] for copy in group))

    yield table("By kernel", kernels, lambda k: k["name"], lambda k: k[0]["holds"]).at_most(4)
    yield table("By op", nodes, lambda n: n["op"], count("node"), _rate).at_most(6)
    if any(node["module"] for node in nodes):
        yield table("By module", nodes, module, count("node"), _rate).at_most(6)
    yield table("By rule", kernels, lambda k: k["rule"], count("kernel")).at_most(3)
    if copies:
        yield table("Copies", copies, "{source} to {target}".format_map, count("tensor"), size)
    notes = [] if copies else ["Nothing is copied between memories."]
    if shared := [node for node in nodes if node["shared"]]:
        part = f"{_seconds(shared) / document['seconds']:.0%} of the run"
        notes.append(f"{len(shared):,} fused nodes share their time by estimated work: {part}.")
    if opaque := sorted({kernel["engine"] for kernel in kernels if kernel["opaque"]}):
        notes.append(f"Only whole kernels could be timed on {', '.join(opaque)}.")
    yield Section("Notes", [(note,) for note in notes])


def _rate(nodes: list[_Entry]) -> str:
    matmuls = [node for node in nodes if node["flops"] and node["seconds"]]
    if not matmuls:
        return ""
    return f"{sum(node['flops'] for node in matmuls) / _seconds(matmuls) / 1e9:,.1f} GFLOP/s"


def _seconds(entries: list[_Entry]) -> float:
    return float(sum(entry["seconds"] for entry in entries))
