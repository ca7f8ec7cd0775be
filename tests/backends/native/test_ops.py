"""Each op against stock ONNX Runtime, on the values and shapes where runtimes differ."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from gepass.backends.native.cpu import host_cpu
from gepass.backends.native.engine import NativeEngine
from gepass.backends.native.trace.ops import OPS
from gepass.ir import EngineSpec
from gepass.support.diagnostics import LaunchError
from gepass.targets.onnx.reader import read_onnx
from tests.support.native_kernels import (
    NativeKernel,
    check_against_stock,
    model_of,
    one_node,
    parse,
    stock,
)
from tests.support.stock import wrong_in_older_stock

NAN, INF = np.nan, np.inf
FLOATS = [NAN, INF, -INF, 0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 7, -20, 1e-30, 3e9, -1e19]
LAST = np.int64([-1])


def specials(dtype):
    if dtype == "bool":
        return np.array([True, False, True])
    if "float" in dtype:
        return np.array(FLOATS, dtype)
    info = np.iinfo(dtype)
    return np.array([info.min, info.max, 0, 1, -1, 2, -7, 100, info.max // 3], dtype)


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def ramp(*shape, dtype="float32"):
    return np.sin(np.arange(np.prod(shape))).reshape(shape).astype(dtype)


def check_all(ops, *arrays, opset=21, **tolerances):
    """One kernel with an output for each op, of those that stock ONNX Runtime has for the type."""
    feeds = {f"x{i}": array for i, array in enumerate(arrays)}
    nodes = []
    for entry in ops:
        op, attrs = (entry, {}) if isinstance(entry, str) else entry
        node = helper.make_node(op, list(feeds), [f"{op}{len(nodes)}"], **attrs)
        if arrays[0].dtype.name in OPS["", op].dtypes:
            try:
                stock(model_of([node], feeds, node.output, opset=opset), feeds)
            except (ort_errors.NotImplemented, ort_errors.InvalidGraph):
                continue
            nodes.append(node)
    assert nodes
    outputs = [node.output[0] for node in nodes]
    check_against_stock(model_of(nodes, feeds, outputs, opset=opset), feeds, **tolerances)


NAN_BOUND = pytest.mark.skipif(
    not host_cpu().x86, reason="on Arm, stock's vector loop keeps a NaN bound and its tail does not"
)
UNARY = """Abs Neg Not BitwiseNot Floor Ceil Round Sqrt Reciprocal Sign IsNaN IsInf Identity Clip
    Exp Log Tanh Erf Sigmoid Relu LeakyRelu ThresholdedRelu Elu Selu Celu HardSigmoid HardSwish
    Softplus Softsign Mish Gelu Shrink Swish"""
BINARY = """Add Sub Mul Less LessOrEqual Greater GreaterOrEqual Equal And Or Xor BitwiseAnd
    BitwiseOr BitwiseXor Max Min Sum Mean PRelu"""
TYPES = ["float32", "float64", "int32", "int64", "bool"]
WITH_NAN = [
    pytest.param("float32", marks=wrong_in_older_stock("loses NaN in Erf and PRelu", (1, 30))),
    *TYPES[1:],
]


@pytest.mark.parametrize("dtype", WITH_NAN)
def test_unary_ops(dtype):
    variants = [("Gelu", {"approximate": "tanh"}), ("IsInf", {"detect_negative": 0})]
    variants += [("LeakyRelu", {"alpha": -2.0}), ("Celu", {"alpha": 3.0})]
    check_all([*UNARY.split(), *variants], specials(dtype), opset=24)


@pytest.mark.parametrize("dtype", WITH_NAN)
def test_binary_ops(dtype):
    x, y = np.meshgrid(specials(dtype), specials(dtype))
    check_all(BINARY.split(), x, y)


@pytest.mark.parametrize("dtype", TYPES)
def test_casts(dtype):
    targets = [helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in TYPES]
    feeds = specials(dtype)
    if dtype == "float64" and not host_cpu().x86:
        # Out of int32's range, stock's vector loop wraps there, and its scalar tail saturates.
        feeds = feeds[~(np.abs(feeds) >= 2**31)]
    check_all([("Cast", {"to": to}) for to in targets], feeds, rtol=0, atol=0)


@pytest.mark.parametrize(
    "dtype", [*TYPES[:3], pytest.param("int64", marks=wrong_in_older_stock("rounds in fmod"))]
)
def test_division(dtype):
    x = y = specials(dtype)
    ops = ["Div", ("Mod", {"fmod": 1})]
    if "int" in dtype:
        x, y, ops = x[1:], y[y != 0], [*ops, "Mod"]
    check_all(ops, x[:, None], y, rtol=0, atol=0)


def test_arithmetic_rounds_exactly_as_stock():
    model = parse(
        "g (float[N] a, float[N] b) => (float[N] y) { p = Mul(a, b) s = Add(p, a) y = Div(s, b) }"
    )
    check_against_stock(model, {"a": ramp(999), "b": ramp(999) * 3 + 0.1}, rtol=0, atol=0)


@wrong_in_older_stock("kills the process", (1, 30))
@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("length", [0, 1, 40_001])
def test_an_integer_divided_by_zero_is_an_error(op, dtype, length):
    divisor = ones(max(length, 1), dtype=dtype)
    divisor[-1] = 0
    model, feeds = one_node(op, ones(length, dtype=dtype), divisor)
    with pytest.raises(Exception, match="by zero"):
        stock(model, feeds)
    with pytest.raises(LaunchError, match=rf'node "n" \({op}\): integer \w+ by zero'):
        NativeKernel(model).run(feeds)


def test_a_zero_divisor_counts_even_where_the_quotient_is_not_used():
    model = parse("""g (int32[N] a) => (int32[?] y) <int64[1] zero = {0}, int64[1] one = {1}>
        { q = Div(a, a) y = Slice(q, zero, one) }""")
    with pytest.raises(LaunchError, match="division by zero"):
        NativeKernel(model).run({"a": np.int32([5, 0])})


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_least_integer_divided_by_minus_one(dtype):
    least, minus_one = specials(dtype)[:1], -ones(1, dtype=dtype)
    model, feeds = one_node("Mod", least, minus_one)
    assert NativeKernel(model).run(feeds)["y0"].tolist() == [0]
    model, feeds = one_node("Div", least, minus_one)  # Stock ONNX Runtime dies of SIGFPE.
    with pytest.raises(LaunchError, match="integer division overflows"):
        NativeKernel(model).run(feeds)


REDUCTIONS = [op for _, op in OPS if op.startswith("Reduce")]


WRAPS = wrong_in_older_stock("lets an integer sum wrap", (1, 30))


@pytest.mark.parametrize("dtype", [*TYPES[:2], *(pytest.param(t, marks=WRAPS) for t in TYPES[2:4])])
@pytest.mark.parametrize(
    "axis", [1, pytest.param(-1, marks=wrong_in_older_stock("ignores it on an empty tensor"))]
)
def test_reductions(dtype, axis):
    rows = [[NAN, 1, 2], [-INF] * 3, [INF, 1, 2], [INF, -INF, 0], [-7, 1, 3]]
    if "int" in dtype:
        rows = [[np.iinfo(dtype).max] * 3, [np.iinfo(dtype).min, -5, -2], [-7, 1, 1]]
    ops = REDUCTIONS if dtype != "float64" else ["ReduceSum", "ReduceMean", "ReduceMax"]
    check_all(ops, np.array(rows, dtype), LAST)
    check_all(ops, ones(2, 0, dtype=dtype), np.int64([axis]))


@pytest.mark.parametrize(
    ("shape", "axes", "attrs"),
    [
        ((3, 5, 37), [1, 2], {"keepdims": 0}),
        ((3, 5, 37), [0, -1], {}),
        ((3, 5), [], {}),
        ((3, 5), [], {"noop_with_empty_axes": 1}),
        ((), [], {}),
    ],
)
def test_reductions_over_other_axes(shape, axes, attrs):
    check_all(
        [(op, attrs) for op in REDUCTIONS],
        np.asarray(ramp(*shape) + 1.1),
        np.int64(axes),
        rtol=1e-4,
    )


def test_a_maximum_keeps_a_nan_only_from_the_first_place():
    rows = np.where(np.eye(40), NAN, ramp(40, 40)).astype(np.float32)
    model, feeds = one_node("ReduceMax", rows, LAST, keepdims=0)
    expected = [NAN, *np.nanmax(rows[1:], axis=1)]
    np.testing.assert_array_equal(NativeKernel(model).run(feeds)["y0"], expected)


def test_a_long_sum_does_not_drift():
    model, feeds = one_node("ReduceMean", np.full(3_000_000, 0.1, np.float32))
    assert NativeKernel(model).run(feeds)["y0"] == pytest.approx(0.1, rel=2e-7)


ODD_ROWS = np.float32([[NAN, 1], [1, NAN], [-INF, -INF], [INF, 1], [-INF, 1], [3, 3], [1e4, -1e4]])
HUGE = 2**63 - 1


def case(op, *arrays, marks=(), **attrs):
    arrays = [np.int64(array) if isinstance(array, list) else array for array in arrays]
    return pytest.param(*one_node(op, *arrays, **attrs), id=op, marks=marks)


@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        case("Softmax", ODD_ROWS),
        case("LogSoftmax", ODD_ROWS),
        case("Softmax", ramp(2, 3, 19), opset=11),
        case("Softmax", ramp(2, 3, 19, dtype="float64"), axis=1),
        case("Softmax", ones(3, 0)),
        case("LayerNormalization", ODD_ROWS, ones(2)),
        case("LayerNormalization", ramp(2, 3, 19), ramp(19), ramp(3, 1), axis=1, outputs=3),
        case("RMSNormalization", ramp(2, 3, 19), ramp(19), opset=23),
        case("InstanceNormalization", ramp(2, 3, 5, 7), ramp(3), ramp(3)),
        case("InstanceNormalization", ones(1, 2, 0), ramp(2), ramp(2)),
        case("ReduceMax", np.array([[True, False], [False, False]]), [1]),
        case("Clip", specials("float32"), np.array(2, "f"), np.array(1, "f")),
        case("Clip", specials("float32"), None, np.array(NAN, "f"), marks=NAN_BOUND),
        case("Clip", specials("float32"), opset=9, min=-1.0),
        case("Pow", np.float32([-2, 2, 0.5]), [3, -2, 40]),
        case("CastLike", specials("float32"), ones(0, dtype="int32")),
        case("Add", ones(0, 3), ones(1, 3)),
        case("Slice", ramp(3), [-10], [-20], [0], [-1]),
        case("Slice", ramp(3), [2], [HUGE], [0], [-1]),
        case("Slice", ramp(3, 4), [1], [HUGE], [0], [HUGE]),
        case("Slice", ramp(3, 4), [HUGE], [-HUGE], [0], [-HUGE]),
        case("Slice", ramp(0), [0], [-5], [0], [-1]),
        case("Slice", ramp(3, 4), opset=9, starts=[1], ends=[3], axes=[1]),
        case("Expand", ramp(1), [0]),
        case(
            "Reshape",
            ones(0, 3),
            [0, -1],
            allowzero=1,
            marks=wrong_in_older_stock("refuses it", (1, 30)),
        ),
        case("Reshape", ramp(2, 3, 4), [0, -1]),
        case("Flatten", ramp(2, 3, 4), axis=3),
        case("Squeeze", ramp(1, 3, 1)),
        case("Unsqueeze", ramp(3), opset=11, axes=[-1, 0]),
        case("Concat", ones(0, 3), ramp(1, 2), axis=0),
        case("Concat", ones(0, 3), ones(0, 3), axis=1),
        case("Split", ramp(4), outputs=3, num_outputs=3, marks=wrong_in_older_stock("refuses it")),
        case("Split", ramp(6), outputs=3, opset=13),
        case("Shape", ones(2, 0, 3), start=-2),
        case("Shape", ones(2, 3), start=2, end=1),
        case("Size", ones(2, 3)),
        case("ConstantOfShape", [2, 0]),
        case("ConstantOfShape", [], value=helper.make_tensor("", TensorProto.INT32, [1], [7])),
        case("Range", *map(np.array, (9, -3, -4))),
        case("Range", *map(np.array, (3, 3, 1))),
        case("Range", *[np.array(x, "f") for x in (0.1, 900, 0.3)]),
        case("Range", *[np.array(x, "f") for x in (1, 9, 2)]),
        case("Tile", ramp(2, 3), [2, 3]),
        case("Tile", ramp(2, 3), [0, 1]),
        case("Trilu", ramp(2, 3, 19), np.array(-1)),
        case("Trilu", ramp(19, 3), np.array(HUGE // 2), upper=0),
        case("Pad", ramp(3, 4), [1, -1, -2, 2], np.array(7, "f")),
        case("Pad", ramp(3), [-4, 2], marks=wrong_in_older_stock("refuses it")),
        case("Pad", ones(0, 2), [1, 0, 1, 1]),
        case("Pad", ramp(3, 4), [2, 3], None, [-1], mode="reflect"),
        case("Pad", ramp(3, 4), [2, 1, 0, 9], mode="edge"),
        case("Pad", ramp(3, 4), [2, 1, 0, 4], mode="wrap"),
        case("Pad", ramp(3, 4), opset=10, pads=[0, 1, 1, 0], value=2.0),
        case("CumSum", ramp(3, 50, 19), np.array(1)),
        case("CumSum", ramp(3, 50, 3), np.array(-2), reverse=1, exclusive=1),
        case("CumSum", specials("int32"), np.array(0)),
        case("CumSum", ramp(1, 4), np.array(0), exclusive=1),
        case("GlobalAveragePool", ramp(2, 3, 5, 7)),
        case("Gather", ramp(5, 70), [[4, -5], [0, 2]]),
        case("Gather", ramp(3, 5, 2), np.int32([4, -1, 0] * 9), axis=1),
        case("Gather", ramp(3, 5), np.array(-2), axis=-1),
        case("Gather", ramp(3, 5), [], axis=1),
        case("Gather", np.array([True, False]), [1, 0, 0] * 9),
        case("GatherElements", ramp(4, 5), [[4, -5, 1], [0, 2, 2]], axis=1),
        case("GatherND", ramp(4, 5, 19), [[3, -1], [0, 2]]),
        case("GatherND", ramp(2, 5, 3), [[[4], [1]], [[0], [-2]]], batch_dims=1),
    ],
)
def test_corner_cases(model, feeds):
    check_against_stock(model, feeds)


@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        case("Add", ones(2), ones(3)),
        case("Add", ones(0), ones(3)),
        case("Clip", ones(3), ones(3)),
        case("Reshape", ones(6), [4, -1]),
        case("Reshape", ones(6), [-1, -1]),
        case("Reshape", ones(6), [-2, -3]),
        case("Reshape", ones(6), [6, 0]),
        case("Reshape", ones(0, 3), [0, -1]),
        case("Reshape", ones(4), [2**62, 2**62 + 1, 4]),
        case("Expand", ones(2), [3]),
        case("Expand", ones(1), [-1]),
        case("Expand", ones(1), [2**40, 2**40]),
        case("Squeeze", ones(2, 1), [0]),
        case("Unsqueeze", ones(2), [0, 0]),
        case("Unsqueeze", ones(2), [5]),
        case("Slice", ones(2), [0], [1], [0], [0]),
        case("Slice", ones(2), [0], [1], [3]),
        case("Slice", ones(2, 2), [0, 0], [1]),
        case("Split", ones(5), [2, 2], outputs=2),
        case("Split", ones(5), [7, -2], outputs=2),
        case("Split", ones(5), outputs=4, num_outputs=4),
        case("Concat", ones(2, 2), ones(2, 3), axis=0),
        case("ReduceSum", ones(2), [1]),
        case("ReduceMax", ones(2, 0, dtype="bool"), [1]),
        case("LayerNormalization", ones(2, 0), ones(0)),
        case("LayerNormalization", ones(2, 1), ones(3)),
        case("InstanceNormalization", ones(1, 3, 2), ones(2), ones(3)),
        case("ConstantOfShape", [-1]),
        case("Range", *map(np.array, (0, 3, 0))),
        case("Tile", ones(2), [1, 1]),
        case("Pad", ones(2), [1]),
        case("Pad", ones(0), [1, 1], mode="edge"),
        case("CumSum", ones(2), np.array(1)),
        case("Gather", ones(3, 2), [0, 3]),
        case("Gather", ones(3, 2), [-4]),
        case("Gather", ones(3, 2), [HUGE]),
        case("Gather", ones(0, 2), [0]),
        case("GatherElements", ones(3, 2), [[0, 3]]),
        case("GatherElements", ones(3, 2), [[0, 0, 0]]),
        case("GatherND", ones(3, 2), [[0, 2]]),
        case("GatherND", ones(3, 2), [[0, 0, 0]]),
    ],
)
def test_what_stock_refuses_is_an_error_that_names_the_node(model, feeds):
    kernel = NativeKernel(model)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        stock(model, feeds)
    with pytest.raises(LaunchError, match='node "n"'):
        kernel.run(feeds)


def test_the_manual_lists_exactly_the_ops():
    page = (Path(__file__).parents[3] / "docs" / "native.md").read_text(encoding="utf-8")
    rows = page.partition("| Kind | Ops |")[2].partition("\n\n")[0].splitlines()[2:]
    assert {op for row in rows for op in row.split("|")[2].strip().split(", ")} == {
        op for _, op in OPS
    }


def test_a_feed_of_another_type_is_refused():
    model, _ = one_node("Neg", ones(3, dtype="float64"))
    with pytest.raises(LaunchError, match='"x0" is float32 where the graph says float64'):
        NativeKernel(model).run({"x0": ones(3)})


@pytest.mark.parametrize(
    ("made", "reason"),
    [
        (one_node("Det", ones(2, 2)), "it generates no code for this op"),
        (one_node("Conv", ones(1, 1, 2, 2), ones(1, 1, 2, 2)), "it takes only 1-D convolutions"),
        (one_node("Neg", ones(2, dtype="int16")), "it takes no int16"),
        (one_node("Cast", ones(2), to=TensorProto.STRING), "it takes no string"),
        (one_node("ReduceProd", ones(2, dtype="int32")), "it takes no int32 for ReduceProd"),
        (one_node("Add", ones(2), ones(2), opset=6), "it takes Add from opset 7 on"),
        (one_node("Mod", ones(2), ones(2)), "it takes floats only with fmod = 1"),
        (
            one_node("Pow", ones(2, dtype="int32"), ones(2, dtype="int32")),
            "it raises integers only to a constant 2 or 3",
        ),
        (
            one_node("LayerNormalization", *[ones(2, dtype="float64")] * 2, outputs=2),
            "it normalises only where all inputs and outputs have one type",
        ),
    ],
)
def test_what_is_declined(made, reason):
    [node] = read_onnx(made[0]).nodes
    answer = NativeEngine(EngineSpec("native", "native"), 1).supports(node)
    assert (answer.supported, answer.reason) == (False, reason)
