"""The values that a form is tried with: ordinary ones, and those at the edges."""

import math
from functools import cache

import ml_dtypes
import numpy as np

from gepass.targets.onnx.types import numpy_dtype

ORDINARY = 32.0
MAGNITUDES = (ORDINARY, 1e4, 1e9, 1e308, math.inf, math.nan)
"""Each step brings new trouble: exp overflows, then float16, then squares and 32-bit integers."""

_SETTINGS = ("scales", "roi", "depth", "ratio", "var", "input_var")


def data_positions(form):
    """The operands that may hold any number, unlike axes, sizes, indices and scales."""
    return [at for at, operand in enumerate(form.operands) if operand and _is_data(form, at)]


def _is_data(form, at):
    operand, formal = form.operands[at], form.formal(at)
    if not operand.is_array or operand.dtype in ("string", "complex64", "complex128"):
        return False
    if formal is None:
        return "float" in operand.dtype
    quantises = "Q" in form.op or "quantize" in form.op
    if (quantises and "scale" in formal.name) or form.op in ("MelWeightMatrix", "Bernoulli"):
        return False
    if formal.name in _SETTINGS:
        return False
    return not formal.types <= {"tensor(int32)", "tensor(int64)"}


@cache
def _range(dtype):
    info = ml_dtypes.finfo(dtype) if "float" in dtype.name else ml_dtypes.iinfo(dtype)
    return float(info.min), float(info.max)


def converted(value, dtype):
    """The nearest values of the type."""
    if not isinstance(value, np.ndarray):
        return value and [converted(item, dtype) for item in value]
    target = numpy_dtype(dtype)
    if value.dtype == target:
        return value
    if value.dtype == object:
        value = np.arange(value.size).reshape(value.shape)
    if dtype == "string":
        return value.real.astype(float).astype(str).astype(object)
    if target.kind in "bc":
        return value.astype(target)
    wide = value.real.astype(float)
    least, greatest = _range(target)
    if "float" in dtype:
        return np.where(np.isfinite(wide), np.clip(wide, least, greatest), wide).astype(target)
    wide = np.nan_to_num(abs(wide) if least == 0 else wide)
    # The greatest 64-bit integer is no float64.
    return np.array(
        np.clip(np.rint(wide), least, min(greatest, np.nextafter(greatest, 0) + 0.5))
    ).astype(target)


def magnitude(array):
    """The first of `MAGNITUDES` that holds the values. Any value of one byte is ordinary."""
    if not array.size or (array.itemsize == 1 and "float" not in array.dtype.name):
        return ORDINARY
    largest = np.abs(array.astype(float)).max()
    return next((step for step in MAGNITUDES if largest <= step), math.nan)


def ordinary(array, random, kind):
    """The array's own values made small, random ones, or halves with ties and zeros among them."""
    name = array.dtype.name
    if kind == "own":
        if magnitude(array) == ORDINARY:
            return array
        return converted(np.array(np.fmod(np.nan_to_num(array.astype(float)), ORDINARY - 1)), name)
    if name == "bool":
        return np.array(random.random(array.shape) < 0.5)
    if kind == "ties":
        scale = 2 if "float" in name else 1
        return converted(np.array(random.integers(-5, 6, array.shape) / scale), name)
    spread = 1.5 if "float" in name else 60 if array.itemsize == 1 else 6
    return converted(np.array(random.normal(0, spread, array.shape)), name)


def at_the_edge(array, random, step):
    """With some elements of that magnitude. None if the type has none."""
    if array.dtype == bool or not array.size:
        return None
    wide = array.astype(float).reshape(-1)
    chosen = random.permutation(wide.size)[: 1 + wide.size // 3]
    signs = random.choice([-1, 1], chosen.size)
    if math.isfinite(step):
        below, top = MAGNITUDES[MAGNITUDES.index(step) - 1], min(step, _range(array.dtype)[1])
        if top <= below:
            return None
        sizes = top * (min(3 * below, top) / top) ** (np.arange(4) / 3) * 0.999
        wide[chosen] = signs * np.where(
            np.arange(chosen.size) < 1, sizes[0], random.choice(sizes, chosen.size)
        )
    else:
        wide[chosen] = signs * step
    edge = converted(wide.reshape(array.shape), array.dtype.name)
    reached = magnitude(edge)
    return edge if reached == step or (math.isnan(reached) and math.isnan(step)) else None
