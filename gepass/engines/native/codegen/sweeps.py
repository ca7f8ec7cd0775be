"""The innermost loop: whole vectors, and then one under a mask for what is left."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attrs import define, field

from gepass.engines.native.codegen.builder import (
    BITS,
    ELEMENTS,
    Function,
    Register,
    Variable,
    alignment,
)
from gepass.engines.native.codegen.primitives import combine, primitive
from gepass.engines.native.nests import Step, Sweep
from gepass.engines.native.values import identity


def stored_element(dtype: str) -> str:
    return "i8" if dtype == "bool" else ELEMENTS[dtype]


@define
class SweepWriter:
    function: Function
    sweep: Sweep
    counts: Mapping[int, Register]
    strides: Mapping[int, Register]
    results: Sequence[Register]
    """Those of the row's earlier sweeps, in every lane."""
    _total: Variable | None = field(default=None, init=False)

    def __attrs_post_init__(self) -> None:
        if self.sweep.reduction is not None:
            dtype = self.sweep.steps[-1].dtype
            nothing = identity(self.sweep.reduction, dtype)
            start = self.function.constant(nothing, ELEMENTS[dtype], self._lanes)
            self._total = self.function.variable(start)

    @property
    def _lanes(self) -> int:
        return self.function.target.lanes

    def run(self, pointers: Mapping[int, Register], start: Register, stop: Register) -> None:
        """Go through positions `start:stop` of the accesses that begin at `pointers`."""
        function, lanes = self.function, self._lanes
        invariant: dict[int, Register] = {}
        for number, step in enumerate(self.sweep.steps):
            moves = step.stride != "none" or step.op in ("store", "reduce")
            if not moves and all(operand in invariant for operand in step.operands):
                invariant[number] = self._value(step, invariant, pointers, start, None)
        position = function.variable(start)
        with function.loop(position, stop - (lanes - 1), lanes) as at:
            self._body(dict(invariant), pointers, at, None)
        at = position.get()
        with function.when(at < stop):
            left = (stop - at).convert("trunc", "i32").splat(lanes)
            self._body(dict(invariant), pointers, at, function.lane_numbers("i32", lanes) < left)

    def result(self) -> Register:
        """The reduction of all that was run, in every lane."""
        assert self._total is not None and self.sweep.reduction is not None
        total, distance = self._total.get(), self._lanes // 2
        while distance:
            order = ", ".join(f"i32 {lane ^ distance}" for lane in range(self._lanes))
            swap = f"shufflevector {total}, {total.type} poison, <{self._lanes} x i32> <{order}>"
            total = combine(self.sweep.reduction, total, total.derive(swap))
            distance //= 2
        return total.lane(0).splat(self._lanes)

    def _body(
        self,
        values: dict[int, Register],
        pointers: Mapping[int, Register],
        at: Register,
        mask: Register | None,
    ) -> None:
        stores = []
        for number, step in enumerate(self.sweep.steps):
            if step.op == "store":
                stores.append(step)
            elif step.op == "reduce":
                assert self._total is not None and self.sweep.reduction is not None
                total = self._total.get()
                combined = combine(self.sweep.reduction, total, values[step.operands[0]])
                self._total.set(combined if mask is None else mask.select(combined, total))
            elif number not in values:
                values[number] = self._value(step, values, pointers, at, mask)
        for step in stores:
            self._store(step, values[step.operands[0]], pointers[step.detail], at, mask)

    def _value(
        self,
        step: Step,
        values: Mapping[int, Register],
        pointers: Mapping[int, Register],
        at: Register,
        mask: Register | None,
    ) -> Register:
        element = ELEMENTS[step.dtype]
        match step.op:
            case "literal":
                bits = self.function.constant(step.detail, f"i{BITS[element]}", self._lanes)
                return bits.convert("bitcast", element)
            case "count":
                return self.counts[step.detail].splat(self._lanes)
            case "result":
                return self.results[step.detail]
            case "load":
                loaded = self._load(step, pointers[step.detail], at, mask)
                return loaded.differs(0) if step.dtype == "bool" else loaded
        return primitive(step.op, element, [values[operand] for operand in step.operands])

    def _address(self, step: Step, pointer: Register, at: Register) -> Register:
        element, lanes = stored_element(step.dtype), self._lanes
        if step.stride != "any":
            return pointer.offset(element, at)
        stride = self.strides[step.detail]
        apart = self.function.lane_numbers("i64", lanes) * stride.splat(lanes)
        return pointer.offset(element, at * stride).offset(element, apart)

    def _masked(self, address: Register, element: str, mask: Register | None) -> tuple[str, str]:
        """The end of a masked intrinsic's name, and its address and mask."""
        mask = mask or self.function.constant(1, "i1", self._lanes)
        arguments = f"{address.type} align {alignment(element)} {address.name}, {mask}"
        return f"v{self._lanes}p0" if address.lanes else "p0", arguments

    def _load(self, step: Step, pointer: Register, at: Register, mask: Register | None) -> Register:
        element = stored_element(step.dtype)
        if step.stride == "none":
            return pointer.load(element).splat(self._lanes)
        address = self._address(step, pointer, at)
        if mask is None and not address.lanes:
            return address.load(element, self._lanes)
        zero = self.function.constant(0, element, self._lanes)
        ending, arguments = self._masked(address, element, mask)
        name = f"@llvm.masked.{'gather' if address.lanes else 'load'}.{zero.suffix}.{ending}"
        return zero.derive(f"call {zero.type} {name}({arguments}, {zero})")

    def _store(
        self, step: Step, value: Register, pointer: Register, at: Register, mask: Register | None
    ) -> None:
        value = value.convert("zext", stored_element(step.dtype))
        if step.stride == "none":
            pointer.store(value.lane(0))
            return
        address = self._address(step, pointer, at)
        if mask is None and not address.lanes:
            address.store(value)
            return
        ending, arguments = self._masked(address, value.element, mask)
        name = f"@llvm.masked.{'scatter' if address.lanes else 'store'}.{value.suffix}.{ending}"
        self.function.lines.append(f"call void {name}({value}, {arguments})")
