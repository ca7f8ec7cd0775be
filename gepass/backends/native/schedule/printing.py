"""A schedule as text, with the sizes of the launch that was traced."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from gepass.backends.native.fusion.instructions import Instruction
from gepass.backends.native.schedule.buffers import WORKSPACE, Buffer
from gepass.backends.native.schedule.loops import LoopNest
from gepass.backends.native.schedule.stages import Schedule
from gepass.backends.native.trace.primitives import Value
from gepass.backends.native.trace.printing import number
from gepass.ir.sizes import concrete
from gepass.support.diagnostics import counted


def schedule_lines(schedule: Schedule, names: Mapping[Value, str]) -> Iterator[str]:
    """`names` are those of the trace. What fusion has added, such as a copy, is numbered on."""
    known = dict(names)

    def name(buffer: Buffer | None) -> str:
        return "" if buffer is None else known.setdefault(buffer.value, f"%{len(known)}")

    yield f"workspace {schedule.workspace} bytes"
    for position, stage in enumerate(schedule.stages):
        yield f"stage {position}"
        for task in stage.tasks:
            library, routine = task.routine
            kind = routine if isinstance(library, str) else f"{routine} in {library}"
            place = f" at workspace + {task.output.start}" * (task.output.slot == WORKSPACE)
            yield f"  {name(task.output)}{place} = {kind} of {', '.join(map(name, task.reads))}"
            whole = f"{task.batch} x {task.rows} x {task.columns}"
            block = f"{task.block_rows} x {task.block_columns}"
            yield f"    {whole}, as {counted(concrete(task.units), 'unit')} of up to {block}"
            for role, nest in task.nests.items():
                yield from (f"    {x}" for x in _nest(role, nest, [*map(name, nest.buffers)]))


def _nest(role: str, nest: LoopNest, buffers: list[str]) -> Iterator[str]:
    rows = " x ".join(str(size) for size, _ in reversed(nest.row_loops))
    lanes = f", with {nest.lanes[0]} across the lanes" if nest.lanes else ""
    yield f"{role}, for each of {rows} rows{lanes}:"
    for position, (sweep, loops) in enumerate(zip(nest.code.sweeps, nest.sweeps, strict=True)):
        yield f"  sweep {position} over {' x '.join(str(size) for size, _ in reversed(loops))}:"
        for at, step in enumerate(sweep.steps):
            result = "" if step.op in ("store", "reduce") else f"v{at} = "
            yield f"    {result}{_instruction(step, sweep.reduction, buffers)}"


def _instruction(step: Instruction, reduction: str | None, buffers: list[str]) -> str:
    words = [f"v{operand}" for operand in step.operands]
    if step.op == "literal":
        width = np.dtype(step.dtype).itemsize
        return number(np.array(step.detail, f"i{width}").view(step.dtype).item(), step.dtype)
    if step.op == "result":
        return f"result of sweep {step.detail}"
    if step.op == "reduce":
        return f"reduce {reduction} {words[0]}"
    if step.is_access:
        stride = "transposed" if step.place == "transposed" else f"stride {step.stride}"
        words.append(f"{buffers[step.detail]} ({stride})".lstrip())
    elif step.place != "buffer":
        words.append(f"{step.place} {step.detail}")
    return f"{step.op} {', '.join(words)}"
