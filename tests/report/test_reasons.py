"""Reasons have kinds, and reports merge only those that say the same."""

import pytest

import gepass
from gepass.ir.reasons import Placed, Refused
from gepass.report.coverage import explain_engine
from gepass.report.page_data import page_data
from tests.support.plans import compile_text


def loop(name, start, result):
    return f"""[{name}] {result} = Loop(trips, , {start}) <body = {name}_body (
      int64 {name}_i, bool {name}_c, float[2] {name}_v) => (bool {name}_d, float[2] {name}_w) {{
        [{name}_keep] {name}_d = Identity({name}_c)  [{name}_neg] {name}_w = Neg({name}_v)
    }}>"""


TWO_LOOPS = f"""g (int64 trips, float[2] x) => (float[2] y) {{
  {loop("first", "x", "a")}  {loop("second", "a", "y")}
}}"""
CHAIN = "g (float[N, 2] x) => (float[N, 2] y) { [neg] a = Neg(x)  [abs] y = Abs(a) }"


def fallbacks(model, rules=""):
    with compile_text(model, rules) as compiled:
        data = page_data(compiled._plan, compiled._registry, {}, {})
    return {f["reason"]: [data["nodes"][n]["name"] for n in f["nodes"]] for f in data["fallbacks"]}


def test_the_page_keeps_the_bodies_of_different_loops_apart():
    rules = """engine npu { backend = "ort" }
    rule none { match n  forbid n on npu }
    rule loops { match n: Loop  place n on host }"""
    found = fallbacks(TWO_LOOPS, rules)
    assert found['it follows its owner "first"'] == ["first_keep", "first_neg"]
    assert found['it follows its owner "second"'] == ["second_keep", "second_neg"]


def test_so_does_the_explanation_of_an_engine():
    with compile_text(TWO_LOOPS, 'engine npu { backend = "ort", cost = 9 }') as compiled:
        plan, registry = compiled._plan, compiled._registry
        rows = explain_engine(plan, registry, plan.engines["npu"])[1].rows
    assert {row[4] for row in rows if row[2] == "2" and row[3] != "Loop"} == {
        'on ort: it follows its owner "first"',
        'on ort: it follows its owner "second"',
    }


def test_a_node_that_is_named_only_as_an_instance_keeps_no_reasons_apart():
    model = """g (float[2] x) => (float[2] y) {
      [abs1] a = Abs(x)  [neg1] b = Neg(a)  [abs2] c = Abs(b)  [neg2] y = Neg(c)
    }"""
    rules = """engine npu { backend = "ort", cost = 0 }
      rule pairs { match a: Abs -> b: Neg  together a, b }
      rule no_abs { match n: Abs  forbid n on npu }"""
    assert list(fallbacks(model, rules).values()) == [["abs1", "neg1", "abs2", "neg2"]]


@pytest.mark.parametrize(
    "rows, rule, kind",
    [
        ("Abs", "", Refused.OP),
        ("Neg,float16", "", Refused.TYPE),
        ("Neg,,1", "", Refused.RANK),
        ("Neg,float16\nNeg,,,yes", "", Refused.SHAPE),
        ("Neg,,,,n.index > 9", "", Refused.CONDITION),
        ("Neg", "rule r { match n: Neg  forbid n on npu }", Placed.BAN),
        ("Neg", "rule r { match n: Neg  place n on ort }", Placed.RULE),
    ],
)
def test_a_refusal_is_told_from_a_choice(tmp_path, rows, rule, kind):
    (table := tmp_path / "npu.csv").write_text(f"op,dtypes,max_rank,static,where\n{rows}\n")
    engine = f'engine npu {{ backend = "ort", cost = 0, ops = "{table.as_posix()}" }}\n'
    with compile_text(CHAIN, engine + rule) as compiled:
        reasons = compiled._plan.record.engine_reason
    assert {node.name: reason.kind for node, reason in reasons.items()}["neg"] is kind


@pytest.mark.parametrize(
    "engine, node, dtype, kind",
    [
        ("ort", "Neg(x)", "bfloat16", Refused.TYPE),
        ("native", "Neg(x)", "bfloat16", Refused.TYPE),
        ("native", "Det(x)", "float", Refused.OP),
    ],
)
def test_built_in_engines_say_what_they_refuse(engine, node, dtype, kind):
    model = f"g ({dtype}[1, 2, 2] x) => ({dtype}[?] y) {{ y = {node} }}"
    with compile_text(model.replace("[?]", "[]")) as compiled:
        plan, registry = compiled._plan, compiled._registry
        assert registry.supports(plan.engines[engine], plan.graph.nodes[0]).reason.kind is kind


def test_a_plain_string_is_still_a_reason():
    reason = gepass.Support(False, "it is busy").reason
    assert (reason, reason.kind) == ("it is busy", Refused.OTHER)
