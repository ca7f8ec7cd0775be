"""A target per graph format. Nothing outside this package asks which format a graph has."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from gepass.ir import Graph
from gepass.targets.ge import GeTarget
from gepass.targets.interface import Target as Target
from gepass.targets.onnx import OnnxTarget
from gepass.targets.sizes import Sizes

if TYPE_CHECKING:
    from onnx import ModelProto

ONNX = OnnxTarget()
TARGETS: dict[str, Target] = {target.format: target for target in (ONNX, GeTarget())}


def target_of(graph: Graph) -> Target:
    return TARGETS[graph.format]


def read_graph(
    source: str | os.PathLike[str] | ModelProto,
    sizes: Sizes | None = None,
    compiled: Path | None = None,
) -> Graph:
    """A file's suffix names its target. Anything else is taken for an ONNX model.

    With `compiled`, the result is that dump of the source, and its plan is written to the source.
    """
    if compiled is not None:
        model = read_graph(source, sizes)
        return target_of(model).read_compiled(model, compiled)
    if not isinstance(source, str | os.PathLike):
        return ONNX.read(source, sizes or Sizes())
    path = Path(source)
    target = next((t for t in TARGETS.values() if path.suffix.lower() in t.suffixes), ONNX)
    graph = target.read(path, sizes or Sizes())
    graph.path = path
    return graph
