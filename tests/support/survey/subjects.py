"""What is held against stock ONNX Runtime: each engine with neither its table nor its fallback."""

import math

import numpy as np

from gepass.backends.host import engine as host
from gepass.backends.host.task import node_function
from gepass.backends.native.compiler import Compiler
from gepass.backends.native.engine import NativeEngine
from gepass.backends.native.runtime.launches import allocate
from gepass.backends.openvino import engine as openvino
from gepass.backends.openvino import guard
from gepass.backends.openvino.refusals import known_fault
from gepass.backends.openvino.task import OpenVinoTask
from gepass.ir import EngineSpec
from gepass.partition.kernels import make_kernel
from gepass.targets.onnx.traits import untyped

_ORDER_DECIDES_FROM = {
    **dict.fromkeys(("GlobalAveragePool", "ReduceLogSum", "ReduceMean", "ReduceSum"), 1e4),
    **dict.fromkeys(("Attention", "Conv", "ConvTranspose", "Gemm", "MatMul"), 1e9),
    **dict.fromkeys(("InstanceNormalization", "LayerNormalization", "ReduceProd"), 1e308),
}
"""From these magnitudes on, terms cancel or partial results overflow, depending on their order."""


class Host:
    coverage = host.COVERAGE
    effort = 3

    def can_try(self, node):
        return not node.bodies and host.cannot_run(node) is None

    def compile(self, node):
        function = np.errstate(all="ignore")(node_function(node))

        def value(tensor, feeds):
            return tensor and (tensor.constant.array() if tensor.is_const else feeds[tensor.name])

        return lambda feeds: function(*(value(tensor, feeds) for tensor in node.inputs))

    def judge(self, node, ours, expected, difference):
        return difference(node, ours, expected)

    def left_to_chance(self, op, magnitude):
        """Whether stock's own result, on such values, depends on the CPU or on addresses."""
        return False


class OpenVino(Host):
    coverage = guard.COVERAGE
    effort = 1

    def __init__(self):
        self._engine = openvino.OpenVinoEngine(EngineSpec("intel", "openvino"), 1)
        self._engine.initialise()

    def can_try(self, node):
        return not (untyped(node) or known_fault(node))

    def compile(self, node):
        kernel = make_kernel([node], self._engine.spec, 0)
        task = OpenVinoTask(kernel, self._engine.compile_model)
        return lambda feeds: task.launch([feeds[tensor.name] for tensor in kernel.feeds])


class Native(Host):
    """It has no table: what it does not refuse, at planning or at launch, must agree."""

    coverage = None
    effort = 2
    _engine = NativeEngine(EngineSpec("native", "native"), 1)

    def can_try(self, node):
        return bool(self._engine.supports(node))

    def compile(self, node):
        kernel = make_kernel([node], self._engine.spec, 0)
        compiler = Compiler(kernel, 1)

        def launch(feeds):
            arrays = [np.require(feeds[tensor.name], None, ["C", "A"]) for tensor in kernel.feeds]
            _, binding = compiler.bind(arrays)
            buffers = allocate(binding, [tensor.dtype for tensor in kernel.outputs])
            return binding.launch(arrays, *buffers, None)

        return launch

    def left_to_chance(self, op, magnitude):
        """The table in docs/native.md."""
        if op in ("ReduceMax", "ReduceMin"):
            return math.isnan(magnitude)
        return _ORDER_DECIDES_FROM.get(op, math.inf) <= magnitude < math.inf


class Inference(Host):
    """The types and shapes that gepass infers, on which every cut relies."""

    effort = 3

    def can_try(self, node):
        # Stock runs no older node, and its stand-in broadcasts by other rules.
        return bool(node.domain) or node.version >= 7

    def compile(self, node):
        return lambda feeds: None

    def judge(self, node, _, expected, difference):
        for tensor, value in zip(filter(None, node.outputs), expected, strict=True):
            if isinstance(value, np.ndarray) and tensor.shape is not None:
                sizes = zip(tensor.shape, value.shape, strict=False)
                if len(tensor.shape) != value.ndim or any(
                    isinstance(said, int) and said != size for said, size in sizes
                ):
                    return f"{tensor.name} is {list(value.shape)}, not {list(tensor.shape)}"
        return None


SUBJECTS = {"host": Host, "openvino": OpenVino, "native": Native, "inference": Inference}
