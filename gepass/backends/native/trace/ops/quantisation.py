"""Dequantisation, and the matmuls and look-ups of quantised weights."""

from __future__ import annotations

import numpy as np

from gepass.backends.native.formats.blocks import block_format
from gepass.backends.native.formats.int8 import Int8
from gepass.backends.native.trace.ops.lookups import take
from gepass.backends.native.trace.ops.matmuls import as_rows, matmul, packed_matmul
from gepass.backends.native.trace.ops.table import (
    CONTRIB,
    FLOAT32,
    NIBBLES,
    Call,
    axis_within,
    op,
    read_constant,
)
from gepass.backends.native.trace.primitives import (
    BYTES,
    Literal,
    ShapeError,
    Value,
    apply,
    cast,
    clamp,
    crop,
    flat,
    is_constant,
    pad,
    reduce,
    reshape,
    resized,
    transposed,
    where,
)
from gepass.backends.native.trace.quantised import (
    Blocks,
    Dequantised,
    expanded,
    packed,
    repeated,
    unpacked,
)
from gepass.ir import Node, Tensor
from gepass.ir.sizes import Shape, ceil_div, fixed, product


def _bits(call: Call) -> int:
    tensor = call.node.inputs[0]
    return 4 if tensor and tensor.dtype in NIBBLES else 8


def _shaped(x: Value, shape: Shape, what: str) -> Value:
    if x.size != product(shape):
        raise ShapeError(f"the {what} have the shape {list(x.shape)}, not {list(shape)}")
    return reshape(x, shape)


def _zeros(call: Call, position: int, dtype: str, default: int = 0) -> Value:
    """One number if all are equal: symmetric weights often come with a tensor of zeros."""
    array = call.constant(position)
    if array is not None and array.size and array.min() == array.max():
        return Literal(dtype, (), array.item(0))
    given = call.optional(position)
    return Literal(dtype, (), default) if given is None else cast(given, dtype)


def _dequantise_unsupported_reason(node: Node) -> str | None:
    scale, result = node.inputs[1], node.outputs[0]
    same = scale and result and scale.dtype == result.dtype != "bfloat16"
    return None if same else "it dequantises only to the type of the scale, float32 or float16"


@op(
    "DequantizeLinear",
    (*BYTES, *NIBBLES, "int32"),
    since=10,
    unsupported_reason=_dequantise_unsupported_reason,
)
def dequantise(call: Call) -> Value:
    codes, scales, block = call[0], call[1], call.attr("block_size", 0)
    shape: Shape = (1,) * len(codes.shape)
    axis = 0
    if block or scales.size != 1:
        axis = axis_within(call.attr("axis", 1), len(shape))
        count = ceil_div(codes.shape[axis], block or 1)
        shape = resized(codes.shape if block else shape, axis, count)
        if scales.shape != (shape if block else (count,)):
            raise ShapeError(f"the scales {list(scales.shape)} do not fit {list(codes.shape)}")
    scales, zeros = reshape(scales, shape), _zeros(call, 2, "int32")
    zeros = Literal("int32", shape, zeros.number) if isinstance(zeros, Literal) else zeros
    zeros = _shaped(zeros, shape, "zero points")
    scale, zero = (
        repeated(x, axis, block, codes.shape[axis]) if block else x for x in (scales, zeros)
    )
    centred = cast(cast(codes, "int32") - zero, "float32")
    if codes.dtype == "int32":
        return centred * scale
    parts = codes, scales, zeros, _bits(call), block or 1
    return Dequantised("float32", codes.shape, "mul", (centred, scale), *parts)


@op("DynamicQuantizeLinear", FLOAT32, since=11, float16=False)
def dynamic_quantise(call: Call) -> list[Value]:
    x, rank = call[0], len(call[0].shape)

    def extreme(kind: str) -> Value:
        """Rows first, so that the threads share the work."""
        by_row = reduce(kind, x, range(rank)[-1:])
        return apply(kind, reshape(reduce(kind, by_row, range(rank)), ()), 0)

    low, high = extreme("min"), extreme("max")
    scale = where(apply("eq", low, high), 1, (high - low) / 255)
    call.doubts.append((apply("not", (scale - scale) / scale < 1), "its range is not finite"))
    zero = apply("round", clamp(-low / scale, 0, 255))
    ratio = apply("round", x / scale) + zero
    codes = where(ratio > 0, where(ratio < 255, ratio, 255), 0)  # NaN becomes 0.
    return [cast(cast(codes, "int32"), "uint8"), scale, cast(cast(zero, "int32"), "uint8")]


