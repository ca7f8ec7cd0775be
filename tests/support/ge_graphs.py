"""GE graphs for tests, built a node at a time, and their plans."""

import gzip
import tempfile
from pathlib import Path

from gepass.planner.pipeline import run_passes
from gepass.targets.ge.attributes import encode
from gepass.targets.ge.encoding import save_model
from gepass.targets.ge.read import read_ge
from gepass.targets.ge.schema import ModelDef
from tests.support.rules import load_program

CASES = Path(__file__).parents[1] / "targets/ge/kernels/cases"


class Dump:
    """`Dump().data("x").member("a", "x")`. An input without a colon means that node's output 0."""

    def __init__(self, **attrs):
        self.model = ModelDef()
        self._events = 0
        self.graph("main", **attrs)

    def graph(self, name, **attrs):
        self._graph = self.model.graph.add(name=name)
        for key, value in attrs.items():
            encode(value, self._graph.attr[key])
        return self

    def node(self, name, op, *inputs, stream=0, outputs=1, bodies=(), **attrs):
        tensor = {
            "dtype": attrs.pop("dtype", "DT_FLOAT16"),
            "shape": {"dim": attrs.pop("shape", (8, 16))},
            "layout": attrs.pop("layout", "ND"),
        }
        ranges = attrs.pop("ranges", None)
        node = self._graph.op.add(name=name, type=op, stream_id=stream, subgraph_name=bodies)
        node.input.extend(i if ":" in i or not i else f"{i}:0" for i in inputs)
        for _ in range(outputs):
            descriptor = node.output_desc.add(**tensor)
            if ranges:
                encode(ranges, descriptor.attr["shape_range"])
        for key, value in attrs.items():
            encode(value, node.attr[key])
        return self

    def data(self, name, **attrs):
        return self.node(name, "Data", **attrs)

    def op(self, name, *inputs, op="Relu", **attrs):
        return self.node(name, op, *inputs, **{"supportSuperKernel": 1, **attrs})

    def member(self, name, *inputs, scope="s", strict=None, **attrs):
        if strict:
            attrs["_super_kernel_options"] = f"strict-scope-check={strict}"
        return self.op(name, *inputs, _super_kernel_scope=scope, **attrs)

    def send(self, number, stream, *inputs):
        return self._event("Send", number, stream, inputs)

    def recv(self, number, stream):
        return self._event("Recv", number, stream, ())

    def event(self, source, target):
        """A Send at the end of one stream so far, and its Recv at the end of another."""
        self._events += 1
        return self.send(self._events, source).recv(self._events, target)

    def _event(self, op, number, stream, inputs):
        name = f"{op.lower()}{number}"
        return self.node(name, op, *inputs, stream=stream, outputs=0, event_id=number)

    def output(self, *inputs, name="out", stream=0):
        return self.node(name, "NetOutput", *inputs, stream=stream, outputs=0)

    def save(self, path):
        save_model(self.model, path)
        return path

    def read(self):
        with tempfile.TemporaryDirectory() as folder:
            return read_ge(self.save(Path(folder, "graph.air")))

    def plan(self, rules=""):
        return plan_of(self.read(), rules)


def program_of(rules):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rules.ge")
        path.write_text(rules, encoding="utf-8")
        return load_program([path] if rules else [])


def plan_of(graph, rules=""):
    """The plan of a graph or a file, under rule text or a loaded program."""
    graph = read_ge(graph) if isinstance(graph, Path) else graph
    return run_passes(graph, program_of(rules) if isinstance(rules, str) else rules)[0]


def cores(cube, vector):
    return f"engine aicore {{ options = {{cube_cores: {cube}, vector_cores: {vector}}} }}\n"


def on_cube(blocks):
    return {"tvm_blockdim": blocks, "_cube_vector_core_type": "AIC"}


def on_vector(blocks):
    return {"tvm_blockdim": blocks, "_cube_vector_core_type": "AIV"}


def pieces(plan):
    """The super kernels' members, as `["a b", "c"]`."""
    fused = sorted((k for k in plan.kernels if k.scope is not None), key=lambda k: k.nodes[0].index)
    return [" ".join(node.name for node in kernel.nodes) for kernel in fused]


def outline(plan):
    """What a written file must keep: every node's engine, and the kernels with their streams."""
    engines = {node.name: engine.name for node, engine in plan.engine_of.items()}
    kernels = {
        tuple(node.name for node in k.nodes): (k.engine.name, k.stream, k.scope is not None)
        for k in plan.kernels
    }
    return engines, kernels


def unpack(shared, name, folder):
    path = folder / f"{name}.txt"
    path.write_bytes(gzip.decompress((shared / f"data/ge/{name}.txt.gz").read_bytes()))
    return path
