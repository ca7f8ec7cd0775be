"""A trace as text. A model's names are quoted, so that none can pass for a part of it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
from attrs import fields

from gepass.backends.native.trace.primitives import (
    Apply,
    Feed,
    Literal,
    Reduce,
    Value,
    View,
    Weight,
    ancestry,
)
from gepass.backends.native.trace.tracer import Trace
from gepass.ir import Kernel
from gepass.ir.sizes import Expr, Size, text


def quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def value_names(trace: Trace) -> dict[Value, str]:
    """`%0` and so on, sources first. A scalar literal is written where it is used."""
    values = ancestry([*trace.outputs, *[flag for flag, _ in trace.faults]])
    named = [value for value in values if value.shape or not isinstance(value, Literal)]
    return {value: f"%{number}" for number, value in enumerate(named)}


def affine(start: str, terms: Iterable[tuple[str, str]]) -> str:
    """`terms` are variables, each with its coefficient."""
    parts = [
        name if factor == "1" else f"({factor})*{name}" if " " in factor else f"{factor}*{name}"
        for name, factor in terms
        if factor != "0"
    ]
    return " + ".join([*parts, start] if start != "0" or not parts else parts).replace("+ -", "- ")


def number(value: float, dtype: str) -> str:
    with np.errstate(all="ignore"):
        return str(np.dtype(dtype).type(value)).lower()


def trace_lines(trace: Trace, kernel: Kernel) -> Iterator[str]:
    printer = _Printer(trace, kernel)
    inputs = [value for value in printer.names if isinstance(value, Feed | Weight)]
    lines = [*map(printer.definition, inputs)]
    computed = [value for value in printer.names if not isinstance(value, Feed | Weight)]
    for node, values in groupby(computed, trace.node_of):
        lines += [f"# {node.op} {quoted(node.name)}", *map(printer.definition, values)]
    for flag, message in trace.faults:
        verdict = "hand over" if message in trace.doubts else "fail"
        lines.append(f"{verdict} if {printer.operand(flag)}: {quoted(message)}")
    for tensor, value in zip(kernel.outputs, trace.outputs, strict=True):
        lines.append(f"output {quoted(tensor.name)} = {printer.operand(value)}")
    yield from (f"size {name} = {size.value}" for size, name in printer.sizes.items())
    yield from lines


class _Printer:
    def __init__(self, trace: Trace, kernel: Kernel) -> None:
        self.names = value_names(trace)
        self.sizes: dict[Expr, str] = {}
        """The variables that have been printed."""
        self._dims, self._feeds = trace.dims, kernel.feeds

    def operand(self, value: Value) -> str:
        if isinstance(value, Literal) and not value.shape:
            return number(value.number, value.dtype)
        return self.names[value]

    def definition(self, value: Value) -> str:
        shape = self._field(value.shape)
        return f"{self.names[value]}: {value.dtype}{shape} = {self._expression(value)}"

    def _expression(self, value: Value) -> str:
        operands = [*map(self.operand, value.sources)]
        match value:
            case Feed():
                return f"feed {quoted(self._feeds[value.position].name)}"
            case Weight():
                return f"weight {quoted(value.tensor.name)}"
            case Literal():
                return f"splat {number(value.number, value.dtype)}"
            case Apply():
                return f"{value.op} {', '.join(operands)}"
            case Reduce():
                return f"reduce {value.op} {operands[0]}, axes={self._field(value.axes)}"
            case View():
                index = [
                    affine(self._field(start), [(f"i{dim}", self._field(by)) for dim, by in steps])
                    for start, steps in value.index_map
                ]
                return f"view {operands[0]}[{', '.join(index)}]"
        for each in fields(type(value))[len(fields(Value)) :]:
            own = getattr(value, each.name)
            if not isinstance(own[0] if isinstance(own, tuple) and own else own, Value):
                operands.append(f"{each.name}={self._field(own)}")
        return f"{type(value).__name__.lower()} {', '.join(operands)}"

    def _field(self, field: Size | tuple[Size, ...]) -> str:
        if isinstance(field, tuple):
            return f"[{', '.join(map(self._field, field))}]"
        if isinstance(field, Expr):
            return text(field, lambda number: self._variable(field.symbols.variables[number]))
        return str(field)

    def _variable(self, variable: Expr) -> str:
        dim = self._dims.get(variable)
        name = f"${len(self.sizes)}" if dim is None else dim if dim.isidentifier() else quoted(dim)
        return self.sizes.setdefault(variable, name)
