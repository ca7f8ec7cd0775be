"""Whole kernels: their values, how many nests they take, and how few programs."""

import numpy as np
import pytest
from onnx import helper

from tests.support.native_kernels import (
    CPUS,
    NativeKernel,
    assert_same,
    check_against_stock,
    compile_for,
    model_of,
    parse,
    stock,
)
from tests.support.random_kernels import random_kernel, resized_feeds

# Each with the loop nests that it should take.
KERNELS = {
    "chain": (
        "g (float[N] x, float[N] w) => (float[N] y, float[N] t) { t = Tanh(x) y = Mul(t, w) }",
        2,
    ),
    "row and column": (
        """g (float[N, N] x, float[N] row, float[N, 1] column) => (float[N, N] y)
        { s = Add(x, row) y = Mul(s, column) }""",
        1,
    ),
    "outer product": (
        """g (float[N] x) => (bool[N, N] y) <int64[1] one = {1}>
        { u = Unsqueeze(x, one) y = Less(u, x) }""",
        1,
    ),
    "masked softmax": (
        """g (float[2, 3, N, N] x, float[2, 1, 1, N] mask) => (float[2, 3, N, N] y)
        { s = Add(x, mask) y = Softmax(s) }""",
        1,
    ),
    "norm over time": (
        """g (float[1, 5, N] x, float[1, 5, 1] gain) => (float[1, 5, N] y, float[1, 5, 1] m)
        <int64[1] last = {2}> {
          m = ReduceMean(x, last) c = Sub(x, m) q = Mul(c, c) v = ReduceSum(q, last)
          e = Exp(v) n = Div(c, e) y = Mul(n, gain) }""",
        2,
    ),
    "group norm": (
        """g (float[2, 6, N] x, float[6, 1] gain) => (float[2, 6, N] y)
        <int64[3] groups = {2, 3, -1}, int64[3] back = {2, 6, -1}, float[3] one = {1, 1, 1}> {
          r = Reshape(x, groups) n = InstanceNormalization<epsilon = 0.1>(r, one, one)
          b = Reshape(n, back) y = Mul(b, gain) }""",
        1,
    ),
    "split heads": (
        """g (float[2, N, 24] x, float[24] bias) => (float[2, 3, 8, N] y)
        <int64[4] heads = {0, 0, 3, 8}>
        { s = Add(x, bias) r = Reshape(s, heads) y = Transpose<perm = [0, 2, 3, 1]>(r) }""",
        1,
    ),
    "merge heads": (
        """g (float[2, 3, N, 8] x, float[24] bias) => (float[2, N, 24] y)
        <int64[3] flat = {0, 0, 24}>
        { t = Transpose<perm = [0, 2, 1, 3]>(x) r = Reshape(t, flat) y = Add(r, bias) }""",
        1,
    ),
    "rotary embedding": (
        """g (float[3, N, 8] x, float[N, 8] c, float[N, 8] s) => (float[3, N, 8] y) {
          a, b = Split<axis = -1, num_outputs = 2>(x) n = Neg(b) r = Concat<axis = -1>(n, a)
          p = Mul(x, c) q = Mul(r, s) y = Add(p, q) }""",
        2,
    ),
    "strangers": (
        "g (float[N] x, float[7] w) => (float[N] y, float[7] z) { y = Neg(x) z = Abs(w) }",
        2,
    ),
}


def feeds_of(model, length):
    numbers = np.random.default_rng(length)
    return {
        value.name: numbers.standard_normal(
            [dim.dim_value or length for dim in value.type.tensor_type.shape.dim], np.float32
        )
        for value in model.graph.input
    }


