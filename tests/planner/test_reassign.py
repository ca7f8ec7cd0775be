import pytest

import gepass
from tests.support.policies import BRANCH, CHAIN, DIAMOND, NPU, Outcome, failure

START = "rule start { match n: Relu  place n on host }\n"
FOLLOW = "rule follow { %s  match p -> n  where p.engine == host  place n on host }\n"


def test_a_change_travels_to_the_fixpoint():
    outcome = Outcome(CHAIN, START + FOLLOW % "")
    assert outcome.on("host") == "a b c d"
    assert outcome.deciders == {"a": "start", "b": "follow", "c": "follow", "d": "follow"}


def test_a_rule_never_sees_the_moves_of_a_lower_priority():
    assert Outcome(CHAIN, START + FOLLOW % "priority 1").on("host") == "a"
    assert Outcome(CHAIN, START + FOLLOW % "priority -1").on("host") == "a b c d"


def test_all_matches_of_a_round_see_the_engines_as_it_began():
    rules = "rule r { match p -> n  where p.engine == ort  place n on host }"
    assert Outcome(CHAIN, rules).on("host") == "b c d"


def test_a_match_is_all_or_none_and_takes_its_later_actions_with_it():
    outcome = Outcome(
        CHAIN,
        """rule no { match n: Neg  forbid n on native }
           rule r { match p: Relu -> n  place p, n on native  mark p as "m"  fuse p, n  warn "w" }
           rule seen { match n  where "m" in n.marks  warn "marked" }""",
    )
    assert (outcome.on("native"), outcome.super_kernels, outcome.messages) == ("", [], [])
    assert outcome.counts["r"] == (1, 0, 0)


def test_a_dropped_match_conflicts_with_nothing():
    outcome = Outcome(
        CHAIN,
        """rule no { match n: Neg  forbid n on native }
           rule r { match p: Relu -> n  place p, n on native }"""
        + START,
    )
    assert outcome.on("host") == "a"


def test_a_conflict_shows_both_rules_and_the_node():
    text = failure(CHAIN, START + "rule other { match n: Relu  place n on native }")
    assert 'two rules of priority 0 disagree about node "a"' in text
    assert "rules.ge:1:29" in text
    assert "rules.ge:2:29" in text


def test_a_node_moves_at_most_once():
    rules = START + "rule again { match n  where n.engine == host  place n on native }"
    assert 'disagree about node "a"' in failure(CHAIN, rules)


def test_a_match_that_keeps_a_node_in_place_conflicts_with_one_that_moves_it():
    assert "disagree" in failure(CHAIN, START + "rule stay { match n  place n on ort }")


def test_a_match_that_moved_a_node_stands_when_its_condition_turns_false():
    rules = 'rule r { match n: Neg  where n.engine == ort  place n on native  scope n as "s" }'
    assert Outcome(CHAIN, rules).super_kernels == [("s", "b")]


def test_a_match_that_changed_nothing_counts_only_if_it_holds_at_the_fixpoint():
    rules = 'rule idle { match n  where n.engine == ort  place n on ort  scope n as "s" }'
    outcome = Outcome(CHAIN, START + rules)
    assert outcome.super_kernels == [("s", "b c d")]
    assert outcome.counts["idle"] == (3, 3, 0)


def test_a_node_that_a_higher_priority_left_in_place_is_settled():
    outcome = Outcome(CHAIN, START + "rule stay { priority 1  match n  place n on ort }")
    assert outcome.on("ort") == "a b c d"
    assert outcome.counts["start"] == (1, 0, 0)


def test_a_mark_spreads_without_a_node_moving():
    outcome = Outcome(
        DIAMOND,
        """rule seed { match n: Neg  mark n as "late" }
           rule spread { match p -> n  where "late" in p.marks  mark n as "late" }
           rule use { match n  where "late" in n.marks  stream n as "side" }""",
    )
    assert outcome.streams == {"a": 0, "b": 1, "c": 0, "d": 1}
    assert outcome.on("ort") == "a b c d"


def test_a_later_action_of_an_earlier_phase_is_kept_for_its_own():
    rules = NPU + "rule r { match n: Neg  forbid n on npu  place n on host }"
    assert Outcome(CHAIN, rules).on("host") == "b"


def test_an_unknown_argument_drops_the_match_and_is_counted():
    rules = "rule r { match n  place n.inputs[0].producer on host }"
    outcome = Outcome(CHAIN, rules)
    assert (outcome.on("host"), outcome.counts["r"]) == ("a b c", (3, 3, 1))


def test_a_body_follows_its_owner_where_that_is_allowed():
    rules = """rule no { match n: Neg  forbid n on ort }
               rule r { match n: If  place n on ort }"""
    outcome = Outcome(BRANCH, NPU + rules)
    assert (outcome.on("ort"), outcome.on("npu")) == ("branch c d", "a b")


def test_following_an_owner_is_not_a_move():
    rules = """rule r { match n: If  place n on ort }
               rule then { match n: Tanh  where n.engine == ort  place n on host }"""
    assert Outcome(BRANCH, NPU + rules).on("host") == "d"


class AfterHost(gepass.ReassignPass):
    def propose(self, graph, engines):
        for node in graph.nodes:
            if any(engines[producer] == "host" for producer in node.producers):
                yield iter([node]), "host"


def test_a_python_pass_shares_the_fixpoint_and_the_checks_of_rules():
    rules = START + "rule no { match n: Tanh  forbid n on host }"
    outcome = Outcome(CHAIN, rules, passes=[AfterHost()])
    assert outcome.on("host") == "a b c"
    assert outcome.deciders["c"] == "AfterHost"
    assert outcome.counts["AfterHost"] == (3, 2, 0)


def test_a_python_pass_has_a_priority():
    rules = START + "rule r { match n: Neg  place n on native }"
    assert "`AfterHost` says: place on host" in failure(CHAIN, rules, passes=[AfterHost()])
    lower = AfterHost()
    lower.priority = -1
    assert Outcome(CHAIN, rules, passes=[lower]).on("native") == "b"


def test_a_python_pass_that_names_no_engine_gets_a_hint():
    class Typo(gepass.ReassignPass):
        def propose(self, graph, engines):
            return [(graph.nodes, "hots")]

    with pytest.raises(gepass.GepassError, match="did you mean `host`"):
        Outcome(CHAIN, "", passes=[Typo()])
