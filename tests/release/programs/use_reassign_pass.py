import numpy as np
import onnx

import gepass

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    g (float[N, 2] x) => (float[N, 2] y) <float[2] w = {1, 2}> {
      [scale] a = Mul(x, w)
      [leak] b = LeakyRelu<alpha = 0.5>(a)
      [flip] y = Neg(b)
    }
""")


class ReadersOfWeights(gepass.ReassignPass):
    """Moves them to `native`, and then one more reader in each round."""

    priority = 3
    name = "readers"

    def propose(self, graph, engines):
        read(graph)
        for node in graph.compute_nodes():
            weighted = any(tensor.is_const for tensor in node.operands)
            if weighted or any(engines[source] == "native" for source in node.producers):
                yield [node], "native"


def read(graph):
    assert isinstance(graph, gepass.Graph)
    assert (graph.name, graph.format, graph.owner, graph.path) == ("g", "onnx", None, None)
    assert (list(graph.graphs()), graph.warnings) == ([graph], [])
    assert list(graph.to_networkx().edges) == [("scale", "leak"), ("leak", "flip")]
    scale, leak, flip = graph.nodes
    assert isinstance(leak, gepass.Node)
    assert (leak.op, leak.domain, leak.version, leak.index) == ("LeakyRelu", "", 21, 1)
    assert (dict(leak.attrs), dict(leak.meta), dict(leak.bodies)) == ({"alpha": 0.5}, {}, {})
    assert (leak.producers, leak.consumers, leak.body, leak.parent) == ([scale], [flip], [], None)
    assert (leak.compute, leak.static, leak.captured, leak.stream) == (True, False, 0, 0)
    assert (leak.recorded_engine, leak.pinned_engine, leak.graph) == (None, None, graph)
    assert not leak.control_inputs
    assert leak.source is not None
    x, w, a = scale.tensors
    assert isinstance(x, gepass.Tensor)
    assert (graph.inputs, graph.outputs) == ([x], flip.outputs)
    assert (x.name, x.dtype, x.shape, x.rank, x.format) == ("x", "float32", ("N", 2), 2, "ND")
    assert (x.is_input, x.is_output, x.is_const, x.static) == (True, False, False, False)
    assert (a.typical_shape, a.typical_elements, a.elements, a.bytes) == ((5, 2), 10, None, None)
    assert (a.producer, a.consumers, a.containers, a.outer) == (scale, [leak], (), None)
    assert (w.constant.array().tolist(), w.bytes, w.max_elements) == ([1, 2], 8, 2)


class Astray(gepass.ReassignPass):
    def propose(self, graph, engines):
        return [(graph.nodes, "natve")]


with gepass.compile(MODEL, [], {}, {"N": 5}, 1, passes=[ReadersOfWeights()]) as plan:
    assert isinstance(plan, gepass.CompiledPlan)
    assert {(n["engine"], n["rule"]) for n in plan.report()["nodes"]} == {("native", "readers")}
    plan.prepare()
    assert plan.run({"x": np.float32([[-2, 3]])})["y"].tolist() == [[1, -6]]
    plan.save("saved.onnx")
assert [node.name for node in onnx.load("saved.onnx").graph.node] == ["scale", "leak", "flip"]

with gepass.compile(MODEL, []) as plan:
    (merged,) = plan.graph.nodes
    assert merged.op == "SuperKernel"
    assert [node.name for node in merged.bodies["subgraph"].nodes] == ["scale", "leak", "flip"]

try:
    gepass.compile(MODEL, [], passes=[Astray()])
except gepass.GepassError as error:
    (problem,) = error.diagnostics
    assert (error.exit_status, problem.severity) == (2, "error")
    assert "natve" in problem.message
    assert "native" in problem.hint
else:
    raise AssertionError("an unknown engine was accepted")
