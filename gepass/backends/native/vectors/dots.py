"""Dot products of the small integers in each word, with the best instruction. All are exact."""

from __future__ import annotations

from enum import Enum, auto

from gepass.backends.native.cpu import Cpu
from gepass.backends.native.vectors.builder import Register

_PMADDUBSW = {8: ("+avx2", "avx2.pmadd.ub.sw"), 16: ("+avx512bw", "avx512.pmaddubs.w.512")}
_PMADDWD = {8: ("+avx2", "avx2.pmadd.wd"), 16: ("+avx512bw", "avx512.pmaddw.d.512")}
_VNNI = {8: "+avxvnni", 16: "+avx512vnni"}


class Dot(Enum):
    VNNI = auto()
    """Four unsigned bytes by four signed ones, summed in 32 bits."""
    SDOT = auto()
    """ARM's: the same, but both are signed."""
    BYTES = auto()
    """As VNNI, but summed in 16 bits, so only for small products."""
    PAIRS = auto()
    """Two int16 by two. It takes any numbers, on any CPU."""

    def __repr__(self) -> str:
        return self.name.lower()

    @property
    def bits(self) -> int:
        """Of each number in a word."""
        return 16 if self is Dot.PAIRS else 8

    def begin(self, sums: Register) -> Register:
        return sums.function.constant(0, "i16", 2 * sums.lanes) if self is Dot.BYTES else sums

    def multiply_add(self, unsigned: Register, signed: Register, partial: Register) -> Register:
        if self is Dot.PAIRS:
            return partial + _pairs(unsigned, signed)
        call, lanes = partial.function.call_for, signed.lanes
        operands = unsigned.reinterpret("i8"), signed.reinterpret("i8")
        if self is Dot.BYTES:
            name = f"@llvm.x86.{_PMADDUBSW[lanes][1]}"
            return partial + call("i16", name, *operands, lanes=2 * lanes)
        name = "aarch64.neon.sdot.v4i32.v16i8"
        if self is Dot.VNNI:
            name = f"x86.avx512.vpdpbusd.{32 * lanes}"
        return call("i32", f"@llvm.{name}", partial, *operands, lanes=lanes)

    def end(self, sums: Register, partial: Register) -> Register:
        if self is not Dot.BYTES:
            return partial
        return sums + _pairs(partial.reinterpret("i32"), sums.like(0x10001))


def narrow_run(largest_product: int) -> int:
    """How many steps of `BYTES` can be summed before 16 bits may overflow."""
    return 0x7FFF // max(2 * largest_product, 1)


def best_dot(cpu: Cpu, largest_product: int) -> Dot:
    if _VNNI.get(cpu.lanes) in cpu.features:
        return Dot.VNNI
    if "+dotprod" in cpu.features:
        return Dot.SDOT
    return Dot.BYTES if _intrinsic(_PMADDUBSW, cpu) and narrow_run(largest_product) else Dot.PAIRS


def _intrinsic(by_lanes: dict[int, tuple[str, str]], cpu: Cpu) -> str | None:
    feature, name = by_lanes.get(cpu.lanes, ("", ""))
    return f"@llvm.x86.{name}" if feature in cpu.features else None


def _pairs(x: Register, y: Register) -> Register:
    if name := _intrinsic(_PMADDWD, x.function.cpu):
        halves = x.reinterpret("i16"), y.reinterpret("i16")
        return x.function.call_for("i32", name, *halves, lanes=x.lanes)
    return (x << 16 >> 16) * (y << 16 >> 16) + (x >> 16) * (y >> 16)
