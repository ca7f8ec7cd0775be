"""What rewriting costs as a model grows."""

import gc
import statistics
import time

import pytest
from onnx import TensorProto, helper

from tests.benchmarks.goals import LEAST_ROUNDS
from tests.support.plans import compile_text

pytestmark = pytest.mark.bench

RULES = {
    "expand": ("rule lower { match n  expand n }", {}),
    "precision": ('rule half { match n  where n.index % 2 == 0  precision n as "float16" }', {}),
    "replace": ('import "gepass:rewrites/all.ge"', {"rewrite_all": True}),
}


def gelus(count):
    nodes = [helper.make_node("Gelu", [f"t{at}"], [f"t{at + 1}"], f"n{at}") for at in range(count)]
    x, y = (
        helper.make_tensor_value_info(f"t{at}", TensorProto.FLOAT, [4, 64]) for at in (0, count)
    )
    graph = helper.make_graph(nodes, "gelus", [x], [y])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


@pytest.mark.parametrize("action", RULES)
def test_ten_times_the_rewrites(benchmark, figure, action):
    (rules, params), ratios = RULES[action], []
    small, large = gelus(1_000), gelus(10_000)

    def seconds(model):
        gc.collect()
        start = time.perf_counter()
        with compile_text(model, rules, params=params) as plan:
            elapsed = time.perf_counter() - start
            report = plan.report()
            changed = report["rewrites"] or 2 * report["precision"]["nodes"]
            assert len(changed) == len(model.graph.node)
        return elapsed

    def both():
        usual = statistics.median(seconds(small) for _ in range(3))
        ratios.append(seconds(large) / usual)

    benchmark.pedantic(both, rounds=LEAST_ROUNDS)
    figure(f"{action}: time for 10,000 nodes over 1,000", ratios, "<= 13")
