"""Compact weights and integer matmuls, against exact arithmetic and against stock."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from gepass.backends.native.codegen import module_text
from gepass.backends.native.cpu import host_cpu, named_cpu
from gepass.backends.native.formats import blocks, int8
from gepass.backends.native.runtime.binaries import optimised
from gepass.backends.native.vectors.builder import Function
from gepass.backends.native.vectors.dots import Dot, best_dot
from tests.support.native_kernels import (
    CPUS,
    NativeKernel,
    assert_same,
    check_against_stock,
    compile_for,
    model_of,
    one_node,
    stock,
)
from tests.support.stock import wrong_in_older_stock

CONTRIB = "com.microsoft"
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def emulate(dot, monkeypatch):
    """Run the code for an instruction that this CPU may lack, on plain IR with its meaning."""
    call_for = Function.call_for

    def plain(self, element, callee, *arguments, lanes=0):
        if not any(name in str(callee) for name in ("vpdpbusd", "sdot")):
            return call_for(self, element, callee, *arguments, lanes=lanes)
        total, first, second = arguments
        first = first.convert("sext" if dot is Dot.SDOT else "zext", "i32")
        products = first * second.convert("sext", "i32")
        return sum((products.shuffle(range(at, 4 * lanes, 4)) for at in range(4)), total)

    monkeypatch.setattr(Function, "call_for", plain)
    for module in (blocks, int8):
        monkeypatch.setattr(module, "best_dot", lambda *_: dot)


@pytest.fixture(params=[*CPUS, "avx512-shaped vnni", "neon-shaped sdot"])
def cpu(request, monkeypatch):
    name, _, dot = request.param.partition(" ")
    compile_for(name, monkeypatch)
    if dot:
        emulate(Dot[dot.upper()], monkeypatch)


def packed(codes, bits):
    each = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % each)])
    return sum(codes[..., at::each] << at * bits for at in range(each)).astype(np.uint8)


def block_matmul(random, bits, block, zeros, rows, level, depth=None, columns=None):
    """The model, its feeds, and the result in float64."""
    depth = depth or int(random.choice([block, 3 * block, 2 * block + 5, 800]))
    columns, count = columns or int(random.choice([1, 17, 64, 150])), -(-depth // block)
    codes = random.integers(0, 1 << bits, (columns, count, block))
    codes[0] = (1 << bits) - 1  # With a row of equal activations, the sums are at their largest.
    scales = random.normal(0, 2.0**-bits, (columns, count)).astype(np.float32)
    points = random.integers(0, 1 << bits, (columns, count)) if zeros else 1 << bits - 1
    given = {None: None, "packed": zeros and packed(points, bits), "float": np.float32(points)}
    x, bias = random.standard_normal((rows, depth), np.float32), random.random(columns, np.float32)
    x[0] = -1
    weights = (codes - np.expand_dims(points, -1)) * scales[..., None].astype(np.float64)
    left = np.pad(x, ((0, 0), (0, -depth % block))).reshape(rows, count, block)
    if level == 4 and zeros != "float":
        largest = np.abs(left).max(-1, keepdims=True)
        left = np.rint(left * (np.float32(127) / largest)) * np.float64(largest / np.float32(127))
    operands = x, packed(codes, bits), scales, given[zeros], None, bias
    attrs = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": level}
    model, feeds = one_node("MatMulNBits", *operands, constant=range(1, 6), domain=CONTRIB, **attrs)
    return model, feeds, np.float32(np.einsum("mbk,nbk->mn", left, weights) + bias)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(("bits", "block", "zeros"), [(4, 32, None), (8, 64, "packed")])
def test_blocks_on_each_cpu(cpu, bits, block, zeros, level):
    random = np.random.default_rng(bits)
    for rows in (1, 4, 11):
        model, feeds, exact = block_matmul(random, bits, block, zeros, rows, level)
        assert_same(NativeKernel(model).run(feeds), {"y0": exact}, **CLOSE)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    ("bits", "block", "zeros"),
    [
        *[(4, block, "packed") for block in (16, 32, 64, 128, 256)],
        *[(8, block, None) for block in (16, 32, 256)],
        (4, 128, None),
        (4, 32, "float"),
        (2, 16, None),
        (2, 64, "packed"),
    ],
)
def test_blocks_of_each_kind(bits, block, zeros, level):
    random = np.random.default_rng(block)
    for rows in (1, 3, 90):
        model, feeds, exact = block_matmul(random, bits, block, zeros, rows, level)
        ours = NativeKernel(model).run(feeds)
        assert_same(ours, {"y0": exact}, **CLOSE)
        assert_same(NativeKernel(model, threads=7).run(feeds), ours, rtol=0, atol=0)
        if bits == 4:
            rounding = 0.4 if host_cpu().arm else 0.2  # Stock rounds more coarsely on Arm.
            assert_same(ours, stock(model, feeds), rtol=0, atol=rounding if level else 1e-3)


def test_a_nan_or_an_infinity_is_not_rounded_away():
    model, feeds, _ = block_matmul(np.random.default_rng(0), 4, 32, None, 4, 4, 64, 16)
    feeds["x0"][1, 3], feeds["x0"][2, 40], feeds["x0"][3] = np.nan, np.inf, 0
    result = NativeKernel(model).run(feeds)["y0"]
    assert np.isfinite(result).any(1).tolist() == [True, False, False, True]


def test_weights_that_are_fed_are_dequantised_at_each_launch():
    model, feeds, exact = block_matmul(np.random.default_rng(0), 4, 32, "packed", 3, 0)
    codes = model.graph.initializer.pop(0)
    model.graph.input.append(helper.make_tensor_value_info("x1", codes.data_type, codes.dims))
    feeds["x1"] = np.frombuffer(codes.raw_data, np.uint8).reshape(codes.dims)
    assert_same(NativeKernel(model).run(feeds), {"y0": exact}, **CLOSE)


@pytest.mark.parametrize("limit", [64, 128])
@pytest.mark.parametrize(("left", "right"), [("u1", "i1"), ("i1", "u1")])
def test_integer_sums_are_exact(cpu, left, right, limit):
    random = np.random.default_rng(limit)
    for rows, depth, columns, zeros in ((1, 7, 3, ()), (9, 1600, 70, (70,)), (5, 64, 16, None)):
        x = random.integers(0, 256, (2, rows, depth)).astype(left)
        weights = random.integers(-limit, min(limit + 1, 128), (depth, columns))
        x[0, 0], weights[:, 0] = np.iinfo(left).max, -limit
        weights = (weights + 128 * (right == "u1")).astype(right)
        points = [
            None if zeros is None else random.integers(0, 256, shape).astype(kind)
            for shape, kind in (((), left), (zeros, right))
        ]
        model, feeds = one_node("MatMulInteger", x, weights, *points, constant=[1, 3])
        a, b = (
            np.int64(each) - (0 if zero is None else zero)
            for each, zero in zip((x, weights), points, strict=True)
        )
        assert_same(NativeKernel(model).run(feeds), {"y0": np.int32(a @ b)})


@pytest.mark.parametrize("values", [(-3, 5), (0.5, 2), (-7, -1), (0, 0)])
@pytest.mark.parametrize("shape", [(), (5,), (3, 4, 70)])
def test_dynamic_quantisation_rounds_as_stock_does(shape, values):
    x = np.float32(np.random.default_rng(0).uniform(*values, shape))
    check_against_stock(*one_node("DynamicQuantizeLinear", np.array(x), outputs=3), rtol=0, atol=0)


def test_the_contrib_forms_of_an_integer_matmul():
    random = np.random.default_rng(0)
    x, bias = random.standard_normal((2, 5, 40), np.float32), random.random(24, np.float32)
    weights, zero = random.integers(0, 256, (40, 24), np.uint8), np.full(24, 120, np.uint8)
    operands = x, weights, bias / 99, zero, bias
    made = one_node("DynamicQuantizeMatMul", *operands, constant=[1, 2, 3, 4], domain=CONTRIB)
    check_against_stock(*made, **CLOSE)
    operands = np.uint8(x * 30 + 128), weights, np.float32([0.1]), bias / 99, zero[:1], zero, bias
    check_against_stock(
        *one_node("MatMulIntegerToFloat", *operands, constant=[1], domain=CONTRIB), **CLOSE
    )


def held_bytes(kernel, feeds):
    return sum(array.nbytes for array in kernel.program(feeds).arrays)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("transposed", [False, True])
def test_halves_stay_halves(cpu, dtype, transposed):
    random = np.random.default_rng(0)
    weights = random.standard_normal((125, 801) if transposed else (801, 125)).astype(dtype)
    nodes = [
        helper.make_node("Cast", ["w"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node("Gemm", ["x", "wide"], ["y"], transB=transposed),
        helper.make_node("Gather", ["wide", "ids"], ["rows"]),
    ]
    for rows in (2, 9):
        feeds = {"x": random.standard_normal((rows, 801), np.float32), "ids": np.array([3, -1])}
        kernel = check_against_stock(
            model_of(nodes, feeds, ["y", "rows"], {"w": weights}), feeds, **CLOSE
        )
        assert held_bytes(kernel, feeds) < 2.05 * weights.nbytes


@pytest.mark.parametrize("name", ["host", "x86-64"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_and_every_tie_between_two_is_converted_exactly(name, dtype, monkeypatch):
    compile_for(name, monkeypatch)
    halves = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        ties = np.float32((np.float64(wide[1:]) + wide[:-1]) / 2)
        near = np.concatenate(
            [wide, ties, *[np.nextafter(ties, to) for to in np.float32([0, np.inf])]]
        )
        for x, to in ((halves, np.float32), (np.append(near, np.float32([65520, 1e30])), dtype)):
            model, feeds = one_node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(to)))
            ours = NativeKernel(model).run(feeds)["y0"]
            np.testing.assert_array_equal(ours.astype(np.float32), x.astype(to).astype(np.float32))


DEQUANTISED = {
    "by tensor": ("int8", (), {}, 1),
    "by column": ("uint8", (128,), {"axis": 1}, 1),
    "8 bits in blocks": ("int8", (5, 128), {"axis": 0, "block_size": 64}, 1),
    "4 bits in blocks": ("int4", (10, 128), {"axis": 0, "block_size": 32}, 0.5),
    "4 bits by column": ("uint4", (128,), {"axis": -1}, 0.5),
    "by row, which no format holds": ("int8", (300,), {"axis": 0}, 4),
}


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("kind", DEQUANTISED)
def test_dequantised_weights_stay_packed(kind, zeros):
    dtype, shape, attrs, bytes_each = DEQUANTISED[kind]
    random, limits = np.random.default_rng(0), ml_dtypes.iinfo(np.dtype(dtype))

    def codes(shape):
        return np.array(random.integers(limits.min, limits.max + 1, shape)).astype(dtype)

    constants = {"w": codes((300, 128)), "s": np.array(random.random(shape) / 99, np.float32)}
    constants |= {"z": codes(shape)} if zeros else {}
    nodes = [
        helper.make_node("DequantizeLinear", list(constants), ["wide"], **attrs),
        helper.make_node("MatMul", ["x", "wide"], ["y"]),
    ]
    feeds = {"x": random.standard_normal((2, 3, 300), np.float32)}
    kernel = check_against_stock(model_of(nodes, feeds, ["y"], constants), feeds, **CLOSE)
    assert held_bytes(kernel, feeds) < (bytes_each + 0.35) * 300 * 128


def test_a_dequantised_table_that_is_looked_up_and_multiplied_by_is_never_widened():
    random = np.random.default_rng(0)
    constants = {"w": random.integers(-128, 128, (256, 128), np.int8), "s": random.random(256, "f")}
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "s"], ["table"], axis=0),
        helper.make_node("Gather", ["table", "ids"], ["x"]),
        helper.make_node("Transpose", ["table"], ["head"]),
        helper.make_node("MatMul", ["x", "head"], ["y"]),
    ]
    feeds = {"ids": np.array([[0, 255, -3]])}
    kernel = check_against_stock(
        model_of(nodes, feeds, ["y"], constants), feeds, rtol=1e-4, atol=0.1
    )
    assert held_bytes(kernel, feeds) < 2.2 * constants["w"].nbytes


@wrong_in_older_stock("looks up no such blocks")
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(("width", "block"), [(64, 32), (48, 16), (40, 32)])
@pytest.mark.parametrize(("dtype", "bits"), [("uint8", 4), ("uint8", 8), ("int4", 4), ("uint4", 4)])
def test_rows_of_blocks_are_looked_up(dtype, bits, width, block, zeros):
    random, count = np.random.default_rng(0), -(-width // block)

    def codes(length):
        numbers = random.integers(0, 1 << bits, (20, length))
        return packed(numbers, bits) if dtype == "uint8" else numbers.astype(dtype)

    operands = codes(width), np.array([[0, 19], [-1, 7]]), random.random((20, count), np.float32)
    attrs = {"bits": bits, "block_size": block, "domain": CONTRIB, "constant": [0, 2, 3]}
    check_against_stock(
        *one_node("GatherBlockQuantized", *operands, *[codes(count)] * zeros, **attrs)
    )


@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("x86-64-v3", "vpmaddubsw"),
        ("x86-64-v4", "vpmaddubsw"),
        ("alderlake", "vpdpbusd"),
        ("znver4", "vpdpbusd"),
        ("neoverse-n1", "sdot"),
    ],
)
def test_each_cpu_gets_its_instruction(name, instruction):
    cpu = named_cpu(name)
    forms = [int8.Int8.best(cpu, 64), blocks.IntegerBlocks(4, 32, 8.0, best_dot(cpu, 127 * 15))]
    for form in forms:
        assert instruction in cpu.machine().emit_assembly(optimised(module_text(form, cpu), cpu))
    for form in (
        int8.Int8.best(cpu, 128),
        blocks.IntegerBlocks(8, 32, None, best_dot(cpu, 127 * 255)),
    ):
        text = cpu.machine().emit_assembly(optimised(module_text(form, cpu), cpu))
        assert "vpmaddubsw" not in text  # Its sums would saturate.
