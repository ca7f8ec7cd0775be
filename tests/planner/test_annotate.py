import numpy as np

from tests.support.plans import compile_text
from tests.support.policies import Outcome, failure

LEAKY = "g (float[2] x) => (float[2] y) { [a] y = LeakyRelu<alpha = 0.5>(x) }"


def slope(rules):
    with compile_text(LEAKY, rules) as plan:
        return -plan.run({"x": np.float32([-1, 1])})["y"][0]


def test_set_changes_what_a_node_computes():
    assert slope("rule r { match n  set n.attrs.alpha = 0.25 }") == 0.25


def test_conditions_see_the_graph_as_it_was_read():
    rules = """
      rule first { match n  set n.attrs.alpha = 0.25 }
      rule second { priority 1  optional  match n  where n.attrs.alpha == 0.25
                    set n.attrs.alpha = 2.0 }"""
    assert slope(rules) == 0.25


def test_later_phases_see_the_new_value_and_a_top_level_let_the_old():
    rules = """
      let before = node("a").attrs.alpha
      rule change { match n  set n.attrs.alpha = 0.25 }
      rule tell { match n  warn str(before) + " became " + str(n.attrs.alpha) }"""
    assert Outcome(LEAKY, rules).messages == ["0.5 became 0.25"]


def test_the_highest_priority_sets_the_value():
    rules = """
      rule low { match n  set n.attrs.alpha = 0.25 }
      rule high { priority 1  match n  set n.attrs.alpha = 2.0 }"""
    assert slope(rules) == 2
    assert Outcome(LEAKY, rules).counts == {"high": (1, 1, 0), "low": (1, 0, 0)}


def test_two_values_at_one_priority_conflict():
    rules = """
      rule one { match n  set n.attrs.alpha = 0.25 }
      rule two { match n  set n.attrs.alpha = 2.0 }"""
    assert 'disagree about the attribute alpha of node "a"' in failure(LEAKY, rules)
