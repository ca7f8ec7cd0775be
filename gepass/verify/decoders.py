"""The sizes of a decoder's key and value cache, as its inputs' names and readers tell them."""

from __future__ import annotations

from gepass.ir import Node, Tensor

_TOKEN_WORDS = ("past", "seq", "len", "token")
_KEEP_WIDTH = frozenset({"Add", "Cast", "Identity", "Mul", "RotaryEmbedding"})


def cache_axis(tensor: Tensor) -> int | None:
    """The axis along which it grows, if it holds a decoder's keys or values."""
    shape, name = tensor.shape or (), tensor.name.lower()
    if len(shape) < 3 or ".encoder." in name or not ("past" in name or "cache" in name):
        return None
    free = [axis for axis, dim in enumerate(shape) if axis and not isinstance(dim, int)]
    named = [axis for axis in free if any(w in str(shape[axis]).lower() for w in _TOKEN_WORDS)]
    inner = [axis for axis in free if axis == len(shape) - 2 and len(shape) > 3]
    return (named or inner or free)[-1] if free else None


def head_sizes(cache: Tensor) -> dict[int, int]:
    """The number of heads and the size of one, by axis, as far as the cache's readers fix them."""
    for node in cache.consumers:
        if node.op == "Concat":
            shapes = [t.shape for t in node.inputs if t and t.shape and t.rank == cache.rank]
            return {
                axis: dim
                for shape in shapes
                for axis, dim in enumerate(shape)
                if isinstance(dim, int) and axis != node.attrs["axis"] % len(shape)
            }
        heads = node.attrs.get("kv_num_heads") or node.attrs.get("num_heads")
        if heads and cache.rank == 4:
            size = _head_size(node, heads)
            return {1: heads} | ({3: size} if size else {})
    return {}


def needs_empty_cache(cache: Tensor, batch: int, new_tokens: int) -> bool:
    """GroupQueryAttention continues a batch of several sequences by one token only."""
    is_grouped = any(node.op == "GroupQueryAttention" for node in cache.consumers)
    return is_grouped and batch > 1 and new_tokens > 1


def _head_size(attention: Node, heads: int) -> int | None:
    query, key, value = [*attention.inputs, None, None][:3]
    query_heads = attention.attrs.get("num_heads") or attention.attrs.get("q_num_heads")
    if key is None:  # The query holds the keys and the values too.
        candidates = [(query, (query_heads or heads) + 2 * heads)]
    else:
        candidates = [(value, heads), (key, heads), (query, query_heads or heads)]
    for tensor, count in candidates:
        if tensor and (width := _width(tensor)):
            return width if tensor.rank == 4 else width // count
    return None


def _width(tensor: Tensor | None) -> int | None:
    """Its last dimension. Inference may have lost that at an op outside the standard."""
    while tensor is not None:
        if tensor.shape and isinstance(tensor.shape[-1], int):
            return tensor.shape[-1]
        node = tensor.producer
        if node and node.op == "MatMulNBits":
            return int(node.attrs["N"])
        if node is None or node.op not in {"MatMul", *_KEEP_WIDTH}:
            break
        tensor = node.inputs[1 if node.op == "MatMul" else 0]
    return None
