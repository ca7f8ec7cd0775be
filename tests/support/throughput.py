"""How many operations a model's products take, and how many the cores can do in a second."""

import ctypes
import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import onnxruntime

from gepass.backends.native.cpu import host_cpu
from gepass.backends.native.runtime.binaries import object_code
from gepass.backends.native.vectors.builder import Function
from gepass.targets import read_graph

CHAINS, TURNS = 12, 20_000_000
STREAMS, STREAM = 8, (1 << 23) + 1040


@cache
def peak_flops(threads):
    """Independent multiply-adds in registers, on every thread at once."""
    cpu = host_cpu()
    function = Function(cpu)
    (memory,) = function.arguments("ptr")
    places = [memory.offset("float", chain * cpu.lanes) for chain in range(CHAINS)]
    sums = [function.variable(place.load("float", cpu.lanes)) for place in places]
    with function.span(0, function.constant(TURNS)):
        for total in sums:
            total.set(total.get().fma(0.5, 1))
    for place, total in zip(places, sums, strict=True):
        place.store(total.get())
    blocks = [np.zeros(256, np.float32) for _ in range(threads)]
    return threads * TURNS * CHAINS * cpu.lanes * 2 / _least_seconds(function, blocks)


@cache
def peak_bandwidth(threads):
    """The bytes a second that the threads read together, from arrays larger than any cache.

    Each reads several streams at once, since one alone leaves the memory waiting.
    """
    cpu = host_cpu()
    function = Function(cpu)
    (memory,) = function.arguments("ptr")
    starts = [memory.offset("float", stream * STREAM) for stream in range(STREAMS)]
    sums = [function.variable(start.load("float", cpu.lanes)) for start in starts]
    with function.span(0, function.constant(STREAM), cpu.lanes) as at:
        for start, total in zip(starts, sums, strict=True):
            total.set(total.get() + start.offset("float", at).load("float", cpu.lanes))
    for start, total in zip(starts, sums, strict=True):
        start.store(total.get())
    blocks = [np.ones(STREAMS * STREAM, np.float32) for _ in range(threads)]
    return threads * blocks[0].nbytes / _least_seconds(function, blocks)


def _least_seconds(function, blocks):
    """For one call on each block, each on a thread of its own."""
    code = object_code(function.text("work"), host_cpu())
    engine = llvm.create_lljit_compiler()
    library = (
        llvm.JITLibraryBuilder().add_object_img(code).export_symbol("work").link(engine, "peak")
    )
    work, seconds = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["work"]), []
    with ThreadPoolExecutor(len(blocks)) as pool:
        for _ in range(7):
            start = time.perf_counter()
            list(pool.map(work, [block.ctypes.data for block in blocks]))
            seconds.append(time.perf_counter() - start)
    return min(seconds)


def streamed_bytes(path):
    """Of the weights that a run reads whole. Of a table that is only gathered, it reads a row."""
    nodes = [node for node in read_graph(path).compute_nodes() if "Gather" not in node.op]
    return sum(t.bytes for t in {t for node in nodes for t in node.inputs if t and t.is_const})


def product_flops(path, feeds, folder):
    """Of float MatMul, Gemm and convolutions, from the shapes in ONNX Runtime's own profile."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(path), options)
    session.run(None, feeds)
    total = 0
    for event in json.loads(Path(session.end_profiling()).read_text("utf-8")):
        said = event.get("args", {})
        if said.get("op_name") in ("MatMul", "Gemm", "Conv", "ConvTranspose"):
            x, weights = (next(iter(each.values())) for each in said["input_type_shape"][:2])
            [y] = said["output_type_shape"][0].values()
            total += (
                2
                * {
                    "MatMul": math.prod(y) * x[-1],
                    "Gemm": math.prod(x) * y[-1],
                    "Conv": math.prod(y) * math.prod(weights[1:]),
                    "ConvTranspose": math.prod(x) * math.prod(weights[1:]),
                }[said["op_name"]]
            )
    return total
