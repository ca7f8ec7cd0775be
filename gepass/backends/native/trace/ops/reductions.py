"""Reductions, softmax and the normalisations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from gepass.backends.native.trace.ops.lookups import take
from gepass.backends.native.trace.ops.movement import without_axes
from gepass.backends.native.trace.ops.table import (
    CONTRIB,
    FLOAT32,
    Call,
    UnsupportedReason,
    axis_within,
    op,
)
from gepass.backends.native.trace.primitives import (
    FLOATS,
    NUMBERS,
    TYPES,
    Literal,
    Scan,
    ShapeError,
    Value,
    apply,
    broadcast,
    cast,
    count,
    crop,
    not_finite,
    pad,
    positions,
    reduce,
    reshape,
    where,
)
from gepass.ir import Node
from gepass.ir.sizes import product

Axes = Sequence[int]


def _sum(x: Value, axes: Axes) -> Value:
    if x.dtype in FLOATS:
        return reduce("add", x, axes)
    # ONNX Runtime sums integers in float64, so they saturate and do not wrap.
    return apply("saturate", _sum(cast(x, "float64"), axes), dtype=x.dtype)


def _mean(x: Value, axes: Axes) -> Value:
    terms = count(product([x.shape[axis] for axis in axes]) or 1)
    if x.dtype in FLOATS:
        return _sum(x, axes) / cast(terms, x.dtype)
    mean = _sum(cast(x, "float64"), axes) / cast(terms, "float64")
    return apply("saturate", mean, dtype=x.dtype)


def _extreme(kind: str) -> Callable[[Value, Axes], Value]:
    def trace(x: Value, axes: Axes) -> Value:
        if x.dtype == "bool" and not all(x.shape[axis] for axis in axes):
            raise ShapeError("there is no greatest or least of no bools")
        result = reduce(kind, x, axes)
        if x.dtype not in FLOATS or not x.size:
            return result
        # ONNX Runtime starts from the first element, and so keeps a NaN only there.
        first = crop(x, dict.fromkeys(axes, (0, 1, 1)))
        return where(apply("ne", first, first), first, result)

    return trace


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    peak = reduce("max", x, axes)
    peak = where(apply("abs", peak) < math.inf, peak, 0)
    return apply("log", _sum(apply("exp", x - peak), axes)) + peak


def _without_kernel(node: Node) -> str | None:
    """ONNX Runtime then runs the op's function body, which overflows where its kernel does not."""
    return f"it takes {node.op} only up to opset 27" if node.version > 27 else None


def _reduction(
    name: str,
    dtypes: tuple[str, ...],
    trace: Callable[[Value, Axes], Value],
    unsupported_reason: UnsupportedReason | None = None,
) -> None:
    @op(name, dtypes, shape_operands=(1,), unsupported_reason=unsupported_reason)
    def reduction(call: Call) -> Value:
        x, listed = call[0], call.listed(1, "axes")
        if not x.shape or not (listed or call.attr("noop_with_empty_axes")):
            listed = list(range(len(x.shape)))
        axes = {axis_within(axis, len(x.shape)) for axis in listed or ()}
        result = trace(x, sorted(axes))
        return result if call.attr("keepdims", 1) else without_axes(result, axes)


_reduction("ReduceSum", NUMBERS, _sum)
_reduction("ReduceMean", NUMBERS, _mean)
_reduction("ReduceMax", TYPES, _extreme("max"))
_reduction("ReduceMin", TYPES, _extreme("min"))
_reduction("ReduceProd", FLOATS, lambda x, axes: reduce("mul", x, axes))
_reduction("ReduceL1", FLOATS, lambda x, axes: _sum(apply("abs", x), axes))
_reduction("ReduceL2", FLOATS, lambda x, axes: apply("sqrt", _sum(x * x, axes)))
_reduction("ReduceSumSquare", FLOATS, lambda x, axes: _sum(x * x, axes))
_reduction("ReduceLogSum", FLOATS, lambda x, axes: apply("log", _sum(x, axes)))
_reduction("ReduceLogSumExp", FLOATS, _log_sum_exp, _without_kernel)


