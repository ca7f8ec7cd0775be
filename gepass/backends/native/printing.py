"""A compiled kernel as text, after each pass: `gepass run --show FORM`."""

from __future__ import annotations

from collections.abc import Iterator

from gepass.backends.native.codegen import module_text
from gepass.backends.native.runtime.binaries import optimised
from gepass.backends.native.runtime.launches import Program
from gepass.backends.native.schedule.nests import Library, Nest, Routine
from gepass.backends.native.schedule.printing import schedule_lines
from gepass.backends.native.trace.printing import trace_lines, value_names
from gepass.ir import Kernel


def listing(program: Program, kernel: Kernel, form: str) -> Iterator[str]:
    if form == "trace":
        yield from trace_lines(program.trace, kernel)
    elif form == "schedule":
        yield from schedule_lines(program.schedule, value_names(program.trace))
    else:
        for unit, title in _units(program).items():
            module = optimised(module_text(unit, program.cpu), program.cpu)
            code = str(module) if form == "llvm" else program.cpu.machine().emit_assembly(module)
            yield f"; {title}"
            yield from code.expandtabs().splitlines()


def _units(program: Program) -> dict[Nest | Library, str]:
    """Each module once, under its first use. The ABI's own functions are in every kernel."""
    found: dict[Nest | Library, str] = {}
    for position, stage in enumerate(program.schedule.stages):
        for task in stage.tasks:
            for role, nest in task.nests.items():
                found.setdefault(nest.code, f"the {role} of stage {position}")
    for code in program.code:
        if isinstance(code, Routine) and code.library != "abi":
            found[code.library] = f"the library for {code.library}"
    return found
