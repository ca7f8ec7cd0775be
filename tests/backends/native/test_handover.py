"""At the edges, a native kernel gives stock's value: its own, or by leaving the launch to it."""

import random

import numpy as np
import pytest
from onnx import helper

from gepass.backends.native.runtime import launches
from gepass.backends.ort.fallback import Fallback
from gepass.support.diagnostics import LaunchError
from tests.support.native_kernels import assert_same, model_of, one_node, parse, stock
from tests.support.onnx_nodes import POLICIES
from tests.support.plans import compile_text
from tests.support.stock import wrong_in_older_stock

NAN, INF, LOWEST = np.nan, np.inf, np.finfo(np.float32).min
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
AT_THE_EDGES = wrong_in_older_stock("has other values at the edges")


@pytest.fixture
def handed_over(monkeypatch):
    """It gains an item for each launch that goes to ONNX Runtime."""
    calls, launch = [], Fallback.launch
    monkeypatch.setattr(Fallback, "launch", lambda *given: calls.append(1) or launch(*given))
    return calls


def on_native(model):
    return compile_text(model, POLICIES["native"])


def engines(plan):
    return [kernel["engine"] for kernel in plan.report()["kernels"]]


def spoilt(numbers, shape, values=(), share=0.15):
    array = numbers.standard_normal(shape, np.float32)
    for value in values:
        array[numbers.random(shape) < share] = value
    return array


@AT_THE_EDGES
@pytest.mark.parametrize("seed", range(12))
def test_attention_masks_as_stock_does(seed, handed_over):
    numbers, choose = np.random.default_rng(seed), random.Random(seed).choice
    kind, causal, cached = ("none", "bool", "float")[seed % 3], seed // 3 % 2, seed // 6
    attrs = {"is_causal": causal, "softcap": choose([0.0, 0.0, 2.0, -1.0])}
    lead = choose([(), (2,), (2, 1), (1, 2)])

    def sample():
        length, new, past = choose([1, 3]), choose([1, 3, 5]), choose([0, 2]) * cached
        shapes = [
            (2, 2, length, 2),
            (2, 1, new, 2),
            (2, 1, new, 2),
            *[(2, 1, past, 2)] * 2 * cached,
        ]
        arrays = [spoilt(numbers, s, choose([(), (), (NAN,), (INF, -INF)]), 0.05) for s in shapes]
        hiding = choose([(LOWEST,), (-INF,), (LOWEST, -INF), (-1e9,), (NAN, LOWEST, LOWEST)])
        bias = spoilt(numbers, (*lead, length, new + past), hiding, 0.6)
        arrays.insert(3, {"none": None, "bool": bias > -9, "float": bias}[kind])
        return one_node("Attention", *arrays, opset=23, outputs=1 + 2 * cached, **attrs)

    with on_native(sample()[0]) as plan:
        for model, feeds in (sample() for _ in range(12)):
            assert_same(plan.run(feeds), stock(model, feeds), **CLOSE)
        assert (engines(plan), handed_over) == (["native"], [])


@AT_THE_EDGES
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", range(12))
def test_convolutions_of_any_length_and_value(op, seed):
    numbers, choose = np.random.default_rng(seed), random.Random(seed).choice
    taps, groups = choose([1, 2, 3, 4]), choose([1, 2])
    attrs = {"strides": [choose([1, 2, 3, 4, 7])], "group": groups}
    if seed % 2:
        attrs["auto_pad"] = choose(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        attrs |= {"dilations": [choose([1, 2])], "pads": [choose([0, 1, 3]), choose([0, 2])]}
    weights = {"w": spoilt(numbers, (2, 2 // groups, taps), [INF] * (seed % 3 == 0), 0.3)}
    constants, fed = (weights, {}) if seed % 4 < 2 else ({}, weights)
    node = helper.make_node(op, ["x", "w"], ["y"], **attrs)
    model = model_of([node], {"x": spoilt(numbers, (1, 2, 9)), **fed}, ["y"], constants)
    compared = 0
    with on_native(model) as plan:
        for batch, length in [(0, 9), *((1, length) for length in (0, 1, 2, 5, 8, 9, 12, 14))]:
            feeds = {"x": spoilt(numbers, (batch, 2, length), choose([(), (INF,), (NAN,)])), **fed}
            try:
                expected = stock(model, feeds)
            except Exception:  # The input is too short for the kernel.
                continue
            assert_same(plan.run(feeds), expected, **CLOSE)
            compared += 1
    assert compared >= 4


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


ROW = np.float32([[1, 2, 4, 3], [0, 5, 7, 2]])


@AT_THE_EDGES
@pytest.mark.parametrize(
    ("op", "operands", "attrs", "position", "value"),
    [
        ("ConvTranspose", [ROW[None], ones(2, 1, 3)], {"strides": [2]}, 0, INF),
        ("ConvTranspose", [ROW[None], ones(2, 1, 2)], {"dilations": [3]}, 0, NAN),
        ("ConvTranspose", [ROW[None], ones(2, 1, 3)], {}, 1, INF),
        ("LogSoftmax", [ROW.astype("float64")], {}, 0, INF),
        ("LayerNormalization", [ROW, ones(4)], {"outputs": 2}, 0, INF),
        ("RMSNormalization", [ROW, ones(2, 4)], {"opset": 23}, 0, 1e30),
        ("InstanceNormalization", [ROW[None], ones(2), ones(2)], {}, 1, INF),
    ],
)
def test_only_the_launch_with_a_doubtful_value_is_handed_over(
    op, operands, attrs, position, value, handed_over
):
    model, ordinary = one_node(op, *operands, **attrs)
    doubtful = {name: array.copy() for name, array in ordinary.items()}
    doubtful[f"x{position}"].flat[1] = value
    with on_native(model) as plan:
        for feeds, count in ((ordinary, 0), (doubtful, 1), (ordinary, 1)):
            assert_same(plan.run(feeds), stock(model, feeds), **CLOSE)
            assert len(handed_over) == count


def test_weights_that_constants_decide_are_checked_too(handed_over):
    text = """g (float[1, 1, T] x) => (y) <float[1, 1, 2] v = {1, %s}>
        { w = Reciprocal(v)  y = ConvTranspose(x, w) }"""
    for last, count in ((2, 0), (0, 1)):
        model, feeds = parse(text % last), {"x": ROW[None, :1]}
        with on_native(model) as plan:
            assert_same(plan.run(feeds), stock(model, feeds))
        assert len(handed_over) == count


CHAIN = parse("g (float[N] x, float[M] z) => (y) { a = Add(x, z)  y = Relu(a) }")


def test_a_kernel_that_cannot_be_linked_runs_on_onnx_runtime(monkeypatch, handed_over):
    def refuse(*_):
        raise OSError("no executable memory")

    monkeypatch.setattr(launches, "obtain", refuse)
    feeds = {"x": ROW[0], "z": -ROW[1]}
    with on_native(CHAIN) as plan:
        assert_same(plan.run(feeds), {"y": np.float32([1, 0, 0, 1])})
        assert (engines(plan), handed_over) == (["native"], [1])


def test_shapes_that_stock_refuses_too_are_an_error_that_names_the_node():
    with on_native(CHAIN) as plan:
        for _ in range(2):
            with pytest.raises(LaunchError, match=r"\(Add\): the shapes \[2\] and \[3\] do not"):
                plan.run({"x": ones(2), "z": ones(3)})
        assert plan.run({"x": ones(2), "z": ones(1)})["y"].tolist() == [2, 2]
