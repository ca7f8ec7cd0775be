"""Every ONNX node case that stock ONNX Runtime passes must pass under any policy."""

import math
import warnings

import numpy as np
import onnx
import pytest

from gepass.backends.ort.stock import StockSession
from gepass.support.diagnostics import GepassError
from gepass.targets.onnx.reader import read_onnx
from tests.support.onnx_nodes import POLICIES, as_value, assert_same
from tests.support.plans import compile_text

pytestmark = pytest.mark.conformance

SHARDS = 4
LIBRARY_OPS = {"LayerNormalization", "RMSNormalization", "Gelu", "Gemm", "Einsum", "Pow", "IsNaN"}
LEAST_REAL_USES = {"split": ("ort", 1500), "host": ("host", 1400), "native": ("native", 400)}
"""Over all shards, among the cases with plain tensors only."""


@pytest.fixture(scope="module")
def node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return sorted(collect_testcases(None), key=lambda case: case.name)


def check(case, run, rtol, atol):
    graph = case.model.graph
    for inputs, outputs in case.data_sets:
        feeds = {v.name: as_value(value) for v, value in zip(graph.input, inputs, strict=False)}
        wanted = {v.name: as_value(value) for v, value in zip(graph.output, outputs, strict=True)}
        assert_same(run(feeds), wanted, rtol, atol)


def stock_passes(case):
    if any(node.op_type.startswith(("Bernoulli", "Random")) for node in case.model.graph.node):
        return False  # It could pass only by luck.
    try:
        check(case, StockSession(read_onnx(case.model), 1).run, case.rtol, case.atol)
    except (GepassError, AssertionError):
        return False
    return True


def tolerances(case):
    """A cut between half-precision nodes rounds where the uncut model need not."""
    graph = case.model.graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    if len(graph.node) > 1 and types & {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}:
        return 1e-2, 1e-2
    return case.rtol, case.atol


def is_plain(case):
    values = [*case.data_sets[0][0], *case.data_sets[0][1]]
    return all(isinstance(value, np.ndarray | np.generic) for value in values)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases_pass_under_every_policy(node_cases, shard):
    failures = []
    uses = dict.fromkeys(LEAST_REAL_USES, 0)
    passing = [case for case in node_cases[shard::SHARDS] if stock_passes(case)]
    for case in passing:
        for policy, (engine, _) in LEAST_REAL_USES.items():
            try:
                with compile_text(case.model, POLICIES[policy], threads=1) as plan:
                    check(case, plan.run, *tolerances(case))
                    used = {kernel["engine"] for kernel in plan.report()["kernels"]}
                    uses[policy] += is_plain(case) and engine in used
            except (GepassError, AssertionError) as error:
                failures.append(f"{case.name} under {policy}: {' '.join(str(error).split())[:300]}")
    print(f"{len(passing)} cases, {sum(map(is_plain, passing))} plain; real uses: {uses}")
    assert not failures, "\n".join(failures)
    for policy, (_, least) in LEAST_REAL_USES.items():
        assert uses[policy] >= math.ceil(least / SHARDS), policy


@pytest.mark.parametrize(
    ("rules", "params", "least"),
    [
        ("rule lower { match n  expand n }", {}, 400),
        ('import "gepass:rewrites/all.ge"', {"rewrite_all": True}, 45),
    ],
    ids=["expand", "library"],
)
def test_node_cases_pass_once_they_are_rewritten(node_cases, rules, params, least):
    rewritten = 0
    for case in node_cases:
        (first, *others) = case.model.graph.node
        if others or not (has_body(first.op_type) or first.op_type in LIBRARY_OPS):
            continue
        if (params and first.op_type not in LIBRARY_OPS) or not stock_passes(case):
            continue
        is_half = "float16" in case.name or "fp16" in case.name
        with compile_text(case.model, rules, params=params, threads=1) as plan:
            check(case, plan.run, *((1e-2, 1e-2) if is_half else (2e-3, 1e-4)))
            rewritten += bool(plan.report()["rewrites"])
    assert rewritten >= least


def has_body(op):
    schema = onnx.defs.get_schema(op) if onnx.defs.has(op) else None
    return schema and (schema.has_function or schema.has_context_dependent_function)
