"""Finds the nodes of a kernel that its provider hands back to the CPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gepass.backends.ort.guard import guard_of
from gepass.backends.ort.probing import left_to_cpu
from gepass.backends.ort.session import RefusedError, Session
from gepass.backends.ort.settings import Settings
from gepass.ir import Kernel, Node, Tensor
from gepass.support.diagnostics import Diagnostic, counted
from gepass.targets.onnx.pieces import extract_model
from gepass.targets.onnx.source import model_source
from gepass.targets.onnx.wire import LARGE

_NAMED = 8
_SHAPE_ELEMENTS = 64


def handed_back(kernels: Sequence[Kernel], settings: Settings) -> Iterator[Diagnostic]:
    """Says which nodes the provider leaves to the CPU, though it took each when asked alone."""
    guard = guard_of(settings.provider.name)
    nodes = {node.name: node for kernel in kernels for node in kernel.nodes}
    found = [pair for kernel in kernels for pair in guard.call(_on_the_cpu, kernel, settings)]
    of_shapes = {name for name, _ in found if name in nodes and _computes_shapes(nodes[name])}
    subject = f"{settings.provider.name} hands {{}} of {kernels[0].engine.name} back to the CPU"
    if costly := [(name, op) for name, op in found if name not in of_shapes]:
        yield Diagnostic(
            "warning",
            f"{subject.format(counted(len(costly), 'node'))}: {_listed(costly)}",
            hint="forbid them on this engine, so that the plan shows their copies",
            code="provider",
        )
    if cheap := [(name, op) for name, op in found if name in of_shapes]:
        what = f"{counted(len(cheap), 'node')} of shape arithmetic"
        yield Diagnostic("note", f"{subject.format(what)}: {_listed(cheap)}", code="provider")


def _on_the_cpu(kernel: Kernel, settings: Settings) -> list[tuple[str, str]]:
    """Names and ops. The large weights are read only if it hands real work back without them."""
    if kernel.runs_bodies or not kernel.outputs:
        return []
    weightless = [t for t in kernel.inputs if not t.is_const or (t.bytes or 0) >= LARGE]
    found = _assigned_to_cpu(kernel, weightless, settings)
    cheap = {node.name for node in kernel.nodes if _computes_shapes(node)}
    if weightless != kernel.feeds and any(name not in cheap for name, _ in found):
        return _assigned_to_cpu(kernel, kernel.feeds, settings)
    return found


def _assigned_to_cpu(
    kernel: Kernel, inputs: Sequence[Tensor], settings: Settings
) -> list[tuple[str, str]]:
    model = extract_model(kernel.members, inputs, kernel.outputs, shapes=True)
    options = settings.options(1, alone=True)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    weights = model_source(kernel.graph).weights
    try:
        session = Session(model, weights, options, settings.provider, widen=False)
    except RefusedError:
        return []  # Compiling the kernel reports it.
    return left_to_cpu(session, kernel.members)


def _computes_shapes(node: Node) -> bool:
    return all(
        tensor.dtype in ("int64", "int32", "bool") and (tensor.elements or LARGE) <= _SHAPE_ELEMENTS
        for tensor in filter(None, node.outputs)
    )


def _listed(nodes: Sequence[tuple[str, str]]) -> str:
    rest = f" and {len(nodes) - _NAMED:,} more" if len(nodes) > _NAMED else ""
    return ", ".join(f'"{name}" ({op})' for name, op in nodes[:_NAMED]) + rest
