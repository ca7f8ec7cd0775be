from itertools import permutations
from random import Random

import pytest

from gepass.lang.eval.matches import Failure, Match
from gepass.support.diagnostics import PlanError
from tests.support.language import ask, chain_graph, interpreter_of, wired_graph


def outcomes(graph, rule, definitions="", **kwargs):
    interpreter = interpreter_of(graph, f"{definitions}\nrule r {{ {rule} }}", **kwargs)
    return list(interpreter.run(interpreter.program.rules[0])), interpreter


def random_graph(random, size):
    return wired_graph(
        (random.choice("AB"), random.choices(range(index), k=3) if index else [])
        for index in range(size)
    )


@pytest.mark.parametrize(
    "edges", ["ab", "ab bc", "ac bc", "ab ac", "ab ac bc", "ab ac bd cd", "ab cb cd"]
)
def test_the_matcher_finds_what_trying_everything_finds(edges):
    random, edges, found = Random(edges), edges.split(), 0
    names = list(dict.fromkeys("".join(edges)))
    for _ in range(10):
        graph, typed = random_graph(random, 7), random.choice(names)
        pattern = ", ".join(f"{a} -> {b}" for a, b in edges).replace(typed, f"{typed}: A", 1)
        expected = [
            nodes
            for nodes in permutations(graph.nodes, len(names))
            if nodes[names.index(typed)].op == "A"
            and all(
                nodes[names.index(a)].outputs[0] in nodes[names.index(b)].inputs for a, b in edges
            )
        ]
        assert [each.bound for each in outcomes(graph, f"match {pattern} fuse a")[0]] == expected
        found += len(expected)
    assert found


@pytest.mark.parametrize(
    ("op", "expected"),
    [("G", [0, 1]), ('"x::G"', [1]), ('"::G"', [0]), ('"ai.onnx::G"', [0]), ('G | "x::G"', [0, 1])],
)
def test_domains(op, expected):
    graph = wired_graph([("G", []), ("G", [])])
    graph.nodes[1].domain = "x"
    assert [m.bound[0].index for m in outcomes(graph, f"match n: {op} fuse n")[0]] == expected


@pytest.mark.parametrize(
    ("clauses", "clause", "unknown", "progress"),
    [
        ("where n.index == 0 and n.op == 'X' fuse n", "n.op == 'X'", False, 1),
        ("where n.attrs.a > 0 where n.index == 0 fuse n", "n.attrs.a > 0", True, 1),
        ("where n.attrs.a > 0 where n.index == 1 fuse n", "n.index == 1", False, 0),
        ("fuse n, [n.parent]", "fuse n, [n.parent]", True, 0),
        ("fuse n with {options: {a: n.attrs.a}}", "fuse n with {options: {a: n.attrs.a}}", True, 0),
    ],
)
def test_failures_say_where_and_how(clauses, clause, unknown, progress):
    [failure], _ = outcomes(chain_graph(1), f"match n {clauses}")
    assert (failure.clause.text, failure.unknown, failure.progress) == (clause, unknown, progress)


def test_a_message_survives_an_unknown():
    [match], _ = outcomes(chain_graph(1), 'match n warn "a " + str(n.attrs.a) + " of " + n.name')
    assert match.actions[0].message == "a ? of n0"


def test_a_nearest_miss_shows_the_item_that_failed():
    rule = "match n: Relu let ts = n.outputs where all(small(t) for t in ts) fuse n"
    definitions = "param most = 2  def small(t: Tensor) = t.elements <= most"
    [failure], interpreter = outcomes(chain_graph(2), rule, definitions)
    values = dict(interpreter.describe(failure).values)
    assert values == {"t": "t1", "small(t)": "false", "t.elements": "4", "most": "2"}


def test_an_error_at_run_time_names_the_rule_and_the_node():
    graph = chain_graph(2)
    graph.nodes[1].attrs = {"axis": "last"}
    with pytest.raises(PlanError, match="in the rule `r`, n = n1"):
        outcomes(graph, "match n where n.attrs.axis > 0 fuse n")


def test_a_rule_that_is_switched_off_looks_at_no_node():
    [failure], _ = outcomes(chain_graph(5), 'match n where graph.format == "ge" fuse n')
    assert isinstance(failure, Failure)


def test_what_uses_no_matched_name_is_evaluated_once():
    asked = []
    rule = "match n where f(n) and n in [m for m in graph.nodes if supports(ort, m)] fuse n"
    definitions = "def f(n: Node) = n.index >= 0 and supports(host, graph.nodes[0])"
    found, _ = outcomes(chain_graph(50), rule, definitions, supports=lambda *a: not asked.append(a))
    assert (sum(isinstance(each, Match) for each in found), len(asked)) == (50, 51)


