"""The CPython adapter: built-in functions that pass Python's buffers on to the C ABI.

It is no part of a kernel, and the only generated code that knows Python. Asking NumPy for each
array's address, and calling through ctypes, would cost more than a small kernel does. It uses
only the buffer protocol and the rest of CPython's stable ABI.

    bind(kernel, binding, *feeds) -> status
    launch(constants, binding, functions, threads, stop, workspace, *feeds, *outputs) -> status

Each argument is a buffer, or None for NULL. `constants` holds addresses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum

from gepass.backends.native.abi import FeedField, KernelField
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.vectors.builder import Function, Register

EXPORTS = ("bind", "launch")
IMPORTS = {
    "gepass_bind": ("i64", "ptr, ptr, ptr, ptr"),
    "gepass_launch": ("i64", "ptr, ptr, ptr, ptr, ptr"),
    "PyObject_GetBuffer": ("i32", "ptr, ptr, i32"),
    "PyBuffer_Release": ("void", "ptr"),
    "PyMem_Malloc": ("ptr", "i64"),
    "PyMem_Free": ("void", "ptr"),
    "PyErr_NoMemory": ("ptr", ""),
    "PyEval_SaveThread": ("ptr", ""),
    "PyEval_RestoreThread": ("void", "ptr"),
    "PyLong_FromLongLong": ("ptr", "i64"),
}
_PYBUF_STRIDES = "i32 24"


class _View(IntEnum):
    """Positions of 64-bit words in a `Py_buffer`."""

    BUF = 0
    OBJ = 1
    LEN = 2
    READONLY_AND_NDIM = 4
    SHAPE = 6
    SIZE = 10


Views = Callable[[Register | int], Register]


def library_text(cpu: Cpu) -> str:
    declared = [f"declare {result} @{name}({types})" for name, (result, types) in IMPORTS.items()]
    return "\n".join([*declared, _builtin(_bind, "bind", cpu), _builtin(_launch, "launch", cpu)])


def _builtin(call: Callable[[Views, Register], Iterator[Register]], name: str, cpu: Cpu) -> str:
    """A METH_FASTCALL function whose `self` is None. `call` yields the status."""
    function = Function(cpu)
    none, arguments, count = function.arguments("ptr ptr i64")
    result = function.variable(function.address_of("null"))
    with _allocated(count * (_View.SIZE * 8)) as memory:

        def view(number: Register | int) -> Register:
            return memory.at(number * _View.SIZE)

        tried, failed = (
            function.variable(count.like(0)),
            function.variable(function.constant(0, "i32")),
        )
        with function.repeat(lambda: (tried.get() < count) & failed.get().equals(0)):
            argument, own = arguments.field(tried.get(), "ptr"), view(tried.get())
            own.set_field(_View.BUF, count.like(0))
            own.set_field(_View.OBJ, count.like(0))  # Releasing such a view does nothing.
            with function.when(argument.differs(none)):
                failed.set(
                    function.call_for("i32", "@PyObject_GetBuffer", argument, own, _PYBUF_STRIDES)
                )
            tried.set(tried.get() + 1)
        with function.when(failed.get().equals(0)):
            for status in call(view, count):
                result.set(function.call_for("ptr", "@PyLong_FromLongLong", status))
        with function.span(0, tried.get()) as number:
            function.call("@PyBuffer_Release", view(number))
    return function.text(name, result.get())


@contextmanager
def _allocated(size: Register) -> Iterator[Register]:
    """The body is skipped, with MemoryError set, if there is no memory."""
    function = size.function
    memory = function.call_for("ptr", "@PyMem_Malloc", size)
    with function.when(memory.is_null(), rarely=True):
        function.call_for("ptr", "@PyErr_NoMemory")
    with function.when(~memory.is_null()):
        yield memory
        function.call("@PyMem_Free", memory)


def _bind(view: Views, arguments: Register) -> Iterator[Register]:
    function, count = arguments.function, arguments - 2
    kernel, binding = (view(number).load("ptr") for number in range(2))
    words = count * len(FeedField)
    with _allocated(words * 8 + kernel.field(KernelField.BIND_SCRATCH_BYTES)) as feeds:
        with function.span(0, count) as number:
            given, feed = view(number + 2), feeds.at(number * len(FeedField))
            feed.set_field(FeedField.RANK, given.field(_View.READONLY_AND_NDIM) >> 32)
            feed.set_field(FeedField.SHAPE, given.field(_View.SHAPE))
            feed.set_field(FeedField.DATA, given.field(_View.BUF))
        yield function.call_for("i64", "@gepass_bind", kernel, feeds, binding, feeds.at(words))


def _launch(view: Views, arguments: Register) -> Iterator[Register]:
    function, count = arguments.function, arguments - 5
    constants, binding, functions, threads, stop = (view(at).load("ptr") for at in range(5))
    size = view(0).field(_View.LEN)
    with _allocated(count * 8 + size) as buffers:
        with function.span(0, count) as number:
            buffers.set_field(number, view(number + 5).field(_View.BUF))
        function.call("@llvm.memcpy.p0.p0.i64", buffers.at(count), constants, size, "i1 0")
        state = function.call_for("ptr", "@PyEval_SaveThread")
        status = function.call_for(
            "i64", "@gepass_launch", binding, functions, buffers, threads, stop
        )
        function.call("@PyEval_RestoreThread", state)
        yield status
