"""The sample graphs, whose answers are model-labelled."""

import json

import pytest

from gepass.support.diagnostics import PlanError
from gepass.targets.ge.write import write_ge
from tests.support.ge_device import can_deadlock, orderings
from tests.support.ge_graphs import CASES, outline, plan_of

EXPECTED = json.loads((CASES / "expected.json").read_text())
PLANNED = [name for name, case in EXPECTED.items() if not case["error"]]


def test_every_graph_has_an_answer():
    assert sorted(EXPECTED) == sorted(path.stem for path in CASES.glob("*.txt"))


@pytest.mark.parametrize("name", PLANNED)
def test_kernels_and_streams(name):
    plan = plan_of(CASES / f"{name}.txt")
    fused = [kernel for kernel in plan.kernels if kernel.scope is not None]
    found = [{"members": [node.name for node in k.nodes], "stream": k.stream} for k in fused]
    assert sorted(found, key=str) == sorted(EXPECTED[name]["super_kernels"], key=str)
    assert all(plan.stream_of[node] == k.stream for k in fused for node in k.nodes)
    assert orderings(plan.graph) <= orderings(plan.merged)
    assert not can_deadlock(plan.merged)


@pytest.mark.parametrize("name", PLANNED)
@pytest.mark.parametrize("suffix", [".air", ".txt"])
def test_the_plan_survives_writing(name, suffix, tmp_path):
    plan = plan_of(CASES / f"{name}.txt")
    write_ge(plan, tmp_path / f"out{suffix}")
    assert outline(plan_of(tmp_path / f"out{suffix}")) == outline(plan)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name not in PLANNED])
def test_errors(name):
    causes = {
        "strict_value_unknown": 'strict-scope-check of node "a" is "nonsense"',
        "abort_first_ineligible": 'at "a": it cannot be fused',
        "abort_middle_ineligible": 'at "b": it cannot be fused',
    }
    with pytest.raises(PlanError, match=causes[name]):
        plan_of(CASES / f"{name}.txt")
