"""The names of symbolic dimensions, against arithmetic on plain integers."""

import random

import pytest

from gepass.targets.onnx.inference.symbols import SymbolicDims


@pytest.mark.parametrize("seed", range(60))
def test_a_name_has_one_value_and_it_is_not_negative(seed):
    dims, choose = SymbolicDims(), random.Random(seed).choice
    values = {name: choose([0, 1, 2, 3, 7]) for name in ("M", "N", "2*N", "(M+N)", "M+N")}
    dims.declare(values)
    pool = [*values, 1, 2, 3, -1]
    for _ in range(80):
        a, b = choose(pool), choose(pool)
        x, y = values.get(a, a), values.get(b, b)
        match choose("+-*/"):
            case "+":
                dim, value = dims.add(a, b), x + y
            case "-":
                dim, value = dims.add(a, b, -1), x - y
            case "/" if y > 0:
                dim, value = dims.quotient([a], [b]), x // y
            case _:
                dim, value = dims.product([a, b]), x * y
        if isinstance(dim, str):
            assert values.setdefault(dim, value) == value >= 0
        else:
            assert dim in (value, None)
        pool += [] if dim is None else [dim]


def test_equal_polynomials_get_one_name():
    dims = SymbolicDims()
    padded = [dims.add(name, 2) for name in "HW"]
    area = dims.product(padded)
    assert area == "(2+H)*(2+W)"
    assert dims.add(dims.product(["H", padded[1]]), dims.product([2, padded[1]])) == area
    assert dims.quotient([area, 6], [padded[0], 3]) == dims.product([2, padded[1]])


def test_a_long_product_of_sums_is_not_expanded():
    dims = SymbolicDims()
    factors = [dims.add(f"d{at}", 1) for at in range(40)]
    assert dims.product(factors) == dims.product(factors[::-1]) is not None
