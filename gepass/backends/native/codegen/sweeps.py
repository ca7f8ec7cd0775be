"""The innermost loop: whole vectors, and then one under a mask for what is left."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from attrs import define, field, frozen

from gepass.backends.native.codegen.calls import stoppable_loop
from gepass.backends.native.codegen.primitives import combine, primitive
from gepass.backends.native.fusion.instructions import Instruction, Place
from gepass.backends.native.schedule.nests import Sweep
from gepass.backends.native.trace.primitives import identity
from gepass.backends.native.vectors.builder import (
    BITS,
    ELEMENTS,
    Function,
    Register,
    Variable,
    alignment,
)

Pointers = Mapping[tuple[Place, int], Register]
"""Where each access, tile and row of scratch memory has its column 0."""
Values = dict[int, Register]

_CACHE_LINE = 64


def stored_element(dtype: str) -> str:
    return "i8" if dtype == "bool" else ELEMENTS[dtype]


def addressed_element(step: Instruction) -> str:
    """An index is worked out as the address of a byte, counted from 0."""
    return "i8" if step.op == "index" else stored_element(step.dtype)


def _uniform(sweep: Sweep) -> frozenset[int]:
    """The steps whose lanes are all equal."""
    found: set[int] = set()
    for number, step in enumerate(sweep.steps):
        if step.stride == "none" and step.op != "result" and found.issuperset(step.operands):
            found.add(number)
    return frozenset(found)


def interleaving(sweep: Sweep) -> int:
    """How many vectors the main loop takes at a time.

    A polynomial is one long chain of dependent instructions. More vectors give the CPU other
    chains to work on meanwhile. Where it goes lane by lane anyway, they only make more code.
    """
    invariant = _uniform(sweep)
    moving = [step for number, step in enumerate(sweep.steps) if number not in invariant]
    for step in moving:
        gathers = step.stride == "any" or (
            step.op == "load" and step.operands and step.operands[0] not in invariant
        )
        if gathers or step.op == "rem" or (step.op == "div" and "int" in step.dtype):
            return 1
    return 2 if any(step.dtype.endswith("64") for step in moving) else 4


@frozen
class Span:
    """The positions that one turn of a loop covers."""

    at: Register
    lanes: int
    mask: Register | None = None


def spans(
    start: Register, stop: Register, wide: int, frame: Register | None = None
) -> Iterator[Span]:
    """Writes two loops, and is resumed after the body of each: wide turns, then masked ones.

    Given the launch's `frame`, it polls the stop flag.
    """
    function, lanes = start.function, start.function.cpu.lanes
    position = function.variable(start)
    loop = function.loop if frame is None else partial(stoppable_loop, frame)
    with loop(position, stop - (wide - 1), wide) as at:
        yield Span(at, wide)
    with function.loop(position, stop, lanes) as at:
        left = (stop - at).convert("trunc", "i32").splat(lanes)
        yield Span(at, lanes, function.lane_numbers("i32", lanes) < left)


@define
class SweepWriter:
    function: Function
    sweep: Sweep
    strides: Mapping[int, Register]
    ahead: Callable[[Instruction], Register | int]
    """How many bytes ahead of an access it prefetches."""
    results: Sequence[Register]
    """Those of the row's earlier sweeps, in every lane."""
    _total: Variable | None = field(default=None, init=False)

    def begin(self, lanes: int) -> None:
        """Start the reduction, if it is one, with a total in each of so many lanes."""
        if self.sweep.reduction is not None:
            start = self._nothing(lanes)
            # A long sum in float32 would drift.
            widens = self.sweep.reduction == "add" and start.is_float
            self._total = self.function.variable(
                start.convert("fpext", "double") if widens else start
            )

    def _nothing(self, lanes: int) -> Register:
        assert self.sweep.reduction is not None
        dtype = self.sweep.steps[-1].dtype
        return self.function.constant(identity(self.sweep.reduction, dtype), ELEMENTS[dtype], lanes)

    def hoist(self, pointers: Pointers, span: Span, moves: Callable[[Instruction], bool]) -> Values:
        """The values of the steps that are the same throughout the loop to come."""
        values: Values = {}
        for number, step in enumerate(self.sweep.steps):
            stays = step.op not in ("store", "reduce") and not moves(step)
            if stays and all(operand in values for operand in step.operands):
                values[number] = self._value(step, values, pointers, span)
        return values

    def run(
        self, pointers: Pointers, start: Register, stop: Register, frame: Register | None
    ) -> None:
        """Go through positions `start:stop` of the accesses that begin at `pointers`."""
        lanes = self.function.cpu.lanes
        invariant = self.hoist(pointers, Span(start, lanes), lambda step: step.stride != "none")
        wide = lanes * interleaving(self.sweep)
        widened = {number: value.lane(0).splat(wide) for number, value in invariant.items()}
        for span in spans(start, stop, wide, frame):
            self.body(widened if span.mask is None else dict(invariant), pointers, span)

    def totals(self) -> Register:
        """Each lane's own."""
        assert self._total is not None
        return self._total.get().convert("fptrunc", ELEMENTS[self.sweep.steps[-1].dtype])

    def result(self) -> Register:
        """The reduction of all that was run, in every lane."""
        assert self._total is not None and self.sweep.reduction is not None
        total = self._total.get()
        while total.lanes > 1:
            half = total.lanes // 2
            total = combine(self.sweep.reduction, total.part(0, half), total.part(half, half))
        result = total.lane(0).convert("fptrunc", ELEMENTS[self.sweep.steps[-1].dtype])
        return result.splat(self.function.cpu.lanes)

    def _accumulate(self, value: Register, span: Span) -> None:
        assert self._total is not None and self.sweep.reduction is not None
        op, total = self.sweep.reduction, self._total.get()
        nothing = self._nothing(total.lanes)
        if span.mask is not None:
            value = span.mask.select(value, nothing)
        parts = [value.part(start, total.lanes) for start in range(0, value.lanes, total.lanes)]
        partial = parts.pop() if op in ("add", "mul") else nothing
        for part in parts:
            partial = combine(op, partial, part)
        self._total.set(combine(op, total, partial.convert("fpext", total.element)))

    def body(self, values: Values, pointers: Pointers, span: Span) -> None:
        stores = []
        for number, step in enumerate(self.sweep.steps):
            if step.op == "store":
                stores.append(step)
            elif step.op == "reduce":
                self._accumulate(values[step.operands[0]], span)
            elif number not in values:
                values[number] = self._value(step, values, pointers, span)
        for step in stores:
            self._store(step, values[step.operands[0]], pointers[step.place, step.detail], span)

    def _value(
        self, step: Instruction, values: Mapping[int, Register], pointers: Pointers, span: Span
    ) -> Register:
        element = ELEMENTS[step.dtype]
        match step.op:
            case "literal":
                bits = self.function.constant(step.detail, f"i{BITS[element]}", span.lanes)
                return bits.convert("bitcast", element)
            case "index":
                address = self._address(step, pointers["buffer", step.detail], span, apart=True)
                return address.convert("ptrtoint", "i64")
            case "result":
                return self.results[step.detail]
            case "load":
                pointer = pointers[step.place, step.detail]
                offsets = [values[operand] for operand in step.operands]
                if offsets and step.operands[0] in _uniform(self.sweep):
                    pointer = pointer.offset(stored_element(step.dtype), offsets.pop().lane(0))
                loaded = self._load(step, pointer, span, *offsets)
                return loaded.differs(0) if step.dtype == "bool" else loaded
        return primitive(step.op, element, [values[operand] for operand in step.operands])

    def _address(
        self, step: Instruction, pointer: Register, span: Span, *, apart: bool = False
    ) -> Register:
        """One address for the vector, or one for each lane."""
        element = addressed_element(step)
        if step.stride != "any" and not apart:
            return pointer.offset(element, span.at)
        stride = (
            self.strides[step.detail]
            if step.stride == "any"
            else span.at.like(step.stride == "unit")
        )
        steps = self.function.lane_numbers("i64", span.lanes) * stride.splat(span.lanes)
        return pointer.offset(element, span.at * stride).offset(element, steps)

    def _masked(self, address: Register, element: str, span: Span) -> tuple[str, str]:
        """The end of a masked intrinsic's name, and its address and mask."""
        mask = span.mask or self.function.constant(1, "i1", span.lanes)
        arguments = f"{address.type} align {alignment(element)} {address.name}, {mask}"
        return f"v{span.lanes}p0" if address.lanes else "p0", arguments

    def _load(
        self, step: Instruction, pointer: Register, span: Span, offsets: Register | None = None
    ) -> Register:
        element = stored_element(step.dtype)
        if step.stride == "none" and offsets is None:
            return pointer.load(element).splat(span.lanes)
        address = self._address(step, pointer, span, apart=offsets is not None)
        if offsets is not None:
            address = address.offset(element, offsets)
        if span.mask is None and not address.lanes:
            self._prefetch(step, address, span)
            return address.load(element, span.lanes)
        zero = self.function.constant(0, element, span.lanes)
        ending, arguments = self._masked(address, element, span)
        name = f"@llvm.masked.{'gather' if address.lanes else 'load'}.{zero.suffix}.{ending}"
        return zero.derive(f"call {zero.type} {name}({arguments}, {zero})")

    def _store(self, step: Instruction, value: Register, pointer: Register, span: Span) -> None:
        value = value.convert("zext", stored_element(step.dtype))
        if step.stride == "none":
            pointer.store(value.lane(0))
            return
        address = self._address(step, pointer, span)
        if span.mask is None and not address.lanes:
            self._prefetch(step, address, span)
            address.store(value)
            return
        ending, arguments = self._masked(address, value.element, span)
        name = f"@llvm.masked.{'scatter' if address.lanes else 'store'}.{value.suffix}.{ending}"
        self.function.lines.append(f"call void {name}({value}, {arguments})")

    def _prefetch(self, step: Instruction, address: Register, span: Span) -> None:
        """The CPU's own prefetcher stops at the end of each page."""
        if step.place == "buffer":
            for line in range(0, span.lanes * alignment(stored_element(step.dtype)), _CACHE_LINE):
                address.offset("i8", self.ahead(step) + line).prefetch()
