"""Programs from text, and interpreters on plans that no pass has touched."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

from gepass.ir import Graph, Node, Plan, Tensor
from gepass.lang.eval.interpreter import Interpreter
from gepass.lang.library.display import written
from gepass.lang.tools.query import evaluate_query
from tests.support.rules import load_program


def program_of(text, *args, **kwargs):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rules.ge")
        path.write_text(text, encoding="utf-8")
        return load_program([path], *args, **kwargs)


def interpreter_of(graph, text="", supports=lambda engine, node: True, **kwargs):
    """Every node starts on `ort`."""
    program = program_of(text, **kwargs)
    engines = dict.fromkeys(graph.compute_nodes(), program.engines["ort"])
    return Interpreter(
        program, Plan(graph, program.engines, engines), SimpleNamespace(supports=supports)
    )


def ask(interpreter, expression):
    return written(evaluate_query(expression, interpreter.program, interpreter), 10_000)


def wired_graph(nodes):
    """From pairs of an op and the numbers of its producers. Node 3 is named `n3`."""
    graph = Graph("wired", "onnx")
    for index, (op, producers) in enumerate(nodes):
        node = Node(f"n{index}", op, graph, index, [graph.nodes[p].outputs[0] for p in producers])
        node.outputs = [Tensor(f"t{index}", graph, "float32", (4,), producer=node)]
        for tensor in dict.fromkeys(node.inputs):
            tensor.consumers.append(node)
        graph.nodes.append(node)
    return graph


def chain_graph(length):
    return wired_graph([("Shape", []), *(("Relu", [before]) for before in range(length - 1))])