def test_a_top_level_let_keeps_the_graph_as_it_was_read():
    graph = chain_graph(1)
    graph.nodes[0].attrs = {"a": 1}
    text = (
        "let then = graph.nodes[0].attrs.a  def now() = graph.nodes[0].attrs.a  let bad = not then"
    )
    interpreter = interpreter_of(graph, text)
    assert ask(interpreter, "now()") == "1"
    interpreter.keep_as_read()
    graph.nodes[0].attrs = {"a": 2}
    interpreter.forget()
    assert ask(interpreter, "[then, now()]") == "[1, 2]"


def test_a_change_that_travels_down_a_chain_costs_a_constant_at_each_step():
    graph = chain_graph(3000)
    text = """rule r {
      match p -> n
      where p.engine == host and graph.nodes[-1].engine.memory == "host" and n.engine != host
      place n on host
    }"""
    interpreter = interpreter_of(graph, text)
    plan, matcher = interpreter.plan, interpreter.incremental(interpreter.program.rules)
    assert len(matcher.update([], [])) == 2999
    moved = graph.nodes[:1]
    while moved:
        plan.engine_of |= dict.fromkeys(moved, plan.engines["host"])
        again = matcher.update(moved, [])
        assert len(again) <= 2
        moved = [each.bound[1] for each in again if isinstance(each, Match)]
    assert {engine.name for engine in plan.engine_of.values()} == {"host"}


def test_an_incremental_matcher_always_holds_what_a_fresh_run_gives():
    text = """
    def on_host() = [n for n in graph.nodes if n.engine == host]
    rule a { match p -> n  where p.engine == host or "m" in n.marks  place n on p.engine }
    rule b { match n  where len(on_host()) % 3 == 0 and n in downstream(on_host())  mark n as "m" }
    rule c { match n  let few = sum(len(m.marks) for m in graph.nodes) < 4
             where few if n.engine == ort else len(on_host()) > 3  place n on host }
    """
    random = Random(0)
    graph = random_graph(random, 9)
    interpreter = interpreter_of(graph, text)
    plan, rules = interpreter.plan, interpreter.program.rules

    def summary(found):
        return {(o.rule, o.bound): isinstance(o, Match) and str(o.actions[0]) for o in found}

    matcher = interpreter.incremental(rules)
    held = summary(matcher.update([], []))
    for _ in range(200):
        moved, marked = (random.sample(graph.nodes, random.randint(0, 2)) for _ in range(2))
        plan.engine_of |= {n: plan.engines[random.choice(["ort", "host"])] for n in moved}
        plan.marks |= {n: random.choice([(), ("m",)]) for n in marked}
        held |= summary(matcher.update(moved, marked))
        assert held == summary(each for rule in rules for each in interpreter.run(rule))


def test_terms_nest_deeper_than_python_nests_blocks():
    condition = "n.index == 1"
    for depth in range(24):
        condition = f"any(m{depth} == n and {condition} for m{depth} in [n])"
    found, _ = outcomes(chain_graph(3), f"match n where {condition} fuse n")
    assert [isinstance(each, Match) for each in found] == [False, True, False]


def test_a_def_that_reads_no_decision_runs_once_for_each_node():
    asked = []
    definitions = "def fits(n: Node) = n.index >= 0 and supports(ort, n)"
    rule = "match a -> b where fits(a) and fits(b) fuse a, b"
    found, interpreter = outcomes(
        chain_graph(50), rule, definitions, supports=lambda *a: not asked.append(a)
    )
    assert (sum(isinstance(each, Match) for each in found), len(asked)) == (49, 50)
    interpreter.plan.graph.nodes[0].index = -1
    interpreter.forget()
    assert ask(interpreter, 'fits(node("n0"))') == "false"


def test_no_text_of_a_rule_is_run_as_python():
    [match], _ = outcomes(chain_graph(1), r'''match v0 warn v0.name + "{0}'\"\n) + k1"''')
    assert match.actions[0].message == "n0{0}'\"\n) + k1"


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("side(t) * t.rank + t.elements", "[8, 8, 4]"),
        ("side(t) * t.rank + t.producer.index", "[4, 5, 4]"),
        ("place_of(0, t) * t.rank + t.rank", "[1, 2, 3]"),
        ("sum(u.producer.index for u in [t]) + t.rank + t.rank", "[2, 3, 4]"),
        ("side(t.producer.inputs[0]) * t.rank + t.rank", "[?, 5, 5]"),
    ],
)
def test_tensors_of_one_type_share_a_result_only_if_nothing_else_is_read(body, values):
    graph = chain_graph(3)
    graph.nodes[2].outputs[0].shape = (2,)
    text = f"""def side(t: Tensor) = t.shape[0]
    def place_of(i: Int, t: Tensor) = i + t.producer.index
    def f(t: Tensor) = {body}"""
    assert ask(interpreter_of(graph, text), "[f(n.outputs[0]) for n in graph.nodes]") == values
