"""Arithmetic, comparisons, logic, casts and activations."""

from __future__ import annotations

import functools
import math

import numpy as np

from gepass.backends.native.trace.ops.table import CONTRIB, FLOAT32, Call, op
from gepass.backends.native.trace.primitives import (
    BYTES,
    FLOATS,
    HALVES,
    INTEGERS,
    NUMBERS,
    STORED,
    TYPES,
    Literal,
    ShapeError,
    Value,
    apply,
    broadcast,
    cast,
    clamp,
    reshape,
    where,
)
from gepass.ir import Node

BOOL = ("bool",)
# Before this opset, an attribute said how to broadcast.
_BROADCASTS = 7


def _primitives(dtypes: tuple[str, ...], since: int = 1, **primitives: str) -> None:
    @op(" ".join(primitives), dtypes, since=since)
    def trace(call: Call) -> Value:
        return apply(primitives[call.node.op], *call.present)


_primitives(NUMBERS, _BROADCASTS, Add="add", Sub="sub", Mul="mul", Less="lt", LessOrEqual="le")
_primitives(TYPES, _BROADCASTS, Equal="eq")
_primitives(NUMBERS, Neg="neg", Abs="abs")
_primitives(BOOL, _BROADCASTS, And="and", Or="or", Xor="xor")
_primitives(BOOL, Not="not", Where="select")
_primitives(INTEGERS, BitwiseAnd="and", BitwiseOr="or", BitwiseXor="xor", BitwiseNot="not")
_primitives(FLOATS, Floor="floor", Ceil="ceil", Round="round", Sqrt="sqrt")
_primitives(FLOATS, Exp="exp", Log="log", Tanh="tanh", Erf="erf", Sigmoid="sigmoid")
_primitives(FLOATS, Sin="sin", Cos="cos")


@op("Greater GreaterOrEqual", NUMBERS, since=_BROADCASTS)
def greater(call: Call) -> Value:
    return apply("lt" if call.node.op == "Greater" else "le", call[1], call[0])


@op("Identity", STORED)
def same(call: Call) -> Value:
    return call[0]


def _cast_unsupported_reason(node: Node) -> str | None:
    source, target = str(node.tensors[0].dtype), node.tensors[-1].dtype
    if "float" in source and target in BYTES:
        return f"it casts no floats to {target}, which ONNX leaves open outside its range"
    if source == "float64" and target in HALVES:
        return f"it would round float64 twice on the way to {target}"
    return None


@op("Cast CastLike", STORED, since=6, unsupported_reason=_cast_unsupported_reason)
def convert(call: Call) -> Value:
    output = call.node.outputs[0]
    return cast(call[0], output.dtype) if output is not None and output.dtype else call[0]


@op("Div", NUMBERS, since=_BROADCASTS)
def divide(call: Call) -> Value:
    x, y = call[0], call[1]
    if x.dtype in INTEGERS and not (isinstance(y, Literal) and y.number not in (0, -1)):
        least = apply("eq", x, np.iinfo(x.dtype).min)
        call.faults.append((apply("eq", y, 0), "integer division by zero"))
        call.faults.append((apply("and", least, apply("eq", y, -1)), "integer division overflows"))
    return x / y


def _mod_unsupported_reason(node: Node) -> str | None:
    dividend = node.inputs[0]
    if dividend is not None and dividend.dtype in FLOATS and not node.attrs.get("fmod"):
        return "it takes floats only with fmod = 1"
    return None


@op("Mod", NUMBERS, unsupported_reason=_mod_unsupported_reason)
def modulo(call: Call) -> Value:
    x, y = call[0], call[1]
    if x.dtype in INTEGERS and not (isinstance(y, Literal) and y.number):
        call.faults.append((apply("eq", y, 0), "integer modulo by zero"))
    rest = apply("rem", x, y)
    if call.attr("fmod"):
        return rest
    opposite = apply("and", apply("ne", rest, 0), apply("xor", rest < 0, y < 0))
    return where(opposite, rest + y, rest)


def _pow_unsupported_reason(node: Node) -> str | None:
    base, exponent = node.inputs
    if base is None or exponent is None or base.dtype in FLOATS:
        return None
    if exponent.is_const and exponent.elements == 1 and exponent.constant is not None:
        array = exponent.constant.array()
        if array is not None and array.item() in (2, 3):
            return None
    return "it raises integers only to a constant 2 or 3"


@op("Pow", NUMBERS, since=_BROADCASTS, unsupported_reason=_pow_unsupported_reason)
def power(call: Call) -> Value:
    x, y = call[0], call[1]
    if isinstance(y, Literal) and y.number in (2, 3):
        x = reshape(x, broadcast(x.shape, y.shape))
        return x * x if y.number == 2 else x * x * x
    return apply("pow", x, cast(y, "float64"), dtype=x.dtype)


@op("Reciprocal", FLOATS)
def reciprocal(call: Call) -> Value:
    return apply("div", 1, call[0])


@op("Max Min", NUMBERS)
def extreme(call: Call) -> Value:
    return functools.reduce(functools.partial(apply, call.node.op.lower()), call.present)


@op("Sum Mean", FLOATS)
def total(call: Call) -> Value:
    result = functools.reduce(Value.__add__, call.present)
    return result if call.node.op == "Sum" else result * (1 / len(call.present))