def _stored(matrix: Tensor) -> Tensor:
    maker = matrix.producer
    return maker.tensors[0] if maker and maker.op == "Transpose" else matrix


def _integer_unsupported_reason(node: Node) -> str | None:
    weights = node.inputs[1]
    if not (weights and weights.rank == 2 and _stored(weights).is_const):
        return f"it takes {node.op} only with a constant matrix on the right"
    return None


def _per_column(x: Value, weights: Value, what: str) -> Value:
    return _shaped(x, () if x.size == 1 else weights.shape[1:], what)


def _integer_matmul(call: Call, left: Value, left_zero: Value, right_zero: int) -> Value:
    """The microkernel sums raw products. The epilogue takes the zero points off, exactly."""
    weights, array = call[1], read_constant(_stored(call.node.tensors[1]))
    if (
        not (left.size and array.size and is_constant(weights))
        or left.shape[-1:] != weights.shape[:1]
    ):
        raise ShapeError(f"{list(left.shape)} does not fit the weights {list(weights.shape)}")
    depth, right_shift = fixed(weights.shape[0]), -128 * (array.dtype == np.uint8)
    form = Int8.best(call.cpu, max(int(array.max()) + right_shift, -int(array.min()) - right_shift))
    left_shift = form.shift(left.dtype)
    rows = call.once(
        (form.left_dtype, flat(left), depth),
        lambda: pad(
            cast(cast(as_rows(left), "int32") + left_shift, form.left_dtype), 1, 0, -depth % 4
        ),
    )
    right = cast(weights, "int32") + right_shift
    zero = _shaped(left_zero, (), "zero points") + left_shift
    codes = cast(right, "int8") if right_shift else weights
    result = packed_matmul(rows, codes, form) - zero * reduce("add", right, [0])
    zeros = _zeros(call, right_zero, "int32")
    if not (isinstance(zeros, Literal) and zeros.number == -right_shift):
        sums = call.once(("sums", rows), lambda: reduce("add", cast(rows, "int32"), [1]))
        result -= (_per_column(zeros, weights, "zero points") + right_shift) * (sums - zero * depth)
    return reshape(result, (*left.shape[:-1], weights.shape[1]))


@op("MatMulInteger", BYTES, since=10, unsupported_reason=_integer_unsupported_reason)
def integer_matmul(call: Call) -> Value:
    return _integer_matmul(call, call[0], _zeros(call, 2, "int32"), 3)


def _rescaled(call: Call, sums: Value, scale: Value, at: int, bias: Value | None) -> Value:
    factors = _shaped(scale, (), "scales") * _per_column(call[at], call[1], "scales")
    result = cast(sums, "float32") * factors
    return result if bias is None else result + _shaped(bias, sums.shape[-1:], "biases")


@op("MatMulIntegerToFloat", BYTES, domain=CONTRIB, unsupported_reason=_integer_unsupported_reason)
def integer_matmul_to_float(call: Call) -> Value:
    sums = _integer_matmul(call, call[0], _zeros(call, 4, "int32"), 5)
    return _rescaled(call, sums, call[2], 3, call.optional(6))


@op(
    "DynamicQuantizeMatMul", FLOAT32, domain=CONTRIB, unsupported_reason=_integer_unsupported_reason
)
def dynamic_matmul(call: Call) -> Value:
    codes, scale, zero = dynamic_quantise(call)
    sums = _integer_matmul(call, codes, cast(zero, "int32"), 3)
    return _rescaled(call, sums, scale, 2, call.optional(4))


def _blocks_unsupported_reason(node: Node) -> str | None:
    block, bits = node.attrs.get("block_size", 128), node.attrs.get("bits", 4)
    if bits not in (2, 4, 8) or block < 16 or block & (block - 1):
        return "it takes only 2, 4 or 8 bits, in blocks of 16, 32, 64 and so on"
    if any(node.inputs[4:5]) or node.attrs.get("weight_prepacked"):
        return "it takes no `g_idx`, and no prepacked weights"
    return None


