"""`gepass accuracy`, calibration on the command line, and `tune --min-sqnr`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.planner.test_precision import SQUARES, everything, sqnr, with_weights
from tests.support.plans import parse_model
from tests.support.policies import NPU
from tests.support.stock import stock_session

# One column of `rough` is huge, which leaves few codes for the others once it is rounded.
TEXT = """g (float[8, 64] x) => (float[8, 64] logits) {
  ["/first/MatMul"] a = MatMul(x, u)  ["/rough/Mul"] b = Mul(a, spike)
  ["/rough/Div"] c = Div(b, spike)  ["/last/MatMul"] logits = MatMul(c, v)
}"""


@pytest.fixture
def spiky(gepass):
    model = with_weights(TEXT, u=(64, 64), v=(64, 64))
    spike = np.float32([200] + [1] * 63)
    model.graph.initializer.append(onnx.numpy_helper.from_array(spike, "spike"))
    onnx.save(model, "model.onnx")
    Path("in").mkdir()
    for seed in range(3):
        np.savez(f"in/{seed}.npz", x=np.random.default_rng(seed).standard_normal((8, 64), "f"))
    Path("int8.ge").write_text(everything("int8"))
    return "int8.ge", "model.onnx", "--calibrate", "in"


def test_the_figures_are_those_of_the_written_model_and_blame_the_right_module(gepass, spiky):
    document = json.loads(gepass("accuracy", *spiky, "--inputs", "in", "--json").out)
    assert gepass("run", *spiky, "-o", "out.onnx").status == 0
    sessions = stock_session("out.onnx", exact_sums=True), stock_session("model.onnx")
    expected = min(
        sqnr(*(session.run(None, dict(np.load(file)))[0] for session in sessions))
        for file in Path("in").iterdir()
    )
    assert document["sqnr"] == pytest.approx(expected, abs=0.01)
    assert document["modules"][0]["name"] == "rough"
    assert 0 <= document["outputs"][0]["top1_agreement"] < 1


def test_min_sqnr_is_a_gate(gepass, spiky):
    low, high = (gepass("accuracy", *spiky, "--inputs", "in", "--min-sqnr", x) for x in (-10, 30))
    assert (low.status, high.status) == (0, 1)
    assert "is below 30" in high.err and "rough" in high.out


def test_a_model_that_was_quantised_elsewhere_is_held_against_a_reference(gepass, spiky):
    gepass("run", *spiky, "-o", "out.onnx")
    result = gepass("accuracy", "out.onnx", "--reference", "model.onnx", "--inputs", "in", "--json")
    assert json.loads(result.out)["modules"][0]["name"] == "rough"


def test_an_overflow_is_named(gepass):
    onnx.save(parse_model(SQUARES), "model.onnx")
    np.savez("in.npz", x=np.float32([2, 300]))
    Path("half.ge").write_text(NPU + everything("float16"))
    result = gepass("accuracy", "half.ge", "model.onnx", "--inputs", "in.npz", "--json")
    document = json.loads(result.out)
    assert document["outputs"][0]["overflows"]
    assert [name for entry in document["ops"] for name in entry["overflows"]] == ["a"]


def test_made_up_inputs_neither_calibrate_nor_measure(gepass, spiky):
    assert "needs calibration" in gepass("run", "int8.ge", "model.onnx", "--verify").err
    assert "there are none" in gepass("accuracy", *spiky).err
    assert "real inputs" in gepass("tune", "model.onnx", "--min-sqnr", 20).err


def test_verify_holds_the_plan_to_the_converted_model_and_prints_the_loss(gepass, spiky):
    result = gepass("run", *spiky, "--inputs", "in/0.npz", "--verify")
    assert result.status == 0 and " dB" in result.out and "Precision: weights of" in result.out


def test_tune_raises_the_least_work_that_meets_the_budget(gepass, spiky):
    arguments = "int8.ge", "model.onnx", "--inputs", "in", "--min-sqnr", 25
    assert gepass("tune", *arguments, "--seconds", 20).status == 0
    assert gepass("accuracy", "tuned.ge", *arguments, "--calibrate", "in").status == 0
    nodes = json.loads(gepass("run", "tuned.ge", *spiky, "--json").out)["nodes"]
    chosen = {node["name"]: node["precision"] for node in nodes}
    assert (chosen["/first/MatMul"], chosen["/rough/Mul"]) == ("int8", "float32")
    assert chosen["/last/MatMul"] == "int8"


def test_the_figures_say_where_the_plan_ran_and_on_which_inputs(gepass, spiky):
    assert "Engines\n  ort " in gepass("accuracy", *spiky, "--inputs", "in").out
    assert "made-up inputs" in gepass("run", *spiky, "--verify").out
    assert "made-up" not in gepass("run", *spiky, "--verify", "--inputs", "in/0.npz").out
