"""Symbolic sizes against plain integers, and schedules that are reused against new ones."""

import operator
import random
from types import SimpleNamespace

import numpy as np
import pytest

from gepass.backends.native.abi import BindingField, Status
from gepass.backends.native.cpu import host_cpu
from gepass.backends.native.guards import Guards
from gepass.backends.native.runtime.cpython import adapter
from gepass.backends.native.runtime.descriptor import describe
from gepass.backends.native.trace.tracer import Trace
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


def traced(*numbers):
    """A variable for each element of one feed."""
    guards = Guards()
    return guards, [guards.element(0, np.int64(numbers), at) for at in range(len(numbers))]


def binder(guards, sizes):
    """`gepass_bind` of a kernel whose table is `sizes`. It gives their values, or its status."""
    schedule = SimpleNamespace(table=sizes, workspace=0, cost=0, arrays=())
    descriptor, _ = describe(schedule, Trace([]), guards, 1)

    def bind(numbers):
        binding = np.empty(len(BindingField) + len(sizes), np.int64)
        status = adapter(host_cpu())[0](descriptor, binding, np.int64(numbers))
        return status or binding[len(BindingField) :].tolist()

    return bind


@pytest.mark.parametrize("seed", range(40))
def test_whatever_passes_the_guards_gets_the_numbers_that_it_would_have_traced(seed):
    numbers = random.Random(seed)
    sample = [numbers.randint(-2, 6) for _ in range(2)]
    guards, variables = traced(*sample)
    results = calculate(seed, variables, least, greatest)
    bind = binder(guards, results)
    assert bind(sample) == calculate(seed, sample) == [*map(concrete, results)]
    for other in np.ndindex(12, 12):
        other = [number - 3 for number in other]
        assert bind(other) in (Status.GUARD_FAILED, calculate(seed, other))


def test_a_size_may_pass_64_bits_on_the_way_but_never_wraps_around():
    guards, (a, b) = traced(1, 1)
    bind = binder(guards, [least((a + b) // 3, 7), a * b])
    assert bind([2**63 - 1, 1]) == [7, 2**63 - 1]
    assert bind([-(2**63), 1]) == [(1 - 2**63) // 3, -(2**63)]
    assert bind([2**32, 2**32]) == Status.OVERFLOW
    guards, (a,) = traced(1)
    assert binder(guards, [least(a * a * a * a, 7)])([2**32]) == Status.OVERFLOW


def test_a_quotient_is_one_in_every_launch():
    _, (a, b) = traced(6, 3)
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
