import pytest

from tests.support.policies import CHAIN, NPU, Outcome, failure

DET = "g (float[2,2] x) => (float y) { [a] t = Relu(x)  [m] y = Det(t) }"


def test_each_node_gets_the_cheapest_engine_and_ties_go_by_name():
    assert Outcome(CHAIN, "").on("ort") == "a b c d"
    assert Outcome(CHAIN, NPU + 'engine apu { backend = "ort" }').on("apu") == "a b c d"


def test_a_pin_beats_a_preference_of_any_priority():
    outcome = Outcome(
        CHAIN,
        """rule hold { priority -5  match n: Neg  pin n on host }
           rule want { priority 5  match n  place n on native }""",
    )
    assert (outcome.on("host"), outcome.on("native")) == ("b", "a c d")
    assert outcome.deciders["b"] == "hold"
    assert outcome.counts["want"] == (4, 3, 0)


def test_a_pin_on_an_engine_that_cannot_run_the_node_is_an_error():
    text = failure(DET, "rule r { match n: Det  pin n on native }")
    assert 'node "m" (Det) is pinned on native by `r`, but it cannot run there' in text


def test_forbid_sends_a_node_to_the_next_cheapest_engine():
    outcome = Outcome(CHAIN, NPU + "rule r { match n: Neg  forbid n on npu, ort }")
    assert (outcome.on("npu"), outcome.on("native")) == ("a c d", "b")
    assert outcome.deciders == {"a": None, "b": "r", "c": None, "d": None}


@pytest.mark.parametrize("action", ["forbid n on host", "pin n on ort"])
def test_hard_actions_that_disagree_are_an_error_at_any_priority(action):
    text = failure(
        CHAIN,
        f"""rule one {{ priority 9  match n: Neg  pin n on host }}
            rule two {{ match n: Neg  {action} }}""",
    )
    assert "`one`" in text
    assert "`two`" in text


def test_one_error_lists_every_node_without_an_engine_and_each_reason():
    text = failure(CHAIN, "rule r { match n: Neg | Abs  forbid n on ort, host, native }")
    assert "no engine can run 2 nodes" in text
    assert '"b" (Neg), "c" (Abs)' in text
    assert all(f"{engine}: forbidden by `r`" in text for engine in ("ort", "host", "native"))


TIED = """rule ab { match p: Relu -> n  together p, n }
          rule bc { match p: Neg -> n  together p, n }"""


@pytest.mark.parametrize(
    ("action", "engine"),
    [("forbid n on npu", "ort"), ("place n on host", "host"), ("pin n on host", "host")],
)
def test_together_joins_matches_that_share_a_node_and_they_go_as_one(action, engine):
    outcome = Outcome(CHAIN, NPU + TIED + f"rule r {{ match n: Abs  {action} }}")
    assert (outcome.on(engine), outcome.on("npu")) == ("a b c", "d")


def test_nodes_together_are_evicted_as_one():
    rules = """
      rule cut { match n: Relu  split after n }
      rule out { match kernel k  where k.engine == npu and len(k.nodes) == 1
                 where k.nodes[0].op == "Relu"  evict k }"""
    assert Outcome(CHAIN, NPU + TIED + rules).on("ort") == "a b c"


def test_a_move_that_a_partner_cannot_make_is_dropped():
    rules = "rule t { match p -> n  together p, n }  rule r { match n: Relu  place n on native }"
    outcome = Outcome(DET, rules)
    assert outcome.on("ort") == "a m"
    assert outcome.counts["r"] == (1, 0, 0)


def test_partners_pinned_apart_are_an_error():
    rules = "rule x { match n: Relu  pin n on host }  rule y { match n: Abs  pin n on ort }"
    assert "which must share its engine" in failure(CHAIN, TIED + rules)


def test_an_empty_target_list_does_nothing():
    rules = 'rule r { pin [n for n in graph.nodes if n.op == "Conv"] on host }'
    assert Outcome(CHAIN, rules).on("ort") == "a b c d"
