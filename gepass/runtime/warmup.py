"""Compiles kernels before their first launch."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from gepass.ir import Tensor
from gepass.lowering import steps
from gepass.lowering.steps import Block
from gepass.runtime.containers import Array, numpy_dtype
from gepass.runtime.sessions import Sessions
from gepass.support.diagnostics import GepassError

_ANY_SIZE = 16
"""Stands for an unknown size where all sizes share a bin."""


def warm_up(root: Block, sessions: Sessions, wanted: Callable[[], bool]) -> None:
    """Compile each kernel of Main whose bin can be told without running, while still `wanted`.

    A kernel that fails is passed over: it may never be launched, and a launch reports it.
    """
    for step in (s for block in root.blocks() for s in block.main if isinstance(s, steps.Launch)):
        if not wanted():
            return
        with suppress(GepassError):
            selector = sessions.selector(step)
            feeds = []
            if step.allocation is not None or selector.policy is not None:
                feeds = [_stand_in(t, selector.policy in ("any", None)) for t in step.kernel.feeds]
            if any(feed is None for feed in feeds):
                continue
            if not selector.entry(feeds).executable.value_feeds:
                selector.select(feeds)


def _stand_in(tensor: Tensor, guess: bool) -> Array | None:
    """An array of the expected shape, which takes no memory."""
    dims = tensor.typical_shape or tensor.shape
    if dims is None or not (guess or all(isinstance(dim, int) for dim in dims)):
        return None
    shape = [dim if isinstance(dim, int) else _ANY_SIZE for dim in dims]
    try:
        return np.broadcast_to(np.zeros((), numpy_dtype(tensor.dtype)), shape)
    except ValueError:
        return None  # No array is that large.
