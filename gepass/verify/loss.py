"""What a lower precision costs, as the field measures it."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from attrs import define

from gepass.engines.executable import Value
from gepass.runtime.containers import Array

MOST_DECIBELS = 300.0
"""The SQNR of equal values. Its negative is that of an overflow, or of another shape."""
_MASKED = -65000
"""A mask is at least this low in any precision, and how much lower does not matter."""


def decibels(noise_share: float) -> float:
    if not noise_share:
        return MOST_DECIBELS
    return max(-MOST_DECIBELS, min(-10 * math.log10(noise_share), MOST_DECIBELS))


@define
class Loss:
    noise: float = 0
    """The energy of the error, over that of the signal."""
    cosine: float = 1
    max_error: float = 0
    overflows: bool = False
    """Whether a value is not finite where the reference's is."""

    @property
    def sqnr(self) -> float:
        return decibels(self.noise)

    def worst(self, other: Loss) -> Loss:
        return Loss(
            max(self.noise, other.noise),
            min(self.cosine, other.cosine),
            max(self.max_error, other.max_error),
            self.overflows or other.overflows,
        )


def loss_of(ours: Value, reference: Value) -> Loss:
    mine, theirs = (list(_arrays(value)) for value in (ours, reference))
    if [array.shape for array in mine] != [array.shape for array in theirs]:
        return Loss(math.inf, 0, math.inf)
    x, y = (np.concatenate([[], *map(np.ravel, each)], dtype=np.float64) for each in (mine, theirs))
    counted = np.isfinite(y) & ((x > _MASKED) | (y > -1e30))
    x, y = (x, y) if counted.all() else (x[counted], y[counted])
    if not np.isfinite(x).all():
        return Loss(math.inf, 0, math.inf, overflows=True)
    error = x - y
    noise, signal, norms = float(error @ error), float(y @ y), math.sqrt(x @ x) * math.sqrt(y @ y)
    if not noise:
        return Loss()
    cosine = float(x @ y) / norms if norms else 0
    return Loss(noise / signal if signal else math.inf, cosine, float(np.abs(error).max()))


def _arrays(value: Value) -> Iterator[Array]:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays(item)
    elif value is not None and (array := np.asarray(value)).dtype.kind not in "OSUc":
        yield array.astype(np.float64)
