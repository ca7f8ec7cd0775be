"""Attention and RotaryEmbedding, spelt out as exporters would. `fusion` finds the pattern."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gepass.backends.native.trace.ops.generators import diagonals
from gepass.backends.native.trace.ops.lookups import take
from gepass.backends.native.trace.ops.matmuls import matmul
from gepass.backends.native.trace.ops.reductions import probabilities
from gepass.backends.native.trace.ops.table import FLOAT32, Call, op
from gepass.backends.native.trace.primitives import (
    ShapeError,
    Value,
    apply,
    broadcast,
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
from gepass.backends.native.trace.quantised import repeated
from gepass.ir import Node
from gepass.ir.sizes import Size, fixed, is_one

_ATTRIBUTES = {"is_causal", "kv_num_heads", "q_num_heads", "scale", "softcap"}
_HIDDEN = float(np.finfo(np.float32).min)
"""What ONNX Runtime adds to a masked score. Unlike a selection, that lets a NaN through."""


def by_head(x: Value, heads: int | None) -> Value:
    """As [batch, heads, length, head size]."""
    if len(x.shape) == 4:
        return x
    if len(x.shape) != 3 or not heads or heads < 0 or x.shape[2] % heads:
        raise ShapeError(f"the shape {list(x.shape)} cannot be split into {heads} heads")
    return permute(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), [0, 2, 1, 3])


def like(given: Value, result: Value) -> Value:
    batch, heads, length, size = result.shape
    if len(given.shape) == 4:
        return result
    return reshape(permute(result, [0, 2, 1, 3]), (batch, length, heads * size))


def after_past(call: Call, position: int, new: Value, axis: int = 2) -> Value:
    past = call.optional(position)
    if past is None:
        return new
    if len(past.shape) != len(new.shape) or resized(past.shape, axis) != resized(new.shape, axis):
        raise ShapeError(f"the cache {list(past.shape)} does not fit {list(new.shape)}")
    return call.extended(position, new, axis)


def attend(queries: Value, keys: Value, values: Value, weigh: Callable[[Value], Value]) -> Value:
    """`weigh` makes weights of the scores. All are by head, and several heads may share keys."""
    batch, heads, length, size = queries.shape
    if keys.shape[:3] != values.shape[:3] or keys.shape[0] != batch or not keys.size:
        raise ShapeError(f"the keys {list(keys.shape)} do not fit the values or the queries")
    _, shared, total, _ = keys.shape
    if heads % shared:
        raise ShapeError(f"{heads} heads cannot share {shared}")
    group = heads // shared
    if not is_one(length):
        weights = weigh(matmul(queries, transposed(repeated(keys, 1, group))))
        return matmul(weights, repeated(values, 1, group))
    # The heads that share keys become rows, so that each key is read once.
    scores = matmul(reshape(queries, (batch, shared, group, size)), transposed(keys))
    weights = reshape(weigh(reshape(scores, (batch, heads, 1, total))), scores.shape)
    return reshape(matmul(weights, values), (batch, heads, 1, values.shape[3]))


def scaled(call: Call, scores: Value, size: Size) -> Value:
    scores *= call.attr("scale") or 1 / math.sqrt(fixed(size))
    cap = call.attr("softcap", 0.0)
    return apply("tanh", scores / cap) * cap if cap > 0 else scores


def rotated(x: Value, cos: Value, sin: Value, *, interleaved: bool) -> Value:
    """`x` is by head, and the angles are [batch or 1, length, half of what is rotated]."""
    batch, heads, length, size = x.shape
    half = cos.shape[-1]
    if cos.shape != sin.shape or len(cos.shape) != 3 or not 0 < 2 * half <= size:
        raise ShapeError(f"the angles {list(cos.shape)} do not fit {list(x.shape)}")
    cos, sin = (reshape(each, resized(each.shape, 1, 1, each.shape[1])) for each in (cos, sin))
    step, second = (2, 1) if interleaved else (1, half)
    real, imaginary = crop(x, {3: (0, step, half)}), crop(x, {3: (second, step, half)})
    parts = [cos * real - sin * imaginary, sin * real + cos * imaginary]
    if parts[0].shape != real.shape:
        raise ShapeError(f"the angles {list(cos.shape)} do not fit {list(x.shape)}")
    if interleaved:
        pairs = concat([reshape(part, (*part.shape, 1)) for part in parts], 4)
        parts = [reshape(pairs, (batch, heads, length, 2 * half))]
    return concat([*parts, crop(x, {3: (2 * half, 1, size - 2 * half)})], 3)


def _attention_unsupported_reason(node: Node) -> str | None:
    if any(node.inputs[6:]) or any(node.outputs[3:]):
        return "it takes Attention without nonpad_kv_seqlen and qk_matmul_output"
    mask = node.inputs[3] if len(node.inputs) > 3 else None
    if mask is not None and mask.dtype not in ("bool", node.tensors[0].dtype):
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


@op(
    "Attention",
    FLOAT32,
    since=23,
    unsupported_reason=_attention_unsupported_reason,
    extends=lambda _: [(4, 1, 2), (5, 2, 2)],
)
def attention(call: Call) -> list[Value]:
    queries, mask = by_head(call[0], call.attr("q_num_heads")), call.optional(3)
    new_keys, new_values = (by_head(call[at], call.attr("kv_num_heads")) for at in (1, 2))
    keys, values = after_past(call, 4, new_keys), after_past(call, 5, new_values)
    length, total = queries.shape[2], keys.shape[2]

    def weigh(scores: Value) -> Value:
        if mask is not None and (
            broadcast(scores.shape, mask.shape) != scores.shape or mask.shape[-1:] != (total,)
        ):
            raise ShapeError(f"the mask {list(mask.shape)} does not fit {list(scores.shape)}")
        past, seen = total - new_keys.shape[2], None
        # In ONNX Runtime a single query after a past sees all the new keys, however many they are.
        if call.attr("is_causal") == 1 and not (length == 1 and past > 0):
            seen = apply("le", diagonals(length, total), count(past))
        return _weights(scaled(call, scores, queries.shape[3]), mask, seen)

    return [like(call[0], attend(queries, keys, values, weigh)), keys, values]


@op("RotaryEmbedding", FLOAT32, since=23)
def rotary_embedding(call: Call) -> Value:
    x, ids = by_head(call[0], call.attr("num_heads")), call.optional(3)
    batch, _, length, size = x.shape
    cos, sin = (call[at] if ids is None else take(call, call[at], 0, ids) for at in (1, 2))
    width = call.attr("rotary_embedding_dim") or size
    if width % 2 or cos.shape != (batch, length, width // 2):
        raise ShapeError(f"the angles {list(cos.shape)} do not fit {list(call[0].shape)}")
    return like(call[0], rotated(x, cos, sin, interleaved=bool(call.attr("interleaved"))))
