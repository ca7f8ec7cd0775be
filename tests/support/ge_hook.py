"""A stand-in for GE's hook for Python passes, written from its description. GE was never run."""

import enum
import runpy
import sys
from types import ModuleType, SimpleNamespace
from unittest import mock

from gepass.targets.ge.attributes import Attributes, encode

PassStage = enum.Enum(
    "PassStage",
    "BEFORE_INFER_SHAPE AFTER_INFER_SHAPE AFTER_BUILTIN_FUSION_PASS AFTER_ORIGIN_GRAPH_OPTIMIZE",
)


class HookNode:
    """It has no way to remove an attribute."""

    __slots__ = ("_op", "name", "type")

    def __init__(self, op):
        self._op, self.name, self.type = op, op.name, op.type

    def has_attr(self, key):
        return key in self._op.attr

    def get_attr(self, key):
        if not self.has_attr(key):
            raise RuntimeError(key)
        return Attributes(self._op)[key]

    def set_attr(self, key, value):
        encode(value, self._op.attr[key])


def run_passes(path, model):
    """Runs the passes of a file on a `ModelDef`, which they change."""
    module, passes = ModuleType("ge.passes"), []
    module.FusionBasePass, module.PassStage = type("FusionBasePass", (), {}), PassStage

    def register_fusion_pass(*, name, stage):
        assert isinstance(name, str) and stage in PassStage
        return lambda kind: passes.append(kind) or kind

    module.register_fusion_pass = register_fusion_pass
    with mock.patch.dict(sys.modules, {"ge": ModuleType("ge"), "ge.passes": module}):
        runpy.run_path(str(path))
    nodes = [HookNode(op) for graph in model.graph for op in graph.op]
    graph = SimpleNamespace(name=model.graph[0].name, get_all_nodes=lambda: nodes)
    [kind] = passes
    assert issubclass(kind, module.FusionBasePass)
    assert kind().run(graph, None) in (None, True)
    return model
