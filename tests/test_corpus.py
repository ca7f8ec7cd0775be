"""The 575 models of ONNX Runtime's own test data pass `--verify` under five policies."""

import tarfile

import pytest

from tests.support.onnx_nodes import POLICIES
from tests.support.verifying import verification_error

pytestmark = pytest.mark.corpus

MODELS = 575
SHARDS = 8
RULES = {
    "shipped": None,
    "cut": POLICIES["split"],
    "host": POLICIES["host"],
    "native": POLICIES["native"],
    "openvino": 'engine intel { backend = "openvino" }',
}

EXCEPTIONS = {
    "qdq_with_multi_consumer_q_dq_axis.onnx": (
        ("host", "openvino"),
        "differs in 1 of 3,136 elements",
        "ONNX leaves the order of a Conv's sum open. One sum lands on the other side of a "
        "QuantizeLinear's tie, and so one step away. Each kernel matches stock on its own feeds.",
    ),
    **dict.fromkeys(
        ["gpt2_attention_opt_skiplayernorm.onnx", "gpt2_attention_add_opt_skiplayernorm.onnx"],
        (
            ("openvino",),
            '"SkipLayerNorm_AddBias_0") is the first whose values differ',
            "ONNX leaves the order of a sum open. The normalised values are 4161 with a spread of "
            "1.5, so one rounding step shows. Stock is 5e-4 from float64's result, OpenVINO 2e-4.",
        ),
    ),
    **dict.fromkeys(
        ["matmul_integer_to_float_int8.onnx", "matmul_integer_to_float16_int8.onnx"],
        (
            ("openvino",),
            '"Y" differs in',
            "Without VNNI, stock's product of uint8 and int8 saturates in 16 bits.",
        ),
    ),
}
"""By file name: the policies under which it does not verify, part of the error, and the cause."""


@pytest.fixture(scope="module")
def models(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    with tarfile.open(shared / "data/onnx/onnxruntime_test_models.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    found = sorted(folder.rglob("*.onnx"))
    assert len(found) == MODELS
    return found


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("policy", RULES)
def test_models_verify(models, tmp_path, policy, shard):
    rule_files = [tmp_path / "policy.ge"] if RULES[policy] else []
    for path in rule_files:
        path.write_text(RULES[policy])
    surprises = []
    for model in models[shard::SHARDS]:
        said = verification_error(model, *rule_files)
        policies, expected, _ = EXCEPTIONS.get(model.name, ((), "", ""))
        if said and not (policy in policies and expected in said):
            surprises.append(f"{model.name}: {said[:500]}")
    assert not surprises, "\n".join(surprises)
