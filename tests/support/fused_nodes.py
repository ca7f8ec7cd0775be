"""Random forms of ONNX Runtime's fused ops. Each maker gives a model and its feeds."""

import numpy as np

from tests.support.native_kernels import one_node


class Maker:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.batch, self.length = self.pick(1, 1, 3), self.pick(1, 1, 2, 5, 30)
        self.heads, self.size = self.pick(1, 2, 3), self.pick(16, 32, 48)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def maybe(self, value):
        return self.pick(None, value)

    def floats(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def integers(self, low, high, *shape):
        return self.random.integers(low, high + 1, shape, np.int32)

    def node(self, op, *operands, **attrs):
        while operands[-1] is None:
            operands = operands[:-1]
        given = {name: value for name, value in attrs.items() if value is not None}
        return one_node(op, *operands, domain="com.microsoft", **given)

    def bias(self, heads, total):
        shape = self.pick(1, self.batch), self.pick(1, heads), self.length, total
        return self.maybe(self.floats(*shape))

    def mask(self, total, *others):
        ends, seen = self.integers(0, total, self.batch), self.integers(0, 1, self.batch, total)
        return self.pick(
            None, ends, seen, self.integers(0, 1, self.batch, self.length, total), *others
        )

    def group_query_attention(self):
        batch, length, shared, size = self.batch, self.length, self.heads, self.size
        heads, past = shared * self.pick(1, 3), self.pick(0, 1, 9, 70)
        batch = self.batch = 1 if past and length > 1 else batch
        total, held = past + length, past + self.pick(0, 0, 0, length, length + 7)
        ends = self.integers(length if past else 1, total, batch)
        ends = self.pick(np.full_like(ends, total), ends)
        parts = [self.floats(batch, length, count * size) for count in (heads, shared, shared)]
        half = self.pick(None, size // 2, 8)
        ids = half and self.maybe(np.int64(self.integers(0, 50, batch, length)))
        return self.node(
            "GroupQueryAttention",
            *self.pick(parts, [np.concatenate(parts, -1), None, None]),
            *self.floats(2, batch, shared, held, size),
            ends - 1,
            np.array(total, np.int32),
            *(self.floats(2, 128, half) if half else [None, None]),
            ids,
            self.bias(heads, total),
            outputs=3,
            num_heads=heads,
            kv_num_heads=shared,
            do_rotary=int(bool(half)),
            rotary_interleaved=self.pick(0, 1),
            local_window_size=self.pick(None, -1, 1, 4),
            softcap=self.maybe(2.0),
            scale=self.maybe(0.3),
        )

    def _shared(self):
        return {
            "num_heads": self.heads,
            "scale": self.maybe(0.3),
            "mask_filter_value": self.pick(None, -3.0, -3.4028234663852886e38),
        }

    def attention(self):
        past, hidden = self.pick(None, None, 0, 6), self.heads * self.size
        total = self.length + (past or 0)
        sizes = [hidden, hidden, hidden + self.heads * self.pick(0, 3) * (past is None)]
        return self.node(
            "Attention",
            self.floats(self.batch, self.length, 20),
            self.floats(20, sum(sizes)) / 4,
            self.floats(sum(sizes)),
            self.mask(total, np.int32([total] * self.batch + [min(1, total - 1)] * self.batch)),
            None if past is None else self.floats(2, self.batch, self.heads, past, self.size),
            self.bias(self.heads, total) if past is None else None,
            constant=self.pick((), (1, 2)),
            outputs=1 if past is None else 2,
            unidirectional=self.pick(0, 1),
            qkv_hidden_sizes=sizes if sizes[2] != hidden else None,
            **self._shared(),
        )

    def multi_head_attention(self):
        batch, heads, size, hidden = self.batch, self.heads, self.size, self.heads * self.size
        past = self.pick(None, None, 0, 6)
        keys = self.length if past is not None else self.pick(self.length, 7)
        by_head = past is None and self.pick(False, True)
        total = keys + (past or 0)
        return self.node(
            "MultiHeadAttention",
            self.floats(batch, self.length, hidden),
            *self.floats(2, *((batch, heads, keys, size) if by_head else (batch, keys, hidden))),
            self.maybe(self.floats(3 * hidden)),
            self.mask(total),
            self.bias(heads, total),
            *([None] if past is None else self.floats(2, batch, heads, past, size)),
            outputs=1 if past is None else 3,
            unidirectional=self.pick(0, 1) if keys == self.length else 0,
            **self._shared(),
        )

    def rotary_embedding(self):
        batch, heads, length, size = self.batch, self.heads, self.length, self.size
        width = self.pick(size, 8)
        return self.node(
            "RotaryEmbedding",
            self.floats(*self.pick((batch, heads, length, size), (batch, length, heads * size))),
            np.int64(self.integers(0, 30, *self.pick((1,), (batch, length)))),
            *self.floats(2, 64, width // 2),
            interleaved=self.pick(0, 1),
            rotary_embedding_dim=None if width == size else width,
            num_heads=self.maybe(heads) if width == size else heads,
        )

    def skip_normalisation(self):
        shape, is_plain = (self.batch, self.length, self.size + 1), self.pick(False, True)
        skip = self.pick(shape, (1, *shape[1:]), shape[1:])
        gain, beta, bias = self.floats(3, shape[-1])
        return self.node(
            "SkipLayerNormalization" if is_plain else "SkipSimplifiedLayerNormalization",
            *(self.floats(*shape), self.floats(*skip), gain),
            *[self.maybe(beta)] * is_plain,
            self.maybe(bias),
            outputs=self.pick(1, ["y", "", "", "sum"]),
            epsilon=self.maybe(0.1),
        )

    def embedding_normalisation(self):
        shape, has_segments = (self.batch, self.length), self.pick(False, True)
        return self.node(
            "EmbedLayerNormalization",
            self.integers(0, 9, *shape),
            self.integers(0, 1, *shape) if has_segments else None,
            *(self.floats(rows, self.size) for rows in (10, 40)),
            self.floats(2, self.size) if has_segments else None,
            *self.floats(2, self.size),
            self.maybe(self.integers(0, 1, *shape)),
            self.maybe(self.integers(0, 39, self.pick(1, self.batch), self.length)),
            outputs=self.pick(2, 3),
            constant=range(2, 7),
        )

    def gelu(self):
        x, bias = 3 * self.floats(self.length, self.size + 3), self.floats(self.size + 3)
        op = self.pick("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
        second = {"BiasGelu": bias, "FastGelu": self.maybe(bias)}.get(op)
        return self.node(op, x, second, alpha=self.maybe(1.0) if op == "QuickGelu" else None)


KINDS = [
    "group_query_attention",
    "attention",
    "multi_head_attention",
    "rotary_embedding",
    "skip_normalisation",
    "embedding_normalisation",
    "gelu",
]


def fused_node(kind, seed):
    return getattr(Maker(seed), kind)()
