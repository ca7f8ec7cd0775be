"""Bodies of gepass's own, for ops whose definitions in ONNX overflow, cancel or miss an edge."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy

import numpy as np
from onnx import FunctionProto, TensorProto, helper

from gepass.ir import Node
from gepass.targets.onnx.protos import renamed
from gepass.targets.onnx.rewriting.functions import Unfit, definition_of, function_from_text
from gepass.targets.onnx.source import node_source
from gepass.targets.onnx.types import DTYPE_CODES, numpy_dtype

_HALVES = ("float16", "bfloat16")


def has_stable_definition(node: Node) -> bool:
    if node.domain or node_source(node).operation.function:
        return False
    return _is_half(node) or has_own_body(node)


def has_own_body(node: Node) -> bool:
    """False where the stable definition is only ONNX's, in float32."""
    return _has_float_mask(node) or (node.op in _BODIES and "float" in str(_dtype(node)))


def stable_definition_of(node: Node) -> FunctionProto:
    """Half precision is computed in float32, as ONNX Runtime's kernels do it."""
    function = definition_of(node, dict.fromkeys(_HALVES, "float32"))
    if node.op in _BODIES:
        function = function_from_text(_BODIES[node.op](node))
    if _is_half(node):
        function = _in_float32(function, node)
    return _with_lowest_as_masked(function, node) if _has_float_mask(node) else function


def _dtype(node: Node) -> str | None:
    return node.inputs[0].dtype if node.inputs and node.inputs[0] else None


def _is_half(node: Node) -> bool:
    return _dtype(node) in _HALVES and node.op != "CastLike"


def _in_float32(function: FunctionProto, node: Node) -> FunctionProto:
    inputs, outputs = (
        {name: t.dtype for name, t in zip(names, tensors, strict=False) if t and t.dtype in _HALVES}
        for names, tensors in ((function.input, node.inputs), (function.output, node.outputs))
    )

    def wide(name: str) -> str:
        return f"{name}.float32" if name in inputs or name in outputs else name

    result = deepcopy(function)
    del result.node[:]
    for name in inputs:
        result.node.append(helper.make_node("Cast", [name], [wide(name)], to=TensorProto.FLOAT))
    result.node.extend(renamed(inner, wide) for inner in function.node)
    for name, dtype in outputs.items():
        result.node.append(helper.make_node("Cast", [wide(name)], [name], to=DTYPE_CODES[dtype]))
    return result


def _has_float_mask(node: Node) -> bool:
    masks = node.inputs[3:4] if node.op == "Attention" else []
    return any(mask and mask.dtype in ("float16", "float32", "float64") for mask in masks)


def _with_lowest_as_masked(function: FunctionProto, node: Node) -> FunctionProto:
    """ONNX Runtime's Attention gives 0 for a row that is masked with the lowest finite number.

    ONNX's body does that only for -inf.
    """
    assert node.inputs[3]
    lowest = np.finfo(numpy_dtype(str(node.inputs[3].dtype))).min
    prologue = function_from_text(f"""(x) => (y) {{ {_constants(lowest=lowest, infinite=-np.inf)}
      masked = Equal(x, lowest)  y = Where(masked, infinite, x)
    }}""")
    mask = function.input[3]
    result = deepcopy(function)
    del result.node[:]
    result.input[3] = "mask.x"
    result.node.extend(
        renamed(inner, lambda name: mask if name == "y" else f"mask.{name}")
        for inner in prologue.node
    )
    result.node.extend(function.node)
    return result


def _constants(**values: float) -> str:
    """Each in the type of `x`."""
    return " ".join(
        f"{name}_double = Constant<value = double {{{float(value)!r}}}>()"
        f"{name} = CastLike({name}_double, x)"
        for name, value in values.items()
    )


def _softplus(node: Node) -> str:
    """max(x, 0) + log1p(exp(-|x|)), where log1p adds back what 1 + e rounds away."""
    return f"""(x) => (y) {{ {_constants(zero=0, one=1)}
      size = Abs(x)  negative = Sub(zero, size)  e = Exp(negative)
      sum = Add(e, one)  log = Log(sum)
      kept = Sub(sum, one)  lost = Sub(e, kept)  correction = Div(lost, sum)
      log1p = Add(log, correction)  positive = Max(x, zero)  y = Add(positive, log1p)
    }}"""


