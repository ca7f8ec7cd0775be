"""A small writer of LLVM IR, in which arithmetic reads as arithmetic.

llvmlite's own builder has no vector intrinsics, and takes longer than a cached kernel does to load.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from attrs import define, field, frozen

from gepass.backends.native.cpu import Cpu

ELEMENTS = {"float32": "float", "float64": "double", "int32": "i32", "int64": "i64", "bool": "i1"}
ELEMENTS |= {"float16": "i16", "bfloat16": "i16", "int16": "i16", "int8": "i8", "uint8": "i8"}
BITS = {"float": 32, "double": 64, "half": 16, "i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64}


@frozen(eq=False)
class Register:
    """A vector, or a scalar if `lanes` is 0. Plain numbers in its operators take its type."""

    function: Function
    element: str
    lanes: int
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return type_name(self.element, self.lanes)

    @property
    def suffix(self) -> str:
        """The type as the names of intrinsics spell it."""
        scalar = f"f{BITS[self.element]}" if self.is_float else self.element
        return f"v{self.lanes}{scalar}" if self.lanes else scalar

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    def like(self, other: Operand) -> Register:
        if isinstance(other, Register):
            return other
        return self.function.constant(other, self.element, self.lanes)

    def derive(self, instruction: str, element: str | None = None) -> Register:
        return self.function.emit(instruction, element or self.element, self.lanes)

    def binary(self, integer: str, other: Operand, real: str | None = None) -> Register:
        opcode = (real or f"f{integer}") if self.is_float else integer
        return self.derive(f"{opcode} {self}, {self.like(other).name}")

    def compare(self, integer: str, real: str, other: Operand) -> Register:
        opcode = f"fcmp {real}" if self.is_float else f"icmp {integer}"
        return self.derive(f"{opcode} {self}, {self.like(other).name}", "i1")

    def __add__(self, other: Operand) -> Register:
        return self.binary("add", other)

    def __sub__(self, other: Operand) -> Register:
        return self.binary("sub", other)

    def __rsub__(self, other: float) -> Register:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Register:
        return self.binary("mul", other)

    def __truediv__(self, other: Operand) -> Register:
        return self.binary("sdiv", other, "fdiv")

    def __mod__(self, other: Operand) -> Register:
        return self.binary("srem", other, "frem")

    def __and__(self, other: Operand) -> Register:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Register:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Register:
        return self.binary("xor", other)

    def __lshift__(self, other: int) -> Register:
        return self.binary("shl", other)

    def __rshift__(self, other: int) -> Register:
        return self.binary("ashr", other)

    def shift_out(self, bits: Operand) -> Register:
        """To the right, filling with zeros."""
        return self.binary("lshr", bits)

    def __neg__(self) -> Register:
        return self.derive(f"fneg {self}") if self.is_float else 0 - self

    def __invert__(self) -> Register:
        return self ^ -1

    def __abs__(self) -> Register:
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def __lt__(self, other: Operand) -> Register:
        return self.compare("slt", "olt", other)

    def __le__(self, other: Operand) -> Register:
        return self.compare("sle", "ole", other)

    def __gt__(self, other: Operand) -> Register:
        return self.compare("sgt", "ogt", other)

    def equals(self, other: Operand) -> Register:
        return self.compare("eq", "oeq", other)

    def differs(self, other: Operand) -> Register:
        return self.compare("ne", "une", other)

    def select(self, chosen: Operand, otherwise: Operand) -> Register:
        typed = chosen if isinstance(chosen, Register) else otherwise
        assert isinstance(typed, Register)
        return typed.derive(f"select {self}, {typed.like(chosen)}, {typed.like(otherwise)}")

    def at_most(self, limit: Operand) -> Register:
        """NaN stays NaN."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: Operand) -> Register:
        return (self < limit).select(limit, self)

    def ceil_div(self, divisor: Operand) -> Register:
        return (self + divisor - 1) / divisor

    def intrinsic(self, name: str, *others: Operand) -> Register:
        arguments = ", ".join(str(self.like(operand)) for operand in (self, *others))
        return self.derive(f"call {self.type} @llvm.{name}.{self.suffix}({arguments})")

    def fma(self, factor: Operand, addend: Operand) -> Register:
        """With one rounding where the CPU can, and two where not."""
        name = "fma" if self.function.cpu.fuses_multiply_add else "fmuladd"
        return self.intrinsic(name, factor, addend)

    def convert(self, opcode: str, element: str) -> Register:
        if element == self.element:
            return self
        return self.derive(f"{opcode} {self} to {type_name(element, self.lanes)}", element)

    def bits(self) -> Register:
        return self.convert("bitcast", f"i{BITS[self.element]}")

    def reinterpret(self, element: str) -> Register:
        """The same bits, in as many lanes as they fill."""
        lanes = self.lanes * BITS[self.element] // BITS[element]
        return self.function.emit(f"bitcast {self} to {type_name(element, lanes)}", element, lanes)

    def as_float(self) -> Register:
        return self.convert("bitcast", "float" if self.element == "i32" else "double")

    def splat(self, lanes: int) -> Register:
        emit, vector = self.function.emit, type_name(self.element, lanes)
        first = emit(f"insertelement {vector} poison, {self}, i32 0", self.element, lanes)
        order = f"<{lanes} x i32> zeroinitializer"
        return first.derive(f"shufflevector {first}, {vector} poison, {order}")

    def shuffle(self, order: Sequence[int], second: Register | None = None) -> Register:
        """The lanes of `second` are numbered after its own."""
        listed = ", ".join(f"i32 {lane}" for lane in order)
        instruction = f"shufflevector {self}, {second or self}, <{len(order)} x i32> <{listed}>"
        return self.function.emit(instruction, self.element, len(order))

    def part(self, start: int, lanes: int) -> Register:
        return self.shuffle(range(start, start + lanes))

    def across(self, op: str) -> Register:
        """An integer reduction of its lanes, such as `add` or `smax`."""
        return self.function.call_for(self.element, f"@llvm.vector.reduce.{op}.{self.suffix}", self)

    def lane(self, number: int) -> Register:
        return self.function.emit(f"extractelement {self}, i32 {number}", self.element)

    def offset(self, element: str, count: Register | int) -> Register:
        """For a pointer: `count` elements on. A vector of counts gives a vector of pointers."""
        step = count if isinstance(count, Register) else self.function.constant(count)
        return self.function.emit(
            f"getelementptr {element}, {self}, {step}", "ptr", step.lanes or self.lanes
        )

    def load(self, element: str, lanes: int = 0) -> Register:
        instruction = f"load {type_name(element, lanes)}, {self}, align {alignment(element)}"
        return self.function.emit(instruction, element, lanes)

    def store(self, value: Register) -> None:
        self.function.lines.append(f"store {value}, {self}, align {alignment(value.element)}")

    def field(self, position: Register | int, element: str = "i64") -> Register:
        """For a pointer to a record of the table."""
        return self.offset("i64", position).load(element)

    def at(self, position: Register | int) -> Register:
        """The address of a field."""
        return self.offset("i64", position)

    def set_field(self, position: Register | int, value: Register) -> None:
        self.at(position).store(value)

    def is_null(self) -> Register:
        return self.equals(self.function.address_of("null"))

    def follow(self, position: int) -> Register:
        """The record whose position is in a field of this one."""
        return self.offset("i64", self.field(position))

    def atomic_load(self) -> Register:
        return self.derive(f"load atomic i64, {self} seq_cst, align 8", "i64")

    def atomic(self, op: str, value: Operand) -> Register:
        """`xchg`, `add` or `sub`. Gives what was there before."""
        operand = value if isinstance(value, Register) else self.function.constant(value)
        return self.derive(f"atomicrmw {op} {self}, {operand} seq_cst", "i64")

    def pinned(self) -> Register:
        """The same, computed here. LLVM would hoist a tile's products, and spill its sums."""
        kind = "v" if self.function.cpu.x86 else "w"
        if not (self.function.cpu.x86 or self.function.cpu.arm):
            return self
        return self.derive(f'call {self.type} asm sideeffect "", "={kind},0"({self})')

    def prefetch(self, locality: int = 3) -> None:
        """It cannot fault, wherever it points."""
        self.function.call("@llvm.prefetch.p0", self, "i32 0", f"i32 {locality}", "i32 1")


