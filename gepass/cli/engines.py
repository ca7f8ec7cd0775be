"""`gepass engines`."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

import click

from gepass.cli.planning import PATH
from gepass.cli.terminal import show_sections
from gepass.diagnostics import InputError, did_you_mean
from gepass.engines.catalog import backend_names, executes, find_backend
from gepass.engines.interface import OpInfo
from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec
from gepass.report.sections import Row, Section


@click.command("engines")
@click.argument("paths", nargs=-1, type=PATH, metavar="[RULES.ge ...]")
@click.option("--op", metavar="OP", help="Show the types and formats that each takes for this op.")
def command(paths: tuple[Path, ...], op: str | None) -> None:
    """List the built-in engines, and those that the rule files declare."""
    from gepass.lang.program import load_program

    specs = sorted(
        load_program(paths).engines.values(), key=lambda e: (not executes(e), e.cost, e.name)
    )
    if op is not None:
        show_sections([Section(op, _takers(op, specs), ("engine", "domain", "formats", "types"))])
        return
    rows = [(e.name, e.backend, f"{e.cost:g}", e.memory, _traits(e)) for e in specs]
    show_sections(
        [
            Section("Engines", rows, ("name", "backend", "cost", "memory", "")),
            Section("Backends", [(", ".join(backend_names()),)]),
        ]
    )


def _traits(spec: EngineSpec) -> str:
    traits = {"composite": spec.composite, "only by a pin or a rule": not spec.automatic}
    return ", ".join(trait for trait, holds in traits.items() if holds)


def _takers(op: str, specs: list[EngineSpec]) -> list[Row]:
    ops = {spec: _ops(spec) for spec in specs}
    rows = [
        (spec.name, info.domain, ", ".join(info.formats), ", ".join(info.dtypes) or "any")
        for spec, infos in ops.items()
        for info in infos
        if op in (info.op, f"{info.domain}::{info.op}")
    ]
    if not rows:
        hint = did_you_mean(op, {info.op for infos in ops.values() for info in infos}, most=3)
        raise InputError(f"no engine lists the op {op}", hint=hint)
    return list(rows)


def _ops(spec: EngineSpec) -> list[OpInfo]:
    backend = find_backend(spec.backend)
    assert backend is not None
    with closing(EngineRegistry({spec: backend})) as registry:
        return list(registry[spec].ops())
