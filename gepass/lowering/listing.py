"""An execution graph as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from gepass.ir import Kernel
from gepass.ir.plan import HOST_MEMORY
from gepass.lowering import steps
from gepass.lowering.steps import Block, Buffer, Step
from gepass.support.diagnostics import counted, printable

_LISTED = 6


def list_block(block: Block, indent: str = "") -> Iterator[str]:
    inner = indent + "  "
    yield f"{indent}Init"
    yield from _list_steps(block.init, inner)
    yield printable(f"{indent}Main({_names(block.inputs)})")
    yield from _list_steps(block.start, inner)
    several = len({step.stream for step in block.main}) > 1
    yield from _list_steps(block.main, inner, with_streams=several)
    yield printable(f"{inner}{'Return':<15}{_names(block.outputs)}")
    yield from _list_steps(block.finish, inner)
    yield f"{indent}DeInit"
    yield from _list_steps(block.deinit, inner)


def _list_steps(part: Iterable[Step], indent: str, *, with_streams: bool = False) -> Iterator[str]:
    for step in part:
        lane = f"[{step.stream}] " if with_streams else ""
        rows = _launch(step) if isinstance(step, steps.Launch) else {_title(step): _details(step)}
        for title, details in rows.items():
            yield printable(f"{indent}{lane}{title:<14} {details}".rstrip())
        if isinstance(step, steps.Control):
            for label, body in step.bodies.items():
                yield printable(f"{indent}  {label}:")
                yield from list_block(body, indent + "    ")


def _launch(step: steps.Launch) -> dict[str, str]:
    """What a launch does, in the order and under the names of GE's own steps."""
    name, outputs = step.kernel.name, step.outputs
    call = f"{name}({_names(step.feeds)}) -> {_names(outputs) or '()'}  # {_ops(step.kernel)}"
    launch = {"SelectBin": name, "Launch": call}
    if step.allocation is None:
        return launch | {"Adopt": _typed(outputs)}
    return {
        "InferShape": name,
        "CalcTensorSize": _names(outputs),
        "Alloc": _typed(outputs),
    } | launch


def _title(step: Step) -> str:
    if isinstance(step, steps.Control):
        return step.kernel.members[0].op
    if isinstance(step, steps.Send | steps.Recv) and step.inside:
        return f"  {type(step).__name__}Mem"
    if isinstance(step, steps.Copy) and step.shape_only:
        return "CopyShape"
    return type(step).__name__


def _details(step: Step) -> str:
    match step:
        case steps.CreateSession() | steps.DestroySession():
            return step.engine.name
        case steps.Const():
            return _typed([step.buffer])
        case steps.Control():
            return f"{step.kernel.name}({_names(step.operands)}) -> {_names(step.outputs)}"
        case steps.Unload():
            return _first([kernel.name for kernel in step.kernels], "kernel")
        case steps.Copy():
            return f"{step.source.tensor.name}: {step.source.memory} -> {step.target.memory}"
        case steps.Send() | steps.Recv():
            return f"event {step.event}"
        case steps.Free():
            shared = f"  # the last of {step.holders} streams frees it" if step.holders > 1 else ""
            return _name(step.buffer) + shared
    raise AssertionError(step)


def _name(buffer: Buffer | None) -> str:
    if buffer is None:
        return "_"
    return buffer.tensor.name + ("" if buffer.memory == HOST_MEMORY else f"@{buffer.memory}")


def _names(buffers: Iterable[Buffer | None]) -> str:
    return ", ".join(map(_name, buffers))


def _typed(buffers: Iterable[Buffer]) -> str:
    def typed(buffer: Buffer) -> str:
        tensor = buffer.tensor
        kind = " of ".join([*tensor.containers, tensor.dtype or "?"])
        if tensor.shape is not None:
            kind += f"[{', '.join('?' if dim is None else str(dim) for dim in tensor.shape)}]"
        return f"{_name(buffer)}: {kind}"

    return ", ".join(map(typed, buffers))


def _ops(kernel: Kernel) -> str:
    return _first([node.op for node in kernel.members], "node")


def _first(names: Sequence[str], noun: str) -> str:
    rest = f", ... ({counted(len(names), noun)})" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + rest