Operand = Register | float


def type_name(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def _call(result: str, callee: Register | str, arguments: Iterable[Register | int | str]) -> str:
    listed = ", ".join(f"i64 {x}" if isinstance(x, int) else str(x) for x in arguments)
    return f"call {result} {getattr(callee, 'name', callee)}({listed})"


def alignment(element: str) -> int:
    return max(1, BITS.get(element, 64) // 8)


@frozen
class Variable:
    """A value that changes. LLVM keeps it in a register."""

    address: Register
    first: Register

    def get(self) -> Register:
        return self.address.load(self.first.element, self.first.lanes)

    def set(self, value: Operand) -> None:
        self.address.store(self.first.like(value))


@define(eq=False)
class Function:
    cpu: Cpu
    lines: list[str] = field(factory=list)
    _allocations: list[str] = field(factory=list)
    _arguments: list[Register] = field(factory=list)
    _count: int = 0

    def text(self, name: str, result: Register | None = None) -> str:
        # Without these, LLVM halves 512-bit vectors on CPUs where it prefers shorter ones.
        width = self.cpu.lanes * 32
        attributes = f'nounwind "min-legal-vector-width"="{width}" "prefer-vector-width"="{width}"'
        body = "\n".join([*self._allocations, *self.lines])
        header = (
            f"{result.type if result else 'void'} @{name}({', '.join(map(str, self._arguments))})"
        )
        return f"define {header} {attributes} {{\n{body}\nret {result or 'void'}\n}}\n"

    def arguments(self, elements: str) -> list[Register]:
        """Declares the function's arguments, such as `"ptr i64"`."""
        self._arguments = [
            Register(self, element, 0, f"%a{number}")
            for number, element in enumerate(elements.split())
        ]
        return self._arguments

    def call(self, callee: Register | str, *arguments: Register | int | str) -> None:
        self.lines.append(_call("void", callee, arguments))

    def call_for(
        self, element: str, callee: Register | str, *arguments: Register | int | str, lanes: int = 0
    ) -> Register:
        """A call with a result."""
        return self.emit(_call(type_name(element, lanes), callee, arguments), element, lanes)

    def address_of(self, symbol: str) -> Register:
        return Register(self, "ptr", 0, symbol)

    def constant(self, number: float, element: str = "i64", lanes: int = 0) -> Register:
        if element in ("float", "double"):
            if element == "float":
                (number,) = struct.unpack("f", struct.pack("f", number))
            text = f"0x{struct.pack('>d', number).hex()}"
        else:
            text = str(int(number))
        return Register(self, element, lanes, f"splat ({element} {text})" if lanes else text)

    def lane_numbers(self, element: str, lanes: int) -> Register:
        numbers = ", ".join(f"{element} {lane}" for lane in range(lanes))
        return Register(self, element, lanes, f"<{numbers}>")

    def emit(self, instruction: str, element: str, lanes: int = 0) -> Register:
        name = f"%{self._fresh()}"
        self.lines.append(f"{name} = {instruction}")
        return Register(self, element, lanes, name)

    def variable(self, first: Register) -> Variable:
        name = f"%{self._fresh()}"
        self._allocations.append(f"{name} = alloca {first.type}")
        variable = Variable(Register(self, "ptr", 0, name), first)
        variable.set(first)
        return variable

    @contextmanager
    def when(self, condition: Register, *, rarely: bool = False) -> Iterator[None]:
        inside, after = self._fresh(), self._fresh()
        if rarely:
            condition = condition.intrinsic("expect", 0)
        self.lines += [f"br {condition}, label %{inside}, label %{after}", f"{inside}:"]
        yield
        self.lines += [f"br label %{after}", f"{after}:"]

    def leave(self, result: Register | None = None) -> None:
        """Return from the function."""
        self.lines += [f"ret {result or 'void'}", f"{self._fresh()}:"]

    @contextmanager
    def repeat(self, condition: Callable[[], Register] | None = None) -> Iterator[None]:
        """While the condition holds, or for ever."""
        top, inside, after = self._fresh(), self._fresh(), self._fresh()
        self.lines += [f"br label %{top}", f"{top}:"]
        holds = condition() if condition else self.constant(1, "i1")
        self.lines += [f"br {holds}, label %{inside}, label %{after}", f"{inside}:"]
        yield
        self.lines += [f"br label %{top}", f"{after}:"]

    def span(
        self, start: Register | int, stop: Register, step: Register | int = 1
    ) -> AbstractContextManager[Register]:
        """As Python's `range`."""
        return self.loop(self.variable(stop.like(start)), stop, step)

    @contextmanager
    def loop(
        self, counter: Variable, stop: Register, step: Register | int = 0
    ) -> Iterator[Register]:
        """While `counter` is below `stop`. With no `step`, the body moves it on."""
        top, after = self._fresh(), self._fresh()
        self.lines += [f"br {counter.get() < stop}, label %{top}, label %{after}", f"{top}:"]
        current = counter.get()
        yield current
        if step:
            counter.set(current + step)
        self.lines += [f"br {counter.get() < stop}, label %{top}, label %{after}", f"{after}:"]

    def _fresh(self) -> str:
        self._count += 1
        return f"n{self._count}"
