"""`gepass profile`."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from gepass.cli.planning import PATH, Request, makes_a_plan
from gepass.cli.terminal import progress, show_diagnostics, show_json, show_sections
from gepass.report.sections import Row, Section, size_text
from gepass.support.diagnostics import counted
from gepass.support.files import refuse_overwriting, writing

_Entry = dict[str, Any]


@click.command("profile")
@makes_a_plan
@click.option("--runs", type=click.IntRange(1, 1000), default=5, show_default=True, metavar="N")
@click.option("--json", "as_json", is_flag=True, help="Print every node's time as JSON.")
@click.option("--trace", type=PATH, metavar="FILE", help="Write a timeline for Perfetto.")
def command(request: Request, runs: int, as_json: bool, trace: Path | None) -> None:
    """Show where a run's time goes: by kernel, op, module and rule, and the copies."""
    with request.compile() as compilation:
        from gepass.measure.bench import busy_warning
        from gepass.measure.profiling.documents import profile_document, trace_document
        from gepass.measure.profiling.measure import profile
        from gepass.targets import target_of

        compilation.raise_errors()
        graph, threads = compilation.plan.graph, compilation.registry.threads
        target_of(graph).require_executable("executed or timed")
        refuse_overwriting([trace] if trace else [], request.files_read(graph))
        show_diagnostics(compilation.plan.diagnostics)
        request.warn(busy_warning(threads))
        with request.feeding(graph) as feeds, progress() as stage:
            measured = profile(compilation, feeds, runs, stage)
    if trace:
        with writing(trace) as file:
            file.write(json.dumps(trace_document(measured)).encode())
    document = profile_document(measured)
    if as_json:
        show_json(document)
    else:
        title = f"{request.title}: {_ms(measured.seconds)} a run on {counted(threads, 'thread')}"
        show_sections([Section(title), *_sections(document)])


def _sections(document: _Entry) -> Iterator[Section]:
    kernels, nodes, copies = document["kernels"], document["nodes"], document["copies"]

    def table(
        title: str, entries: list[_Entry], key: Callable[[_Entry], str], *more: Callable[..., str]
    ) -> Section:
        groups = defaultdict(list)
        for entry in entries:
            groups[key(entry)].append(entry)
        rows: list[Row] = []
        for name, group in sorted(groups.items(), key=lambda item: -_seconds(item[1])):
            share = f"{_seconds(group) / document['seconds']:.0%}"
            rows.append((name, _ms(_seconds(group)), share, *(cell(group) for cell in more)))
        return Section(title, rows)

    def count(noun: str) -> Callable[[list[_Entry]], str]:
        return lambda group: counted(len(group), noun)

    def size(group: list[_Entry]) -> str:
        return size_text(sum(copy["bytes"] for copy in group))

    yield table("By kernel", kernels, lambda k: k["name"], lambda k: k[0]["holds"]).at_most(4)
    yield table("By op", nodes, lambda n: n["op"], count("node"), _rate).at_most(6)
    if any(node["module"] for node in nodes):
        yield table("By module", nodes, _module, count("node"), _rate).at_most(6)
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


def _module(node: _Entry) -> str:
    """The layers of a stack count as one."""
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", node["module"]) or "(outermost)"


def _rate(nodes: list[_Entry]) -> str:
    products = [node for node in nodes if node["flops"] and node["seconds"]]
    if not products:
        return ""
    return f"{sum(node['flops'] for node in products) / _seconds(products) / 1e9:,.1f} GFLOP/s"


def _seconds(entries: list[_Entry]) -> float:
    return float(sum(entry["seconds"] for entry in entries))


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms"
