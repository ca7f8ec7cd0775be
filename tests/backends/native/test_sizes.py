"""Symbolic sizes against plain integers, and schedules that are reused against new ones."""

import operator
import random

import numpy as np
import pytest

from gepass.backends.native.guards import Guards
from gepass.ir.sizes import concrete, greatest, least, quotient
from gepass.support.diagnostics import LaunchError
from tests.support.native_kernels import NativeKernel, assert_same, parse, stock

OPS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]


def calculate(seed, numbers, smaller=min, larger=max):
    """A program that branches on its numbers."""
    choose, numbers = random.Random(seed).choice, [*numbers, 2, 3]
    for _ in range(6):
        x, y, op = choose(numbers), choose(numbers), choose([*OPS, smaller, larger])
        if choose([operator.lt, operator.le, operator.eq, lambda *_: True])(x, choose(numbers)):
            x = abs(x)
        numbers.append(op(x, y) if y else x)
    return numbers


@pytest.mark.parametrize("seed", range(40))
def test_whatever_passes_the_guards_gets_the_numbers_that_it_would_have_traced(seed):
    symbols, numbers = Guards(), random.Random(seed)
    sample = [numbers.randint(-2, 6) for _ in range(2)]
    variables = [symbols.variable(f"feeds[{at}]", value) for at, value in enumerate(sample)]
    results = calculate(seed, variables, least, greatest)
    evaluate = symbols.evaluator(results)
    assert evaluate(sample) == calculate(seed, sample) == [*map(concrete, results)]
    for other in np.ndindex(12, 12):
        other = [number - 3 for number in other]
        assert evaluate(other) in (None, calculate(seed, other))


def test_a_quotient_is_one_in_every_launch():
    symbols = Guards()
    a, b = symbols.variable("feeds[0]", 6), symbols.variable("feeds[1]", 3)
    assert quotient(4 * (a + b) * (a - 1), 2 * a + 2 * b) is 2 * a - 2
    assert quotient(a, b) is quotient(a, 2) is quotient(a * b + 1, b) is None


SIZE_ARITHMETIC = """g (float[N, M] x, float[K] y, int64[1] cut) => (float[?, ?] z, int64[2] s)
<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] rest = {-1}> {
  s = Shape(x)  n = Gather(s, zero)  half = Div(n, two)  end = Max(half, cut)
  top = Slice(x, zero, end)  sum = Add(top, y)  wide = Concat<axis = 1>(sum, top)
  shape = Concat<axis = 0>(rest, two)  z = Reshape(wide, shape)
}"""


def test_one_kernel_serves_shapes_and_values_that_take_other_branches():
    model = parse(SIZE_ARITHMETIC)
    kernel, choose = NativeKernel(model), random.Random(0).choice
    for _ in range(150):
        rows, columns = choose([0, 1, 2, 3, 8, 9]), choose([1, 2, 3, 20])
        feeds = {
            "x": np.arange(rows * columns, dtype=np.float32).reshape(rows, columns),
            "y": np.ones(choose([1, columns, columns]), np.float32),
            "cut": np.int64([choose([-1, 0, 1, 5, 99])]),
        }
        assert_same(kernel.run(feeds), stock(model, feeds))


def test_equal_names_of_dimensions_are_checked_at_every_launch():
    model = parse("g (float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }")
    kernel = NativeKernel(model)
    for first, second in [(40, 40), (40, 1), (1, 40), (7, 7)]:
        feeds = {"a": np.ones(first, np.float32), "b": np.arange(second, dtype=np.float32)}
        assert_same(kernel.run(feeds), stock(model, feeds))
    with pytest.raises(LaunchError, match="do not broadcast"):
        kernel.run({"a": np.ones(40, np.float32), "b": np.ones(39, np.float32)})


def test_a_shape_with_no_formula_is_computed_again_when_its_data_change():
    model = parse("""g (float[N] x, float[2] halves) => (float[?, ?] y)
        { twice = Add(halves, halves) shape = Cast<to = 7>(twice) y = Reshape(x, shape) }""")
    kernel = NativeKernel(model)
    for halves in ([1.5, 1], [1, 1.5], [1.5, 1]):
        feeds = {"x": np.arange(6, dtype=np.float32), "halves": np.float32(halves)}
        assert_same(kernel.run(feeds), stock(model, feeds))
