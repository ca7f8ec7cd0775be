"""What is in the emitted code."""

import re

import numpy as np
import pytest
from onnx import helper

from gepass.engines.native.codegen import module_text
from gepass.engines.native.codegen.cpu import Cpu, host_cpu
from gepass.engines.native.runtime.binaries import obtain, optimised
from tests.support.native_kernels import CPUS, NativeKernel, model_of, parse

x86_only = pytest.mark.skipif(not host_cpu().x86, reason="reads x86 assembly")

MATHS = parse("""g (float[N, M] x, float[M] w) => (float[N, M] y) {
    a = Exp(x) b = Log(a) c = Tanh(b) d = Erf(c) e = Sigmoid(d) f = Sqrt(e) p = Pow(f, w)
    y = Softmax(p) }""")
FEEDS = {"x": np.ones((3, 48), np.float32), "w": np.ones(48, np.float32)}


def listing(model, target, bins="any"):
    text = module_text(NativeKernel(model, bins).program(FEEDS), target)
    return target.machine().emit_assembly(optimised(text, target))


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
    code = listing(MATHS, Cpu(host_cpu().triple, cpu, features))
    for operation in ("div", "sqrt", "mul", "add"):
        assert re.search(rf"{operation}ps\s.*%{register}", code)
    once_per_row = ["div"]
    assert re.findall(r"(div|sqrt|mul)s[sd]\s", code) in ([], once_per_row)
    assert not re.search(r"\b(exp|log|tanh|erf|pow|fma|floor)f?\b", code)
    assert max(re.findall(r"%([xyz]mm)", code)) == register


@x86_only
def test_exact_bins_put_the_sizes_into_the_code():
    model = parse("g (float[N, M] x, float[M] w) => (float[N, M] y) { y = Add(x, w) }")
    general, exact = (listing(model, host_cpu(), bins) for bins in ("any", "exact"))
    assert re.search(r"divq?\s", general)
    assert not re.search(r"divq?\s", exact)


def test_names_never_reach_the_code_so_equal_kernels_share_a_binary():
    def program(name, weights):
        feeds = {name: np.ones(5, np.float32)}
        nodes = [helper.make_node("Mul", [name, "w"], [name + "y"], name=name)]
        model = model_of(nodes, feeds, [name + "y"], {"w": np.float32(weights)})
        return NativeKernel(model).program(feeds)

    first, second = program('"}\n@evil', range(5)), program("plain", range(1, 6))
    assert "evil" not in module_text(first, host_cpu())
    assert obtain(first) is obtain(second)