@pytest.mark.parametrize("name", KERNELS)
def test_one_set_of_nests_serves_every_length(name):
    text, nests = KERNELS[name]
    model = parse(text)
    kernel = NativeKernel(model)
    [code] = {tuple(kernel.nests(feeds_of(model, length))) for length in range(2, 41)}
    assert len(code) == nests
    assert len({kernel.program(feeds_of(model, length)) for length in range(2, 41)}) == 1
    for length in (1, 2, 16, 33, 300 if "N, N" in text else 9001):
        feeds = feeds_of(model, length)
        assert_same(kernel.run(feeds), stock(model, feeds), rtol=1e-4, atol=1e-4)


def check_random_kernel(seed, bins="any"):
    model, feeds = random_kernel(seed)
    kernel = NativeKernel(model, bins, threads=1 + seed % 3)
    assert_same(kernel.run(feeds), stock(model, feeds), rtol=1e-4, atol=1e-4)
    # The same kernel again, with one size changed: its guards must know when to trace anew.
    other = resized_feeds(feeds, seed)
    try:
        expected = stock(model, other)
    except Exception:  # Its classes of error have no common base.
        return
    assert_same(kernel.run(other), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(24))
def test_random_kernels(seed):
    check_random_kernel(seed, "any" if seed % 4 else "exact")


@pytest.mark.parametrize("cpu", list(CPUS)[1:])
def test_random_kernels_on_older_cpus(cpu, monkeypatch):
    compile_for(cpu, monkeypatch)
    for seed in range(100, 104):
        check_random_kernel(seed)


@pytest.mark.conformance
@pytest.mark.parametrize("cpu", CPUS)
def test_many_random_kernels(cpu, monkeypatch):
    compile_for(cpu, monkeypatch)
    first = 1000 * (1 + list(CPUS).index(cpu))
    for seed in range(first, first + 120):
        check_random_kernel(seed, "any" if seed % 4 else "exact")


def costs(kernel, feeds, op):
    return [
        sum(x.op == op for each in nest.sweeps for x in each.steps) for nest in kernel.nests(feeds)
    ]


def test_a_costly_operand_is_computed_once_if_the_real_sizes_repeat_it():
    model = parse("g (float[M] x, float[N, M] z) => (float[N, M] y) { a = Sin(x) y = Mul(a, z) }")
    for rows, nests in ((1, [1]), (50, [1, 0])):
        feeds = {"x": np.ones(20, np.float32), "z": np.ones((rows, 20), np.float32)}
        assert costs(check_against_stock(model, feeds), feeds, "sin") == nests


def test_sweeps_of_one_row_share_what_is_costly():
    model = parse(
        "g (float[N, M] x) => (float[N, M] y) { a = Sin(x) b = Softmax(a) y = Softmax(b) }"
    )
    feeds = feeds_of(model, 70)
    kernel = check_against_stock(model, feeds)
    assert (costs(kernel, feeds, "sin"), costs(kernel, feeds, "exp_ftz")) == ([1], [2])


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis = 0>(x)",
        "y = Softmax(x)",
        "m = ReduceMax(x, ends) y = Sub(x, m)",
        "t = Transpose<perm = [0, 2, 1]>(x) y = Tanh(t)",
        "t = Transpose<perm = [0, 2, 1]>(x) y = Softmax(t)",
    ],
)
def test_reductions_down_columns_or_along_short_rows_and_transpositions(body, cpu, monkeypatch):
    compile_for(cpu, monkeypatch)
    model = parse(
        f"g (float[A, B, C] x) => (float[?, ?, ?] y) <int64[2] ends = {{0, 1}}> {{ {body} }}"
    )
    kernel = NativeKernel(model, threads=2)
    for shape in [(3, 17, 150), (2, 300, 35), (1, 2, 5), (19, 1, 64), (3, 700, 5)]:
        feeds = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        assert_same(kernel.run(feeds), stock(model, feeds))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("dtype", ["float", "double"])
