import networkx as nx

from tests.support.plans import compile_text
from tests.support.policies import BRANCH, DIAMOND


def test_a_scope_becomes_a_super_kernel_node_that_owns_a_subgraph():
    with compile_text(DIAMOND, 'rule r { match n: Neg | Abs  scope n as "s" }') as plan:
        first, merged, last = plan.graph.nodes
    assert (first.name, merged.op, last.name) == ("a", "SuperKernel", "d")
    assert (merged.producers, merged.consumers, last.producers) == ([first], [last], [merged])
    body = merged.bodies["subgraph"]
    assert [node.name for node in body.nodes] == ["b", "c"]
    assert [port.outer for port in body.inputs] == first.outputs
    assert [tensor.producer for tensor in body.outputs] == body.nodes
    assert list(nx.topological_sort(plan.graph.to_networkx())) == ["a", merged.name, "d"]


def test_bodies_are_merged_too_and_still_read_outer_tensors():
    with compile_text(BRANCH, "rule r { match p: Neg -> n  fuse p, n }") as plan:
        first, branch = plan.graph.nodes
    (merged,) = branch.bodies["then_branch"].nodes
    assert (merged.op, merged.parent, merged.producers) == ("SuperKernel", branch, [first])
