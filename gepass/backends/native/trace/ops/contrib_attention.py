"""ONNX Runtime's own attention ops, as its CPU provider computes them."""

from __future__ import annotations

import math
from collections.abc import Collection
from itertools import accumulate

import numpy as np

from gepass.backends.native.trace.ops.attention import (
    after_past,
    attend,
    by_head,
    like,
    rotated,
    scaled,
)
from gepass.backends.native.trace.ops.generators import diagonals
from gepass.backends.native.trace.ops.lookups import take
from gepass.backends.native.trace.ops.matmuls import matmul
from gepass.backends.native.trace.ops.movement import without_axes
from gepass.backends.native.trace.ops.reductions import probabilities
from gepass.backends.native.trace.ops.table import CONTRIB, FLOAT32, Call, UnsupportedReason, op
from gepass.backends.native.trace.primitives import (
    Literal,
    Lookup,
    ShapeError,
    Value,
    apply,
    broadcast,
    cast,
    clamp,
    concat,
    count,
    crop,
    pad,
    positions,
    reshape,
    resized,
    where,
)
from gepass.ir import Node
from gepass.ir.sizes import Size, fixed, is_one

_LOWEST = float(np.finfo(np.float32).min)
_NEUTRAL: dict[str, Collection[object]] = {"causal": (1,), "smooth_softmax": (0, -1)}
"""The values that change nothing, where those are not 0 and "NONE"."""


def _only(inputs: int, outputs: int, attributes: str) -> UnsupportedReason:
    """Later inputs and outputs, and other attributes, are features that are left out."""

    def reason(node: Node) -> str | None:
        if any(node.inputs[inputs:]) or any(node.outputs[outputs:]):
            return f"it takes {node.op} only with its first {inputs} inputs and {outputs} outputs"
        for name, value in node.attrs.items():
            if name not in attributes.split() and value not in _NEUTRAL.get(name, (0, "NONE")):
                return f"it takes {node.op} without {name}"
        return None

    return reason


def _thirds(x: Value, sizes: Collection[Size]) -> list[Value]:
    """Queries, keys and values that lie side by side along the last axis."""
    if not x.shape or sum(sizes) != x.shape[-1]:
        raise ShapeError(f"the shape {list(x.shape)} holds no queries, keys and values")
    starts = zip(accumulate([0, *sizes]), sizes, strict=False)
    return [crop(x, {len(x.shape) - 1: (start, 1, size)}) for start, size in starts]


def _biased(scores: Value, bias: Value | None) -> Value:
    if bias is None:
        return scores
    fits = len(bias.shape) == 4 and bias.shape[2:] == scores.shape[2:]
    if not fits or broadcast(scores.shape, bias.shape) != scores.shape:
        raise ShapeError(f"the bias {list(bias.shape)} does not fit {list(scores.shape)}")
    return scores + bias


def _padding(call: Call, mask: Value, batch: Size, length: Size, total: Size) -> Value:
    """Whether each key is seen, by any of the forms of a padding mask."""
    if mask.shape in ((batch, total), (batch, length, total)):
        return reshape(mask, (batch, 1, length if len(mask.shape) == 3 else 1, total)) > 0
    if mask.shape not in ((batch,), (2 * batch,)):
        raise ShapeError(f"the mask {list(mask.shape)} does not fit {batch} by {total} keys")
    bounds, at = reshape(mask, (*mask.shape, 1, 1, 1)), cast(positions(total), "int32")
    call.doubts.append(
        (apply("or", mask < 0, mask > cast(count(total), "int32")), "it is no length")
    )
    seen = at < crop(bounds, {0: (0, 1, batch)})
    if mask.shape == (batch,):
        return seen
    return apply("and", seen, apply("le", crop(bounds, {0: (batch, 1, batch)}), at))


def _multi_head(
    call: Call, q: Value, k: Value, v: Value, mask: Value | None, bias: Value | None
) -> Value:
    (batch, heads, length, size), total = q.shape, k.shape[2]
    if k.shape[1] != heads or not q.size:
        raise ShapeError(f"the keys {list(k.shape)} do not fit the queries {list(q.shape)}")

    def added() -> Value | None:
        filler = Literal("float32", (), call.attr("mask_filter_value", -10_000))
        terms = mask and where(_padding(call, mask, batch, length, total), 0, filler)
        if call.attr("unidirectional") == 1 and length > 1:
            unseen = diagonals(length, total) > count(total - length)
            return where(unseen, _LOWEST, terms or Literal("float32", (), 0))
        return terms

    def weigh(scores: Value) -> Value:
        key = mask, length, total, call.attr("unidirectional"), call.attr("mask_filter_value")
        scores, terms = _biased(scaled(call, scores, size), bias), call.once(key, added)
        return probabilities(scores if terms is None else scores + terms, [3])

    return like(call[0], attend(q, k, v, weigh))


_SHARED = "num_heads scale mask_filter_value unidirectional"


