from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.plans import parse_model
from tests.support.policies import CHAIN
from tests.support.probe import Probe, install

CASES = Path(__file__).with_name("verdicts")
HOST, NATIVE = (f"rule r {{ match n  place n on {engine} }}" for engine in ("host", "native"))
APART = "rule apart { match n  split around n }"


@pytest.fixture
def verify(gepass):
    def run(case, rules, *options):
        Path("policy.ge").write_text(rules)
        model, inputs = CASES / f"{case}.onnxtxt", CASES / f"{case}.npz"
        arguments = ["--inputs", inputs, "--verify", "--outputs", "out.npz", *options]
        return gepass("run", "policy.ge", model, *arguments), np.load(inputs)

    return run


def test_one_step_of_float16_is_no_failure(verify):
    result, given = verify("f16_gemm", HOST)
    assert result.status == 0
    assert "the values match stock ONNX Runtime's (" in result.out
    exact = np.float64(given["a"]) @ np.float64(given["b"]) + given["c"]
    np.testing.assert_allclose(np.load("out.npz")["y"], exact, rtol=2e-3, atol=2e-3)


def test_a_result_that_the_optimiser_changes_is_not_called_rounding(verify):
    result, given = verify("not_a_layer_norm", APART)
    assert result.status == 0
    assert 'stock differs from its own unoptimised run in "y"' in result.out
    assert "rounding" not in result.out
    centred = given["x"] - given["x"].mean(-1)
    written = centred / np.sqrt((centred**2).mean(-1) + 1e-5) * [1, 2, 3, 4] + [0, 1, 0, 1]
    np.testing.assert_allclose(np.load("out.npz")["y"], written, atol=1e-5)


def test_no_kernel_is_blamed_for_a_shape_that_the_optimiser_changes(verify):
    result, _ = verify("pool_shape", NATIVE)
    assert result.status == 0
    assert "differs from its own unoptimised run" in result.out
    outputs = np.load("out.npz")
    assert tuple(outputs["s"]) == outputs["y"].shape == (1, 1, 3, 3)


@pytest.mark.parametrize("rules", [APART, HOST])
def test_float16_does_not_overflow_at_a_cut(verify, rules):
    result, _ = verify("f16_overflow", rules, "--strict")
    assert result.status == 0
    assert np.load("out.npz")["y"].tolist() == [150]


def test_an_infinity_from_a_plug_ins_float16_fails(verify, monkeypatch):
    with np.errstate(over="ignore"):
        result, _ = verify("f16_overflow", install(monkeypatch, Probe))
    assert result.status == 1
    assert "inf, not 150" in result.err


@pytest.mark.parametrize(
    ("other", "status", "said"),
    [
        (CHAIN.replace("Abs", "Neg"), 0, "match stock ONNX Runtime's for other.onnx"),
        (CHAIN.replace("Tanh", "Sin"), 1, "differ from those of other.onnx"),
        (CHAIN.replace("y)", "y, float[N] ta)", 1), 0, 'only one of the models has "ta"'),
        (CHAIN.replace("y", "z"), 2, "has none of the model's outputs"),
        (CHAIN.replace("x", "w"), 2, 'input "w" is missing'),
    ],
)
def test_another_model_as_the_reference(gepass, other, status, said):
    onnx.save(parse_model(CHAIN), "chain.onnx")
    onnx.save(parse_model(other), "other.onnx")
    result = gepass("run", "npu.ge", "chain.onnx", "--reference", "other.onnx")
    assert result.status == status
    assert said in result.out + result.err


def test_the_reference_is_not_written_over(gepass):
    Path("other.onnx").write_bytes(before := Path("model.onnx").read_bytes())
    assert gepass("run", "model.onnx", "--reference", "other.onnx", "-o", "other.onnx").status == 2
    assert Path("other.onnx").read_bytes() == before


@pytest.mark.parametrize("command", ["run --verify", "run --outputs out.npz", "bench --rounds 2"])
def test_made_up_inputs_that_stock_refuses_are_called_so(gepass, command):
    model = "g (float[N] x) => (float[7] y) <int64[1] s = {7}> { y = Reshape(x, s) }"
    onnx.save(parse_model(model), "seven.onnx")
    result = gepass(*command.split(), "seven.onnx")
    assert result.status == 2
    assert all(words in result.err for words in ("itself refuses the made-up", "--dim", "--inputs"))
    assert gepass(*command.split(), "seven.onnx", "--dim", "N=7").status == 0
