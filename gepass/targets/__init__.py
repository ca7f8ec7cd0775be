"""Graph files, read and written. Each format is imported when a file needs it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from gepass.diagnostics import InputError
from gepass.ir import Graph, Node, Plan
from gepass.targets.sizes import Sizes

if TYPE_CHECKING:
    from onnx import ModelProto

_SUFFIXES = {
    "onnx": (".onnx", ".textproto", ".txtpb", ".onnxtxt", ".onnxtext"),
    "ge": (".air", ".txt", ".pbtxt"),
}


def read_graph(source: str | os.PathLike[str] | ModelProto, sizes: Sizes | None = None) -> Graph:
    """A file with a GE suffix is a GE graph. Any other is taken for an ONNX model."""
    sizes = sizes or Sizes()
    model = Path(source) if isinstance(source, str | os.PathLike) else source
    if isinstance(model, Path) and model.suffix.lower() in _SUFFIXES["ge"]:
        from gepass.targets.ge import read_ge

        if sizes != Sizes():
            raise InputError(f"{model} is a GE graph, whose dimensions cannot be given sizes")
        graph = read_ge(model)
    else:
        from onnx import ModelProto

        from gepass.targets.onnx import read_onnx

        if not isinstance(model, Path | ModelProto):
            raise InputError(f"a model is a path or a ModelProto, not {type(model).__name__}")
        graph = read_onnx(model, sizes)
    graph.path = model if isinstance(model, Path) else None
    return graph


def check_output_suffix(graph: Graph, path: Path) -> None:
    suffixes = _SUFFIXES[graph.format]
    if path.suffix.lower() not in suffixes:
        raise InputError(
            f"cannot write this {graph.format.upper()} graph as {path}",
            hint=f"end the name in {' or '.join(suffixes[:2])}",
        )


def write_graph(plan: Plan, path: Path) -> list[str]:
    """Write the graph with the plan's decisions in it. Returns what to tell the user."""
    check_output_suffix(plan.graph, path)
    if plan.graph.format == "ge":
        from gepass.targets.ge import write_ge

        return write_ge(plan, path)

    from gepass.targets.onnx import write_onnx

    return write_onnx(plan, path)


def apply_attributes(graph: Graph, changes: Mapping[Node, Mapping[str, object]]) -> None:
    """Change nodes' attributes, and whatever the format derives from them."""
    if graph.format == "ge":
        from gepass.targets import ge

        ge.apply_attributes(graph, changes)
    else:
        from gepass.targets import onnx

        onnx.apply_attributes(graph, changes)


def input_files(graph: Graph) -> list[Path]:
    """The files that the graph was read from."""
    if graph.format == "ge":
        return [graph.path] if graph.path else []

    from gepass.targets import onnx

    return onnx.input_files(graph)
