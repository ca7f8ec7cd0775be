"""Native kernels through the planner and the runtime, and the shipped rules that make them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gepass
from gepass.support.shipped import default_rules
from tests.support.models import LIGHT_CNNS, real_model
from tests.support.native_kernels import assert_same, parse
from tests.support.plans import compile_text

FUSE_ALL = 'rule all { match n  place n on native  scope n as "all" }'
MODEL = parse("""g (float[N, 24] x, float[N, 1] gain) => (float[N, 24] y)
    { a = Mul(x, gain) b = Tanh(a) c = Softmax(b) y = Add(c, x) }""")


def feeds_of(length):
    numbers = np.random.default_rng(length)
    return {
        "x": numbers.standard_normal((length, 24), np.float32),
        "gain": numbers.standard_normal((length, 1), np.float32),
    }


def expected(feeds):
    weights = np.exp(np.tanh(feeds["x"] * feeds["gain"]))
    return {"y": weights / weights.sum(-1, keepdims=True) + feeds["x"]}


@pytest.mark.parametrize(
    ("bins", "lengths", "compiles"), [("any", 200, 1), ("pow2", 200, 8), ("exact", 3, 3)]
)
def test_compiles_for_many_lengths(bins, lengths, compiles):
    with compile_text(MODEL, f'engine native {{ bins = "{bins}" }} {FUSE_ALL}') as plan:
        for length in range(1, lengths + 1):
            feeds = feeds_of(length)
            assert_same(plan.run(feeds), expected(feeds))
        assert plan.stats()["compiles"] == compiles


def test_callers_on_many_threads_share_one_compile_and_get_the_same_bits_as_one_thread():
    feeds = [feeds_of(20_001 + caller) for caller in range(8)]
    with compile_text(MODEL, FUSE_ALL, threads=3) as plan, ThreadPoolExecutor(8) as callers:
        results = list(callers.map(plan.run, feeds))
        assert plan.stats()["compiles"] == 1
    with compile_text(MODEL, FUSE_ALL, threads=1) as plan:
        for given, result in zip(feeds, results, strict=True):
            assert_same(result, expected(given))
            assert_same(result, plan.run(given), rtol=0, atol=0)


def engines_under(tmp_path, rule_text):
    (tmp_path / "own.ge").write_text(rule_text)
    with gepass.compile(MODEL, [*default_rules(), tmp_path / "own.ge"]) as plan:
        return {node["engine"] for node in plan.report()["nodes"]}


@pytest.mark.parametrize(
    ("rule_text", "engine"),
    [
        ("", "native"),
        ('engine npu { backend = "ort" memory = "npu" }', "npu"),
        ('engine npu { backend = "ort" }', "npu"),
        ('engine ort { memory = "gpu" }', "ort"),
        ("rule mine { match n  place n on ort }", "ort"),
    ],
)
def test_the_shipped_rules_take_nothing_from_an_accelerator_or_a_user(tmp_path, rule_text, engine):
    assert engines_under(tmp_path, rule_text) == {engine}


@pytest.mark.parametrize("name", ["resnet50", "shufflenet"])
def test_the_shipped_rules_leave_a_cnn_whole(name):
    assert name in LIGHT_CNNS
    with gepass.compile(real_model(name)) as plan:
        report = plan.report()
    assert [kernel["engine"] for kernel in report["kernels"]] == ["ort"]
    assert not report["diagnostics"]
