import pytest

from tests.support.policies import CHAIN, Outcome, failure


def test_warn_reports_on_the_final_plan_and_prints_unknown_as_a_question_mark():
    rules = 'rule r { match n: Neg  warn n.kernel.name + " has " + str(n.outputs[0].elements) }'
    assert Outcome(CHAIN, rules).messages == ["ort_0 has ?"]


def test_error_fails_the_run():
    assert "error: too few" in failure(
        CHAIN, 'rule r { where len(graph.kernels) < 2  error "too few" }'
    )


def test_a_misspelt_op_shows_as_a_rule_that_never_matched():
    text = failure(CHAIN, 'rule r { match n: Rleu  place n on host }  rule stop { error "." }')
    assert "the rule `r` never matched: the graph has no Rleu" in text
    assert "did you mean `Relu`?" in text


def test_a_rule_that_never_matched_shows_its_nearest_miss():
    rules = """rule r { match n  where n.op == "Abs"  where n.outputs[0].rank > 5  fuse n }
               rule stop { error "." }"""
    text = failure(CHAIN, rules)
    assert 'it came nearest at "c"' in text
    assert "n.outputs[0].rank is 1" in text


def test_optional_rules_and_checks_may_never_match():
    rules = 'rule one { optional  match n: Conv  fuse n }  rule two { match n: Conv  warn "w" }'
    assert Outcome(CHAIN, rules).messages == []


def test_a_message_keeps_its_text_around_a_missing_attribute():
    rules = 'rule r { match n: Neg  warn "mode " + n.attrs.mode + " in " + n.name }'
    assert Outcome(CHAIN, rules).messages == ["mode ? in b"]


@pytest.mark.parametrize("first", ['"ai.onnx::Relu"', "Relu | Selu"])
def test_an_op_is_not_blamed_for_a_missing_edge(first):
    outcome = Outcome(CHAIN, f"rule r {{ match a: {first} -> b: Tanh  fuse a }}")
    assert outcome.messages == ["the rule `r` never matched: nothing in the graph has its pattern"]
