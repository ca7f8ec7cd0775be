"""The model that `gepass run` uses when it is given none: a small decoder-only transformer.

Its block is Gemma's: RMS normalisation first, rotary attention, and a feed-forward gated by GELU.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

VOCABULARY = 256
WIDTH = 256
HEADS = 4
HEAD_WIDTH = WIDTH // HEADS
HIDDEN = 512
LAYERS = 2


def example_model() -> ModelProto:
    """Token ids [batch, sequence] to logits, with seeded weights."""
    net = _Builder()
    hidden = net.op("embed", "Gather", net.weight("embed", VOCABULARY, WIDTH), "input_ids")
    cos, sin, mask = _positions(net)
    for layer in (f"layer.{number}" for number in range(LAYERS)):
        normed = _rms_norm(net, f"{layer}/attention_norm", hidden)
        attended = _attention(net, f"{layer}/attention", normed, cos, sin, mask)
        hidden = net.op(f"{layer}/attention_residual", "Add", hidden, attended)
        normed = _rms_norm(net, f"{layer}/mlp_norm", hidden)
        hidden = net.op(f"{layer}/mlp_residual", "Add", hidden, _mlp(net, f"{layer}/mlp", normed))
    net.linear("head", _rms_norm(net, "final_norm", hidden), WIDTH, VOCABULARY)
    net.nodes[-1].output[0] = "logits"
    leading = ["batch", "sequence"]
    graph = helper.make_graph(
        net.nodes,
        "example_transformer",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, leading)],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [*leading, VOCABULARY])],
        net.weights,
    )
    opsets = [helper.make_opsetid("", 21)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets, producer_name="gepass")


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []
        self._random = np.random.RandomState(0)  # The one generator whose stream NumPy has frozen.

    def op(self, name: str, op: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Adds a node. An input that is no name becomes a constant."""
        names = [
            value if isinstance(value, str) else self._constant(f"{name}.{at}", value)
            for at, value in enumerate(inputs)
        ]
        self.nodes.append(helper.make_node(op, names, [f"{name}:0"], name, **attributes))
        return f"{name}:0"

    def weight(self, name: str, *shape: int, mean: float = 0) -> str:
        return self._constant(f"{name}.weight", self._random.normal(mean, shape[0] ** -0.5, shape))

    def linear(self, name: str, x: str, rows: int, columns: int) -> str:
        return self.op(name, "MatMul", x, self.weight(name, rows, columns))

    def _constant(self, name: str, value: ArrayLike) -> str:
        array = np.asarray(value)
        dtype = np.float32 if array.dtype.kind == "f" else np.int64
        self.weights.append(numpy_helper.from_array(array.astype(dtype), name))
        return name


def _positions(net: _Builder) -> tuple[str, str, str]:
    """The rotary tables and the causal mask, for however many tokens there are."""
    shape = net.op("positions/shape", "Shape", "input_ids")
    length = net.op("positions/length", "Gather", shape, 1)
    steps = net.op("positions/range", "Range", 0, length, 1)
    column = net.op("positions/column", "Unsqueeze", steps, [1])
    rates = np.tile(10_000.0 ** -np.linspace(0, 1, HEAD_WIDTH // 2, endpoint=False), 2)
    as_float = net.op("positions/cast", "Cast", column, to=TensorProto.FLOAT)
    angles = net.op("positions/angles", "Mul", as_float, rates)
    cos, sin = net.op("positions/cos", "Cos", angles), net.op("positions/sin", "Sin", angles)
    future = net.op("mask/future", "Greater", steps, column)
    return cos, sin, net.op("mask/bias", "Where", future, -1e9, 0.0)


def _rms_norm(net: _Builder, name: str, x: str) -> str:
    mean = net.op(f"{name}/mean", "ReduceMean", net.op(f"{name}/square", "Mul", x, x), [-1])
    root = net.op(f"{name}/root", "Sqrt", net.op(f"{name}/epsilon", "Add", mean, 1e-6))
    unit = net.op(f"{name}/divide", "Div", x, root)
    return net.op(f"{name}/scale", "Mul", unit, net.weight(name, WIDTH, mean=1))


def _rotate(net: _Builder, name: str, x: str, cos: str, sin: str) -> str:
    low = net.op(f"{name}/low", "Slice", x, [0], [HEAD_WIDTH // 2], [-1])
    high = net.op(f"{name}/high", "Slice", x, [HEAD_WIDTH // 2], [HEAD_WIDTH], [-1])
    rotated = net.op(f"{name}/turn", "Concat", net.op(f"{name}/negate", "Neg", high), low, axis=-1)
    along, across = net.op(f"{name}/cos", "Mul", x, cos), net.op(f"{name}/sin", "Mul", rotated, sin)
    return net.op(f"{name}/add", "Add", along, across)


def _attention(net: _Builder, name: str, x: str, cos: str, sin: str, mask: str) -> str:
    shape = net.op(f"{name}/shape", "Shape", x)
    leading = net.op(f"{name}/leading", "Slice", shape, [0], [2])
    by_head = net.op(f"{name}/head_shape", "Concat", leading, [HEADS, HEAD_WIDTH], axis=0)

    def heads(part: str) -> str:
        projected = net.linear(f"{name}/{part}", x, WIDTH, WIDTH)
        split = net.op(f"{name}/{part}_split", "Reshape", projected, by_head)
        return net.op(f"{name}/{part}_heads", "Transpose", split, perm=[0, 2, 1, 3])

    query = _rotate(net, f"{name}/query_rotary", heads("query"), cos, sin)
    key = _rotate(net, f"{name}/key_rotary", heads("key"), cos, sin)
    key = net.op(f"{name}/key_transpose", "Transpose", key, perm=[0, 1, 3, 2])
    scores = net.op(f"{name}/scores", "MatMul", query, key)
    scores = net.op(f"{name}/scale", "Mul", scores, HEAD_WIDTH**-0.5)
    shares = net.op(f"{name}/softmax", "Softmax", net.op(f"{name}/mask", "Add", scores, mask))
    mixed = net.op(f"{name}/mix", "MatMul", shares, heads("value"))
    mixed = net.op(f"{name}/tokens", "Transpose", mixed, perm=[0, 2, 1, 3])
    return net.linear(
        f"{name}/output", net.op(f"{name}/join", "Reshape", mixed, shape), WIDTH, WIDTH
    )


def _mlp(net: _Builder, name: str, x: str) -> str:
    gate = _gelu(net, f"{name}/gelu", net.linear(f"{name}/gate", x, WIDTH, HIDDEN))
    gated = net.op(f"{name}/gated", "Mul", gate, net.linear(f"{name}/up", x, WIDTH, HIDDEN))
    return net.linear(f"{name}/down", gated, HIDDEN, WIDTH)


def _gelu(net: _Builder, name: str, x: str) -> str:
    """The tanh form, written out as exporters write it."""
    cubic = net.op(f"{name}/cubic", "Mul", net.op(f"{name}/cube", "Pow", x, 3.0), 0.044715)
    inner = net.op(
        f"{name}/inner", "Mul", net.op(f"{name}/sum", "Add", x, cubic), (2 / np.pi) ** 0.5
    )
    share = net.op(f"{name}/share", "Add", net.op(f"{name}/tanh", "Tanh", inner), 1.0)
    return net.op(f"{name}/product", "Mul", net.op(f"{name}/half", "Mul", x, 0.5), share)
