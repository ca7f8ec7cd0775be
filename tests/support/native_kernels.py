"""A whole model as one native kernel, without the planner or the runtime in between."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from gepass.engines.native.codegen.cpu import Cpu, host_cpu
from gepass.engines.native.engine import NativeEngine
from gepass.engines.native.runtime import binaries
from gepass.engines.native.runtime.launches import NativeLaunch
from gepass.engines.native.trace.tracer import Tracer
from gepass.ir import EngineSpec
from gepass.planner.partition.kernels import make_kernel
from gepass.targets.onnx.reader import read_onnx

GUARD = 256


def parse(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}')


def model_of(nodes, feeds, outputs, constants=None, *, opset=21, dynamic=True):
    def declared(name, array):
        dims = [None] * array.ndim if dynamic else array.shape
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), dims
        )

    graph = helper.make_graph(
        nodes,
        "g",
        [declared(name, array) for name, array in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def one_node(op, *arrays, outputs=1, opset=21, **attrs):
    """A model and its feeds. None stands for an absent input."""
    names = ["" if array is None else f"x{i}" for i, array in enumerate(arrays)]
    feeds = {name: array for name, array in zip(names, arrays, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op, names, results, name="n", **attrs)
    return model_of([node], feeds, results, opset=opset), feeds


def stock(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


class NativeKernel:
    def __init__(self, model, bins="any"):
        self.engine = NativeEngine(EngineSpec("native", "native", bins=bins), threads=1)
        graph = read_onnx(model)
        for node in graph.nodes:
            answer = self.engine.supports(node)
            assert answer, f"{node}: {answer.reason}"
        self.kernel = make_kernel(graph.nodes, self.engine.spec, 0)
        self._tracer = Tracer(self.kernel, exact=bins == "exact")

    def specialise(self, feeds):
        return self._tracer([feeds[tensor.name] for tensor in self.kernel.feeds])

    def program(self, feeds):
        return self.specialise(feeds).schedule.program

    def run(self, feeds):
        """Unit by unit from the last, into buffers with a guard on either side."""
        arrays = [np.require(feeds[tensor.name], None, "C") for tensor in self.kernel.feeds]
        launch = NativeLaunch(self._tracer(arrays), 1)
        _, shapes, scratch = launch.binding()
        blocks, outputs = [np.full(scratch + 2 * GUARD, 0xA5, np.uint8)], {}
        for tensor, shape in zip(self.kernel.outputs, shapes, strict=True):
            size = int(np.prod(shape)) * np.dtype(tensor.dtype).itemsize
            blocks.append(np.full(size + 2 * GUARD, 0xA5, np.uint8))
            outputs[tensor.name] = blocks[-1][GUARD:-GUARD].view(tensor.dtype).reshape(shape)
        for unit in reversed(range(launch.extent)):
            launch.compute(arrays, list(outputs.values()), blocks[0][GUARD:], unit, unit + 1)
        for block in blocks:
            assert (block[:GUARD] == 0xA5).all() and (block[-GUARD:] == 0xA5).all()
        return outputs


def assert_same(actual, expected, rtol=1e-5, atol=1e-6):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (value.dtype, value.shape), name
        if value.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], value, rtol, atol, err_msg=name)
        else:
            assert actual[name].tobytes() == value.tobytes(), (name, actual[name], value)


def check_against_stock(model, feeds, **tolerances):
    kernel = NativeKernel(model)
    assert_same(kernel.run(feeds), stock(model, feeds), **tolerances)
    return kernel


CPUS = {
    "host": None,
    "haswell": ("+avx", "+avx2", "+fma"),
    "sandybridge": ("+avx",),
    "x86-64": (),
}


def compile_for(cpu, monkeypatch):
    """Have kernels compiled for an older CPU, if this one can run that code."""
    host = host_cpu()
    if cpu == "host":
        return host
    if not host.x86 or not set(CPUS[cpu]) <= set(host.features):
        pytest.skip(f"this CPU cannot run code for {cpu}")
    target = Cpu(host.triple, cpu, CPUS[cpu])
    monkeypatch.setattr(binaries, "host_cpu", lambda: target)
    return target