@pytest.mark.parametrize(
    "body",
    [
        "a = Mul(x, w) b = Softmax(a) y = Softmax(b)",
        "y = LayerNormalization(x, w, w)",
        "p = Less(x, w) k = Where(p, x, w) m = ReduceMax(k, last) y = Where(p, m, k)",
        "i = Cast<to = 7>(x) m = ReduceSum(i, last) d = Sub(i, m) y = CastLike(d, x)",
        "s = Softmax(x) y = Concat<axis = 1>(s, x)",
    ],
)
def test_what_short_rows_keep_between_sweeps(body, dtype, cpu, monkeypatch):
    compile_for(cpu, monkeypatch)
    model = parse(
        f"""g ({dtype}[N, C] x, {dtype}[C] w) => ({dtype}[?, ?] y) <int64[1] last = {{1}}>
        {{ {body} }}"""
    )
    kernel, numbers = NativeKernel(model, threads=2), np.random.default_rng(0)
    for rows, length in [(1024, 12), (1107, 3), (9001, 10)]:
        x, w = (numbers.normal(0, 3, shape).astype(dtype[0]) for shape in [(rows, length), length])
        feeds = {"x": x, "w": w}
        assert_same(kernel.run(feeds), stock(model, feeds), atol=1e-5)


def test_short_rows_are_gathered_once():
    model = parse("g (float[N, C] x) => (float[N, C] y) { y = Softmax(x) }")
    feeds = {"x": np.random.default_rng(0).standard_normal((2000, 10), np.float32)}
    [nest] = check_against_stock(model, feeds).nests(feeds)
    steps = [step for sweep in nest.sweeps for step in sweep.steps]
    assert [step.op for step in steps if step.stride == "any"] == ["load", "store"]
    assert [step.op for step in steps].count("exp_ftz") == 1


def repeated(count, *steps):
    """`steps` many times. `$` is the last round's result, and `_` begins a name of this one."""
    nodes = []
    for turn in range(count):
        for op, inputs, output in steps:
            names = [f"t{turn}" if name == "$" else name for name in inputs.split()]
            names = [f"{name}{turn}" if name[0] == "_" else name for name in names]
            result = f"t{turn + 1}" if output == "$" else f"{output}{turn}"
            nodes.append(helper.make_node(op, names, [result]))
    return nodes, [f"t{count}"]


def steps_of(nests):
    return sum(len(sweep.steps) for nest in nests for sweep in nest.sweeps)


def test_a_chain_deeper_than_the_recursion_limit_repeats_one_nest():
    feeds = {"t0": np.arange(50, dtype=np.int32)}
    nodes, outputs = repeated(3000, ("Add", "$ t0", "$"))
    kernel = NativeKernel(model_of(nodes, feeds, outputs))
    assert (kernel.run(feeds)["t3000"] == feeds["t0"] * 3001).all()
    assert steps_of(kernel.nests(feeds)) < 250


def test_stacked_reductions_are_not_recomputed_without_end():
    feeds = {"t0": np.sin(np.arange(120, dtype=np.float32)).reshape(3, 40)}
    nodes, outputs = repeated(6, ("Softmax", "$", "_s"), ("Add", "_s $", "$"))
    check_against_stock(model_of(nodes, feeds, outputs), feeds)
    nodes, outputs = repeated(200, ("Softmax", "$", "_s"), ("Add", "_s $", "$"))
    nests = NativeKernel(model_of(nodes, feeds, outputs)).nests(feeds)
    assert steps_of(nests) < 40 * len(nodes)


def test_stencils_do_not_multiply():
    feeds = {"t0": np.arange(1 << 16, dtype=np.int64)}
    constants = {name: np.int64([n]) for name, n in {"a": 0, "b": 1, "c": 2, "z": 1 << 20}.items()}
    halves = [("Slice", "$ a z a c", "_e"), ("Slice", "$ b z a c", "_o"), ("Add", "_e _o", "$")]
    nodes, outputs = repeated(16, *halves)
    kernel = check_against_stock(model_of(nodes, feeds, outputs, constants), feeds)
    assert steps_of(kernel.nests(feeds)) < 40 * len(nodes)
