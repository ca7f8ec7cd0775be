"""Transcendental functions as inline vector code. docs/native.md gives their error bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gepass.backends.native.vectors.builder import Register
from gepass.backends.native.vectors.coefficients import DOUBLE, FLOAT, Coefficients

# Past this, the pieces of pi are too few, and the C library takes over.
_SINE_LIMIT = 2.0**17


def _coefficients(x: Register) -> Coefficients:
    return FLOAT if x.element == "float" else DOUBLE


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def _nearest(x: Register, factor: float, shift: float = 0) -> tuple[Register, Register]:
    """`x * factor + shift` rounded to a whole number, and bits that end with that number's."""
    magic = 1.5 * 2.0 ** _coefficients(x).fraction_bits
    pushed = x.fma(factor, shift) + magic if shift else x.fma(factor, magic)
    return pushed - magic, pushed.bits()


def _power_of_two(exponent: Register, form: Coefficients) -> Register:
    return ((exponent + form.bias) << form.fraction_bits).as_float()


def _exp_parts(x: Register, extra: Register | None = None) -> tuple[Register, Register]:
    """p and n such that exp(x + extra) is (1 + p) * 2**n. Only the low bits of n count."""
    form = _coefficients(x)
    whole, bits = _nearest(x, 1 / math.log(2))
    rest = whole.fma(-form.ln2[1], whole.fma(-form.ln2[0], x))
    if extra is not None:
        rest = rest + extra
    return (rest * rest).fma(_polynomial(rest, form.exp), rest), bits


def exp(x: Register, extra: Register | None = None) -> Register:
    form = _coefficients(x)
    # Lanes that will be 0 compute exp(0) instead, since CPUs are slow to underflow.
    vanishes = x < form.exp_range[0]
    part, bits = _exp_parts(vanishes.select(0, x.at_most(form.exp_range[1])), extra)
    # Two factors, so that the result can overflow or be subnormal.
    half = bits >> 1
    first = _power_of_two(half, form)
    return vanishes.select(0, part.fma(first, first) * _power_of_two(bits - half, form))


def exp_ftz(x: Register) -> Register:
    """Softmax's exp, of what is not positive. It gives 0 for subnormals, on which CPUs are slow."""
    form = _coefficients(x)
    vanishes = x < (1.1 - form.bias) * math.log(2)
    part, bits = _exp_parts(vanishes.select(0, x))
    scale = _power_of_two(bits, form)
    return vanishes.select(0, part.fma(scale, scale))


def tanh(x: Register) -> Register:
    form, size = _coefficients(x), abs(x)
    part, bits = _exp_parts((size + size).at_most(form.fraction_bits))
    scale = _power_of_two(bits, form)
    grown = part.fma(scale, scale - 1)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def sigmoid(x: Register) -> Register:
    small = exp(-abs(x))
    return (x < 0).select(small, 1) / (small + 1)


def erf(x: Register) -> Register:
    form = _coefficients(x)
    size = abs(x).at_most(form.erf_limit)
    near = size.fma(_polynomial(size * size, form.erf_near), size)
    part, bits = _exp_parts(_polynomial(size - 1, form.erf_far))
    scale = _power_of_two(bits, form)
    far = 1 - part.fma(scale, scale)
    return (size < 1).select(near, far).intrinsic("copysign", x)


def _log_parts(x: Register) -> tuple[Register, Register]:
    """f and k such that a positive x is (1 + f) * 2**k, with 1 + f within a factor √2 of 1."""
    form = _coefficients(x)
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = subnormal.select(x * 2.0**form.fraction_bits, x).bits()
    exponent = (bits - x.like(math.sqrt(0.5)).bits()) >> form.fraction_bits
    fraction = (bits - (exponent << form.fraction_bits)).as_float() - 1
    whole = exponent.convert("trunc", "i32").convert("sitofp", x.element)
    return fraction, subnormal.select(whole - form.fraction_bits, whole)


def _log_edges(x: Register, result: Register) -> Register:
    result = (x < math.inf).select(result, x)
    return x.equals(0).select(-math.inf, (x < 0).select(math.nan, result))


