"""`gepass engines`."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gepass.backends import catalog
from gepass.backends.catalog import backend_names, executes, find_backend
from gepass.backends.ort.builds import check_installation
from gepass.cli.planning import ALLOW_LIBRARIES, RULES
from gepass.cli.terminal import show_diagnostics, show_sections
from gepass.engines.interface import OpInfo
from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec
from gepass.report.sections import Row, Section
from gepass.support.diagnostics import InputError, counted, did_you_mean

if TYPE_CHECKING:
    from gepass.lang.op_tables.table import OpTable


@click.command("engines")
@click.argument("paths", nargs=-1, type=RULES, metavar="[RULES.ge ...]")
@click.option("--op", metavar="OP", help="Show the types and formats that each takes for this op.")
@ALLOW_LIBRARIES
def command(paths: tuple[Path, ...], op: str | None, allow_libraries: bool) -> None:
    """List the built-in engines, those that the rule files declare, and the devices here."""
    from gepass.lang.program import load_program

    show_diagnostics(check_installation())
    program = load_program(paths, allow_libraries=allow_libraries, catalog=catalog)
    specs = sorted(program.engines.values(), key=lambda e: (not executes(e), e.cost, e.name))
    tables = program.op_tables
    if op is not None:
        takers = _takers(op, {spec: _ops(spec, tables.get(spec.name)) for spec in specs})
        show_sections([Section(op, takers, ("engine", "domain", "formats", "types"))])
        return
    from gepass.backends.ort.survey import survey_devices

    rows = [
        (e.name, e.backend, f"{e.cost:g}", e.memory, _traits(e, tables.get(e.name))) for e in specs
    ]
    show_sections(
        [
            Section("Engines", rows, ("name", "backend", "cost", "memory", "")),
            Section("Devices", list(survey_devices(specs)), ("provider", "device", "")),
            Section("Backends", [(", ".join(backend_names()),)]),
        ]
    )


def _traits(spec: EngineSpec, table: OpTable | None) -> str:
    traits = {"composite": spec.composite, "only by a pin or a rule": not spec.automatic}
    if table is not None:
        traits[f"{counted(len(table.rows), 'op')} in {table.path.name}"] = True
    return ", ".join(trait for trait, holds in traits.items() if holds)


def _takers(op: str, ops: dict[EngineSpec, list[OpInfo]]) -> list[Row]:
    rows: list[Row] = [
        (spec.name, info.domain, ", ".join(info.formats), ", ".join(info.dtypes) or "any")
        for spec, infos in ops.items()
        for info in infos
        if op.casefold() in (info.op.casefold(), f"{info.domain}::{info.op}".casefold())
    ]
    if not rows:
        hint = did_you_mean(op, {info.op for infos in ops.values() for info in infos}, most=3)
        raise InputError(f"no engine lists the op {op}", hint=hint)
    return rows


def _ops(spec: EngineSpec, table: OpTable | None) -> list[OpInfo]:
    if table is not None:
        rows = (row for alternatives in table.rows.values() for row in alternatives)
        return [OpInfo(row.op, row.dtypes, domain=row.domain or "") for row in rows]
    backend = find_backend(spec.backend)
    assert backend is not None
    with closing(EngineRegistry({spec: backend})) as registry:
        return list(registry[spec].ops())
