"""Small models on which gepass once gave a wrong value or failed, and relatives of them."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

from gepass import compile
from tests.support.awkward_nodes import floats, ints
from tests.support.onnx_nodes import POLICIES, assert_same, on_stock, one_node
from tests.support.plans import compile_text, parse_model
from tests.support.stock import wrong_in_older_stock
from tests.support.verifying import verification_error

RULES = {
    "host": POLICIES["host"],
    "native": POLICIES["native"],
    "cut": POLICIES["split"],
    "openvino": 'engine intel { backend = "openvino" }',
}
NAN, INF = np.nan, np.inf
RIGHT_VALUES = {
    "host/roialign_opset10": [[[[10]]]],
    "host/attention_softcap": [[[[7.0711, 3.5355], [3.5355, 3.5355]]]],
    "host/clip_nan_bound": [0, 2, 7],
    "host/reducemax_nan": [2],
    "host/mean_of_nothing": [0],
    "host/sum_overflows": [2**31 - 1],
    "host/cumsum_axis_1d": [1, 3, 6],
    "host/label_encoder_v1": [1, -1],
    "host/resize_tf_half": [[[[1, 2, 2, 2], [3, 5, 5, 5], [3, 5, 5, 5], [3, 5, 5, 5]]]],
    "host/pool_batch_0": np.empty((0, 2, 1)),
    "openvino/attention_bias": None,
    "openvino/empty_range": [],
    "openvino/ov_shrink_int8": [8, -8],
    "cut/prelu_rank": -np.ones((3, 2)),
    "shipped/loop_no_turn": [],
    "shipped/const_twice": [2, 3],
    "shipped/same_dim_name": np.ones((2, 3)),
}
"""Of the last output. Stock ONNX Runtime is asked as well."""


def plan_of(model, policy):
    if policy == "openvino" and not find_spec("openvino"):
        pytest.skip("needs the openvino extra")
    return compile_text(model, RULES[policy]) if policy in RULES else compile(model)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", RIGHT_VALUES)
def test_case(name, tmp_path):
    path = Path(__file__).parent / f"{name}.onnxtxt"
    policy, model = path.parent.name, onnx.parser.parse_model(path.read_text())
    with np.load(path.with_suffix(".npz")) as arrays:
        feeds = {key: v.astype(object) if v.dtype.kind == "U" else v for key, v in arrays.items()}
    with plan_of(model, policy) as plan:
        outputs = plan.run(feeds)
    assert_same(outputs, on_stock(model, feeds))
    *_, last = outputs.values()
    if RIGHT_VALUES[name] is None:
        np.testing.assert_allclose(last.ravel()[2:4], [0.177, 0.277], atol=1e-3)
    else:
        assert_same(last, np.array(RIGHT_VALUES[name], last.dtype))
    rule_files = [tmp_path / "policy.ge"] if policy in RULES else []
    for file in rule_files:
        file.write_text(RULES[policy])
    assert verification_error(path, *rule_files) is None


NATIVE_VALUES = {
    "attention_lowest_mask": [0],
    "attention_causal_past": [3],
    "attention_nan_masked_key": [NAN],
    "conv_same_upper_wide_stride": [1, 5],
    "convtranspose_inf": [1, 2, INF, INF, INF, 2, 4, 2, 3],
    "convtranspose_empty": [0, 0],
}
"""Of `y`, flattened."""


@wrong_in_older_stock("has other values at the edges")
@pytest.mark.parametrize("policy", ["native", "shipped"])
@pytest.mark.parametrize("name", NATIVE_VALUES)
def test_native_case(name, policy):
    path = Path(__file__).parent / "native" / f"{name}.onnxtxt"
    model = onnx.parser.parse_model(path.read_text())
    with np.load(path.with_suffix(".npz")) as arrays, plan_of(model, policy) as plan:
        feeds = dict(arrays)
        outputs = plan.run(feeds)
    assert_same(outputs, on_stock(model, feeds))
    assert_same(outputs["y"].ravel(), np.float32(NATIVE_VALUES[name]))


@pytest.mark.parametrize("policy", ["host", "openvino"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
@pytest.mark.parametrize("settings", [{}, {"bias": 1.5}, {"bias": -0.3, "lambd": 2.75}])
def test_fractional_attributes_on_integers(policy, dtype, settings):
    x = np.arange(0 if dtype == "uint8" else -5, 6).astype(dtype)
    model, feeds = one_node("Shrink", [x], **settings)
    with plan_of(model, policy) as plan:
        assert_same(plan.run(feeds), on_stock(model, feeds))


SPOILT = np.float32([[2, NAN, -1], [NAN, INF, 3], [-INF, -INF, -INF]])
LARGEST = ints(2**31 - 1, 5, dtype="int32")


@pytest.mark.parametrize("policy", ["host", "openvino"])
@pytest.mark.parametrize(
    ("op", "inputs", "settings"),
    [
        *((op, [SPOILT], {}) for op in ("ReduceMin", "Relu", "Softmax", "Hardmax", "Sign")),
        ("ArgMax", [SPOILT], {"axis": 1}),
        ("MaxPool", [SPOILT[None]], {"kernel_shape": [2]}),
        ("Clip", [floats(4), [NAN]], {}),
        *((f"Reduce{op}", [LARGEST], {}) for op in ("Prod", "L1", "SumSquare", "Mean")),
        ("ReduceSum", [np.full(300_000, 9000, "int32")], {}),
        ("ReduceProd", [np.full(12, 20, "int32")], {}),
        ("Cast", [np.float32([1e10, NAN, -3e9])], {"to": 6}),
        ("GlobalMaxPool", [floats(0, 2, 3)], {}),
        ("ReduceMean", [floats(2, 0), [1]], {}),
    ],
)
def test_edge_values(policy, op, inputs, settings):
    model, feeds = one_node(op, inputs, **settings)
    for declared in model.graph.input:
        for dim in declared.type.tensor_type.shape.dim:
            dim.ClearField("dim_value")
    with plan_of(model, policy) as plan:
        assert_same(plan.run(feeds), on_stock(model, feeds))


@pytest.mark.parametrize("policy", ["host", "openvino"])
@pytest.mark.parametrize("body", ["a = Sqrt(x)  b = Neg(a)", "a = Neg(x)  b = Add(a, z)"])
def test_a_nan_that_reaches_a_relu_inside_a_kernel(policy, body):
    model = parse_model(f"g (float[N] x, float[N] z) => (y) {{ {body}  y = Relu(b) }}")
    with plan_of(model, policy) as plan:
        assert {node["engine"] for node in plan.report()["nodes"]} <= {"host", "intel"}
        for x, z in (([1, 4], [2, 9]), ([-1, 4], [NAN, 9])):
            feeds = {"x": np.float32(x), "z": np.float32(z)}
            assert_same(plan.run(feeds), on_stock(model, feeds))
