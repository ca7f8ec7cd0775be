import gc
import os
import subprocess
import sys
import time

import pytest
from onnx import TensorProto, helper

from gepass.formats.onnx import read_onnx
from gepass.ir import Plan
from gepass.lang.interpreter import Interpreter
from gepass.lang.matches import Match
from gepass.shipped import default_rules
from tests.support.language import chain_graph, interpreter_of, program_of

pytestmark = pytest.mark.bench

BLOCK = ["MatMul", "Add", "Relu", "Mul", "MatMul", "Sub", "Tanh", "Neg", "Abs", "Max"]


def ladder(blocks):
    nodes, last = [], "x"
    for _ in range(blocks):
        skip = last
        for op in BLOCK:
            second = [skip] if op in ("MatMul", "Add", "Mul", "Sub", "Max") else []
            nodes.append(helper.make_node(op, [last, *second], [last := f"t{len(nodes)}"]))
    ends = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, [8, 8])] for n in ("x", last)]
    opsets = [helper.make_opsetid("", 21)]
    return helper.make_model(helper.make_graph(nodes, "ladder", *ends), opset_imports=opsets)


def test_three_node_pattern_against_onnxscripts_rewriter(race):
    import onnx_ir
    from onnxscript.rewriter import pattern

    blocks = 10_000
    model = ladder(blocks)
    graph, theirs = read_onnx(model), onnx_ir.from_proto(model)
    program = program_of("rule r { match a: Add -> r: Relu -> m: Mul  fuse a, r, m }")
    found = []

    def ours():
        interpreter = Interpreter(program, Plan(graph, program.engines), lambda *_: True)
        assert sum(isinstance(m, Match) for m in interpreter.run(program.rules[0])) == blocks

    # The condition refuses each match, so the rewriter matches and changes nothing.
    rule = pattern.RewriteRule(
        lambda op, x, y, z: op.Mul(op.Relu(op.Add(x, y)), z),
        lambda op, x, **_: op.Identity(x),
        lambda *_, **__: bool(found.append(1)),
    )

    def peer():
        found.clear()
        rule.apply_to_model(theirs)
        assert len(found) == blocks

    race(ours, peer, goal=3, rounds=5)


def test_check_against_importing_onnx(race, tmp_path):
    # Both sides run from compiled bytecode, as an installed package does.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path)}

    def python(*arguments):
        def run():
            subprocess.run([sys.executable, *arguments], env=env, check=True, capture_output=True)

        run()
        return run

    race(python("-m", "gepass", "check", *default_rules()), python("-c", "import onnx"), goal=1)


def test_a_change_along_a_chain_grows_linearly(figure):
    def seconds(length):
        graph = chain_graph(length)
        text = "rule r { match p -> n  where p.engine == host  place n on host }"
        interpreter = interpreter_of(graph, text)
        plan, start = interpreter.plan, time.process_time()
        watch = interpreter.watch(interpreter.program.rules)
        watch.update([], [])
        for node in graph.nodes[:-1]:
            plan.engine_of[node] = plan.engines["host"]
            [match] = watch.update([node], [])
            assert isinstance(match, Match)
        return time.process_time() - start

    gc.disable()  # As the driver does while it plans.
    try:
        small, large = (min(seconds(length) for _ in range(3)) for length in (10_000, 100_000))
    finally:
        gc.enable()
    figure("watching a chain ten times as long", large / small, goal="<= 13")
