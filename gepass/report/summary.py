"""A plan on one screen, whatever the size of the model."""

from __future__ import annotations

from collections import Counter

from gepass.ir import Plan
from gepass.ir.record import BuiltKernel
from gepass.partition.copies import find_transfers
from gepass.report.precision import summarise_precision
from gepass.report.rewrites import summarise_rewrites
from gepass.report.sections import (
    Section,
    grouped,
    module_span,
    node_label,
    op_mix,
    size_text,
    weights_text,
)
from gepass.report.transfers import copies_section, traffic_section, transfers_section
from gepass.support.diagnostics import counted

_BAR = 20


def summarise(plan: Plan, title: str, peak_bytes: int | None) -> list[Section]:
    folded = counted(plan.record.folded, "node")
    sections = [
        summarise_engines(plan).at_most(5),
        Section(
            "Fixed sizes", [(f"{folded} of shape arithmetic folded",)] * bool(plan.record.folded)
        ),
        summarise_rewrites(plan).at_most(3),
        summarise_precision(plan).at_most(4),
        _kernels(plan),
        _built(plan).at_most(5),
        Section("Cuts", [(line,) for line in (plan.record.cuts_unknown or "").splitlines()]),
        _splits(plan).at_most(3),
        traffic_section(plan).at_most(2),
        copies_section(plan).at_most(2),
        transfers_section(plan).at_most(2),
        _rules(plan).at_most(7),
    ]
    return [Section(f"{title}: {headline(plan, peak_bytes)}"), *(s for s in sections if s.rows)]


def headline(plan: Plan, peak_bytes: int | None) -> str:
    facts = [f"{counted(len(plan.engine_of), 'node')} in {counted(len(plan.kernels), 'kernel')}"]
    if len(plan.streams) > 1 or plan.events:
        facts += [counted(len(plan.streams), "stream"), counted(len(plan.events), "event")]
    facts.append(counted(len(plan.copies), "copy", "copies"))
    if transfers := find_transfers(plan):
        facts.append(counted(len(transfers), "transfer"))
    if peak_bytes:
        facts.append(f"peak memory {size_text(peak_bytes)}")
    return ", ".join(facts)


def summarise_engines(plan: Plan) -> Section:
    nodes = Counter(plan.engine_of.values())
    kernels = Counter(kernel.engine for kernel in plan.kernels)
    rows = []
    for engine, count in nodes.most_common():
        share = count / len(plan.engine_of)
        launches = counted(kernels[engine], "kernel")
        bar = "#" * max(1, round(share * _BAR))
        weights = weights_text(plan, engine)
        rows.append((engine.name, counted(count, "node"), f"{share:.0%}", launches, weights, bar))
    return Section("Engines", rows)


def _kernels(plan: Plan, most: int = 5) -> Section:
    worth_showing = [k for k in plan.kernels if len(k.nodes) > 1 or k.scope is not None]
    kernels = plan.kernels if len(plan.kernels) <= most else worth_showing
    kernels = [kernel for kernel in kernels if kernel.nodes[0] not in plan.record.built]
    by_size = sorted(kernels, key=lambda kernel: -len(kernel.nodes))
    # Each engine's largest is shown, so that one engine's many do not hide the others.
    largest = {kernel.engine: kernel for kernel in reversed(by_size)}
    shown = set(sorted(by_size, key=lambda kernel: largest[kernel.engine] is not kernel)[:most])
    several_streams = len(plan.streams) > 1
    rows = [
        (
            kernel.name,
            counted(len(kernel.nodes), "node"),
            f"stream {kernel.stream}" if several_streams else "",
            "" if kernel.scope is None else f"scope {kernel.scope}",
            op_mix(kernel.nodes),
            module_span(kernel.nodes),
        )
        for kernel in by_size
        if kernel in shown
    ]
    return Section("Largest kernels" if len(plan.kernels) > most else "Kernels", rows)


def _built(plan: Plan) -> Section:
    rows = [
        (plan.kernel_of[node].name, f"scope {built.scope}", built_members(built))
        for node, built in plan.record.built.items()
    ]
    return Section("Super kernels that are built already", rows)


def built_members(built: BuiltKernel) -> str:
    names = list(built.members)
    ends = f"from {names[0]} to {names[-1]}" if len(names) > 1 else names[0]
    return f"{ends}, {counted(len(names), 'member')}" if built.complete else ends


def _splits(plan: Plan) -> Section:
    rows = []
    for first, *others in grouped(plan.splits, lambda split: split.reason.key).values():
        more = f" (and {len(others):,} like it)" if others else ""
        rows.append((first.scope, f"at {node_label(first.node)}: {first.reason}{more}"))
    return Section("Splits", rows)


def _rules(plan: Plan) -> Section:
    rules = sorted(plan.record.rules, key=lambda tally: (-tally.priority, tally.phase, tally.name))
    rows = []
    for tally in rules:
        counts = {
            "applied": tally.applied,
            "dropped": len(tally.dropped),
            "unknown": len(tally.unknown),
        }
        if done := [f"{count:,} {what}" for what, count in counts.items() if count]:
            rows.append((tally.name, ", ".join(done)))
        elif not tally.optional:
            rows.append((tally.name, "undone by a review" if tally.fired else "no match"))
    if idle := len(rules) - len(rows):
        rows.append((f"({idle:,} optional)", "no match"))
    return Section("Rules", rows)
