from tests.support.plans import compile_text
from tests.support.policies import CHAIN, NPU, Outcome

EVICT = "rule out { %s  match kernel k  where k.engine == npu  evict k }\n"
DISSOLVE = "rule apart { %s  match kernel k  where k.engine == npu  dissolve k }\n"
SCOPE = 'rule s { match n: Relu | Neg  scope n as "s" }\n'


def test_evict_forbids_the_engine_and_repeats_placement_and_reassignment():
    outcome = Outcome(
        CHAIN,
        NPU
        + """rule no { match n: Neg  forbid n on npu }
             rule out { match kernel k  where k.engine == npu and len(k.nodes) < 2  evict k }
             rule then { match n: Relu  where n.engine == ort  place n on host }""",
    )
    assert outcome.engines == {"a": "host", "b": "ort", "c": "npu", "d": "npu"}
    assert (outcome.counts["out"], outcome.messages) == ((1, 1, 0), [])


def test_evicting_everything_ends_where_no_other_engine_is_left():
    assert Outcome(CHAIN, "rule out { match kernel k  evict k }").on("host") == "a b c d"


def test_evict_passes_over_pinned_nodes():
    outcome = Outcome(CHAIN, NPU + EVICT % "" + "rule hold { match n: Neg  pin n on npu }")
    assert (outcome.on("npu"), outcome.counts["out"]) == ("b", (2, 1, 0))


def test_dissolve_takes_nodes_out_of_their_scope_for_good():
    outcome = Outcome(CHAIN, NPU + SCOPE + DISSOLVE % "")
    assert (outcome.super_kernels, outcome.kernels) == ([], ["a b c d"])


def test_evictions_come_before_dissolves():
    outcome = Outcome(CHAIN, NPU + SCOPE + EVICT % "" + DISSOLVE % "")
    assert (outcome.on("ort"), outcome.super_kernels) == ("a b c d", [("s", "a b")])
    assert outcome.messages == []


def test_only_the_highest_priority_that_changes_something_is_applied():
    outcome = Outcome(CHAIN, NPU + SCOPE + EVICT % "" + DISSOLVE % "priority 1")
    assert (outcome.on("ort"), outcome.super_kernels) == ("a b c d", [])


def test_a_later_action_of_an_eviction_is_kept():
    rules = 'rule out { match kernel k  where k.engine == npu  evict k  warn "fell back" }'
    assert Outcome(CHAIN, NPU + rules).messages == ["fell back"]


def test_a_rule_that_matched_only_before_a_review_gets_no_warning():
    rules = "rule early { match n  where n.engine == npu  fuse n }"
    assert Outcome(CHAIN, NPU + EVICT % "" + rules).messages == []


def test_a_kernel_that_each_of_its_nodes_names_is_evicted_once():
    rules = NPU + "rule out { match n  where n.engine == npu  evict n.kernel }"
    with compile_text(CHAIN, rules) as compiled:
        plan = compiled._plan
    assert [len(plan.record.remarks[node]) for node in plan.graph.nodes] == [1] * 4