def _selu(node: Node) -> str:
    """exp(x) - 1 is exact near 0, where ONNX's alpha exp(x) - alpha rounds before it cancels."""
    return f"""(x) => (y) {{
      {_constants(zero=0, one=1, alpha=node.attrs["alpha"], gamma=node.attrs["gamma"])}
      e = Exp(x)  less_one = Sub(e, one)  curve = Mul(less_one, alpha)
      below = Less(x, zero)  unscaled = Where(below, curve, x)  y = Mul(unscaled, gamma)
    }}"""


def _clip(node: Node) -> str:
    """An absent bound is the type's extreme, so that no infinity passes."""
    most = float(np.finfo(numpy_dtype(str(_dtype(node)).replace("bfloat16", "float32"))).max)
    low = "low" if any(node.inputs[1:2]) else "least"
    high = "high" if any(node.inputs[2:3]) else "most"
    return f"""(x, low, high) => (y) {{ {_constants(least=-most, most=most)}
      below = Less(x, {low})  raised = Where(below, {low}, x)
      above = Less({high}, raised)  y = Where(above, {high}, raised)
    }}"""


def _log_sum_exp(node: Node) -> str:
    """Shifted by the maximum, which is kept finite so that no inf - inf arises."""
    most = float(np.finfo(np.float64 if _dtype(node) == "float64" else np.float32).max)
    noop = "noop_with_empty_axes = @noop_with_empty_axes"
    shift = "shift" if node.attrs["keepdims"] else "squeezed"
    return f"""(x, axes) => (y) {{ {_constants(least=-most, most=most)}
      peak = ReduceMax<{noop}>(x, axes)  capped = Min(peak, most)  shift = Max(capped, least)
      shifted = Sub(x, shift)  e = Exp(shifted)
      sum = ReduceSum<keepdims = @keepdims, {noop}>(e, axes)  log = Log(sum)
      squeezed = ReduceMax<keepdims = 0, {noop}>(shift, axes)  y = Add(log, {shift})
    }}"""


def _moments(axes: list[int]) -> str:
    """The two-pass variance of `x`: the mean is subtracted before anything is squared."""
    return f"""
      mean = ReduceMean<axes = {axes}>(x)  centred = Sub(x, mean)
      square = Mul(centred, centred)  variance = ReduceMean<axes = {axes}>(square)"""


def _layer_normalization(node: Node) -> str:
    axis, rank = node.attrs["axis"], node.inputs[0] and node.inputs[0].rank
    if axis >= 0 and rank is None:
        raise Unfit("the rank of its input is unknown")
    axes = list(range(axis if axis < 0 else axis - (rank or 0), 0))
    has_bias = any(node.inputs[2:])
    return f"""(x, scale, bias) => (y, stashed_mean, stashed_inverse) {{
      {_constants(one=1, epsilon=node.attrs["epsilon"])} {_moments(axes)}
      padded = Add(variance, epsilon)  deviation = Sqrt(padded)  unit = Div(centred, deviation)
      {"scaled = Mul(unit, scale)  y = Add(scaled, bias)" if has_bias else "y = Mul(unit, scale)"}
      inverse = Div(one, deviation)
      stashed_mean = Cast<to = 1>(mean)  stashed_inverse = Cast<to = 1>(inverse)
    }}"""


def _mean_variance_normalization(node: Node) -> str:
    return f"""(x) => (y) {{ {_moments(list(node.attrs["axes"]))}
      deviation = Sqrt(variance)  y = Div(centred, deviation)
    }}"""


_BODIES: dict[str, Callable[[Node], str]] = {
    "Clip": _clip,
    "Selu": _selu,
    "Softplus": _softplus,
    "ReduceLogSumExp": _log_sum_exp,
    "LayerNormalization": _layer_normalization,
    "MeanVarianceNormalization": _mean_variance_normalization,
}