@op("Softmax LogSoftmax", FLOATS)
def softmax(call: Call) -> Value:
    x = call[0]
    axis = axis_within(call.attr("axis"), len(x.shape))
    axes = [axis] if call.node.version >= 13 else range(axis, len(x.shape))
    if call.node.op == "Softmax":
        return probabilities(x, axes)
    if x.dtype == "float64":
        call.expect_finite(0)  # In ONNX Runtime, an infinity's place in its row matters.
    shifted = x - reduce("max", x, axes)
    return shifted - apply("log", _sum(apply("exp_ftz", shifted), axes))


def probabilities(scores: Value, axes: Axes) -> Value:
    weights = apply("exp_ftz", scores - reduce("max", scores, axes))
    return weights * apply("div", 1, _sum(weights, axes))


@op("GlobalAveragePool", FLOATS)
def global_average(call: Call) -> Value:
    x = call[0]
    if len(x.shape) < 3 or not all(x.shape[1:]):
        raise ShapeError(f"the shape {list(x.shape)} has nothing to average")
    return _mean(x, range(2, len(x.shape)))


@op("CumSum", NUMBERS, since=11, shape_operands=(1,))
def running_sum(call: Call) -> Value:
    x = call[0]
    if len(call.numbers[1]) != 1:
        raise ShapeError(f"the axis must be one number, not {call.numbers[1]}")
    axis = axis_within(call.numbers[1][0], len(x.shape))
    length = x.shape[axis]
    if not x.size:
        return x

    def directed(value: Value) -> Value:
        return crop(value, {axis: (length - 1, -1, length)}) if call.attr("reverse") else value

    x = directed(x)
    if call.attr("exclusive"):
        x = pad(crop(x, {axis: (0, 1, length - 1)}), axis, 1, 0)
    return directed(Scan(x.dtype, x.shape, x, axis))


def _inverse_root(centred: Value, axes: Axes, call: Call, epsilon: float = 1e-5) -> Value:
    spread = _mean(centred * centred, axes) + call.attr("epsilon", epsilon)
    return apply("div", 1, apply("sqrt", spread))


def _row_factor(centred: Value, axes: Axes, call: Call) -> Value:
    inverse = _inverse_root(centred, axes, call)
    row = product([centred.shape[axis] for axis in axes])
    # Unless each weight is one whole row, ONNX Runtime may square in float64.
    if any(weight.size != row for weight in call.present[1:]):
        call.doubts.append((apply("not", inverse > 0), "a sum of squares is not finite"))
    return inverse


def _normalised_axes(call: Call) -> Axes:
    x = call[0]
    axes = range(axis_within(call.attr("axis", -1), len(x.shape)), len(x.shape))
    if not all(x.shape[axis] for axis in axes):
        raise ShapeError(f"the shape {list(x.shape)} has nothing to normalise")
    for weight in call.present[1:]:
        if broadcast(x.shape, weight.shape) != x.shape:
            raise ShapeError(f"the shape {list(weight.shape)} does not fit {list(x.shape)}")
    return axes


def _mixed_types(node: Node) -> str | None:
    if len({"float32" if x.dtype == "float16" else x.dtype for x in node.tensors}) > 1:
        return "it normalises only where all inputs and outputs have one type"
    return None


@op("LayerNormalization", FLOATS, unsupported_reason=_mixed_types)
def layer_normalisation(call: Call) -> list[Value]:
    x, bias, axes = call[0], call.optional(2), _normalised_axes(call)
    mean = _mean(x, axes)
    if any(call.node.outputs[1:2]):
        # ONNX Runtime keeps a running mean, in which an infinity's place matters.
        call.doubts.append((not_finite(mean), "a mean is not finite"))
    centred = x - mean
    inverse = _row_factor(centred, axes, call)
    scaled = centred * inverse * call[1]
    return [scaled if bias is None else scaled + bias, mean, inverse]


@op("RMSNormalization SimplifiedLayerNormalization", FLOATS, unsupported_reason=_mixed_types)
def rms_normalisation(call: Call) -> list[Value]:
    inverse = _row_factor(call[0], _normalised_axes(call), call)
    return [call[0] * inverse * call[1], inverse]


