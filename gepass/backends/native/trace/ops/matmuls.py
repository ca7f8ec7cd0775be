"""MatMul, Gemm and 1-D convolutions."""

from __future__ import annotations

from gepass.backends.native.formats import compact_form
from gepass.backends.native.formats.base import WeightFormat
from gepass.backends.native.trace.ops.table import FLOAT32, Call, op
from gepass.backends.native.trace.primitives import (
    Apply,
    Convolution,
    Literal,
    MatMul,
    ShapeError,
    Value,
    Window,
    along,
    broadcast,
    broadcast_to,
    crop,
    pad,
    permute,
    reshape,
    transposed,
    view,
)
from gepass.ir import Node
from gepass.ir.sizes import Size, ceil_div, fixed, greatest, is_one, product, same

_SKIPS = "it takes no `auto_pad` with a stride that is 2 or more above the kernel's size"


def _batched(left: Value, right: Value) -> tuple[Value, Value]:
    batch = broadcast(left.shape[:-2], right.shape[:-2])
    left, right = (broadcast_to(x, (*batch, *x.shape[-2:])) for x in (left, right))
    return left, right


def as_rows(x: Value) -> Value:
    return reshape(x, (product(x.shape[:-1]), x.shape[-1]))


def packed_matmul(rows: Value, weights: Value, form: WeightFormat) -> Value:
    """`rows` have been through the format's prologue."""
    return MatMul(form.result, (*rows.shape[:-1], weights.shape[-1]), rows, weights, form)


def _matmul(left: Value, right: Value) -> Value:
    left, right = _batched(left, right)
    if not (left.size and right.size):
        return Literal("float32", (*left.shape[:-1], right.shape[-1]), 0)
    weights, form = compact_form(right)
    return packed_matmul(form.prologue(left), weights, form)


def _convolve(kernels: Value, x: Value, columns: Size, window: Window) -> Value:
    if window.taps == 1 and same(window.padding, 0) and same(columns, x.shape[-1]):
        return _matmul(kernels, x)
    kernels, x = _batched(kernels, x)
    shape = (*kernels.shape[:-1], columns)
    if not (kernels.size and x.size):
        return Literal(x.dtype, shape, 0)
    return Convolution(x.dtype, shape, kernels, x, window)


def matmul(left: Value, right: Value) -> Value:
    """Matrices, or batches of them that broadcast."""
    if left.shape[-1] != right.shape[-2]:
        raise ShapeError(f"the shapes {list(left.shape)} and {list(right.shape)} do not multiply")
    columns = right.shape[-1]
    if not all(map(is_one, right.shape[:-2])):
        return _matmul(left, right)
    # One matrix for the whole batch: the batch becomes rows.
    batch = broadcast(left.shape[:-2], right.shape[:-2])
    flat = _matmul(as_rows(left), reshape(right, right.shape[-2:]))
    return reshape(flat, (*batch, left.shape[-2], columns))


def _unscaled(value: Value) -> tuple[Value, float]:
    """Exporters scale queries and keys apart. Scaling the result leaves both where they lie."""
    if isinstance(value, Apply) and value.op == "mul":
        for factor, rest in (value.operands, value.operands[::-1]):
            # Nearer the ends of the range, moving the factor could move an overflow.
            if isinstance(factor, Literal) and 1 / 64 <= factor.number <= 1:
                return broadcast_to(rest, value.shape), factor.number
    return value, 1


@op("MatMul", FLOAT32)
def numpy_matmul(call: Call) -> Value:
    left, right, scale = call[0], call[1], 1.0
    if not (left.shape and right.shape):
        raise ShapeError("it takes no scalars")
    if len(right.shape) > 2:
        (left, first), (right, second) = _unscaled(left), _unscaled(right)
        scale = first * second
    result = matmul(
        left if len(left.shape) > 1 else reshape(left, (1, *left.shape)),
        right if len(right.shape) > 1 else reshape(right, (*right.shape, 1)),
    )
    *shape, rows, columns = result.shape
    shape += [rows] * (len(left.shape) > 1) + [columns] * (len(right.shape) > 1)
    return reshape(result if scale == 1 else result * scale, shape)


def _gemm_unsupported_reason(node: Node) -> str | None:
    batched = any(tensor and (tensor.rank or 0) > 2 for tensor in node.inputs)
    return "it takes Gemm only of matrices" if batched else None


@op("Gemm", FLOAT32, since=7, unsupported_reason=_gemm_unsupported_reason)
def gemm(call: Call) -> Value:
    left, right, bias = call[0], call[1], call.optional(2)
    if len(left.shape) != 2 or len(right.shape) != 2:
        raise ShapeError(f"the shapes {list(left.shape)} and {list(right.shape)} are no matrices")
    result = matmul(
        transposed(left) if call.attr("transA") else left,
        transposed(right) if call.attr("transB") else right,
    )
    alpha, beta = call.attr("alpha", 1.0), call.attr("beta", 1.0)
    if bias is not None and broadcast(result.shape, bias.shape) != result.shape:
        raise ShapeError(f"the shape {list(bias.shape)} does not fit {list(result.shape)}")
    result = result if alpha == 1 else result * alpha
    if bias is None or not beta:
        return result
    return result + (bias if beta == 1 else bias * beta)


def _convolution_unsupported_reason(node: Node) -> str | None:
    weights = node.inputs[1] if len(node.inputs) > 1 else None
    if weights is None or weights.shape is None or len(weights.shape) != 3:
        return "it takes only 1-D convolutions"
    if node.op == "ConvTranspose" and (
        "output_shape" in node.attrs or node.attrs.get("auto_pad", "NOTSET").startswith("SAME")
    ):
        return "it takes ConvTranspose only with explicit pads"
    taps = weights.shape[-1]
    return _SKIPS if isinstance(taps, int) and _skips_elements(node, taps) else None


