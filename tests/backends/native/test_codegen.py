"""What is in the emitted code."""

import re

import llvmlite.binding as llvm
import numpy as np
import pytest
from onnx import helper

from gepass.backends.native.codegen import module_text
from gepass.backends.native.cpu import Cpu, host_cpu
from gepass.backends.native.formats import FLOAT32
from gepass.backends.native.runtime.binaries import obtain, optimised
from tests.support.native_kernels import CPUS, NativeKernel, model_of, parse

x86_only = pytest.mark.skipif(not host_cpu().x86, reason="reads x86 assembly")

MATHS = parse("""g (float[N, M] x, float[M] w) => (float[N, M] y) {
    a = Exp(x) b = Log(a) c = Tanh(b) d = Erf(c) e = Sigmoid(d) f = Sqrt(e) p = Pow(f, w)
    y = Softmax(p) }""")
FEEDS = {"x": np.ones((3, 48), np.float32), "w": np.ones(48, np.float32)}


def listing(unit, cpu):
    return cpu.machine().emit_assembly(optimised(module_text(unit, cpu), cpu))


@x86_only
@pytest.mark.parametrize(
    ("cpu", "features", "register"),
    [
        ("skylake-avx512", ("+avx", "+avx512f", "+fma"), "zmm"),
        ("haswell", CPUS["haswell"], "ymm"),
        ("nehalem", (), "xmm"),
    ],
)
def test_loops_are_vector_code_of_the_full_width_and_call_nothing(cpu, features, register):
    nests = NativeKernel(MATHS).nests(FEEDS)
    code = "".join(listing(nest, Cpu(host_cpu().triple, cpu, features)) for nest in nests)
    for operation in ("div", "sqrt", "mul", "add"):
        assert re.search(rf"{operation}ps\s.*%{register}", code)
    once_per_row = ["div"]
    assert re.findall(r"(div|sqrt|mul)s[sd]\s", code) in ([], once_per_row)
    assert not re.search(r"\b(exp|log|tanh|erf|pow|fma|floor)f?\b", code)
    assert max(re.findall(r"%([xyz]mm)", code)) == register


@x86_only
@pytest.mark.parametrize(
    ("cpu", "features"),
    [("skylake-avx512", ("+avx", "+avx512f", "+fma")), ("haswell", CPUS["haswell"])],
)
def test_the_register_tile_stays_in_registers(cpu, features):
    target = Cpu(host_cpu().triple, cpu, features)
    rows, vectors = target.blocking.mr, target.blocking.nr // target.lanes
    code = (
        listing(FLOAT32, target)
        .partition(f"\nmicrokernel_float32_packed_{rows}x{vectors}:")[2]
        .partition("retq")[0]
    )
    [loop] = [block for block in code.partition("retq")[0].split(".LBB") if "vfmadd" in block]
    assert loop.count("vfmadd") == rows * vectors
    assert not re.search(r"%rsp.*mm|mm.*%rsp", loop)


def test_the_code_compiles_for_neon():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    neon = Cpu("aarch64-unknown-linux-gnu", "cortex-a76", ("+neon",))
    assert listing(FLOAT32, neon).count("fmla") >= 24
    assert "isb" in listing("thread_pool", neon)
    assert all(".4s" in listing(nest, neon) for nest in NativeKernel(MATHS).nests(FEEDS))


def test_names_never_reach_the_code_so_equal_kernels_share_a_binary():
    def program(name, weights):
        feeds = {name: np.ones(5, np.float32)}
        nodes = [helper.make_node("Mul", [name, "w"], [name + "y"], name=name)]
        model = model_of(nodes, feeds, [name + "y"], {"w": np.float32(weights)})
        return NativeKernel(model).nests(feeds)[0]

    first, second = program('"}\n@evil', range(5)), program("plain", range(1, 6))
    assert "evil" not in module_text(first, host_cpu())
    assert obtain(first, host_cpu()).address == obtain(second, host_cpu()).address
