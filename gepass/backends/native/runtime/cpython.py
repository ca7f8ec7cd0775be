"""Loads the CPython adapter of `codegen/cpython.py`, through which Python calls the C ABI."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache

from gepass.backends.native.codegen.cpython import IMPORTS
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.runtime.binaries import obtain
from gepass.backends.native.schedule.nests import Routine

Builtin = Callable[..., int]
_METH_FASTCALL = 0x80
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def api_address(name: str) -> int:
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


@cache
def adapter(cpu: Cpu) -> tuple[Builtin, Builtin]:
    """`bind` and `launch`."""
    abi = {name: obtain(Routine("abi", name), cpu) for name in IMPORTS if name.startswith("gepass")}
    imports = tuple([(x, abi[x].address if x in abi else api_address(x)) for x in IMPORTS])

    def builtin(name: str) -> Builtin:
        binary = obtain(Routine("cpython", name), cpu, imports)
        definition = _MethodDef(name.encode(), binary.address, _METH_FASTCALL)
        # CPython takes a definition and its code to be static, so they are never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((definition, binary, abi)))
        function: Builtin = _new_function(ctypes.addressof(definition), None, None)
        return function

    return builtin("bind"), builtin("launch")
