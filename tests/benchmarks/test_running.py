"""Plans under the shipped rules, with no sizes given, against stock ONNX Runtime.

`race` pauses between turns, so neither side runs against the other's spinning threads. A turn is
many runs in a row, as a server makes them, so that stock ONNX Runtime's threads are awake for it.
"""

import statistics
import time

import numpy as np
import pytest

import gepass
from gepass.targets.onnx.example import example_model
from tests.benchmarks.turns import runs_in_a_turn, stock_session
from tests.support.native_kernels import assert_same, parse

pytestmark = pytest.mark.bench

ELEMENTS = 2_000_000

CHAIN = """a = Mul(x, w) b = Add(a, x) c = Relu(b) d = Mul(c, half) e = Sub(d, w) f = Abs(e)
    g = Add(f, one) h = Mul(g, x) i = Max(h, w) j = Neg(i) k = Mul(j, half) y = Add(k, one)"""
MEMORY_BOUND = {
    "arithmetic": """a = Add(x, w) b = Sub(x, w) c = Mul(a, b) d = Mul(c, half) e = Add(d, x)
        f = Abs(e) g = Add(f, one) y = Div(a, g)""",
    "selection": """a = Less(x, w) b = Mul(x, half) c = Add(w, one) d = Where(a, b, c) e = Min(d, x)
        f = Sub(e, w) g = Mul(f, f) h = Add(g, one) y = Sqrt(h)""",
    "gated gelu": """a = Mul(x, x) b = Mul(a, x) c = Mul(b, small) d = Add(x, c) e = Mul(d, half)
        f = Tanh(e) g = Add(f, one) h = Mul(g, x) i = Mul(h, half) y = Mul(i, w)""",
    "log loss": """a = Abs(x) b = Neg(a) c = Exp(b) d = Add(c, one) e = Log(d) f = Relu(x)
        g = Mul(x, w) h = Sub(f, g) y = Add(h, e)""",
    "exp, log and tanh": """a = Mul(x, half) b = Exp(a) c = Add(b, one) d = Log(c) e = Tanh(d)
        f = Mul(e, x) g = Sub(f, w) h = Mul(g, g) i = Add(h, one) j = Mul(i, half) k = Add(j, w)
        y = Relu(k)""",
}


def elementwise(body):
    return parse(f"""g (float[N] x, float[N] w) => (float[N] y)
        <float half = {{0.5}}, float one = {{1}}, float small = {{0.044715}}> {{ {body} }}""")


def two_arrays(elements):
    numbers = np.random.default_rng(0)
    return {name: numbers.standard_normal(elements, np.float32) for name in "xw"}


def sides(model, feeds, check, rules=None):
    """A turn of ours, and one of stock ONNX Runtime's."""
    session, plan = stock_session(model), gepass.compile(model, rules)
    names = [output.name for output in session.get_outputs()]
    check(plan, plan.run(feeds), dict(zip(names, session.run(None, feeds), strict=True)))
    plan.run(feeds)
    start = time.perf_counter()
    session.run(None, feeds)
    runs = range(runs_in_a_turn(time.perf_counter() - start))

    def ours():
        for _ in runs:
            plan.run(feeds)

    def peer():
        for _ in runs:
            session.run(None, feeds)

    return ours, peer


def close(plan, actual, expected):
    assert_same(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.headline
@pytest.mark.parametrize("elements", [64_000, ELEMENTS])
def test_a_chain_of_12_ops(race, elements):
    race(*sides(elementwise(CHAIN), two_arrays(elements), close), goal=4)


@pytest.fixture(scope="module")
def ratios():
    return []


@pytest.mark.parametrize("name", MEMORY_BOUND)
def test_memory_bound(race, figure, ratios, name):
    turns = sides(elementwise(MEMORY_BOUND[name]), two_arrays(ELEMENTS), close)
    ratios.append(race(*turns, goal=1))
    if len(ratios) == len(MEMORY_BOUND):
        means = list(map(statistics.geometric_mean, zip(*ratios, strict=True)))
        figure("memory-bound graphs, geometric mean", means, ">= 3.5")


@pytest.mark.headline
@pytest.mark.parametrize("tokens", [16, 256])
def test_the_built_in_example(race, tokens):
    feeds = {"input_ids": np.arange(tokens)[None]}
    race(*sides(example_model(), feeds, close), goal=0.97)
