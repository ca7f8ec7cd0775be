"""The processor that a bundle is built for, and the features that its library checks for."""

from __future__ import annotations

from attrs import evolve

from gepass.backends.native.cpu import NAMED_CPUS, Cpu, host_cpu, named_cpu
from gepass.support.diagnostics import InputError, did_you_mean

_YMM, _ZMM = 0x06, 0xE6
CPUID = {
    "ssse3": (1, 0, 2, 9, 0),
    "sse4.2": (1, 0, 2, 20, 0),
    "avx": (1, 0, 2, 28, _YMM),
    "fma": (1, 0, 2, 12, _YMM),
    "f16c": (1, 0, 2, 29, _YMM),
    "avx2": (7, 0, 1, 5, _YMM),
    "avxvnni": (7, 1, 0, 4, _YMM),
    "avx512f": (7, 0, 1, 16, _ZMM),
    "avx512dq": (7, 0, 1, 17, _ZMM),
    "avx512bw": (7, 0, 1, 30, _ZMM),
    "avx512vl": (7, 0, 1, 31, _ZMM),
    "avx512vnni": (7, 0, 2, 11, _ZMM),
}
"""The leaf, subleaf, register and bit of each, and the state that the system must save for it."""
HWCAP = {"neon": 1, "dotprod": 20}
"""The bit of each in Linux's `AT_HWCAP` on AArch64."""


def target_cpu(name: str | None) -> Cpu:
    """It has only features that the library can check, so that no other instruction is used."""
    if name is not None and name.lower() not in NAMED_CPUS:
        hint = did_you_mean(name, NAMED_CPUS) or f"there are {', '.join(NAMED_CPUS)}"
        raise InputError(f"`--cpu` knows no processor `{name}`", hint=hint)
    cpu = host_cpu() if name is None else named_cpu(name.lower())
    if not (cpu.x86 or cpu.arm):
        raise InputError(f"a bundle is for x86-64 or AArch64, and this is {cpu.triple}")
    has = {feature[1:] for feature in cpu.features if feature[0] == "+"}
    has |= {"avx512dq", "avx512vl"} if "avx512bw" in has else set()
    has |= {"neon"} if cpu.arm else set()
    known = CPUID if cpu.x86 else HWCAP
    return evolve(cpu, features=tuple(f"+{feature}" for feature in known if feature in has))


def why_not_here(cpu: Cpu) -> str | None:
    """None if this machine can run code for it."""
    here = target_cpu(None)
    if cpu.x86 != here.x86:
        return f"it is for {cpu.triple.partition('-')[0]}"
    lacking = [feature[1:] for feature in cpu.features if feature not in here.features]
    return f"this CPU lacks {', '.join(lacking)}" if lacking else None
