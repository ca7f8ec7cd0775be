"""An op table of a CANN install: for each op, the columns of types and formats that it takes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrs import frozen

from gepass.diagnostics import InputError
from gepass.engines.interface import YES, OpInfo, Support, no
from gepass.files import read_text
from gepass.ir import Node, Tensor
from gepass.targets.ge.tensors import dtype_name

MAX_TABLE_BYTES = 256 << 20

_PORT = re.compile(r"(input|output)([0-9]{1,4})")


@frozen
class _Port:
    """One entry a column. An empty list takes anything, and a list of one holds for all columns."""

    dtypes: tuple[str, ...]
    formats: tuple[str, ...]

    def takes(self, tensor: Tensor, column: int) -> bool:
        return _fits(self.dtypes, tensor.dtype, column) and _fits(
            self.formats, tensor.format, column
        )


def _fits(entries: tuple[str, ...], value: str | None, column: int) -> bool:
    if not entries or value is None:
        return True
    return entries[0] == value if len(entries) == 1 else entries[column : column + 1] == (value,)


class OpTable:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            entries = json.loads(read_text(path, MAX_TABLE_BYTES))
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}:{error.lineno}: the op table is not JSON: {error.msg}"
            ) from None
        except (RecursionError, ValueError):
            raise InputError(
                f"{path}: the op table nests too deeply, or has a huge number"
            ) from None
        if not isinstance(entries, dict):
            raise InputError(f"{path} is no op table: it should be a JSON object keyed by op type")
        self._ops = {op: self._read_ports(op, entry) for op, entry in entries.items()}

    def _read_ports(self, op: str, entry: Any) -> dict[tuple[str, int], _Port]:
        if not isinstance(entry, dict):
            raise InputError(f'{self.path} is no op table: the entry "{op}" is no JSON object')
        ports = {}
        for key, port in entry.items():
            if name := _PORT.fullmatch(key):
                lists = (
                    [port.get(k, "") for k in ("dtype", "format")] if isinstance(port, dict) else []
                )
                if not lists or not all(isinstance(text, str) for text in lists):
                    raise InputError(
                        f'{self.path}: `{key}` of "{op}" should hold `dtype` and `format` as '
                        "comma-separated text"
                    )
                dtypes, formats = (text.replace(",", " ").split() for text in lists)
                ports[name[1], int(name[2])] = _Port(tuple(map(dtype_name, dtypes)), tuple(formats))
        return ports

    def ops(self) -> Iterator[OpInfo]:
        for op, ports in self._ops.items():
            dtypes = {dtype: None for port in ports.values() for dtype in port.dtypes}
            formats = {layout: None for port in ports.values() for layout in port.formats}
            yield OpInfo(op, tuple(dtypes), tuple(formats))

    def supports(self, node: Node) -> Support:
        ports = self._ops.get(node.op)
        if ports is None:
            return no(f"its op table, {self.path.name}, has no {node.op}")
        width = max((len(e) for p in ports.values() for e in (p.dtypes, p.formats)), default=0)
        columns = list(range(max(width, 1)))
        fitted: list[str] = []
        for side, tensors in (("input", node.inputs), ("output", node.outputs)):
            for index, tensor in enumerate(tensors):
                port = ports.get((side, index))
                if port is None or tensor is None:
                    continue
                columns = [column for column in columns if port.takes(tensor, column)]
                given = f"{tensor.dtype or 'any type'} in {tensor.format} as {side} {index}"
                if not columns:
                    return no(f"its {node.op} {_mismatch(port, tensor, width, given, fitted)}")
                fitted.append(given)
        return YES


def _mismatch(port: _Port, tensor: Tensor, width: int, given: str, fitted: list[str]) -> str:
    if any(port.takes(tensor, column) for column in range(width)):
        return f"takes {given}, but not together with {' and '.join(fitted)}"
    if tensor.dtype is not None and port.dtypes and tensor.dtype not in port.dtypes:
        return f"takes no {given}, only the types {', '.join(dict.fromkeys(port.dtypes))}"
    formats = {
        layout: None
        for column in range(width)
        for layout in port.formats
        if _fits(port.dtypes, tensor.dtype, column) and _fits(port.formats, layout, column)
    }
    return f"takes no {given}, only the formats {', '.join(formats)}"