def _block_zeros(call: Call, scales: Value, bits: int, default: int) -> Value:
    """As float32. Bytes hold several each, and every row starts in a byte of its own."""
    zeros, (*outer, count) = call.optional(3), scales.shape
    tensor = call.node.inputs[3] if zeros else None
    if zeros is None or tensor is None:
        return Literal("float32", scales.shape, default)
    if tensor.dtype == "uint8":
        rows = _shaped(zeros, (*outer, ceil_div(count * bits, 8)), "zero points")
        zeros = crop(unpacked(rows, bits), {len(outer): (0, 1, count)})
    return cast(_shaped(zeros, scales.shape, "zero points"), "float32")


@op("MatMulNBits", FLOAT32, domain=CONTRIB, unsupported_reason=_blocks_unsupported_reason)
def block_matmul(call: Call) -> Value:
    x, bias, bits = call[0], call.optional(5), call.attr("bits", 4)
    depth, columns, block = call.attr("K"), call.attr("N"), call.attr("block_size")
    if x.shape[-1:] != (depth,) or min(depth, columns) < 1:
        raise ShapeError(f"the shape {list(x.shape)} does not fit {depth} by {columns} weights")
    count = ceil_div(depth, block)
    codes = _shaped(call[1], (columns, count, block * bits // 8), "weights")
    scales = _shaped(call[2], (columns, count), "scales")
    zeros = _block_zeros(call, scales, bits, 1 << bits - 1)
    blocks = Blocks("float32", (depth, columns), codes, scales, zeros, bits)
    # With zero points that are floats, ONNX Runtime rounds nothing either.
    rounds = call.attr("accuracy_level") == 4 and (call.optional(3) or codes).dtype == "uint8"
    form = block_format(blocks, call.cpu if rounds else None)
    if form is None or not x.size:
        result = matmul(as_rows(x), transposed(expanded(codes, scales, zeros, bits, depth)))
    else:
        key = flat(x), depth, block, form.activations
        result = packed_matmul(call.once(key, lambda: form.prologue(as_rows(x))), blocks, form)
    result = reshape(result, (*x.shape[:-1], columns))
    return result if bias is None else result + _shaped(bias, (columns,), "biases")


def _gather_unsupported_reason(node: Node) -> str | None:
    table = node.inputs[0]
    axes = node.attrs.get("gather_axis", 0), node.attrs.get("quantize_axis", 1)
    if not table or table.rank != 2 or axes not in ((0, 1), (0, -1)):
        return "it looks up only rows of a matrix, with the blocks along them"
    return _blocks_unsupported_reason(node)


@op(
    "GatherBlockQuantized",
    ("uint8", *NIBBLES),
    domain=CONTRIB,
    unsupported_reason=_gather_unsupported_reason,
)
def gather_blocks(call: Call) -> Value:
    data, indices, scales = call[0], call[1], call[2]
    bits, block, is_packed = call.attr("bits", 4), call.attr("block_size", 128), _bits(call) == 8
    rows, length = data.shape[0], fixed(data.shape[1]) * (8 // bits if is_packed else 1)
    count, offset = ceil_div(length, block), 8 * (data.dtype == "int8")
    if scales.shape != (rows, count) or not (is_packed or bits == 4):
        raise ShapeError(f"the scales {list(scales.shape)} do not fit {list(data.shape)}")
    if not is_packed:
        data = packed(pad(cast(data, "int32") + offset, 1, 0, length % 2), bits)
    scales = take(call, scales, 0, indices)
    if zeros := call.optional(3):
        call.operands[3] = take(call, zeros, 0, indices)
    zeros = _block_zeros(call, scales, bits, is_packed << bits - 1) + offset
    chosen, size = take(call, data, 0, indices), block * bits // 8
    whole = pad(chosen, len(indices.shape), 0, count * size - data.shape[1])
    return expanded(reshape(whole, (*scales.shape, size)), scales, zeros, bits, length)
