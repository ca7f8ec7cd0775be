"""From LLVM IR and C to one shared library."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import llvmlite.binding as llvm

from gepass.backends import native
from gepass.backends.native.codegen import module_text
from gepass.backends.native.cpu import Cpu, host_cpu
from gepass.backends.native.runtime.binaries import optimised
from gepass.backends.native.schedule.nests import Code, Routine
from gepass.support.collections import grouped
from gepass.support.diagnostics import InputError

_HERE = Path(__file__).parent
_SYSTEMS = {
    "win32": ("gepass_kernels.dll", "w64-windows-gnu", "windows-gnu"),
    "darwin": ("libgepass_kernels.dylib", "apple-macos11", "macos"),
}
LIBRARY, _LLVM_SYSTEM, _ZIG_SYSTEM = _SYSTEMS.get(
    sys.platform, ("libgepass_kernels.so", "unknown-linux-gnu", "linux-gnu.2.17")
)


def _architecture(cpu: Cpu) -> str:
    return "x86_64" if cpu.x86 else "aarch64"


def c_compiler(cpu: Cpu) -> list[str]:
    """`CC`, or the system's if it builds for that architecture, or Zig's."""
    if given := shlex.split(os.environ.get("CC", ""), posix=os.name != "nt"):
        if not shutil.which(given[0]):
            raise InputError(f"`CC` names `{given[0]}`, and there is no such command")
        return given
    own = ("gcc",) if os.name == "nt" else ("cc", "gcc", "clang")
    names = own if cpu.x86 == host_cpu().x86 else (f"{_architecture(cpu)}-linux-gnu-gcc",)
    if found := next(filter(None, map(shutil.which, names)), None):
        return [found]
    if find_spec("ziglang"):
        return [
            sys.executable,
            "-m",
            "ziglang",
            "cc",
            f"--target={_architecture(cpu)}-{_ZIG_SYSTEM}",
        ]
    raise InputError(
        f"a bundle is linked by a C compiler for {_architecture(cpu)}, and there is none",
        hint="run `pip install 'gepass[bundle]'`, which brings one, or name one in `CC`",
    )


def link(library: Path, tables: str, symbols: Mapping[Code, str], cpu: Cpu, scratch: Path) -> None:
    routines = ((c if isinstance(c, Routine) else (c, "nest"), new) for c, new in symbols.items())
    units = grouped((unit, (old, new)) for (unit, old), new in routines)
    units.setdefault("abi", []).extend((name, name) for name in ("gepass_bind", "gepass_launch"))
    whole = llvm.parse_assembly("", context := llvm.create_context())
    for unit, names in units.items():
        whole.link_in(_module(module_text(unit, cpu), dict(names), cpu, context))
    (scratch / "kernels.o").write_bytes(_object_code(whole, cpu))
    (scratch / "tables.c").write_text(tables, "ascii")
    command = [
        *c_compiler(cpu),
        *("-shared", "-O2", "-std=gnu11", "-fvisibility=hidden", "-s"),
        *(f"-I{_HERE}", f"-I{Path(native.__file__).parent}"),
        *map(str, (_HERE / "runtime.c", scratch / "tables.c", scratch / "kernels.o")),
        *(("-fPIC", "-lm", "-ldl", "-lpthread") if os.name != "nt" else ()),
        *("-o", str(scratch / library.name)),
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        notes = done.stderr.strip().splitlines()[:8]
        raise InputError(f"`{command[0]}` could not link the bundle's library", notes=notes)
    (scratch / library.name).replace(library)


def _module(text: str, names: Mapping[str, str], cpu: Cpu, context: object) -> llvm.ModuleRef:
    """Its functions get these names, and no other library in the process sees any of them."""
    tuned = text.replace(" nounwind ", f' nounwind "tune-cpu"="{cpu.name}" ')
    module = llvm.parse_assembly(str(optimised(tuned, cpu)), context)
    for function in module.functions:
        if function.name in names:
            function.name, function.visibility = names[function.name], "hidden"
        elif not function.is_declaration:
            function.linkage = "internal"
    return module


def _object_code(module: llvm.ModuleRef, cpu: Cpu) -> bytes:
    """For the architecture's baseline and the listed features: the CPU's name may imply more."""
    target = llvm.Target.from_triple(f"{_architecture(cpu)}-{_LLVM_SYSTEM}")
    machine = target.create_target_machine(
        "x86-64" if cpu.x86 else "generic",
        ",".join((*cpu.features, *cpu.tuning)),
        opt=2,
        reloc="pic",
        codemodel="small",
        jit=False,
    )
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    code: bytes = machine.emit_object(module)
    return code
