"""The library of rewrites, beyond the `test` blocks in its files."""

import os
from random import Random

import numpy as np
import pytest

import gepass
from gepass.support.shipped import default_rules
from tests.support.models import real_inputs, real_model
from tests.support.onnx_nodes import one_node
from tests.support.plans import compile_text
from tests.support.stock import assert_same, stock_session, stock_values

LIBRARY = 'import "gepass:rewrites/all.ge"\n'
EINSUM = 'import "gepass:rewrites/einsum.ge"'
CASES = int(os.environ.get("GEPASS_RANDOM_CASES", "150")) // 10


def ops_of(plan):
    return [node["op"] for node in plan.report()["nodes"]]


def test_the_shipped_rules_rewrite_nothing():
    model, _ = one_node("Gelu", [np.ones(4, "f")])
    with gepass.compile(model, default_rules()) as plan:
        assert "gelu" not in {rule["name"] for rule in plan.report()["rules"]}
        assert plan.report()["rewrites"] == []


def test_only_what_the_table_lacks_is_rewritten(tmp_path):
    (tmp_path / "npu.csv").write_text("op\nNeg\nDiv\n")
    (tmp_path / "r.ge").write_text(LIBRARY + 'engine npu { backend = "ort", ops = "npu.csv" }')
    for op, expected in (("Neg", "Neg"), ("Reciprocal", "Div")):
        with gepass.compile(one_node(op, [np.ones(4, "f")])[0], tmp_path / "r.ge") as plan:
            assert ops_of(plan) == [expected]


def test_any_batched_product_becomes_a_matmul():
    for seed in range(CASES):
        random, letters = Random(seed), iter("abcdefghij")
        batch, rows, columns, summed = (
            [next(letters) for _ in range(random.randint(least, 2))] for least in (0, 1, 1, 1)
        )
        terms = batch + rows + summed, batch + summed + columns, batch + rows + columns
        a, b, y = ("".join(random.sample(term, len(term))) for term in terms)
        sizes = {letter: random.randint(1, 3) for letter in a + b}
        values = np.random.default_rng(seed)
        operands = [values.standard_normal([sizes[x] for x in term], "f") for term in (a, b)]
        model, feeds = one_node("Einsum", operands, equation=f"{a},{b}->{y}")
        with compile_text(model, EINSUM, params={"rewrite_all": True}) as plan:
            assert "MatMul" in ops_of(plan)
            assert_same(plan.run(feeds)["y0"], np.einsum(f"{a},{b}->{y}", *operands))


@pytest.mark.models
@pytest.mark.parametrize(("name", "gone"), [("piper", {"Neg"}), ("smollm2", {"Pow", "Softmax"})])
def test_a_real_model_keeps_its_values(name, gone):
    rules = LIBRARY + "rule lower { priority -100  match n  expand n }"
    feeds = real_inputs(name, 8)
    with compile_text(real_model(name), rules, params={"rewrite_all": True}) as plan:
        assert gone.isdisjoint(ops_of(plan))
        assert plan.report()["diagnostics"] == []
        assert_same(plan.run(feeds), stock_values(stock_session(real_model(name)), feeds), 1e-3)


GELU = "g (float[8] x) => (float[8] y) { [gelu] y = Gelu(x) }"
HALF = 'rule half { match n  precision n as "float16" }'
TANH = 'import "gepass:rewrites/erf_by_tanh.ge"'


@pytest.mark.parametrize(
    ("listed", "dtype", "more", "last"),
    [
        ("Mul Add Erf", "", "", "Erf"),
        ("Mul Add Tanh", "", "", "Gelu"),
        ("Mul Add Tanh", "", TANH, "Tanh"),
        ("Mul Add Tanh Erf", "", TANH, "Erf"),
        ("Mul Add Erf", "float16", "", "Gelu"),
        ("Mul Add Erf", "float16", HALF, "Erf"),
        ("Mul Add Erf Gelu", "float16", HALF, "Gelu"),
    ],
)
def test_a_node_is_rewritten_only_if_that_helps(tmp_path, listed, dtype, more, last):
    table = tmp_path / "npu.csv"
    table.write_text("op,dtypes\n" + "".join(f"{op},{dtype}\n" for op in listed.split()))
    engine = f'engine npu {{ backend = "ort", ops = "{table.as_posix()}" }}'
    with compile_text(GELU, f'import "gepass:rewrites/all.ge"\n{more}\n{engine}') as plan:
        assert {node["op"] for node in plan.report()["nodes"]} - {"Mul", "Add", "Cast"} == {last}
