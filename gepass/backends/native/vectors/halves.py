"""Conversions between float32 and the 16-bit floats, which are held as their bits."""

from __future__ import annotations

from gepass.backends.native.vectors.builder import Register

_REBIAS = (127 - 15) << 23


def _has_instructions(x: Register) -> bool:
    return x.function.cpu.arm or "+f16c" in x.function.cpu.features


def from_float16(x: Register) -> Register:
    if _has_instructions(x):
        return x.convert("bitcast", "half").convert("fpext", "float")
    bits = x.convert("zext", "i32")
    size = bits & 0x7FFF
    normal = (size << 13) + (size < 0x7C00).select(size.like(_REBIAS), 2 * _REBIAS)
    subnormal = (size.convert("sitofp", "float") * 2.0**-24).bits()
    return ((size < 0x400).select(subnormal, normal) | (bits & 0x8000) << 16).as_float()


def to_float16(x: Register) -> Register:
    if _has_instructions(x):
        return x.convert("fptrunc", "half").bits()
    size = abs(x)
    normal = _rounded(size.at_most(65536).bits() - _REBIAS, 13)
    # Beside 0.5, the last bit of a float32 is worth the least float16.
    subnormal = (size + 0.5).bits() - size.like(0.5).bits()
    bits = x.differs(x).select(0x7E00, (size < 2.0**-14).select(subnormal, normal))
    return (bits | x.bits().shift_out(16) & 0x8000).convert("trunc", "i16")


def from_bfloat16(x: Register) -> Register:
    return (x.convert("zext", "i32") << 16).as_float()


def to_bfloat16(x: Register) -> Register:
    return x.differs(x).select(0x7FC1, _rounded(x.bits(), 16)).convert("trunc", "i16")


def _rounded(bits: Register, dropped: int) -> Register:
    """To the nearest, and from a tie to the even one."""
    return (bits + ((1 << dropped - 1) - 1) + (bits.shift_out(dropped) & 1)).shift_out(dropped)
