"""Writes LLVM IR, with explicit vectors. Nothing in it comes from a model's text.

A model's own code is its nests. The libraries around them are the same for every model.
"""

from gepass.backends.native.codegen import matmuls, scans, team
from gepass.backends.native.codegen.loops import nest_text
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.schedule.nests import Nest

_LIBRARIES = {
    "team": (team.library_text, ("launch", "serve", "dismiss", "loops")),
    "matmuls": (matmuls.library_text, ("packed", "streamed")),
    "scans": (scans.library_text, scans.DTYPES),
}


def module_text(unit: Nest | str, cpu: Cpu) -> str:
    return nest_text(unit, cpu) if isinstance(unit, Nest) else _LIBRARIES[unit][0](cpu)


def exports(unit: Nest | str) -> tuple[str, ...]:
    return ("nest",) if isinstance(unit, Nest) else _LIBRARIES[unit][1]
