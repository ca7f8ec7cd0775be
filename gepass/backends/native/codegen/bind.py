"""`gepass_bind`: interprets the bytecode of `guards.py`, and fills in a binding's holes."""

from __future__ import annotations

from gepass.backends.native.abi import FeedField, KernelField, Status
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.guards import Op
from gepass.backends.native.vectors.builder import Function, Register


def function_text(cpu: Cpu) -> str:
    function = Function(cpu)
    kernel, feeds, binding, registers = function.arguments("ptr ptr ptr ptr")
    _interpret(kernel, feeds, registers)
    template, size = kernel.follow(KernelField.TEMPLATE), kernel.field(KernelField.BINDING_BYTES)
    function.call("@llvm.memcpy.p0.p0.i64", binding, template, size, "i1 0")
    with function.span(
        kernel.field(KernelField.HOLES), kernel.field(KernelField.TEMPLATE), 2
    ) as at:
        wide = registers.offset("i128", kernel.field(at + 1)).load("i128")
        value = wide.convert("trunc", "i64")
        _refuse(value.convert("sext", "i128").differs(wide), Status.OVERFLOW)
        binding.offset("i64", kernel.field(at)).store(value)
    declarations = "declare i32 @memcmp(ptr, ptr, i64)\n"
    return declarations + function.text("gepass_bind", function.constant(Status.OK))


def _interpret(kernel: Register, feeds: Register, registers: Register) -> None:
    function = kernel.function
    position, top = (
        function.variable(function.constant(len(KernelField))),
        function.variable(registers),
    )

    def push(value: Register) -> None:
        top.get().store(value.convert("sext", "i128"))
        top.set(top.get().offset("i128", 1))

    with function.loop(position, kernel.field(KernelField.HOLES)) as at:
        op, first, second = (kernel.field(at + number) for number in range(3))
        position.set(at + 3)
        with function.when(op.equals(Op.CONSTANT)):
            push(kernel.offset("i64", at + 1).load("i128"))
        reads_feed = (op > Op.MAX) & (op < Op.EQUAL) | op.equals(Op.SAME_BYTES)
        with function.when(reads_feed):
            feed = feeds.offset("i64", first * len(FeedField))
            with function.when(op.equals(Op.RANK)):
                push(feed.field(FeedField.RANK))
            with function.when(op.equals(Op.DIM)):
                size = feed.field(FeedField.SHAPE, "ptr").field(second)
                _refuse(size < 0, Status.GUARD_FAILED)
                push(size)
            data = feed.field(FeedField.DATA, "ptr")
            for reading, element in ((Op.BOOL, "i8"), (Op.INT32, "i32"), (Op.INT64, "i64")):
                with function.when(op.equals(reading)):
                    push(data.offset(element, second).load(element))
            with function.when(op.equals(Op.SAME_BYTES)):
                wanted = kernel.offset("i64", at + 3)
                order = function.call_for("i32", "@memcmp", data, wanted, second)
                _refuse(order.differs(0), Status.GUARD_FAILED)
                position.set(at + 3 + second.ceil_div(8))
        with function.when(~reads_feed & op.differs(Op.CONSTANT)):
            x, y = (registers.offset("i128", number).load("i128") for number in (first, second))
            for arithmetic, compute in _ARITHMETIC.items():
                with function.when(op.equals(arithmetic)):
                    push(compute(x, y))
            broken = op.equals(Op.EQUAL) & x.differs(y) | op.equals(Op.DIFFERENT) & x.equals(y)
            broken |= op.equals(Op.LESS) & (y <= x) | op.equals(Op.NOT_LESS) & (x < y)
            _refuse(broken, Status.GUARD_FAILED)


def _refuse(condition: Register, status: Status) -> None:
    with condition.function.when(condition, rarely=True):
        condition.function.leave(condition.function.constant(status))


def _checked(name: str, x: Register, y: Register) -> Register:
    pair = x.function.call_for("{i128, i1}", f"@llvm.{name}.with.overflow.i128", x, y)
    _refuse(pair.derive(f"extractvalue {pair}, 1", "i1"), Status.OVERFLOW)
    return pair.derive(f"extractvalue {pair}, 0", "i128")


def _floordiv(x: Register, y: Register) -> Register:
    """On magnitudes of 64 bits, since a wider division needs the compiler's runtime library."""
    _refuse(((abs(x) | abs(y)) >> 64).differs(0) | y.equals(0), Status.OVERFLOW)
    dividend, divisor = (abs(each).convert("trunc", "i64") for each in (x, y))
    quotient = dividend.binary("udiv", divisor).convert("zext", "i128")
    inexact = dividend.binary("urem", divisor).differs(0).convert("zext", "i128")
    return ((x ^ y) < 0).select(-quotient - inexact, quotient)


_ARITHMETIC = {
    Op.ADD: lambda x, y: _checked("sadd", x, y),
    Op.MUL: lambda x, y: _checked("smul", x, y),
    Op.FLOORDIV: _floordiv,
    Op.MIN: Register.at_most,
    Op.MAX: Register.at_least,
}