def log(x: Register) -> Register:
    form = _coefficients(x)
    fraction, whole = _log_parts(x)
    curve = _polynomial(fraction, (-0.5, *form.log))
    small = (fraction * fraction).fma(curve, whole * form.ln2[1]) + fraction
    return _log_edges(x, whole.fma(form.ln2[0], small))


def _upper_half(x: Register) -> Register:
    """A double with so few bits that the product of two is exact."""
    return (x.bits() & -(1 << 27)).as_float()


def _sum_and_error(large: Register, small: Register) -> tuple[Register, Register]:
    total = large + small
    return total, small - (total - large)


def _double_power(x: Register, y: Register) -> Register:
    """exp(y log x) magnifies the error of the logarithm, which is therefore kept in two doubles."""
    fraction, whole = _log_parts(x)
    upper = _upper_half(fraction)
    high, first_error = _sum_and_error(whole * DOUBLE.ln2[0], fraction)
    high, second_error = _sum_and_error(high, upper * upper * -0.5)
    low = (fraction - upper) * (fraction + upper) * -0.5 + whole * DOUBLE.ln2[1]
    low = (fraction * fraction * fraction).fma(_polynomial(fraction, DOUBLE.log), low)
    high, low = _sum_and_error(high, low + (first_error + second_error))
    rough = y * _log_edges(x, high)
    upper, upper_y = _upper_half(high), _upper_half(y)
    extra = (y - upper_y).fma(upper, y * (high - upper + low))
    in_range = abs(rough) < 1000
    return exp(in_range.select(upper_y * upper, rough), in_range.select(extra, 0))


def power(base: Register, y: Register) -> Register:
    """As C's `pow`. The exponent is a double whatever the base is."""
    x = base.convert("fpext", "double")
    size = abs(x)
    result = exp(y * log(size)) if base.element == "float" else _double_power(size, y)
    result = (y.equals(0) | x.equals(1) | (size.equals(1) & y.equals(y))).select(1, result)
    whole, half = y.intrinsic("floor").equals(y), y * 0.5
    odd = whole & half.intrinsic("floor").differs(half)
    result = odd.select(result.intrinsic("copysign", x), result)
    result = ((x < 0) & (size < math.inf) & ~whole).select(math.nan, result)
    return result.convert("fptrunc", base.element)


def sin(x: Register) -> Register:
    whole, bits = _nearest(x, 1 / math.pi)
    # The polynomial would lose the sign of a zero.
    return x.equals(0).select(x, _sine("sin", x, whole, bits))


def cos(x: Register) -> Register:
    whole, bits = _nearest(x, 1 / math.pi, 0.5)
    return _sine("cos", x, whole - 0.5, bits)


def _sine(name: str, x: Register, turns: Register, parity: Register) -> Register:
    """sin(x - turns * pi), negated where `parity` is odd."""
    function, form = x.function, _coefficients(x)
    # Without a fused multiply-add, only a double holds the products exactly.
    wide = x.element if function.cpu.fuses_multiply_add else "double"
    rest, turns = x.convert("fpext", wide), turns.convert("fpext", wide)
    for piece in _coefficients(rest).pi:
        rest = turns.fma(-piece, rest)
    rest = rest.convert("fptrunc", x.element)
    rest = (rest.bits() ^ (parity << (form.bits - 1))).as_float()
    square = rest * rest
    result = function.variable((square * rest).fma(_polynomial(square, form.sin), rest))
    huge = abs(x) > _SINE_LIMIT
    with function.when(huge.across("or"), rarely=True):
        result.set(huge.select(_lane_by_lane(name, x), result.get()))
    return result.get()


def _lane_by_lane(name: str, x: Register) -> Register:
    """The C library's function in a loop, where LLVM would write out a call for each lane."""
    function = x.function
    values = function.variable(x)
    with function.loop(
        function.variable(function.constant(0)), function.constant(x.lanes), 1
    ) as at:
        address = values.address.offset(x.element, at)
        address.store(address.load(x.element).intrinsic(name))
    return values.get()
