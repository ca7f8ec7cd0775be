"""Machine code for a nest or a library: from this process, from the disk cache, or from LLVM."""

from __future__ import annotations

import itertools
import os
import threading
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from gepass.backends import native
from gepass.backends.native.codegen import exports, module_text
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.schedule.nests import Code, Library, Nest, Routine
from gepass.support.diagnostics import LaunchError
from gepass.support.disk_cache import DiskCache, digest

Imports = tuple[tuple[str, int], ...]
"""The names and addresses of the functions that code calls, other than the C library's."""

_SHARED_BINARIES = 4096
_CACHE = DiskCache("native")

_library_numbers = itertools.count()
_locks: dict[int, threading.RLock] = {}


def compile_lock() -> threading.RLock:
    """One per process: a forked child may inherit a lock that nobody is there to release."""
    return _locks.setdefault(os.getpid(), threading.RLock())


class Binary(NamedTuple):
    address: int
    library: Any
    """Its code is unmapped with the last reference to it."""


def obtain(code: Code, cpu: Cpu, imports: Imports = ()) -> Binary:
    """Equal code shares one binary, whichever layers, kernels and plans it comes from."""
    unit, name = code if isinstance(code, Routine) else (code, "nest")
    with compile_lock():
        try:
            library = _library(unit, cpu, imports)
        except RuntimeError as error:
            raise LaunchError(f"LLVM could not compile a kernel: {error}") from error
    return Binary(library[name], library)


@lru_cache(_SHARED_BINARIES)
def _library(unit: Nest | Library, cpu: Cpu, imports: Imports) -> Any:
    key = digest(repr(unit), _generator(), str(llvm.llvm_version_info), str(cpu))
    code = _CACHE.read(key)
    if code is None:
        code = object_code(module_text(unit, cpu), cpu)
        _CACHE.write(key, code)
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports:
        builder.import_symbol(name, address)
    for name in exports(unit):
        builder.export_symbol(name)
    return builder.link(_jit(), f"kernel{next(_library_numbers)}")


@cache
def _generator() -> str:
    """A hash of the code generator, which stands for the IR: writing that would take longer."""
    sources = sorted(Path(native.__file__).parent.rglob("*.py"))
    return digest(*[path.read_text("utf-8") for path in sources])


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
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


@cache
def _jit() -> Any:
    """JITLink gives an object's sections one allocation.

    RuntimeDyld maps each on its own, and can abort the process on AArch64 if they land further
    apart than `adrp` reaches. It stays for Windows, where JITLink's support is incomplete.
    """
    return llvm.create_lljit_compiler(use_jit_link=os.name != "nt", suppress_errors=True)
