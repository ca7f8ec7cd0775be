"""`gepass.InferenceSession` with a real second provider in `providers`."""

import numpy as np
import pytest

import gepass
from gepass.targets.onnx.example import example_model
from tests.support.onnx_nodes import assert_same, on_stock

pytestmark = pytest.mark.webgpu
WEBGPU, CPU = "WebGpuExecutionProvider", "CPUExecutionProvider"


def test_a_listed_provider_gets_the_nodes_that_the_rules_leave_it(tmp_path):
    (tmp_path / "rules.ge").write_text("rule r { match n: Softmax  forbid n on webgpu }")
    model, feeds = example_model(), {"input_ids": np.arange(8).reshape(1, 8)}
    session = gepass.InferenceSession(
        model.SerializeToString(), providers=[WEBGPU], rules=tmp_path / "rules.ge"
    )
    assert session.get_providers() == [WEBGPU, CPU]
    placed = {(node["op"], node["engine"]) for node in session.plan.report()["nodes"]}
    assert {pair for pair in placed if pair[0] in ("Softmax", "MatMul")} == {
        ("Softmax", "ort"),
        ("MatMul", "webgpu"),
    }
    assert_same(session.run(None, feeds), list(on_stock(model, feeds).values()), atol=1e-4)
    assert session.plan.stats()["copied_bytes"] > 0