def _skips_elements(node: Node, taps: int) -> bool:
    """The padding may then be -2 or less, and ONNX Runtime starts at a later element."""
    stride: int = max(node.attrs.get("strides") or [1])
    return node.attrs.get("auto_pad", "NOTSET").startswith("SAME") and stride > taps + 1


def _geometry(call: Call) -> tuple[int, int, int, int]:
    """The groups, taps, stride and dilation, once all of them are seen to fit."""
    x, weights, groups = call[0], call[1], call.attr("group", 1)
    settings = [call.attr(name) or [1] for name in ("strides", "dilations")]
    taps = fixed(weights.shape[-1]) if weights.shape else 0
    if not (
        len(x.shape) == len(weights.shape) == 3
        and all(len(each) == 1 and each[0] > 0 for each in (*settings, [groups], [taps]))
        and list(call.attr("kernel_shape") or [taps]) == [taps]
        and len(call.attr("pads") or [0, 0]) == 2
        and min(call.attr("pads") or [0]) >= 0
        and weights.shape[0] % groups == 0
        and x.shape[1]
        == (weights.shape[1] * groups if call.node.op == "Conv" else weights.shape[0])
    ):
        shapes = f"{list(x.shape)} and {list(weights.shape)}"
        raise ShapeError(f"the shapes {shapes} do not fit each other, or its attributes")
    return groups, taps, settings[0][0], settings[1][0]


def _with_bias(call: Call, result: Value, channels: Size, length: Size) -> Value:
    result, bias = reshape(result, (call[0].shape[0], channels, length)), call.optional(2)
    if bias is None:
        return result
    if bias.shape != (channels,):
        raise ShapeError(f"the bias {list(bias.shape)} does not fit {channels} channels")
    return result + reshape(bias, (channels, 1))


@op("Conv", FLOAT32, unsupported_reason=_convolution_unsupported_reason)
def convolution(call: Call) -> Value:
    groups, taps, stride, dilation = _geometry(call)
    (batch, _, length), (channels, depth, _) = call[0].shape, call[1].shape
    reach, mode = (taps - 1) * dilation + 1, call.attr("auto_pad", "NOTSET")
    before, after = call.attr("pads") or (0, 0) if mode == "NOTSET" else (0, 0)
    if _skips_elements(call.node, taps):
        raise ShapeError(_SKIPS)
    if mode.startswith("SAME"):
        total = greatest((ceil_div(length, stride) - 1) * stride + reach - length, 0)
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        after = total - before
    if length + before + after < reach:
        raise ShapeError(f"a length of {length} is too short for a kernel that spans {reach}")
    columns = (length + before + after - reach) // stride + 1
    x = reshape(call[0], (batch, groups, depth, length))
    weights = reshape(call[1], (groups, channels // groups, depth * taps))
    if stride == 1:
        result = _convolve(weights, x, columns, Window(taps, dilation, before))
    else:
        index_map = [along(0), along(1), along(2), (0, ((3, dilation), (4, stride)))]
        patches = view(pad(x, 3, before, after), (batch, groups, depth, taps, columns), index_map)
        result = _matmul(weights, reshape(patches, (batch, groups, depth * taps, columns)))
    return _with_bias(call, result, channels, columns)


@op("ConvTranspose", FLOAT32, unsupported_reason=_convolution_unsupported_reason)
def transposed_convolution(call: Call) -> Value:
    """Each of the `stride` phases of the output is a plain convolution with some of the taps."""
    groups, taps, stride, dilation = _geometry(call)
    # With a size of the input in it, the weights' new form would be no constant.
    (batch, _, length), (inputs, outputs, _) = call[0].shape, call[1].shape
    before, after = call.attr("pads") or (0, 0)
    (extra,) = call.attr("output_padding") or (0,)
    reach = (taps - 1) * dilation + 1
    wanted = (length - 1) * stride + reach + extra - before - after
    if wanted <= 0 or not length or not 0 <= extra < max(stride, dilation):
        raise ShapeError(f"a length of {length} does not fit its pads")
    depth, phase_taps = inputs // groups, -(-reach // stride)
    # Zeros stand past the ends of the input and in the gaps of the kernel, and 0 * inf is NaN.
    call.expect_finite(1)
    if phase_taps * stride > taps:
        call.expect_finite(0)

    spread = pad(reshape(call[1], (inputs, outputs, taps, 1)), 3, 0, dilation - 1)
    dense = crop(reshape(spread, (inputs, outputs, taps * dilation)), {2: (0, 1, reach)})
    whole = pad(dense, 2, 0, phase_taps * stride - reach)
    phases = reshape(whole, (groups, depth, outputs, phase_taps, stride))
    backwards = permute(crop(phases, {3: (phase_taps - 1, -1, phase_taps)}), [0, 2, 4, 1, 3])
    weights = reshape(backwards, (groups, outputs * stride, depth * phase_taps))

    x, columns = reshape(call[0], (batch, groups, depth, length)), ceil_div(before + wanted, stride)
    result = _convolve(weights, x, columns, Window(phase_taps, 1, phase_taps - 1))
    by_phase = reshape(result, (batch, groups * outputs, stride, columns))
    in_order = reshape(permute(by_phase, [0, 1, 3, 2]), (batch, groups * outputs, columns * stride))
    return _with_bias(call, crop(in_order, {2: (before, 1, wanted)}), groups * outputs, wanted)
