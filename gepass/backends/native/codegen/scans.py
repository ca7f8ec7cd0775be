"""Running sums, which add in ONNX Runtime's order and so round as it does."""

from __future__ import annotations

from gepass.backends.native.codegen.calls import Unit
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.schedule.records import TaskField
from gepass.backends.native.trace.primitives import NUMBERS
from gepass.backends.native.vectors.builder import ELEMENTS, Function

DTYPES = NUMBERS


def library_text(cpu: Cpu) -> str:
    return "\n".join(_scan(dtype, cpu) for dtype in DTYPES)


def _scan(dtype: str, cpu: Cpu) -> str:
    function, element = Function(cpu), ELEMENTS[dtype]
    unit = Unit.of(function)
    field = unit.task.field
    columns = field(TaskField.COLUMNS)
    size = field(TaskField.ROWS) * columns
    source, target = (x.offset(element, unit.number * size) for x in unit.source_and_target())
    with function.when(columns.equals(1)):
        total = function.variable(source.load(element))
        target.store(total.get())
        with function.span(1, size) as at:
            total.set(total.get() + source.offset(element, at).load(element))
            target.offset(element, at).store(total.get())
        function.leave()
    function.call(
        "@llvm.memcpy.p0.p0.i64", target, source, columns * (int(dtype[-2:]) // 8), "i1 0"
    )
    position = function.variable(columns)
    # Each element is the one a row above plus the source's, so a vector must not span two rows.
    whole = (columns < cpu.lanes).select(0, size - (cpu.lanes - 1))
    for stop, lanes in ((whole, cpu.lanes), (size, 0)):
        with function.loop(position, stop, lanes or 1) as at:
            above = target.offset(element, at - columns).load(element, lanes)
            target.offset(element, at).store(
                above + source.offset(element, at).load(element, lanes)
            )
    return function.text(dtype)
