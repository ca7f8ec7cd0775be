"""Asks a provider what it would do with several nodes together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gepass.diagnostics import Diagnostic, counted
from gepass.engines.ort import DEFAULT_PROVIDER
from gepass.engines.ort.guard import guard_of
from gepass.engines.ort.session import RefusedError, Session
from gepass.engines.ort.settings import Settings
from gepass.ir import Kernel, Node, Tensor
from gepass.ir.quantised import quantised_units
from gepass.targets.onnx.pieces import extract_model
from gepass.targets.onnx.source import model_source
from gepass.targets.onnx.wire import LARGE

_NAMED = 8
_UNIT_DEPTH = 3
"""From a QuantizeLinear, past a clamp and the op, to a DequantizeLinear."""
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
        )
    if cheap := [(name, op) for name, op in found if name in of_shapes]:
        what = f"{counted(len(cheap), 'node')} of shape arithmetic"
        yield Diagnostic("note", f"{subject.format(what)}: {_listed(cheap)}")


def units_of(node: Node) -> list[list[Node]]:
    """The quantised units that hold the node, each with its producers first."""
    upstream = [node]
    for _ in range(_UNIT_DEPTH):
        upstream = list({p: None for n in upstream for p in (n, *n.producers)})
    units = ([*unit.before, unit.op, *unit.after] for unit in quantised_units(upstream))
    return [unit for unit in units if node in unit]


def takes_whole(unit: Sequence[Node], settings: Settings) -> bool:
    """An NPU's provider takes an op between its conversions that it would refuse alone."""
    made = {tensor for node in unit for tensor in node.outputs}
    read = {tensor: None for node in unit for tensor in node.inputs if tensor}
    inputs = [tensor for tensor in read if tensor not in made and not tensor.is_const]
    outputs = [t for node in unit for t in node.outputs if t and t not in read]
    options = settings.options(1, alone=True)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    model = extract_model(unit, inputs, outputs, shapes=True)
    try:
        Session(model, model_source(unit[0].graph).weights, options, settings.provider, widen=False)
    except RefusedError:
        return False
    return True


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
    return [
        (node.name, node.op_type)
        for part in session.native.get_provider_graph_assignment_info()
        if part.ep_name == DEFAULT_PROVIDER
        for node in part.get_nodes()
    ]


def _computes_shapes(node: Node) -> bool:
    return all(
        tensor.dtype in ("int64", "int32", "bool") and (tensor.elements or LARGE) <= _SHAPE_ELEMENTS
        for tensor in filter(None, node.outputs)
    )


def _listed(nodes: Sequence[tuple[str, str]]) -> str:
    rest = f" and {len(nodes) - _NAMED:,} more" if len(nodes) > _NAMED else ""
    return ", ".join(f'"{name}" ({op})' for name, op in nodes[:_NAMED]) + rest
