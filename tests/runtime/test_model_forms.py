"""Models as they are shipped, under the shipped rules."""

import numpy as np
import onnx
import pytest

import gepass
from tests.support.models import real_inputs, real_model
from tests.support.stock import assert_same, stock_session, stock_values

pytestmark = pytest.mark.models

ANY_CPU = {"any_cpu": True}


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("minilm_fused", 1e-4), ("minilm_w4", 1e-4), ("minilm_w8", 1e-4), ("minilm_float16", 4e-3)],
)
def test_an_encoder_gives_stock_s_values_on_any_threads(name, tolerance):
    feeds, path = real_inputs(name, 37, batch=3), real_model(name)
    with (
        gepass.compile(path, params=ANY_CPU, threads=1) as one,
        gepass.compile(path, params=ANY_CPU, threads=5) as five,
    ):
        assert_same(one.run(feeds), stock_values(stock_session(path), feeds), tolerance)
        assert_same(one.run(feeds), five.run(feeds), 0)


def unrounded_decoder():
    model = onnx.load(real_model("smollm2_int4"))
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    return model


@pytest.mark.parametrize("name", ["smollm2_int4", "minilm_quantised"])
def test_rounded_activations_are_as_close_to_the_unrounded_result_as_stock_s(name):
    exact = stock_session(unrounded_decoder() if "int4" in name else real_model("minilm"), 2)
    stock, errors = stock_session(real_model(name), 2), []
    with gepass.compile(real_model(name), params=ANY_CPU) as plan:
        for seed in range(6):
            feeds = real_inputs(name, 24, seed=seed)
            wanted, *others = (each.run(None, feeds)[0] for each in (exact, stock))
            others.append(next(iter(plan.run(feeds).values())))
            errors.append([np.mean(np.square(each - wanted)) for each in others])
    theirs, ours = np.sqrt(np.mean(errors, 0))
    assert 0 < ours < 1.1 * theirs


def test_a_generation_appends_to_its_cache_and_follows_stock():
    path, feeds = real_model("smollm2_genai"), real_inputs("smollm2_genai", 9)
    caches = {x: x.replace("past_key_values", "present") for x in feeds if "past" in x}
    session, addresses = stock_session(path, 2), set()
    with gepass.compile(path, params=ANY_CPU) as plan:
        for total in range(10, 20):
            results = plan.run(feeds, caches.values())
            assert_same(results, stock_values(session, feeds), 2e-3)
            addresses.add(results["present.29.key"].ctypes.data)
            feeds = {past: results[present] for past, present in caches.items()}
            feeds["input_ids"] = results["logits"][:, -1:].argmax(-1)
            feeds["attention_mask"] = np.ones((1, total), np.int64)
    assert len(addresses) == 1