@op("InstanceNormalization", FLOATS, unsupported_reason=_mixed_types)
def instance_normalisation(call: Call) -> Value:
    x, scale, bias = call[0], call[1], call[2]
    if len(x.shape) < 3 or not scale.shape == bias.shape == x.shape[1:2]:
        shapes = f"{list(x.shape)}, {list(scale.shape)} and {list(bias.shape)}"
        raise ShapeError(f"the shapes {shapes} are not [N, C, ...], [C] and [C]")
    call.expect_finite(1)  # ONNX Runtime scales the mean apart, and subtracts two infinities.
    axes = range(2, len(x.shape))
    by_channel = (x.shape[1], *[1] * len(axes))
    centred = x - _mean(x, axes)
    factor = _inverse_root(centred, axes, call) * reshape(scale, by_channel)
    return centred * factor + reshape(bias, by_channel)


def _normalised_rows(
    call: Call, x: Value, gain: Value, bias: Value | None, *, centre: bool
) -> Value:
    """The last step of ONNX Runtime's fused normalisations."""
    if not x.shape[-1] or any(each.shape != x.shape[-1:] for each in (gain, bias or gain)):
        raise ShapeError(f"its weights do not fit the rows of the shape {list(x.shape)}")
    axes = [len(x.shape) - 1]
    centred = x - _mean(x, axes) if centre else x
    scaled = centred * _inverse_root(centred, axes, call, 1e-12) * gain
    return scaled if bias is None else scaled + bias


def _skip_unsupported_reason(node: Node) -> str | None:
    return f"it takes {node.op} without its mean and deviation" if any(node.outputs[1:3]) else None


@op(
    "SkipLayerNormalization SkipSimplifiedLayerNormalization",
    FLOAT32,
    domain=CONTRIB,
    unsupported_reason=_skip_unsupported_reason,
)
def skip_normalisation(call: Call) -> list[Value]:
    x, skip, centre = call[0], call[1], call.node.op == "SkipLayerNormalization"
    beta, bias = (call.optional(3), call.optional(4)) if centre else (None, call.optional(3))
    if (
        not 2 <= len(skip.shape) <= len(x.shape) <= 3
        or skip.shape[-2:] != x.shape[-2:]
        or broadcast(x.shape, skip.shape) != x.shape
        or (bias is not None and bias.shape != x.shape[-1:])
    ):
        raise ShapeError(f"the skip {list(skip.shape)} or the bias does not fit {list(x.shape)}")
    total = x + skip if bias is None else x + skip + bias
    return [_normalised_rows(call, total, call[2], beta, centre=centre), total, total, total]


@op("EmbedLayerNormalization", ("int32",), domain=CONTRIB)
def embedding_normalisation(call: Call) -> list[Value]:
    ids, mask = call[0], call.optional(7)
    if len(ids.shape) != 2 or (mask or ids).shape != ids.shape or not ids.size:
        raise ShapeError(f"the shape {list(ids.shape)} is not that of a batch, or of its mask")
    looked_up = [(call[2], ids), (call[3], call.optional(8) or positions(ids.shape[1]))]
    if segments := call.optional(1):
        looked_up.append((call[4], segments))
    for table, indices in looked_up:
        if table.shape[1:] != call[5].shape or indices.shape[-1:] != ids.shape[1:]:
            raise ShapeError(f"the table {list(table.shape)} or its indices do not fit the others")
        call.faults.append((indices < 0, "an index is negative"))
    first, *others = (take(call, table, 0, indices) for table, indices in looked_up)
    total = sum(others, first)
    lengths: Value = Literal("int32", ids.shape[:1], 0)
    if mask is not None:
        seen = cast(apply("eq", mask, 1), "int32")
        lengths = cast(reshape(reduce("add", seen, [1]), ids.shape[:1]), "int32")
    result = _normalised_rows(call, total, call[5], call[6], centre=True)
    return [reshape(result, (*ids.shape, *call[5].shape)), lengths, total]
