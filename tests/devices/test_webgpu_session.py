"""`gepass.InferenceSession` with a real second provider in `providers`."""

import numpy as np
import onnxruntime
import pytest

import gepass
from gepass.targets.onnx.example import example_model
from tests.support.onnx_nodes import assert_same, on_stock
from tests.support.small_decoder import CACHE, generate, small_decoder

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


def test_a_decoder_keeps_its_cache_on_the_device_through_binding_alone():
    model = small_decoder()
    expected = generate(lambda feeds: on_stock(model, feeds), 24)
    session = gepass.InferenceSession(model.SerializeToString(), providers=[WEBGPU])
    binding, traffic = session.io_binding(), []

    def step(feeds):
        before = session.plan.stats()["copied_bytes"]
        for name, value in feeds.items():
            is_array = isinstance(value, np.ndarray)
            (binding.bind_cpu_input if is_array else binding.bind_ortvalue_input)(name, value)
        binding.bind_output("logits")
        for name in CACHE:
            binding.bind_output(name, "webgpu")
        session.run_with_iobinding(binding)
        logits, *cache = binding.get_outputs()
        assert all(value.device_name() != "cpu" for value in cache)
        traffic.append(session.plan.stats()["copied_bytes"] - before)
        return {"logits": logits.numpy(), **dict(zip(CACHE, cache, strict=True))}

    assert generate(step, 24) == expected
    assert traffic[-1] == traffic[1] < 1000


def test_a_device_buffer_is_filled_and_can_be_both_past_and_present():
    from tests.drop_in.test_binding import ATTENTION

    session = gepass.InferenceSession(ATTENTION, providers=[WEBGPU])
    cache = np.zeros((1, 2, 64, 16), np.float32)
    qkv = np.random.default_rng(0).standard_normal((1, 3, 96), np.float32)
    feeds = {"qkv": qkv, "last": np.int32([2]), "total": np.array(3, np.int32)}
    expected = onnxruntime.InferenceSession(ATTENTION).run(None, feeds | {"k": cache, "v": cache})
    binding = session.io_binding()
    for name, value in feeds.items():
        binding.bind_cpu_input(name, value)
    binding.bind_ortvalue_output(
        "y", session.create_ortvalue_from_shape_and_type([1, 3, 32], np.float32, "webgpu")
    )
    for name in "kv":
        value = session.create_ortvalue_from_shape_and_type(cache.shape, np.float32, "webgpu")
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(f"{name}2", value)
    session.run_with_iobinding(binding)
    assert session.plan.stats()["copied_bytes"] < cache.nbytes
    y, keys, _ = binding.copy_outputs_to_cpu()
    assert_same([y, keys[:, :, :3]], [expected[0], expected[1][:, :, :3]], atol=1e-4)
