"""Compiles kernels before their first launch."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from gepass.diagnostics import GepassError
from gepass.engines.tasks import ShapeFunction, Sizes
from gepass.ir import Tensor
from gepass.lowering import steps
from gepass.lowering.steps import Block
from gepass.runtime.bins import Shapes
from gepass.runtime.containers import numpy_dtype
from gepass.runtime.launches import lay_out
from gepass.runtime.selector import Fit, Selector
from gepass.runtime.sessions import Sessions

_ANY_SIZE = 16
"""Stands for an unknown size where all sizes share a bin."""


def warm_up(root: Block, sessions: Sessions, wanted: Callable[[], bool]) -> None:
    """Compile each kernel of Main whose bin can be told without running, while still `wanted`.

    A kernel that fails is passed over: it may never be launched, and a launch reports it.
    """
    for block in root.blocks():
        functions = {s.kernel: s.function for s in block.main if isinstance(s, steps.InferShape)}
        for step in block.main:
            if not isinstance(step, steps.SelectBin):
                continue
            if not wanted():
                return
            with suppress(GepassError):
                sessions.create(step.kernel.engine)
                selector = sessions.selector(step.kernel)
                fit = _expected_fit(selector, functions.get(step.kernel))
                if fit is not None:
                    selector.release(selector.acquire(fit))


def _expected_fit(selector: Selector, function: ShapeFunction | None) -> Fit | None:
    if function is None and selector.policy is None:
        return Fit(Shapes(()))
    tensors = selector.kernel.feeds
    guess = selector.policy in ("any", None)
    shapes = [s for tensor in tensors if (s := _expected_shape(tensor, guess)) is not None]
    if len(shapes) < len(tensors):
        return None
    if function is None:
        return Fit(Shapes(tuple(shapes)))
    if function.value_feeds:
        return None
    feeds = [
        np.broadcast_to(np.zeros((), numpy_dtype(tensor.dtype)), shape)
        for tensor, shape in zip(tensors, shapes, strict=True)
    ]
    try:
        return lay_out(function, feeds)
    except Exception:
        return None  # The guessed sizes do not go together.


def _expected_shape(tensor: Tensor, guess: bool) -> Sizes | None:
    dims = tensor.typical_shape or tensor.shape
    if dims is None or not (guess or all(isinstance(dim, int) for dim in dims)):
        return None
    return tuple(dim if isinstance(dim, int) else _ANY_SIZE for dim in dims)
