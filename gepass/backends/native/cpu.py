"""The CPU that code is generated for."""

from __future__ import annotations

from functools import cache
from typing import Any

from attrs import field, frozen

_AVX2 = ("+avx", "+avx2", "+f16c", "+fma")
_AVX512 = (*_AVX2, "+avx512bw", "+avx512f")
NAMED_CPUS = {
    **dict.fromkeys(("x86-64", "x86-64-v2", "nehalem"), ("x86_64", ())),
    "sandybridge": ("x86_64", ("+avx",)),
    **dict.fromkeys(("x86-64-v3", "haswell", "skylake", "znver2", "znver3"), ("x86_64", _AVX2)),
    "alderlake": ("x86_64", (*_AVX2, "+avxvnni")),
    **dict.fromkeys(("x86-64-v4", "skylake-avx512"), ("x86_64", _AVX512)),
    **dict.fromkeys(
        ("cascadelake", "sapphirerapids", "znver4", "znver5"), ("x86_64", (*_AVX512, "+avx512vnni"))
    ),
    "cortex-a72": ("aarch64", ("+neon",)),
    **dict.fromkeys(("cortex-a76", "neoverse-n1", "apple-m1"), ("aarch64", ("+dotprod", "+neon"))),
}
"""Each one's architecture, and the features that the generator asks about. LLVM knows the rest."""


@frozen
class Blocking:
    """How a matmul of M by K by N is cut up. The names are those of BLIS."""

    mr: int
    nr: int
    """The microkernel keeps a tile of MR rows by NR columns of the result in registers."""
    kc: int = 384
    """The words of a panel's columns that all tiles go over, while the next ones are fetched."""
    mc: int = 72
    """The most rows in a unit of work on packed weights."""
    nc: int = 64
    """The columns that go through the epilogue at once: a multiple of NR, and of a cache line."""
    row_block: int = 24
    """The rows of a streamed matmul that go through the epilogue at once."""
    streamed_words: int = 1 << 16
    """A block of a streamed operand, which is to stay in the second-level cache."""


@frozen(cache_hash=True)
class Cpu:
    triple: str
    name: str
    features: tuple[str, ...]
    """As LLVM spells them: `+avx2`, `-sse4a`."""
    blocking: Blocking = field()

    @blocking.default
    def _blocking(self) -> Blocking:
        """The largest tile that leaves registers for its operands."""
        if self.lanes == 16 or not self.x86:
            return Blocking(6, 4 * self.lanes)
        # CPUs without AVX-512 mostly have a smaller second-level cache.
        return Blocking(6 if self.fuses_multiply_add else 4, 2 * self.lanes, streamed_words=1 << 14)

    @property
    def x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def lanes(self) -> int:
        """The 32-bit words in one vector register."""
        return 16 if "+avx512f" in self.features else 8 if "+avx" in self.features else 4

    @property
    def fuses_multiply_add(self) -> bool:
        return "+fma" in self.features or self.arm

    @property
    def tuning(self) -> tuple[str, ...]:
        """AMD's gathers and scatters are microcode, and slower than an access for each lane."""
        return ("+prefer-no-gather", "+prefer-no-scatter") if self.name.startswith("znver") else ()

    def machine(self) -> Any:
        return _machine(self)


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm  # Planning alone does not load it.

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@cache
def _machine(cpu: Cpu) -> Any:
    return (
        _llvm()
        .Target.from_triple(cpu.triple)
        .create_target_machine(cpu.name, ",".join(cpu.features + cpu.tuning), opt=2, jit=True)
    )


@cache
def host_cpu() -> Cpu:
    llvm = _llvm()
    try:
        features = llvm.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them.
        features = []
    return Cpu(llvm.get_process_triple(), llvm.get_host_cpu_name(), tuple(sorted(features)))


@cache
def named_cpu(name: str) -> Cpu:
    """One of `NAMED_CPUS`, under this machine's operating system."""
    if name not in NAMED_CPUS:
        raise ValueError(f"{name!r} is not a known CPU: choose from {', '.join(NAMED_CPUS)}")
    architecture, features = NAMED_CPUS[name]
    system = _llvm().get_process_triple().partition("-")[2]
    return Cpu(f"{architecture}-{system}", name, features)
