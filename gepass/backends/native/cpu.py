"""The CPU that code is generated for."""

from __future__ import annotations

from functools import cache
from typing import Any

import llvmlite.binding as llvm
from attrs import frozen

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


@frozen(cache_hash=True)
class Cpu:
    triple: str
    name: str
    features: tuple[str, ...]
    """As LLVM spells them: `+avx2`, `-sse4a`."""

    @property
    def x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def lanes(self) -> int:
        """The float32 values in one vector register."""
        return 16 if "+avx512f" in self.features else 8 if "+avx" in self.features else 4

    @property
    def fuses_multiply_add(self) -> bool:
        return "+fma" in self.features or self.arm

    @property
    def tile(self) -> tuple[int, int]:
        """The rows and vectors of a product that stay in registers, with room for the operands."""
        if self.lanes == 16 or not self.x86:
            return 6, 4
        return (6, 2) if self.fuses_multiply_add else (4, 2)

    @property
    def panel(self) -> int:
        """The columns of a tile."""
        return self.tile[1] * self.lanes

    def machine(self) -> Any:
        return _machine(self)


@cache
def _machine(cpu: Cpu) -> Any:
    # AMD's gathers and scatters are microcode, and slower than an access for each lane.
    tuning = ("+prefer-no-gather", "+prefer-no-scatter") if cpu.name.startswith("znver") else ()
    return llvm.Target.from_triple(cpu.triple).create_target_machine(
        cpu.name, ",".join(cpu.features + tuning), opt=2, jit=True
    )


@cache
def host_cpu() -> Cpu:
    try:
        features = llvm.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them.
        features = []
    return Cpu(llvm.get_process_triple(), llvm.get_host_cpu_name(), tuple(sorted(features)))
