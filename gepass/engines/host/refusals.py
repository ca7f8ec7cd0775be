"""The nodes on which `onnx.reference` cannot be trusted to agree with ONNX Runtime."""

from __future__ import annotations

from gepass.ir import Node


def reference_fault(node: Node) -> str | None:
    return None


def always_refused(domain: str, op: str) -> str | None:
    return None
