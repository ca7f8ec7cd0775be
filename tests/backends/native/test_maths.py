"""The error bounds that docs/native.md states, against float64 and mpmath."""

import math

import mpmath
import numpy as np
import pytest

from gepass.backends.native.vectors.coefficients import DOUBLE, FLOAT
from tests.support import remez
from tests.support.native_kernels import CPUS, NativeKernel, compile_for, one_node

FLOAT32_ULPS = {
    "Exp": 1.1,
    "Log": 1,
    "Tanh": 3,
    "Erf": 1.6,
    "Sigmoid": 3,
    "Sin": 2.5,
    "Cos": 2.5,
    "Sqrt": 0.5,
}
FLOAT64_ULPS = FLOAT32_ULPS
POW_ULPS = {"float32": 0.51, "float64": 128}
EDGES = [0.0, -0.0, math.inf, -math.inf, math.nan, 1.0, -1.0]


def erf(x):
    size = np.abs(x)
    result = np.where(size < 1, x * (1 - x * x / 3) * (2 / math.sqrt(math.pi)), np.sign(x))
    middle = (size > 2.0**-12) & (size < 6)
    result[middle] = list(map(math.erf, x[middle].tolist()))
    return result


REFERENCES = {
    "Exp": (np.exp, mpmath.exp),
    "Log": (np.log, mpmath.log),
    "Tanh": (np.tanh, mpmath.tanh),
    "Erf": (erf, mpmath.erf),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), mpmath.sigmoid),
    "Sin": (np.sin, mpmath.sin),
    "Cos": (np.cos, mpmath.cos),
    "Sqrt": (np.sqrt, mpmath.sqrt),
}


def native(op, *arrays):
    model, feeds = one_node(op, *arrays)
    return NativeKernel(model).run(feeds)["y0"]


def float32_ulps(actual, exact):
    """The worst error. A zero of the wrong sign, or a NaN or infinity out of place, is infinite."""
    rounded = exact.astype(np.float32)
    wrong = np.flatnonzero(actual.view(np.int32) != rounded.view(np.int32))
    wrong = wrong[~(np.isnan(actual[wrong]) & np.isnan(exact[wrong]))]
    actual, exact = actual[wrong].astype(np.float64), exact[wrong]
    exponent = np.maximum(np.frexp(exact)[1], -125)
    errors = np.ldexp(np.abs(np.clip(actual, -(2.0**128), 2.0**128) - exact), 24 - exponent)
    errors[(errors == 0) | np.isnan(errors) | ((exact == 0) & (actual != 0))] = math.inf
    return errors.max(initial=0.5)


def float64_ulps(actual, exact_function, *arguments):
    with mpmath.workprec(120):
        exact = [exact_function(*map(mpmath.mpf, xs)) for xs in zip(*arguments, strict=True)]
        return max(
            float(abs(mpmath.mpf(found) - wanted) / math.ulp(float(wanted)))
            for found, wanted in zip(actual.tolist(), exact, strict=True)
        )


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("cpu", ["host", "haswell", "x86-64"])
@pytest.mark.parametrize("op", FLOAT32_ULPS)
def test_float32_over_the_whole_range(op, cpu, monkeypatch):
    compile_for(cpu, monkeypatch)
    strided = np.arange(0, 2**32, 14_009, dtype=np.uint32).view(np.float32)
    near_zeros = np.float32(np.arange(1, 90_000) * (math.pi / 2))
    x = np.concatenate([strided, near_zeros, np.float32(EDGES)])
    assert float32_ulps(native(op, x), REFERENCES[op][0](x.astype(np.float64))) <= FLOAT32_ULPS[op]


