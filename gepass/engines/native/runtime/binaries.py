"""Machine code for a program: from this process, from the disk cache, or from LLVM."""

from __future__ import annotations

import ctypes
import itertools
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm
from attrs import frozen

from gepass.diagnostics import LaunchError
from gepass.engines.native.codegen import module_text, stage_name
from gepass.engines.native.codegen.cpu import Cpu, host_cpu
from gepass.engines.native.runtime import disk_cache
from gepass.engines.native.schedule.nests import Program

# The buffers as a tuple of arrays, the table, and the first and last unit. It releases the GIL.
_STAGE = ctypes.CFUNCTYPE(None, ctypes.py_object, ctypes.py_object, ctypes.c_int64, ctypes.c_int64)
_SHARED_BINARIES = 256

_lock = threading.Lock()
_library_numbers = itertools.count()


@frozen(eq=False)
class Binary:
    stages: tuple[Callable[[tuple[Any, ...], Any, int, int], None], ...]
    library: Any
    """Keeps the code in memory."""


def obtain(program: Program) -> Binary:
    """Equal programs share one binary, whichever kernels and plans they come from."""
    with _lock:
        try:
            return _binary(program, host_cpu())
        except RuntimeError as error:
            raise LaunchError(f"LLVM could not compile a kernel: {error}") from error


@lru_cache(_SHARED_BINARIES)
def _binary(program: Program, cpu: Cpu) -> Binary:
    text = module_text(program, cpu)
    key = disk_cache.key(text, str(llvm.llvm_version_info), str(cpu))
    code = disk_cache.read(key)
    if code is None:
        code = object_code(text, cpu)
        disk_cache.write(key, code)
    names = [stage_name(number) for number in range(len(program.stages))]
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in names:
        builder.export_symbol(name)
    library = builder.link(_jit(), f"kernel{next(_library_numbers)}")
    return Binary(tuple(_STAGE(library[name]) for name in names), library)


def object_code(text: str, cpu: Cpu) -> bytes:
    code: bytes = cpu.machine().emit_object(optimised(text, cpu))
    return code


def optimised(text: str, cpu: Cpu) -> Any:
    machine = cpu.machine()
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The IR is vector code already, so the rest of LLVM's pipeline would only take time.
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_sccp_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


@cache
def _jit() -> Any:
    return llvm.create_lljit_compiler(suppress_errors=True)
