"""`tables.c`, which describes one bundle's kernels to `runtime.c`. Names in it are only data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gepass.backends.native.cpu import Cpu
from gepass.backends.native.runtime.launches import Program
from gepass.backends.native.schedule.nests import Code
from gepass.bundle.kernels import Compiled
from gepass.bundle.processors import CPUID, HWCAP
from gepass.bundle.weights import WeightsFile
from gepass.ir import Tensor
from gepass.ir.shapes import byte_size
from gepass.targets.onnx.types import DTYPE_CODES

WEIGHTS = "weights.bin"


def op_name(number: int) -> str:
    return f"Kernel{number}"


def _string(text: str) -> str:
    """Each byte that is no letter or digit is an octal escape."""
    data = text.encode(errors="replace")
    return (
        '"' + "".join(chr(b) if b < 128 and chr(b).isalnum() else f"\\{b:03o}" for b in data) + '"'
    )


def _braced(*fields: object) -> str:
    return "{" + ",".join(map(str, fields)) + "}"


class Tables:
    def __init__(self, kernels: Sequence[Compiled], cpu: Cpu, weights: WeightsFile) -> None:
        self.symbols: dict[Code, str] = {}
        """The functions that the tables refer to."""
        self._weights = weights
        self._arrays: dict[tuple[str, str], str] = {}
        features = [feature[1:] for feature in cpu.features]
        checks = [
            _braced(_string(name), *(CPUID[name] if cpu.x86 else (0, 0, 0, HWCAP[name], 0)))
            for name in features
        ]
        self._fields = [
            self._counted("bundle_kernel", [self._kernel(*each) for each in enumerate(kernels)]),
            self._counted("bundle_feature", checks),
            _string(WEIGHTS),
            weights.size,
            f"{weights.checksum}u",
        ]

    def text(self, domain: str) -> str:
        lines = ['#include "bundle.h"']
        lines += [f"gepass_function {symbol};" for symbol in self.symbols.values()]
        for (kind, items), name in self._arrays.items():
            lines.append(f"static {kind} const {name}[] = {items};")
        lines.append(
            f"const bundle_contents contents = {_braced(_string(domain), *self._fields)};\n"
        )
        return "\n".join(lines)

    def _array(self, kind: str, items: Iterable[object]) -> str:
        text = _braced(*items)
        return (
            "0" if text == "{}" else self._arrays.setdefault((kind, text), f"a{len(self._arrays)}")
        )

    def _counted(self, kind: str, items: Sequence[str]) -> str:
        return f"{len(items)},{self._array(kind, items)}"

    def _kernel(self, number: int, each: Compiled) -> str:
        return _braced(
            _string(op_name(number)),
            self._ports(each.kernel.feeds),
            self._ports(each.kernel.outputs),
            self._programs(each.programs),
            self._counted("bundle_cache", [_braced(x.feed, x.output) for x in each.caches]),
            self._programs(each.in_place),
        )

    def _ports(self, tensors: Sequence[Tensor]) -> str:
        ports = [
            (_string(t.name), DTYPE_CODES[str(t.dtype)], byte_size(t.dtype, 1)) for t in tensors
        ]
        return self._counted("bundle_port", [_braced(*port) for port in ports])

    def _programs(self, programs: Sequence[Program]) -> str:
        return self._counted("bundle_program", [*map(self._program, programs)])

    def _program(self, program: Program) -> str:
        symbols = [self.symbols.setdefault(code, f"f{len(self.symbols)}") for code in program.units]
        doubts = program.trace.doubts
        faults = (
            f"{message}, and a bundle cannot leave that to ONNX Runtime"
            if message in doubts
            else message
            for _, message in program.trace.faults
        )
        words = ("INT64_MIN" if word == -(2**63) else word for word in program.descriptor.tolist())
        return _braced(
            self._array("int64_t", words),
            self._array("gepass_function *", symbols),
            self._array("int64_t", map(self._weights.offset_of, program.arrays)),
            self._array("const char *", map(_string, faults)),
        )
