"""Writes LLVM IR, with explicit vectors. Nothing in it comes from a model's text.

A model's own code is its nests. The libraries around them are the same for every model.
"""

from gepass.backends.native.codegen import (
    bind,
    cpython,
    launch,
    packed,
    scans,
    streamed,
    thread_pool,
)
from gepass.backends.native.codegen.loops import nest_text
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.formats import WeightFormat
from gepass.backends.native.schedule.nests import Library, Nest


def _abi_text(cpu: Cpu) -> str:
    return bind.function_text(cpu) + launch.functions_text(cpu)


_LIBRARIES = {
    "abi": (_abi_text, ("gepass_bind", "gepass_launch", "loops")),
    "cpython": (cpython.library_text, cpython.EXPORTS),
    "thread_pool": (thread_pool.library_text, thread_pool.EXPORTS),
    "streamed": (streamed.library_text, tuple(streamed.ROUTINES)),
    "scans": (scans.library_text, scans.DTYPES),
}


def module_text(unit: Nest | Library, cpu: Cpu) -> str:
    if isinstance(unit, WeightFormat):
        return packed.library_text(unit, cpu)
    return nest_text(unit, cpu) if isinstance(unit, Nest) else _LIBRARIES[unit][0](cpu)


def exports(unit: Nest | Library) -> tuple[str, ...]:
    if isinstance(unit, WeightFormat):
        return packed.exports(unit)
    return ("nest",) if isinstance(unit, Nest) else _LIBRARIES[unit][1]
