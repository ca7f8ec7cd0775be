import re

import onnx
import pytest

import gepass
from gepass.support.diagnostics import InputError
from tests.support.language import program_of
from tests.support.models import real_model
from tests.support.policies import Outcome, failure


def weight(name, count):
    return f"float[{count}] {name} = {{{', '.join('1' * count)}}}"


WEIGHTS = ", ".join([weight("huge", 100), weight("u", 10), weight("v", 10), weight("w", 10)])
MODEL = f"""g (float[1] x) => (float[10] y) <{WEIGHTS}, {weight("tiny", 1)}> {{
  [big] a = Add(x, huge)  [mean] b = ReduceMean(a)  [u] c = Add(b, u)  [u2] d = Mul(c, u)
  [v] e = Add(d, v)  [w] f = Add(e, w)  [free] g = Neg(f)  [tiny] y = Add(g, tiny)
}}"""


def npu(capacity, name="npu", cost=1):
    return f'engine {name} {{ backend = "ort", cost = {cost}, capacity = {capacity} }}\n'


@pytest.mark.parametrize(
    ("capacity", "nodes"),
    [
        (0, "mean free"),
        (40, "mean u u2"),
        (119, "mean u u2 v"),
        ("1.2e2", "mean u u2 v w free"),
        (524, "big mean u u2 v w free tiny"),
    ],
)
def test_it_is_filled_in_order_until_a_node_does_not_fit(capacity, nodes):
    assert Outcome(MODEL, npu(capacity)).on("npu") == nodes


def test_each_node_has_its_reason():
    reasons = {node["name"]: node["reason"] for node in Outcome(MODEL, npu(100)).report["nodes"]}
    assert reasons["big"].endswith("its weights alone are over the capacity of 100 bytes")
    assert reasons["tiny"].endswith('the capacity of 100 bytes is used up at "w"')
    assert reasons["u"] == "the cheapest engine that supports it"


def test_pins_come_first():
    assert Outcome(MODEL, npu(80) + 'rule r { pin node("w") on npu }').on("npu") == "mean u u2 w"
    said = failure(MODEL, npu(79) + 'rule r { pin node("w"), node("v") on npu }')
    assert "have 80 bytes of weights, and its capacity is 79" in said


def test_only_what_is_placed_there_takes_room():
    rule = "rule r { match n  where n.index >= 4  place n on npu }"
    assert Outcome(MODEL, npu(80, cost=9) + rule).on("npu") == "v w free"


def test_the_rest_fills_the_next_engine():
    outcome = Outcome(MODEL, npu(40) + npu(44, "dsp", cost=2))
    assert [outcome.on(name) for name in ("npu", "dsp")] == ["mean u u2", "v"]


def test_nodes_that_are_together_fit_together():
    rule = 'rule r { together node("u2"), node("w") }'
    assert Outcome(MODEL, npu(80) + rule).on("npu") == "mean u u2 w"


def test_a_weight_that_another_engine_transposes_counts():
    model = f"""g (float[100] x) => (float[100] y) <{weight("huge", 100)}> {{
      [flip] t = Transpose(huge)  [first] a = Neg(x)  [use] y = Add(a, t) }}"""
    assert Outcome(model, npu(399)).on("npu") == "first"
    assert Outcome(model, npu(400)).on("npu") == "flip first use"


@pytest.mark.parametrize("capacity", ["-1", '"100MB"', "1e999"])
def test_a_capacity_is_a_number_of_bytes(capacity):
    with pytest.raises(InputError):
        program_of(npu(capacity))


@pytest.mark.models
def test_as_many_of_smollm2s_layers_as_fit_into_100_mb(tmp_path):
    (tmp_path / "npu.ge").write_text(npu("100_000_000"))
    with gepass.compile(real_model("smollm2"), tmp_path / "npu.ge") as plan:
        report = plan.report()
    taken = {node["name"] for node in report["nodes"] if node["engine"] == "npu"}
    graph = onnx.load(real_model("smollm2"), load_external_data=False).graph
    read = {name for node in graph.node if node.name in taken for name in node.input}
    lengths = (e for w in graph.initializer if w.name in read for e in w.external_data)
    assert 98e6 < sum(int(entry.value) for entry in lengths if entry.key == "length") <= 100e6
    layers = {}
    for node in report["nodes"]:
        if layer := re.search(r"layers\.(\d+)", node["module"]):
            layers.setdefault(int(layer[1]), set()).add(node["engine"])
    assert [number for number, engines in layers.items() if engines == {"npu"}] == list(range(7))
    assert [kernel["engine"] for kernel in report["kernels"]].count("npu") == 1