@op("Sign", NUMBERS)
def sign(call: Call) -> Value:
    x = call[0]
    if call.node.outputs[0] and call.node.outputs[0].dtype in HALVES:
        # ONNX Runtime gives 0 there, unless its optimiser has moved the node to float32.
        call.doubts.append((apply("ne", x, x), "its input is NaN"))
    return where(x > 0, 1, where(x < 0, -1, apply("abs", x)))


@op("IsNaN", FLOATS)
def is_nan(call: Call) -> Value:
    return apply("ne", call[0], call[0])


@op("IsInf", FLOATS)
def is_inf(call: Call) -> Value:
    above = math.inf if call.attr("detect_positive", 1) else math.nan
    below = -math.inf if call.attr("detect_negative", 1) else math.nan
    return apply("or", apply("eq", call[0], above), apply("eq", call[0], below))


@op("Clip", NUMBERS, since=6)
def clip(call: Call) -> Value:
    x = call[0]
    dtype = str(call.node.tensors[0].dtype)
    limits = np.finfo(dtype) if x.dtype in FLOATS else np.iinfo(dtype)
    bounds: list[Value | float] = []
    for position, name, default in ((1, "min", limits.min), (2, "max", limits.max)):
        bound = call.optional(position)
        if bound is not None and (bound.size != 1 or len(bound.shape) > 1):
            raise ShapeError(f"{name} must be a scalar, and has the shape {list(bound.shape)}")
        bounds.append(call.attr(name, default) if bound is None else reshape(bound, ()))
    return clamp(x, *bounds)


@op("Relu", NUMBERS)
def relu(call: Call) -> Value:
    return where(call[0] < 0, 0, call[0])


@op("LeakyRelu", FLOATS)
def leaky_relu(call: Call) -> Value:
    return where(call[0] < 0, call[0] * call.attr("alpha", 0.01), call[0])


@op("PRelu", NUMBERS, since=_BROADCASTS)
def parametric_relu(call: Call) -> Value:
    return where(call[0] < 0, call[0] * call[1], call[0])


@op("ThresholdedRelu", FLOATS, since=10)
def thresholded_relu(call: Call) -> Value:
    return where(call[0] > call.attr("alpha", 1.0), call[0], 0)


@op("Elu", FLOATS)
def elu(call: Call) -> Value:
    x = call[0]
    return where(x < 0, (apply("exp", x) - 1) * call.attr("alpha", 1.0), x)


@op("Selu", FLOATS, since=6)
def selu(call: Call) -> Value:
    x, gamma = call[0], float(call.attr("gamma"))
    return where(x > 0, x, (apply("exp", x) - 1) * call.attr("alpha")) * gamma


@op("Celu", FLOATS, since=12)
def celu(call: Call) -> Value:
    x, alpha = call[0], call.attr("alpha", 1.0)
    below = (apply("exp", x / alpha) - 1) * alpha
    return where(x < 0, 0, x) + where(below > 0, 0, below)


@op("HardSigmoid", FLOATS)
def hard_sigmoid(call: Call) -> Value:
    return clamp(call[0] * call.attr("alpha", 0.2) + call.attr("beta", 0.5), 0, 1)


@op("HardSwish", FLOATS, since=14)
def hard_swish(call: Call) -> Value:
    return call[0] * clamp(call[0] * (1 / 6) + 0.5, 0, 1)


@op("Softplus", FLOATS)
def softplus(call: Call) -> Value:
    x = call[0]
    small = apply("exp", -apply("abs", x))
    rounded = small + 1
    # log(1 + small), with what the addition rounded away put back.
    tail = apply("log", rounded) + (small - (rounded - 1)) / rounded
    return where(x > 0, x + tail, tail)


@op("Mish", FLOATS, since=18)
def mish(call: Call) -> Value:
    return call[0] * apply("tanh", softplus(call))


@op("Softsign", FLOATS)
def softsign(call: Call) -> Value:
    return call[0] / (apply("abs", call[0]) + 1)


@op("Swish", FLOATS, since=24)
def swish(call: Call) -> Value:
    return call[0] * apply("sigmoid", call[0] * call.attr("alpha", 1.0))


@op("QuickGelu", FLOAT32, domain=CONTRIB)
def quick_gelu(call: Call) -> Value:
    return call[0] * apply("sigmoid", call[0] * call.attr("alpha", 1.702))


@op("Gelu", FLOATS, since=20)
@op("Gelu BiasGelu FastGelu", FLOAT32, domain=CONTRIB)
def gelu(call: Call) -> Value:
    x, bias = call[0], call.optional(1)
    if bias is not None:
        if bias.shape != x.shape[-1:] or not bias.shape:
            raise ShapeError(f"the bias {list(bias.shape)} does not fit {list(x.shape)}")
        x += bias
    if call.attr("approximate") == "tanh" or call.node.op == "FastGelu":
        curve = apply("tanh", (x * x * 0.044715 + 1) * x * math.sqrt(2 / math.pi))
    else:
        curve = apply("erf", x * math.sqrt(0.5))
    return x * 0.5 * (curve + 1)


# ONNX Runtime takes a float64 through float32.
@op("Shrink", ("float32",))
def shrink(call: Call) -> Value:
    x, bias, limit = call[0], call.attr("bias", 0.0), call.attr("lambd", 0.5)
    return where(x < -limit, x + bias, where(x > limit, x - bias, 0))
