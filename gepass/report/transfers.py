"""What crosses between memories: copies between kernels, and transfers of inputs and outputs."""

from __future__ import annotations

from typing import Any

from gepass.ir import Copy, Plan, Tensor
from gepass.ir.traffic import traffic, typical_bytes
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
        "bytes": typical_bytes(tensor),
    }


def copies_section(plan: Plan) -> Section:
    rows = [
        (route, counted(len(copies), "tensor"), _names(copies))
        for route, copies in grouped(plan.copies, _route).items()
    ]
    return Section("Copies", rows)


def transfers_section(plan: Plan) -> Section:
    rows = [
        (
            route,
            counted(len(copies), _kind(copies[0])),
            _total([c.tensor for c in copies]),
            _names(copies),
        )
        for route, copies in grouped(find_transfers(plan), _route).items()
    ]
    return Section("Transfers in each run", rows)


def traffic_entries(plan: Plan) -> list[dict[str, Any]]:
    return [
        {"from": source.name, "to": target.name, "tensors": len(tensors), "bytes": _sum(tensors)}
        for (source, target), tensors in traffic(plan).items()
    ]


def traffic_section(plan: Plan) -> Section:
    routes = sorted(traffic(plan).items(), key=lambda item: -(_sum(item[1]) or 0))
    rows = [
        (f"{source.name} -> {target.name}", counted(len(tensors), "tensor"), _total(tensors))
        for (source, target), tensors in routes
    ]
    everything = [tensor for _, tensors in routes for tensor in tensors]
    return Section(f"Between kernels: {_total(everything)}", rows)


def _route(copy: Copy) -> str:
    return f"{copy.source} -> {copy.target}"


def _names(copies: list[Copy]) -> str:
    return some_names([copy.tensor.name for copy in copies], 1)


def _kind(transfer: Copy) -> str:
    return "input" if transfer.tensor.is_input else "output"


def _sum(tensors: list[Tensor]) -> int | None:
    sizes = [*map(typical_bytes, tensors)]
    return None if None in sizes else sum(filter(None, sizes))


def _total(tensors: list[Tensor]) -> str:
    sizes = [size for size in map(typical_bytes, tensors) if size is not None]
    if len(sizes) == len(tensors):
        return size_text(sum(sizes))
    return f"over {size_text(sum(sizes))}" if sizes else "size unknown without --dim"