@op(
    "Attention",
    FLOAT32,
    domain=CONTRIB,
    unsupported_reason=_only(6, 2, f"{_SHARED} qkv_hidden_sizes"),
    extends=lambda _: [(4, 1, 3)],
)
def projected_attention(call: Call) -> list[Value]:
    x, weights, bias = call[0], call[1], call[2]
    if len(x.shape) != 3 or len(weights.shape) != 2 or bias.shape != weights.shape[1:]:
        raise ShapeError(
            f"the weights {list(weights.shape)} do not fit {list(x.shape)} or the bias"
        )
    sizes = call.attr("qkv_hidden_sizes") or [weights.shape[1] // 3] * 3
    q, k, v = (
        by_head(x, call.attr("num_heads")) for x in _thirds(matmul(x, weights) + bias, sizes)
    )
    results = []
    if call.optional(4) or any(call.node.outputs[1:]):
        if k.shape != v.shape or not any(call.node.outputs[1:]):
            raise ShapeError("a cache needs an output, and keys and values of one size")
        both = concat([reshape(each, (1, *each.shape)) for each in (k, v)], 0)
        results.append(present := after_past(call, 4, both, 3))
        k, v = (without_axes(crop(present, {0: (at, 1, 1)}), {0}) for at in (0, 1))
    return [_multi_head(call, q, k, v, call.optional(3), call.optional(5)), *results]


def _multi_head_unsupported_reason(node: Node) -> str | None:
    if len(node.inputs) < 3 or not all(node.inputs[:3]):
        return "it takes MultiHeadAttention only with separate queries, keys and values"
    return _only(8, 3, _SHARED)(node)


@op(
    "MultiHeadAttention",
    FLOAT32,
    domain=CONTRIB,
    unsupported_reason=_multi_head_unsupported_reason,
    extends=lambda _: [(6, 1, 2), (7, 2, 2)],
)
def multi_head_attention(call: Call) -> list[Value]:
    parts, has_cache = [call[0], call[1], call[2]], any(call.node.outputs[1:])
    ranks = [len(part.shape) for part in parts]
    if ranks != [3, 3, 3] and (ranks != [3, 4, 4] or has_cache):
        raise ShapeError(f"its queries, keys and values have the ranks {ranks}")
    if (call.optional(6) and not has_cache) or (
        call.attr("unidirectional") and parts[0].shape[1] != parts[1].shape[-2]
    ):
        raise ShapeError("a past needs a present, and a causal mask as many keys as queries")
    if bias := call.optional(3):
        # Keys and values that come by head have their biases already.
        sizes = [part.shape[-1] * (part.shape[1] if len(part.shape) == 4 else 1) for part in parts]
        pairs = zip(parts, _thirds(bias, sizes), strict=True)
        parts = [part + own if len(part.shape) == 3 else part for part, own in pairs]
    q, k, v = (by_head(part, call.attr("num_heads")) for part in parts)
    k, v = after_past(call, 6, k), after_past(call, 7, v)
    return [_multi_head(call, q, k, v, call.optional(4), call.optional(5)), k, v]


def _angles(call: Call, first: int, ids: Value) -> list[Value]:
    def look_up() -> list[Value]:
        call.doubts.append((ids < 0, "a position is negative"))
        return [take(call, call[at], 0, ids) for at in (first, first + 1)]

    return call.once((call[first], call[first + 1], ids), look_up)


@op(
    "RotaryEmbedding",
    FLOAT32,
    domain=CONTRIB,
    unsupported_reason=_only(4, 1, "num_heads rotary_embedding_dim interleaved scale"),
)
def rotary_embedding(call: Call) -> Value:
    x, ids, width = call[0], call[1], 2 * call[2].shape[-1]
    x = by_head(x, call.attr("num_heads") or fixed(width and x.shape[-1] // width))
    batch, _, length, size = x.shape
    if len(ids.shape) < 2 and ids.size == 1:
        ids = call.once(
            (ids, length), lambda: reshape(reshape(call[1], ()) + positions(length), (1, length))
        )
    elif ids.shape != (batch, length):
        raise ShapeError(f"the positions {list(ids.shape)} do not fit {list(x.shape)}")
    if width != (call.attr("rotary_embedding_dim") or size) or length > call[2].shape[0]:
        raise ShapeError(f"the angles {list(call[2].shape)} do not fit {list(x.shape)}")
    return like(
        call[0], rotated(x, *_angles(call, 2, ids), interleaved=bool(call.attr("interleaved")))
    )


class _Ragged:
    """Each sequence's new tokens go after its own past, which may be short of the cache's end."""

    def __init__(self, call: Call, batch: Size, length: Size, total: Size, past: Size) -> None:
        if call[5].shape not in ((batch,), (batch, 1)) or not 0 < length <= total <= past + length:
            raise ShapeError(
                f"the lengths {list(call[5].shape)} and {total} do not fit the queries"
            )
        self.ends = reshape(cast(call[5], "int64") + 1, (batch, 1, 1, 1))
        is_prompt = length == total
        self.is_even = is_prompt or bool(call.rooms)
        """Whether all start at one position. A prompt does, and an append in place must."""
        self.start = count(total - length) if self.is_even else self.ends - count(length)
        least = count(1 if is_prompt else total if call.rooms else length)
        outside = apply("or", self.ends < least, self.ends > count(total))
        call.doubts.append((outside, "a sequence is too short or too long"))
        self.places = self.start + reshape(positions(length), (1, 1, length, 1))
        self.ids = reshape(self.places, (self.places.shape[0], length))


def _cache(call: Call, position: int, new: Value, ragged: _Ragged, total: Size) -> Value:
    """A sequence's own past, then its new tokens, and then zeros."""
    past, (batch, heads, length, size) = call.optional(position), new.shape
    if past is None:
        return new
    if len(past.shape) != 4 or resized(past.shape, 2) != (batch, heads, size):
        raise ShapeError(f"the cache {list(past.shape)} does not fit {list(new.shape)}")
    held = past.shape[2]
    if call.rooms:
        if held != total - length and held < total:
            raise ShapeError("the new tokens go neither after the cache's end nor within it")
        return call.extended(position, new, 2, total - length)
    shape = batch, heads, max(total, held), size
    if ragged.is_even:
        return pad(new, 2, 0, shape[2] - length)
    at = reshape(positions(shape[2]), (shape[2], 1))

    def rows(table: Value, row: Value, rows: Size) -> Value:
        offset = clamp(row, 0, count(rows - 1)) * count(size)
        return Lookup(table.dtype, shape, table, offset, (heads * rows * size, rows * size, 0, 1))

    fresh = where(at < ragged.ends, rows(new, at - ragged.start, length), 0)
    return where(at < ragged.start, rows(past, at, held), fresh)


@op(
    "GroupQueryAttention",
    FLOAT32,
    domain=CONTRIB,
    shape_operands=(6,),
    unsupported_reason=_only(
        11,
        3,
        "num_heads kv_num_heads scale softcap local_window_size do_rotary rotary_interleaved",
    ),
    extends=lambda _: [(3, 1, 2), (4, 2, 2)],
)
def group_query_attention(call: Call) -> list[Value]:
    x, past, (heads, shared) = (
        call[0],
        call.optional(3),
        map(call.attr, ("num_heads", "kv_num_heads")),
    )
    if len(x.shape) != 3 or len(call.numbers[6]) != 1 or min(heads, shared) < 1:
        raise ShapeError(f"the queries {list(x.shape)} or the total length have another rank")
    size = x.shape[2] // (heads if call.optional(1) else heads + 2 * shared)
    sizes = [number * size for number in (heads, shared, shared)]
    parts = [x, call[1], call[2]] if call.optional(1) else _thirds(x, sizes)
    (batch, length, _), (total,) = x.shape, call.numbers[6]
    if size % 8 or [part.shape for part in parts] != [(batch, length, each) for each in sizes]:
        raise ShapeError(f"the shape {list(x.shape)} does not fit its heads, keys or values")
    q, k, v = map(by_head, parts, (heads, shared, shared))
    held = past.shape[2] if past and len(past.shape) == 4 else 0
    key = call[5], batch, length, total, held, bool(call.rooms)
    ragged = call.once(key, lambda: _Ragged(call, batch, length, total, held))
    if call.attr("do_rotary"):
        ids = call.optional(9) or ragged.ids
        if call.optional(9) and length == total:  # A prompt's positions count on from the first.
            ids = call.once((ids, "prompt"), lambda: _counted_on(call[9], length))
        angles, interleaved = _angles(call, 7, ids), bool(call.attr("rotary_interleaved"))
        q, k = (rotated(each, *angles, interleaved=interleaved) for each in (q, k))
    keys, values = _cache(call, 3, k, ragged, total), _cache(call, 4, v, ragged, total)
    window = call.attr("local_window_size", -1)

    is_capped = window >= 0 and bool(call.attr("softcap"))

    def visible() -> Value:
        at = cast(positions(total), "int32")
        # With a softcap, ONNX Runtime ends the window of a padding row at its sequence's end.
        places = clamp(ragged.places, 0, ragged.ends - 1) if is_capped else ragged.places
        behind = cast(places, "int32") - at
        seen = apply("and", behind > -1, at < cast(ragged.ends, "int32"))
        return apply("and", seen, behind < window) if window >= 0 else seen

    def weigh(scores: Value) -> Value:
        scores = _biased(scaled(call, scores, size), call.optional(10))
        if is_one(length) and ragged.is_even and window < 0:
            return probabilities(scores, [3])
        seen = call.once((ragged, window, is_capped), visible)
        weights = probabilities(where(seen, scores, -math.inf), [3])
        return where(seen, weights, 0) if window >= 0 else weights  # Padding may see no key.

    k, v = (crop(each, {2: (0, 1, total)}) for each in (keys, values))
    return [like(x, attend(q, k, v, weigh)), keys, values]


def _counted_on(ids: Value, length: Size) -> Value:
    if len(ids.shape) != 2 or not ids.size:
        raise ShapeError(f"the positions have the shape {list(ids.shape)}")
    return crop(ids, {0: (0, 1, 1), 1: (0, 1, 1)}) + positions(length)
