import warnings

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper

from gepass import GepassError, backend
from tests.support.plans import parse_model

MODEL = parse_model("""g (float[2] a, float[2] w, float[2] b) => (float[2] sum, float[2] gap)
    <float[2] w = {10, 10}> { t = Add(a, b)  sum = Add(t, w)  gap = Sub(a, b) }""")
A, B = np.float32([3, 4]), np.float32([1, 1])


def test_inputs_by_position_or_name_and_outputs_by_both():
    prepared = backend.prepare(MODEL, rules=[])
    for inputs in ([A, B], {"b": B, "a": A}, [A, 10 * B, B]):
        outputs = prepared.run(inputs)
        assert outputs[0].tolist() == [14, 15]
        assert outputs["gap"].tolist() == [2, 3]
    with pytest.raises(GepassError, match="3 inputs, not 4"):
        prepared.run([A] * 4)


def test_one_node():
    (y,) = backend.run_node(helper.make_node("Clip", ["x", "", "top"], ["y"]), [A, np.float32(3.5)])
    assert y.tolist() == [3, 3.5]


def test_one_node_on_a_sequence():
    node = helper.make_node("SequenceLength", ["s"], ["y"])
    assert backend.run_node(node, [[A, B[:1]]])[0] == 2


def test_devices():
    assert backend.supports_device("CPU")
    assert not backend.is_compatible(MODEL, "CUDA")
    with pytest.raises(GepassError, match="CUDA"):
        backend.run_model(MODEL, [A, B], "CUDA")


@pytest.fixture(scope="module")
def standard_cases():
    with warnings.catch_warnings(action="ignore"):
        return onnx.backend.test.BackendTest(backend).tests


@pytest.mark.conformance
@pytest.mark.parametrize(
    "name",
    [
        "add_bcast",
        "if",
        "if_seq",
        "if_opt",
        "loop11",
        "loop13_seq",
        "scan_sum",
        "scan9_sum",
        "string_concat",
        "top_k",
        "sequence_insert_at_back",
        "sequence_model1",
        "single_relu_model",
        "shrink",
    ],
)
def test_onnxs_own_runner(standard_cases, name):
    standard_cases(f"test_{name}_cpu").debug()
