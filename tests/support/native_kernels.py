"""A whole model as one native kernel, without the planner or the runtime in between."""

import ctypes
import mmap
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from gepass.backends.native import compiler
from gepass.backends.native.cpu import Cpu, host_cpu, named_cpu
from gepass.backends.native.engine import NativeEngine
from gepass.backends.native.schedule.nests import Nest
from gepass.backends.native.vectors.builder import Register
from gepass.ir import EngineSpec
from gepass.partition.kernels import make_kernel
from gepass.targets.onnx.reader import read_onnx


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
    domains = {"": opset} | {node.domain: 1 for node in nodes if node.domain}
    imports = [helper.make_opsetid(*each) for each in domains.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def one_node(op, *arrays, outputs=1, opset=21, constant=(), **attrs):
    """A model and its feeds. None stands for an absent input, and `constant` has positions."""
    names = ["" if array is None else f"x{i}" for i, array in enumerate(arrays)]
    feeds = {name: array for name, array in zip(names, arrays, strict=True) if name}
    constants = {name: feeds.pop(name) for name in map("x{}".format, constant) if name in feeds}
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    node = helper.make_node(op, names, results, name="n", **attrs)
    return model_of([node], feeds, filter(None, results), constants, opset=opset), feeds


def stock(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def against_a_wall(array, side):
    """A copy that starts (side 0) or ends (side 1) at a page which no code may touch."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for wall in (0, size + mmap.PAGESIZE):
        address = ctypes.c_void_p(block.ctypes.data + wall)
        page = ctypes.c_size_t(mmap.PAGESIZE)
        if hasattr(ctypes, "windll"):
            assert ctypes.windll.kernel32.VirtualProtect(address, page, 1, (ctypes.c_ulong * 1)())
        else:
            assert ctypes.CDLL(None).mprotect(address, page, 0) == 0
    start = mmap.PAGESIZE + side * (size - array.nbytes)
    copy = block[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def garbage(shape, dtype):
    """As floats, NaN: whatever reads it before writing it shows in the result."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.full(size, 0xFF, np.uint8).view(dtype).reshape(shape)


class NativeKernel:
    def __init__(self, model, bins="any", threads=1):
        engine = NativeEngine(EngineSpec("native", "native", bins=bins), threads)
        graph = read_onnx(model)
        for node in graph.nodes:
            answer = engine.supports(node)
            assert answer, f"{node}: {answer.reason}"
        self.kernel = make_kernel(graph.nodes, engine.spec, 0)
        self._compiler = compiler.Compiler(self.kernel, threads, exact=bins == "exact")

    def _arrays(self, feeds):
        return [np.require(feeds[tensor.name], None, "C") for tensor in self.kernel.feeds]

    def program(self, feeds):
        return self._compiler.bind(self._arrays(feeds))[0]

    def nests(self, feeds):
        return [code for code in self.program(feeds).code if isinstance(code, Nest)]

    def tasks(self, feeds):
        """The routine of each task, stage by stage."""
        stages = self.program(feeds).schedule.stages
        return [[task.routine.name for task in stage.tasks] for stage in stages]

    def run(self, feeds):
        """Twice, with a guard page before every buffer, and then with one after."""
        program, (launch, shapes, workspace, *_) = self._compiler.bind(self._arrays(feeds))
        constants, results = program.arrays, []
        for side in (0, 1):
            walled = partial(against_a_wall, side=side)
            pairs = zip(shapes, self.kernel.outputs, strict=True)
            outputs = [walled(garbage(shape, tensor.dtype)) for shape, tensor in pairs]
            program.load([*map(walled, constants)])
            try:
                launch(
                    [*map(walled, self._arrays(feeds))], outputs, walled(garbage(workspace, "u1"))
                )
            finally:
                program.load(constants)
            results.append({t.name: x for t, x in zip(self.kernel.outputs, outputs, strict=True)})
        assert_same(*results, rtol=0, atol=0)
        return results[0]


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
    "neon-shaped": ("+avx", "+avx2", "+fma"),
    "avx512-shaped": ("+avx", "+avx2", "+fma"),
}


class NeonShaped(Cpu):
    """NEON's tile and fused multiply-add, in code that x86 can run."""

    lanes = 4


class Avx512Shaped(Cpu):
    """AVX-512's lanes and tile, which LLVM splits into halves."""

    lanes = 16


def compile_for(cpu, monkeypatch):
    """Have kernels compiled for an older CPU, if this one can run that code."""
    host = host_cpu()
    if cpu == "host":
        return host
    if not host.x86 or not set(CPUS[cpu]) <= set(host.features):
        pytest.skip(f"this CPU cannot run code for {cpu}")
    target = Cpu(host.triple, cpu, CPUS[cpu])
    if cpu == "neon-shaped":
        target = NeonShaped(host.triple, "broadwell", CPUS[cpu], named_cpu("cortex-a76").blocking)
    if cpu == "avx512-shaped":
        target = Avx512Shaped(host.triple, "skylake", CPUS[cpu])
        monkeypatch.setattr(Register, "pinned", lambda self: self)  # No register is that wide.
    monkeypatch.setattr(compiler, "host_cpu", lambda: target)
    return target
