"""The threads that share a launch."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import gepass
from gepass.targets.onnx.example import example_model
from tests.support.native_kernels import assert_same, stock
from tests.support.plans import compile_text

ALL = 'rule all { match n  where supports(native, n)  place n on native  scope n as "all" }'


def tokens(length):
    return {"input_ids": np.arange(2 * length).reshape(2, length) % 50}


@pytest.mark.parametrize("threads", [2, 3, 16])
def test_values_do_not_depend_on_the_threads_nor_on_who_else_is_running(threads):
    model = example_model()
    feeds = [tokens(length) for length in (1, 7, 64, 150)]
    with compile_text(model, ALL, threads=1) as alone:
        expected = [alone.run(each) for each in feeds]
    assert_same(expected[-1], stock(model, feeds[-1]), rtol=1e-3, atol=1e-3)
    with compile_text(model, ALL, threads=threads) as plan, ThreadPoolExecutor(3) as callers:
        results = [*map(plan.run, feeds), *callers.map(plan.run, feeds * 4)]
    for result, wanted in zip(results, expected * 5, strict=True):
        assert_same(result, wanted, rtol=0, atol=0)


def test_idle_threads_sleep():
    process = psutil.Process()
    before = {thread.id for thread in process.threads()}
    with gepass.compile(example_model(), threads=5) as plan:
        plan.run(tokens(150))
        if plan.report()["kernels"][0]["engine"] != "native":
            pytest.skip("the shipped rules leave products to ONNX Runtime on this CPU")
        started = [psutil.Process(each.id) for each in process.threads() if each.id not in before]
        deadline = time.monotonic() + 30
        while any(each.status() != psutil.STATUS_SLEEPING for each in started):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert len(started) >= 4
