"""The model's inputs and outputs that cross between memories in every run."""

from __future__ import annotations

from typing import Any

from gepass.ir import Copy, Plan, byte_size
from gepass.partition.copies import find_transfers
from gepass.report.sections import Section, size_text, some_names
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


def transfers_section(plan: Plan) -> Section:
    routes: dict[str, list[Copy]] = {}
    for transfer in find_transfers(plan):
        routes.setdefault(f"{transfer.source} -> {transfer.target}", []).append(transfer)
    rows = [
        (
            route,
            counted(len(transfers), _kind(transfers[0])),
            _total(transfers),
            some_names([transfer.tensor.name for transfer in transfers], 1),
        )
        for route, transfers in routes.items()
    ]
    return Section("Transfers in each run", rows)


def _kind(transfer: Copy) -> str:
    return "input" if transfer.tensor.is_input else "output"


def _bytes(transfer: Copy) -> int | None:
    return byte_size(transfer.tensor.dtype, transfer.tensor.typical_elements)


def _total(transfers: list[Copy]) -> str:
    sizes = [size for size in map(_bytes, transfers) if size is not None]
    if len(sizes) == len(transfers):
        return size_text(sum(sizes))
    return f"over {size_text(sum(sizes))}" if sizes else "size unknown without --dim"
