"""What gepass exports runs on a real second provider, in a process without gepass."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from gepass.targets.onnx.example import example_model
from gepass.targets.onnx.labels import write_onnx
from gepass.targets.onnx.split import write_split
from tests.support.models import real_inputs, real_model
from tests.support.onnx_nodes import assert_same, on_stock
from tests.support.plans import compile_text

pytestmark = pytest.mark.webgpu
WEBGPU = "WebGpuExecutionProvider"
READ_BACK = """
import json, numpy
print(json.dumps({
    "providers": session.get_providers(),
    "on_cpu": [node.name for part in session.get_provider_graph_assignment_info()
               if part.ep_name == "CPUExecutionProvider" for node in part.get_nodes()]}))
numpy.save("out.npy", session.run(None, dict(numpy.load("in.npz")))[0])
"""


def plan_of(model, on_cpu, options=""):
    rules = f"""engine gpu {{ backend = "ort"\n options = {{provider: "{WEBGPU}", {options}}} }}
    rule r {{ optional\n match n\n where {on_cpu}\n pin n on ort }}"""
    return compile_text(model, rules)._plan


def python(folder, code):
    done = subprocess.run(
        [sys.executable, "-"], input=code, cwd=folder, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def run_recipe(folder, plan, feeds):
    """The nodes that stock ONNX Runtime leaves on its CPU provider, and the first output."""
    lines = write_onnx(plan, folder / "m.onnx")
    *setup, start = [line.strip() for line in lines if line.startswith("    ")]
    setup += [
        "options.add_session_config_entry('session.record_ep_graph_assignment_info', '1')",
        "options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL",
    ]
    np.savez(folder / "in.npz", **feeds)
    seen = python(folder, "\n".join([*setup, start, READ_BACK]))
    assert seen["providers"][0] == WEBGPU
    return set(seen["on_cpu"]), np.load(folder / "out.npy")


@pytest.mark.parametrize("name", ["example", "minilm"])
def test_labels_move_exactly_their_nodes_between_real_providers(tmp_path, name):
    if name == "example":
        model, feeds = example_model(), {"input_ids": np.arange(8).reshape(1, 8)}
    else:
        model, feeds = onnx.load(real_model(name)), real_inputs(name, length=8)
    named = {node.name for node in model.graph.node if node.op_type == "Softmax"}
    anyway, _ = run_recipe(tmp_path, plan_of(model, "false"), feeds)
    moved, values = run_recipe(tmp_path, plan_of(model, 'n.op == "Softmax"'), feeds)
    assert named.isdisjoint(anyway)
    assert moved == anyway | named
    assert_same(values, next(iter(on_stock(model, feeds).values())), atol=2e-3)


def test_a_providers_option_reaches_it(tmp_path):
    model = "g (float[4] x) => (float[4] y) { [a] t = Neg(x)  [b] y = Abs(t) }"
    plan = plan_of(model, "false", 'provider_options: {forceCpuNodeNames: "b"}')
    assert run_recipe(tmp_path, plan, {"x": np.ones(4, np.float32)})[0] == {"b"}


def test_the_manuals_loop_runs_each_piece_on_its_provider(tmp_path):
    onnx.save(example_model(), tmp_path / "model.onnx")
    write_split(plan_of(example_model(), 'n.op == "Softmax"'), tmp_path / "pieces")
    page = (Path(__file__).parents[2] / "docs/export.md").read_text("utf-8")
    [loop] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    first_providers = """print(json.dumps({
        k["engine"]: open_session(k["file"], manifest["engines"][k["engine"]]).get_providers()[0]
        for k in manifest["kernels"]}))"""
    assert python(tmp_path, loop + first_providers) == {
        "gpu": WEBGPU,
        "ort": "CPUExecutionProvider",
    }
