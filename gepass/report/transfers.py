"""What crosses between memories: copies between kernels, and transfers of inputs and outputs."""

from __future__ import annotations

from typing import Any

from gepass.ir import Copy, Plan, byte_size
from gepass.partition.copies import find_transfers
from gepass.report.sections import Section, grouped, size_text, some_names
from gepass.support.diagnostics import counted


def transfer_entry(transfer: Copy) -> dict[str, Any]:
    tensor = transfer.tensor
    return {
        "tensor": tensor.name,
        "kind": _kind(transfer),
        "from": transfer.source,
        "to": transfer.target,
        "dtype": tensor.dtype,
        "shape": None if tensor.shape is None else list(tensor.shape),
        "bytes": _bytes(transfer),
    }


def copies_section(plan: Plan) -> Section:
    rows = [
        (route, counted(len(copies), "tensor"), _names(copies))
        for route, copies in grouped(plan.copies, _route).items()
    ]
    return Section("Copies", rows)


def transfers_section(plan: Plan) -> Section:
    rows = [
        (route, counted(len(copies), _kind(copies[0])), _total(copies), _names(copies))
        for route, copies in grouped(find_transfers(plan), _route).items()
    ]
    return Section("Transfers in each run", rows)


def _route(copy: Copy) -> str:
    return f"{copy.source} -> {copy.target}"


def _names(copies: list[Copy]) -> str:
    return some_names([copy.tensor.name for copy in copies], 1)


def _kind(transfer: Copy) -> str:
    return "input" if transfer.tensor.is_input else "output"


def _bytes(transfer: Copy) -> int | None:
    return byte_size(transfer.tensor.dtype, transfer.tensor.typical_elements)


def _total(transfers: list[Copy]) -> str:
    sizes = [size for size in map(_bytes, transfers) if size is not None]
    if len(sizes) == len(transfers):
        return size_text(sum(sizes))
    return f"over {size_text(sum(sizes))}" if sizes else "size unknown without --dim"