@pytest.mark.conformance
@pytest.mark.parametrize("op", [op for op in FLOAT32_ULPS if op != "Sqrt"])
def test_every_float32(op):
    """But for one block in 16 where the C library computes the sine, which is slow."""
    block = np.arange(1 << 15, dtype=np.uint32)
    model, feeds = one_node(op, block.view(np.float32))
    kernel = NativeKernel(model)
    launch = kernel.program(feeds).bind(list(feeds.values())).launch
    y, worst = np.empty(block.size, np.float32), 0
    for number, start in enumerate(range(0, 2**32, block.size)):
        x = (block + np.uint32(start)).view(np.float32)
        if op not in ("Sin", "Cos") or abs(x[0]) <= 2**17 or number % 16 == 0:
            launch([x], [y], None, None)
            worst = max(worst, float32_ulps(y, REFERENCES[op][0](x.astype(np.float64))))
    print(f"{op}: {worst:.3f} ulp")
    assert worst <= FLOAT32_ULPS[op]


@pytest.mark.parametrize("cpu", ["host", "x86-64"])
@pytest.mark.parametrize("op", FLOAT64_ULPS)
def test_float64(op, cpu, monkeypatch):
    compile_for(cpu, monkeypatch)
    numbers = np.random.default_rng(0)
    signs = numbers.choice([-1, 1], 300)
    parts = [numbers.uniform(-7, 7, 600), numbers.uniform(-745, 709, 200), [5e-324, 1e-310]]
    parts.append(signs * 2 ** numbers.uniform(-1000, 9 if op in ("Exp", "Sigmoid") else 1000, 300))
    if op in ("Sin", "Cos"):
        parts.append(numbers.integers(1, 80_000, 200) * (math.pi / 2))
    x = np.concatenate(parts)
    x = np.abs(x) if op in ("Log", "Sqrt") else x
    assert float64_ulps(native(op, x), REFERENCES[op][1], x.tolist()) <= FLOAT64_ULPS[op]

    edges = np.array([*EDGES[:5], -1e300, 1e300])
    np.testing.assert_allclose(native(op, edges), REFERENCES[op][0](edges), rtol=1e-15)


def powers(dtype, count):
    """Bases of every size, with exponents that spread the results over the whole range."""
    numbers, limit = np.random.default_rng(1), math.log(np.finfo(dtype).max) - 1
    logs = np.concatenate([numbers.uniform(-limit, limit, count), numbers.uniform(-1, 1, count)])
    x = np.exp(logs).astype(dtype)
    return x, (numbers.uniform(-limit, limit, 2 * count) / np.log(x)).astype(dtype)


@pytest.mark.parametrize("cpu", CPUS)
def test_pow(cpu, monkeypatch):
    compile_for(cpu, monkeypatch)
    x, y = powers("float32", 100_000)
    exact = np.power(x.astype(np.float64), y.astype(np.float64))
    assert float32_ulps(native("Pow", x, y), exact) <= POW_ULPS["float32"]
    x, y = powers("float64", 1000)
    worst = float64_ulps(native("Pow", x, y), mpmath.power, x.tolist(), y.tolist())
    assert worst <= POW_ULPS["float64"]


@pytest.mark.parametrize("dtype", POW_ULPS)
def test_pow_has_the_special_cases_of_c(dtype):
    info = np.finfo(dtype)
    cases = [*EDGES, 0.5, -0.5, 2, -2, 3, -3, 2.5, -2.5, 1e9, -1e9, info.max, -info.max]
    cases = np.array([*cases, info.smallest_subnormal, -info.smallest_subnormal], dtype)
    actual, exact = native("Pow", cases[:, None], cases), np.power(cases[:, None], cases)
    np.testing.assert_allclose(actual, exact, rtol=4 * info.eps)
    assert (np.signbit(actual) == np.signbit(exact))[~np.isnan(exact)].all()


def test_a_huge_argument_leaves_its_neighbours_alone():
    x = np.linspace(-9, 9, 64, dtype=np.float32)
    mixed = np.where(np.arange(64) % 2, np.float32(1e30), x)
    assert (native("Sin", mixed)[::2] == native("Sin", x)[::2]).all()


@pytest.mark.conformance
@pytest.mark.parametrize(("dtype", "form"), [("float32", FLOAT), ("float64", DOUBLE)])
def test_the_coefficients_are_the_derived_ones(dtype, form):
    for name, numbers in remez.derive(dtype).items():
        assert getattr(form, name) == numbers
