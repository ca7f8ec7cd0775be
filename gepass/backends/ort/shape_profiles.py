"""TensorRT's optimisation profiles, carried from the model's inputs to each kernel's.

Given any profile, TensorRT fails on a dynamic input that it does not name. Given none, it builds
for the shapes that it meets, and again when they grow.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import cast

from gepass.ir import Graph, Kernel, Tensor
from gepass.support.diagnostics import InputError
from gepass.targets.onnx.pieces import weightless_model
from gepass.targets.onnx.providers import SHAPE_PROFILE
from gepass.targets.onnx.reader import read_source
from gepass.targets.onnx.source import ModelSource, model_source
from gepass.targets.sizes import Sizes

UNNAMED_INPUT = "dynamic shape inputs with associated profiles"
"""In the provider's error if it divides a kernel, and a part's input has no range."""
_ENTRY = re.compile(r"(.+):(\d+(?:x\d+)*)")
_BOUNDS = ("min", "opt", "max")

_Shapes = dict[str, list[tuple[int, ...]]]
"""A tensor's shape in each profile, by its name."""


class ShapeProfiles:
    def __init__(self, options: Mapping[str, str]) -> None:
        keys = [key for key, text in options.items() if SHAPE_PROFILE.fullmatch(key) and text]
        keys.sort(key=lambda key: _BOUNDS.index(key.split("_")[2]))
        given = {key: _parse(options[key]) for key in keys}
        counts = [{name: len(all_) for name, all_ in each.items()} for each in given.values()]
        self.malformed = bool(keys) and not (counts[0] and counts == counts[:1] * len(_BOUNDS))
        """They are then ignored, as in stock."""
        self._given = {} if self.malformed else given
        self._inferred: dict[Graph, list[_Shapes]] = {}

    def options_for(self, kernel: Kernel) -> dict[str, str]:
        """Empty if the range of one of its feeds cannot be told."""
        if not self._given:
            return {}
        given = list(self._given.values())
        tensors = [t for node in kernel.members for t in node.tensors]
        ranges = {
            t.name: [bound[t.name] for bound in given]
            for t in tensors
            if t.name in given[0] and _may_need_range(t)
        }
        for feed in kernel.feeds:
            if feed.name not in ranges and _may_need_range(feed):
                if feed.is_input and feed.static and kernel.graph.owner is None:
                    continue  # Were it a shape, the caller would have named it.
                if not (found := self._range_of(feed, kernel.graph)):
                    return {}
                ranges[feed.name] = found
        if not ranges:
            return {}
        return {
            key: _spell({name: bounds[at] for name, bounds in ranges.items()})
            for at, key in enumerate(self._given)
        }

    def _range_of(self, tensor: Tensor, graph: Graph) -> list[list[tuple[int, ...]]] | None:
        # A shape needs a range of values, and ONNX Runtime splits the text at `:` and `,`.
        if graph.owner is not None or _may_be_shape(tensor) or {":", ","} & set(tensor.name):
            return None
        if graph not in self._inferred:
            self._inferred[graph] = [_infer(graph, bound) for bound in self._given.values()]
        bounds = [bound.get(tensor.name, []) for bound in self._inferred[graph]]
        ordered = all(bounds) and all(
            least <= usual <= most
            for profile in zip(*bounds, strict=True)
            for least, usual, most in zip(*profile, strict=False)
        )
        return bounds if ordered else None


def _infer(graph: Graph, given: _Shapes) -> _Shapes:
    """The shapes that follow in every profile from those of the model's inputs."""
    source = model_source(graph)
    inputs = {t.name: given[t.name] for t in graph.inputs if t.name in given and not t.static}
    found: list[dict[str, tuple[int, ...]]] = []
    for shapes in zip(*inputs.values(), strict=False):
        sizes = Sizes(input_shapes=dict(zip(inputs, shapes, strict=True)), static=True)
        try:
            sized = read_source(ModelSource(weightless_model(graph), source.weights, sizes=sizes))
        except InputError:  # A corner of the range need not be an input that the model takes.
            return {}
        tensors = (tensor for node in sized.nodes for tensor in node.tensors)
        found.append({t.name: cast("tuple[int, ...]", t.shape) for t in tensors if t.static})
    return {
        name: [each[name] for each in found]
        for name in (found[0] if found else ())
        if all(each.get(name) for each in found)
    }


def _may_need_range(tensor: Tensor) -> bool:
    return not tensor.is_const and (not tensor.static or _may_be_shape(tensor))


def _may_be_shape(tensor: Tensor) -> bool:
    return tensor.dtype in ("int32", "int64") and tensor.static and tensor.rank in (0, 1)


def _parse(text: str) -> _Shapes:
    """Empty if it is not a list such as `image:1x3x224,mask:1x224`."""
    shapes: _Shapes = {}
    for entry in filter(None, map(str.strip, text.split(","))):
        if not (match := _ENTRY.fullmatch(entry)):
            return {}
        shapes.setdefault(match[1], []).append(tuple(map(int, match[2].split("x"))))
    return shapes


def _spell(shapes: _Shapes) -> str:
    entries = ((name, shape) for name, each in shapes.items() for shape in each)
    return ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in entries)
