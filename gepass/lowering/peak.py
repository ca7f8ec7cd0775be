"""The memory that a run needs, worked out from the execution graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from gepass.engines.executable import Sizes
from gepass.ir import Tensor
from gepass.lowering import steps
from gepass.lowering.generators import SizeFunction
from gepass.lowering.steps import Block, Buffer


def planned_peak(block: Block, calculate_size: Callable[[Tensor], SizeFunction]) -> int | None:
    """The most bytes live at once in launch order, without the inputs and what Init keeps."""
    sizes: dict[Buffer, int] = {}
    releases: dict[Buffer, int] = {}
    live = peak = 0
    for step in (*block.start, *block.main):
        made: Iterable[Buffer]
        inside = 0
        if isinstance(step, steps.Free):
            releases[step.buffer] = releases.get(step.buffer, 0) + 1
            if releases[step.buffer] == step.holders:
                live -= sizes.pop(step.buffer, 0)
            continue
        if isinstance(step, steps.Launch):
            made = step.outputs
        elif isinstance(step, steps.Copy):
            made = [] if step.shape_only else [step.target]
        elif isinstance(step, steps.Control):
            made = filter(None, step.outputs)
            for body in step.bodies.values():
                body_peak = planned_peak(body, calculate_size)
                if body_peak is None:
                    return None
                inside = max(inside, body_peak)
        else:
            continue
        for buffer in made:
            shape = _largest_shape(buffer.tensor)
            size = None if shape is None else calculate_size(buffer.tensor)(shape)
            if size is None:
                return None
            sizes[buffer] = size
            live += size
        peak = max(peak, live + inside)
    return peak


def _largest_shape(tensor: Tensor) -> Sizes | None:
    if tensor.max_elements is None:
        return None
    dims = tensor.shape if tensor.static else [greatest for _, greatest in tensor.ranges or ()]
    return tuple(dim for dim in dims or () if isinstance(dim, int))
