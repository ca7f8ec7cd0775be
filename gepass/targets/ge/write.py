"""A plan written back into its file, as pins and scope names for GE to act on."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from gepass.diagnostics import InputError, counted
from gepass.ir import Kernel, Node, Plan, Scope
from gepass.targets.ge.attributes import Attributes, encode
from gepass.targets.ge.encoding import save_model
from gepass.targets.ge.schema import ModelDef, OpDef
from gepass.targets.ge.vocabulary import (
    GE_ENGINES,
    PIN_OVERRIDES,
    PINNED_ENGINE,
    PINNED_LIBRARY,
    SCOPE,
    SCOPE_OPTIONS,
    STRICT_OPTION,
    format_options,
    parse_options,
    text_of,
)


def write_ge(plan: Plan, path: Path) -> list[str]:
    """Write the file that `plan.graph` was read from, changed only where the plan needs it."""
    model = ModelDef()
    model.CopyFrom(plan.graph.source)
    ops = [op for graph in model.graph for op in graph.op]
    nodes = plan.graph.compute_nodes()
    names = _scope_names(plan, nodes)
    ruled = {scope.name: scope for scope in plan.scopes if scope.origin is not None}
    pins = 0
    for node in nodes:
        op = ops[node.index]
        assert isinstance(node.attrs, Attributes)
        for name, value in node.attrs.changes.items():
            encode(value, op.attr[name])
        if _needs_pin(plan, node):
            _pin(op, node, plan.engine_of[node].name)
            pins += 1
        kernel = plan.kernel_of[node]
        if kernel.scope is not None:
            if text_of(node.attrs, SCOPE) != names[kernel]:
                encode(names[kernel], op.attr[SCOPE])
            if kernel.scope in ruled:
                _write_options(op, node, ruled[kernel.scope])
        elif node.graph.static and text_of(node.attrs, SCOPE):
            op.attr.pop(SCOPE, None)
            op.attr.pop(SCOPE_OPTIONS, None)
    summary = f"it holds {counted(pins, 'new pin')} and {counted(len(names), 'scope')}"
    if model == plan.graph.source:
        summary = "the plan changes nothing in it"
    return [summary, *save_model(model, path)]


def _needs_pin(plan: Plan, node: Node) -> bool:
    """Whether a rule chose the engine, or GE would not come to it from the file."""
    engine = plan.engine_of[node].name
    if node in plan.record.engine_origin:
        overridden = any(text_of(node.attrs, name) for name in PIN_OVERRIDES)
        return engine != node.pinned_engine or overridden
    return engine != (node.pinned_engine or node.recorded_engine)


def _pin(op: OpDef, node: Node, engine: str) -> None:
    if engine not in GE_ENGINES:
        raise InputError(
            f'cannot pin node "{node.name}" on {engine} in a GE file: GE has no such engine',
            hint=f"GE's engines are {', '.join(GE_ENGINES)}",
        )
    for name, value in zip((PINNED_ENGINE, PINNED_LIBRARY), GE_ENGINES[engine], strict=True):
        encode(value, op.attr[name])
    for name in [name for name in op.attr if name.startswith("_lxfusion_")]:
        del op.attr[name]


def _scope_names(plan: Plan, nodes: list[Node]) -> dict[Kernel, str]:
    """A name of its own for each super kernel. A scope that stayed whole keeps its name."""
    pieces = [(kernel, kernel.scope) for kernel in plan.kernels if kernel.scope is not None]
    total = Counter(scope for _, scope in pieces)
    taken = {*total, *(text_of(node.attrs, SCOPE) for node in nodes if not node.graph.static)}
    numbers: Counter[str] = Counter()
    names = {}
    for kernel, scope in pieces:
        name = scope or "scope"
        if total[scope] > 1 or not scope:
            while (name := f"{scope}_{numbers[scope]}") in taken:
                numbers[scope] += 1
            taken.add(name)
        names[kernel] = name
    return names


def _write_options(op: OpDef, node: Node, scope: Scope) -> None:
    """The rule's options, over the file's own if the node stayed in the scope that they are for."""
    own = parse_options(text_of(node.attrs, SCOPE_OPTIONS))
    options = {**(own if text_of(node.attrs, SCOPE) == scope.name else {}), **scope.options}
    if scope.strict is not None:
        options[STRICT_OPTION] = scope.strict
    for key, value in options.items():
        if not isinstance(value, str | int | float) or "=" in key or ":" in f"{key}{value}":
            raise InputError(
                f'cannot write the option `{key}` of the scope "{scope.name}" in a GE file',
                hint="GE takes `key=value:key=value`, so a value is a number or text without `:`",
            )
    if not options:
        op.attr.pop(SCOPE_OPTIONS, None)
    elif options != own:
        encode(format_options(options), op.attr[SCOPE_OPTIONS])
