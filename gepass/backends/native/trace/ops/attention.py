"""Attention and RotaryEmbedding, spelt out as exporters would. `fusion` finds the pattern."""

from __future__ import annotations

import math

import numpy as np

from gepass.backends.native.trace.ops.generators import diagonals
from gepass.backends.native.trace.ops.lookups import take
from gepass.backends.native.trace.ops.matmuls import FLOAT32, matmul
from gepass.backends.native.trace.ops.reductions import probabilities
from gepass.backends.native.trace.ops.table import Call, op
from gepass.backends.native.trace.primitives import (
    ShapeError,
    Value,
    apply,
    broadcast,
    broadcast_to,
    concat,
    count,
    crop,
    permute,
    reduce,
    reshape,
    resized,
    transposed,
    where,
)
from gepass.ir import Node
from gepass.ir.sizes import Size, fixed

_ATTRIBUTES = {"is_causal", "kv_num_heads", "q_num_heads", "scale", "softcap"}
_HIDDEN = float(np.finfo(np.float32).min)
"""What ONNX Runtime adds to a masked score. Unlike a selection, that lets a NaN through."""


def _by_head(x: Value, heads: int | None) -> Value:
    """As [batch, heads, length, head size]."""
    if len(x.shape) == 4:
        return x
    if len(x.shape) != 3 or not heads or heads < 0 or x.shape[2] % heads:
        raise ShapeError(f"the shape {list(x.shape)} cannot be split into {heads} heads")
    return permute(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), [0, 2, 1, 3])


def _like(given: Value, result: Value) -> Value:
    batch, heads, length, size = result.shape
    if len(given.shape) == 4:
        return result
    return reshape(permute(result, [0, 2, 1, 3]), (batch, length, heads * size))


def _after(past: Value | None, new: Value) -> Value:
    if past is None:
        return new
    if len(past.shape) != 4 or resized(past.shape, 2) != resized(new.shape, 2):
        raise ShapeError(f"the cache {list(past.shape)} does not fit {list(new.shape)}")
    return concat([past, new], 2)


def _repeated(x: Value, times: Size) -> Value:
    batch, heads, *rest = x.shape
    each = broadcast_to(reshape(x, (batch, heads, 1, *rest)), (batch, heads, times, *rest))
    return reshape(each, (batch, heads * times, *rest))


def _attention_unsupported_reason(node: Node) -> str | None:
    if any(node.inputs[6:]) or any(node.outputs[3:]):
        return "it takes Attention without nonpad_kv_seqlen and qk_matmul_output"
    mask = node.inputs[3] if len(node.inputs) > 3 else None
    if mask is not None and mask.dtype not in ("bool", "float32"):
        return f"it takes no mask of {mask.dtype}"
    if any(tensor and tensor.dtype != "float32" for tensor in node.inputs[:3]):
        return "it takes Attention only in float32"
    if node.attrs.get("softmax_precision", 1) != 1:
        return "it takes the softmax only in float32"
    for name, value in node.attrs.items():
        if name not in {*_ATTRIBUTES, "softmax_precision", "qk_matmul_output_mode"} and value != -1:
            return f"it takes Attention without {name}"
    return None


def _weights(scores: Value, mask: Value | None, seen: Value | None) -> Value:
    """`seen` is the causal mask. A row that the masks hide whole is 0, whatever its scores are."""
    hidden = scores + _HIDDEN
    if mask is None:
        return probabilities(scores if seen is None else where(seen, scores, hidden), [3])
    if mask.dtype == "bool":
        masked, shown = where(mask, scores, hidden), mask
    else:
        masked, shown = scores + mask, apply("not", apply("le", mask, _HIDDEN))
    if seen is not None:
        masked, shown = where(seen, masked, hidden), apply("and", seen, shown)
    return where(reduce("max", shown, [len(shown.shape) - 1]), probabilities(masked, [3]), 0)


@op("Attention", FLOAT32, since=23, unsupported_reason=_attention_unsupported_reason)
def attention(call: Call) -> list[Value]:
    queries = _by_head(call[0], call.attr("q_num_heads"))
    new_keys, new_values = (_by_head(call[at], call.attr("kv_num_heads")) for at in (1, 2))
    keys, values = _after(call.optional(4), new_keys), _after(call.optional(5), new_values)
    batch, heads, length, size = queries.shape
    if keys.shape[:3] != values.shape[:3] or keys.shape[0] != batch or not keys.size:
        raise ShapeError(f"the keys {list(keys.shape)} do not fit the values or the queries")
    if heads % keys.shape[1]:
        raise ShapeError(f"{heads} heads cannot share {keys.shape[1]}")
    group, total = heads // keys.shape[1], keys.shape[2]

    scores = matmul(queries, transposed(_repeated(keys, group)))
    scores = scores * (call.attr("scale") or 1 / math.sqrt(fixed(size)))
    if (cap := call.attr("softcap", 0.0)) > 0:
        scores = apply("tanh", scores / cap) * cap
    mask = call.optional(3)
    if mask is not None and (
        broadcast(scores.shape, mask.shape) != scores.shape or mask.shape[-1:] != (total,)
    ):
        raise ShapeError(f"the mask {list(mask.shape)} does not fit {list(scores.shape)}")
    past, seen = total - new_keys.shape[2], None
    # In ONNX Runtime a single query after a past sees all the new keys, however many they are.
    if call.attr("is_causal") == 1 and not (length == 1 and past > 0):
        seen = apply("le", diagonals(length, total), count(past))
    weights = _weights(scores, mask, seen)
    return [_like(call[0], matmul(weights, _repeated(values, group))), keys, values]


@op("RotaryEmbedding", FLOAT32, since=23)
def rotary_embedding(call: Call) -> Value:
    x, ids = _by_head(call[0], call.attr("num_heads")), call.optional(3)
    batch, heads, length, size = x.shape
    rotated = call.attr("rotary_embedding_dim") or size
    half = rotated // 2
    cos, sin = (call[at] if ids is None else take(call, call[at], 0, ids) for at in (1, 2))
    if (
        rotated % 2
        or not 0 < rotated <= size
        or not cos.shape == sin.shape == (batch, length, half)
    ):
        raise ShapeError(f"the angles {list(cos.shape)} do not fit {list(call[0].shape)}")
    cos, sin = (reshape(each, (batch, 1, length, half)) for each in (cos, sin))
    step, second = (2, 1) if call.attr("interleaved") else (1, half)
    real, imaginary = crop(x, {3: (0, step, half)}), crop(x, {3: (second, step, half)})
    parts = [cos * real - sin * imaginary, sin * real + cos * imaginary]
    if call.attr("interleaved"):
        pairs = concat([reshape(part, (*part.shape, 1)) for part in parts], 4)
        parts = [reshape(pairs, (batch, heads, length, rotated))]
    return _like(call[0], concat([*parts, crop(x, {3: (rotated, 1, size - rotated)})], 3))
