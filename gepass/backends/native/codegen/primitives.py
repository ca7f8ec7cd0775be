"""The vector code of each primitive. None of it can trap, whatever its lanes hold."""

from __future__ import annotations

import operator
from collections.abc import Callable

from gepass.backends.native.vectors import halves, maths
from gepass.backends.native.vectors.builder import BITS, Register, type_name


def primitive(op: str, element: str, operands: list[Register]) -> Register:
    if op == "cast":
        return _cast(operands[0], element)
    if op == "saturate":
        return _saturate(operands[0], element)
    return _PRIMITIVES[op](*operands)


def combine(op: str, total: Register, value: Register) -> Register:
    """One step of a reduction. `max` and `min` pass over a NaN in `value`."""
    if op in ("add", "mul"):
        return total.binary(op, value)
    if total.element == "i1":
        return total | value if op == "max" else total & value
    return (value > total if op == "max" else value < total).select(value, total)


def _cast(x: Register, element: str) -> Register:
    if element == "i1":
        return x.differs(0)
    to_float, wider = element in ("float", "double"), BITS[element] > BITS[x.element]
    if x.element == "i1":
        return x.convert("uitofp" if to_float else "zext", element)
    if not x.is_float:
        return x.convert("sitofp" if to_float else "sext" if wider else "trunc", element)
    if to_float:
        return x.convert("fpext" if wider else "fptrunc", element)
    # Out of range, ONNX Runtime gives what the CPU's own instruction does.
    if not x.function.cpu.x86:
        return _saturate(x, element)
    limit = 1 << (BITS[element] - 1)
    return (abs(x) < limit).select(x.convert("fptosi", element), -limit)


def _saturate(x: Register, element: str) -> Register:
    name = f"@llvm.fptosi.sat.v{x.lanes}{element}.{x.suffix}"
    return x.derive(f"call {type_name(element, x.lanes)} {name}({x})", element)


def _harmless_divisor(y: Register) -> Register:
    return (y.equals(0) | y.equals(-1)).select(1, y)


def _divide(x: Register, y: Register) -> Register:
    return x / y if x.is_float else y.equals(-1).select(-x, x / _harmless_divisor(y))


def _remainder(x: Register, y: Register) -> Register:
    return x % (y if x.is_float else _harmless_divisor(y))


def _extreme(beats: Callable[[Register, Register], Register]) -> Callable[..., Register]:
    return lambda x, y: (beats(x, y) | x.differs(x)).select(x, y)


_PRIMITIVES: dict[str, Callable[..., Register]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "rem": _remainder,
    "neg": operator.neg,
    "abs": abs,
    "max": _extreme(operator.gt),
    "min": _extreme(operator.lt),
    "eq": Register.equals,
    "ne": Register.differs,
    "lt": operator.lt,
    "le": operator.le,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shr": Register.shift_out,
    "from_uint8": lambda x: x.convert("zext", "i32"),
    "from_float16": halves.from_float16,
    "to_float16": halves.to_float16,
    "from_bfloat16": halves.from_bfloat16,
    "to_bfloat16": halves.to_bfloat16,
    "select": Register.select,
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("rint"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "exp": maths.exp,
    "exp_ftz": maths.exp_ftz,
    "log": maths.log,
    "tanh": maths.tanh,
    "sigmoid": maths.sigmoid,
    "erf": maths.erf,
    "sin": maths.sin,
    "cos": maths.cos,
    "pow": maths.power,
}
