"""The op tables of a CANN install: for each op, the types and formats that its ports take."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gepass.engines.interface import YES, OpInfo, Support, no
from gepass.ir import Node
from gepass.ir.reasons import Refused
from gepass.support.diagnostics import InputError
from gepass.support.files import read_text
from gepass.targets.ge.engines.ports import Port, Ports, bind_ports
from gepass.targets.ge.tensors import dtype_name
from gepass.targets.ge.vocabulary import text_of

MAX_TABLE_BYTES = 256 << 20

_PORT = re.compile(r"(input|output)([0-9]{1,4})")


def table_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the JSON files in it. Raises `OSError`."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
        elif found := sorted(file for file in path.iterdir() if _is_table(file)):
            files += found
        else:
            raise InputError(f"the folder {path} holds no op table: no name ends in .json")
    return list(dict.fromkeys(files))


def _is_table(file: Path) -> bool:
    return file.suffix.lower() == ".json" and not file.name.startswith(".") and file.is_file()


class OpTables:
    """All the tables of one engine. A node needs to fit one entry for its op."""

    def __init__(self, files: Sequence[Path], *, converts_formats: bool) -> None:
        self._files = files
        self._converts_formats = converts_formats
        self._entries: dict[str, list[Ports]] = {}
        for file in files:
            for op, entry in _load(file).items():
                self._entries.setdefault(op, []).append(_read_ports(file, op, entry))

    def __contains__(self, op: str) -> bool:
        return op in self._entries

    def ops(self) -> Iterator[OpInfo]:
        for op, entries in self._entries.items():
            ports = [port for entry in entries for side in entry.values() for port in side.values()]
            dtypes = {dtype: None for port in ports for dtype in port.dtypes}
            formats = {layout: None for port in ports for layout in port.formats}
            yield OpInfo(op, tuple(dtypes), tuple(formats))

    def supports(self, node: Node) -> Support:
        if node.op not in self._entries:
            if len(self._files) > 1:
                return no(f"none of its {len(self._files)} op tables has {node.op}", Refused.OP)
            return no(f"its op table, {self._files[0].name}, has no {node.op}", Refused.OP)
        answers = [self._fits(node, entry) for entry in self._entries[node.op]]
        return YES if any(answers) else answers[0]

    def _fits(self, node: Node, entry: Ports) -> Support:
        width = max((port.width for side in entry.values() for port in side.values()), default=1)
        columns = list(range(width))
        fitted: list[str] = []
        for place, tensor, port in bind_ports(node, entry):
            origin = text_of(tensor.attrs, "origin_format") or tensor.format
            layouts = None if self._converts_formats and origin != "ND" else {tensor.format, origin}
            own = [c for c in range(width) if port.takes(tensor.dtype, layouts, c)]
            columns = [column for column in columns if column in own]
            given = f"{tensor.dtype or 'any type'} in {tensor.format} as {place}"
            if own and not columns:
                others = " and ".join(fitted)
                return no(
                    f"its {node.op} takes {given}, but not together with {others}", Refused.TYPE
                )
            if not own:
                offer = port.offer(tensor.dtype)
                return no(f"its {node.op} takes no {given}, only the {offer}", Refused.TYPE)
            fitted.append(given)
        return YES


def _load(path: Path) -> dict[str, Any]:
    try:
        entries = json.loads(read_text(path, MAX_TABLE_BYTES))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: the op table is not JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: the op table nests too deeply, or has a huge number") from None
    if not isinstance(entries, dict):
        raise InputError(f"{path} is no op table: it should be a JSON object keyed by op type")
    return entries


def _read_ports(path: Path, op: str, entry: Any) -> Ports:
    if not isinstance(entry, dict):
        raise InputError(f'{path} is no op table: the entry "{op}" is no JSON object')
    ports: Ports = {"input": {}, "output": {}}
    for key, port in entry.items():
        if not (place := _PORT.fullmatch(key)):
            continue
        keys = ("name", "paramType", "dtype", "type", "format")
        if not isinstance(port, dict) or not all(isinstance(port.get(k, ""), str) for k in keys):
            raise InputError(
                f'{path}: `{key}` of "{op}" should hold `dtype` or `type`, and `format`, as '
                "comma-separated text"
            )
        dtypes, types, formats = (port.get(k, "").replace(",", " ").split() for k in keys[2:])
        ports[place[1]][int(place[2])] = Port(
            port.get("name", ""),
            port.get("paramType", "required").strip().lower(),
            tuple(map(dtype_name, dtypes or types)),
            tuple(layout.upper().removeprefix("FORMAT_") for layout in formats),
            in_columns=not types or bool(dtypes),
        )
    return ports
