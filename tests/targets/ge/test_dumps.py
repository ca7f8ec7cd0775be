"""Two dumps that GE itself wrote."""

import pytest

from gepass.lowering import lower
from gepass.planner.pipeline import run_passes
from gepass.support.shipped import default_rules
from gepass.targets.ge.read import read_ge
from gepass.targets.ge.write import write_ge
from tests.support.ge_device import can_deadlock, orderings
from tests.support.ge_graphs import outline, plan_of, unpack
from tests.support.rules import load_program

WHAT_IF = "rule supply { match n: Mul | Add  set n.attrs.supportSuperKernel = 1 }\n"
FUSE = WHAT_IF + 'rule together_as_one { match n: Mul | Add  scope n as "init" }'


@pytest.fixture(scope="module")
def graphs(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dumps")
    return {name: read_ge(unpack(shared, name, folder)) for name in ("unet_events", "conv_dynamic")}


@pytest.mark.parametrize("name", ["unet_events", "conv_dynamic"])
def test_the_shipped_rules_leave_a_dump_and_its_plan_as_they_are(name, graphs, tmp_path):
    program = load_program(default_rules())
    plan, registry, _ = run_passes(graphs[name], program)
    assert not [problem for problem in plan.diagnostics if problem.severity != "note"]
    assert "Launch" in lower(plan, registry).render()
    write_ge(plan, tmp_path / "out.air")
    binary = plan_of(tmp_path / "out.air")
    write_ge(binary, tmp_path / "out.txt")
    text = plan_of(tmp_path / "out.txt")
    assert text.graph.source == binary.graph.source == plan.graph.source
    assert outline(text) == outline(binary) == outline(plan)


def test_the_dynamic_dump(graphs):
    graph = graphs["conv_dynamic"]
    assert not graph.static
    assert graph.inputs[0].ranges == ((1, None),) * 4
    assert {node.recorded_engine for node in graph.compute_nodes()} == {"aicore"}


def test_unet_has_23_events(graphs):
    events = plan_of(graphs["unet_events"]).events
    assert [(event.after.op, event.before.op) for event in events] == [
        ("RandomUniform", "Mul")
    ] * 23


def test_a_rule_puts_unets_46_mul_and_add_nodes_in_super_kernels(graphs, tmp_path):
    write_ge(plan_of(graphs["unet_events"]), tmp_path / "copy.air")  # `set` changes a graph.
    plan = plan_of(tmp_path / "copy.air", FUSE)
    fused = [node.op for kernel in plan.kernels if kernel.scope for node in kernel.nodes]
    assert sorted(fused) == ["Add"] * 23 + ["Mul"] * 23
    assert len(plan.events) == 23
    assert orderings(plan.graph) <= orderings(plan.merged)
    assert not can_deadlock(plan.merged)
    write_ge(plan, tmp_path / "out.air")
    assert not any(kernel.scope for kernel in plan_of(tmp_path / "out.air").kernels)
    assert outline(plan_of(tmp_path / "out.air", WHAT_IF)) == outline(plan)
