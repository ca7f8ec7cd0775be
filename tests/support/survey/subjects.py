"""What is held against stock ONNX Runtime: each engine without its table and its guards."""

import math

import numpy as np

from gepass.backends.host.engine import HostEngine
from gepass.backends.host.numpy_ops import numpy_function
from gepass.backends.host.reference import reference_call
from gepass.backends.native.compiler import Compiler
from gepass.backends.native.engine import NativeEngine
from gepass.backends.native.runtime.launches import allocate
from gepass.backends.openvino import engine as openvino
from gepass.backends.openvino import guard
from gepass.backends.openvino.refusals import known_fault
from gepass.backends.openvino.task import OpenVinoTask
from gepass.backends.ort.engine import OrtEngine
from gepass.ir import EngineSpec
from gepass.partition.kernels import make_kernel
from gepass.targets.onnx.traits import untyped

_ORDER_DECIDES_FROM = {
    **dict.fromkeys(("GlobalAveragePool", "ReduceLogSum", "ReduceMean", "ReduceSum"), 1e4),
    **dict.fromkeys(("Attention", "Conv", "ConvTranspose", "Gemm", "MatMul"), 1e9),
    **dict.fromkeys(("InstanceNormalization", "LayerNormalization", "ReduceProd"), 1e308),
}
"""From these magnitudes on, terms cancel or partial results overflow, depending on their order."""
_NO_STAND_IN = {
    *("HammingWindow", "ScatterElements", "ScatterND"),  # They changed in operator set 29.
    "Attention",  # The standard rounds to bfloat16 between its steps.
    "MeanVarianceNormalization",  # The standard adds an epsilon to a variance of 0.
    "TopK",  # The order is open unless `sorted`.
}
"""Where stock has no kernel, its result in another type or operator set shows nothing for these."""


class Subject:
    coverage = None
    """Without a table, all that an engine does not refuse, at planning or at launch, must agree."""
    effort = 1

    def judge(self, node, ours, expected, difference):
        return difference(node, ours, expected)

    def left_to_chance(self, op, magnitude):
        """Whether stock's own result, on such values, depends on the CPU or on addresses."""
        return False


class Host(Subject):
    """The nodes that it does not give to ONNX Runtime."""

    _engine = HostEngine(EngineSpec("host", "host"), 1)
    _ort = OrtEngine(EngineSpec("ort", "ort"), 1)

    def can_try(self, node):
        if node.bodies or node.op in _NO_STAND_IN or not self._engine.supports(node):
            return False
        return bool(numpy_function(node)) or not self._ort.supports(node)

    def compile(self, node):
        bare = numpy_function(node)  # Without ONNX Runtime behind it.
        if bare is None:
            return _fed_by_name(*self._engine.call(node))
        typed = (lambda made: made) if node.tensors[-1].containers else np.asarray
        return _fed_by_name(node.inputs, lambda *values: [typed(bare(*values))])


class Reference(Subject):
    """All of `onnx.reference`, whose known faults show that the survey finds such things."""

    def can_try(self, node):
        return not untyped(node)

    def compile(self, node):
        return _fed_by_name(*reference_call(node))


def _fed_by_name(operands, function):
    def value(tensor, feeds):
        return tensor and (tensor.constant.array() if tensor.is_const else feeds[tensor.name])

    return np.errstate(all="ignore")(lambda feeds: function(*(value(t, feeds) for t in operands)))


class OpenVino(Subject):
    coverage = guard.COVERAGE

    def __init__(self):
        self._engine = openvino.OpenVinoEngine(EngineSpec("intel", "openvino"), 1)
        self._engine.initialise()

    def can_try(self, node):
        return not (untyped(node) or known_fault(node))

    def compile(self, node):
        kernel = make_kernel([node], self._engine.spec, 0)
        task = OpenVinoTask(kernel, self._engine.compile_model)
        return lambda feeds: task.launch([feeds[tensor.name] for tensor in kernel.feeds])


class Native(Subject):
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


class Inference(Subject):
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


SUBJECTS = {kind.__name__.lower(): kind for kind in (Host, Reference, OpenVino, Native, Inference)}
