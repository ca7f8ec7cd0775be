"""Eligibility, cuts, strictness and the choice of stream."""

import pytest

from gepass.engines.interface import YES, no
from gepass.support.diagnostics import PlanError
from gepass.targets.ge.engines.engine import AscendEngine
from tests.support.ge_graphs import Dump, pieces


def trio(strict=None, **middle):
    dump = Dump().member("a", strict=strict).member("b", "a", strict=strict, **middle)
    return dump.member("c", "b", strict=strict)


def reasons(plan):
    return {split.node.name: split.reason for split in plan.splits}


@pytest.mark.parametrize(
    "attrs",
    [
        {"local_memory_size": 0},
        {"_op_ensure_reuse_binary": True, "_tiling_sink_op": True},
        {"_hccl": True, "supportSuperKernel": 0, "local_memory_size": 8},
    ],
)
def test_eligible(attrs):
    assert pieces(trio(**attrs).plan()) == ["a b c"]


@pytest.mark.parametrize(
    ("attrs", "cause"),
    [
        ({"supportSuperKernel": 0}, "`supportSuperKernel` is 0"),
        ({"supportSuperKernel": 2}, "`supportSuperKernel` is 2"),
        ({"local_memory_size": 1}, "local memory"),
    ],
)
def test_ineligible(attrs, cause):
    plan = trio(**attrs).plan()
    assert pieces(plan) == ["a", "c"]
    assert list(reasons(plan)) == ["b"]
    assert cause in reasons(plan)["b"]


@pytest.mark.parametrize("engine", ["aicore", "vector", "hccl", "local"])
def test_members_keep_their_engines_in_a_kernel_on_aicore(engine):
    plan = trio().plan(f'rule r {{ match n where n.name == "b" pin n on {engine} }}')
    (kernel,) = plan.kernels
    assert kernel.engine.name == "aicore"
    assert [plan.engine_of[node].name for node in kernel.nodes] == ["aicore", engine, "aicore"]


@pytest.mark.parametrize("engine", ["custom", "rts", "dsa", "aicpu", "aicpu_tf", "dvpp", "host"])
def test_a_member_on_another_engine_is_ineligible(engine):
    plan = trio(_hccl=True).plan(f'rule r {{ match n where n.name == "b" pin n on {engine} }}')
    assert pieces(plan) == ["a", "c"]
    assert f"it runs on {engine}" in reasons(plan)["b"]


def test_the_engine_decides_what_can_be_fused(monkeypatch):
    monkeypatch.setattr(AscendEngine, "can_fuse", lambda _, n: no("no") if n.name == "c" else YES)
    assert pieces(trio().plan()) == ["a b"]


@pytest.mark.parametrize("op", ["Data", "Const", "Constant", "Variable", "ConstPlaceHolder"])
def test_storage_does_not_cut(op):
    assert pieces(Dump().member("a").node("n", op).member("b").plan()) == ["a b"]


@pytest.mark.parametrize("op", ["NetOutput", "PlaceHolder", "End", "Relu"])
def test_other_nodes_cut_on_the_members_stream_only(op):
    plan = Dump().member("a").node("n", op).member("b").plan()
    assert pieces(plan) == ["a", "b"]
    assert reasons(plan) == {
        "n": f"this {op} is not in the scope, and runs between its members on stream 0"
    }
    for stream in (1, -1):
        assert pieces(Dump().member("a").node("n", op, stream=stream).member("b").plan()) == ["a b"]


def test_a_node_cuts_only_between_the_members_of_its_own_stream():
    dump = Dump().member("a").member("p", stream=1).op("n", stream=1).member("b")
    assert pieces(dump.plan()) == ["a p b"]


def test_every_node_of_a_gap_cuts_the_other_streams():
    dump = Dump().member("a").op("n1").member("p", stream=1).op("n2").member("q", stream=1)
    plan = dump.member("b").plan()
    assert pieces(plan) == ["a", "p", "q b"]
    assert list(reasons(plan)) == ["n1", "n2"]


def test_an_ineligible_member_cuts_only_if_its_stream_has_an_eligible_one():
    def dump():
        return Dump().member("a").member("bad", stream=1, supportSuperKernel=0).member("b")

    assert pieces(dump().plan()) == ["a b"]
    assert pieces(dump().member("p", stream=1).plan()) == ["a", "b p"]


def test_interleaved_scopes_cut_each_other():
    dump = Dump().member("a").member("p", scope="t").member("b").member("q", scope="t")
    assert pieces(dump.plan()) == ["a", "p", "b", "q"]


@pytest.mark.parametrize("strict", ["abort", "bypass"])
def test_strictness_leaves_a_clean_scope_alone(strict):
    plan = trio(strict).plan()
    assert pieces(plan) == ["a b c"]
    assert not plan.splits


@pytest.mark.parametrize("middle", [{"scope": ""}, {"supportSuperKernel": 0, "stream": 1}])
def test_strictness_acts_on_a_cut_and_on_an_ineligible_member(middle):
    with pytest.raises(PlanError, match=r'(?s)scope "s" would have to be split.*at "b"'):
        trio("abort", **middle).plan()
    plan = trio("bypass", **middle).plan()
    assert pieces(plan) == []
    assert any("leaves it unfused" in note.message for note in plan.diagnostics)


def test_a_rule_sets_strictness_and_is_shown():
    rule = 'rule r { match n scope n as "s" with {strict: "abort"} }'
    with pytest.raises(PlanError, match=r"rules\.ge:1"):
        trio("bypass", supportSuperKernel=0).plan(rule)


@pytest.mark.parametrize(
    ("side", "expected"),
    [("before", ["a", "b c"]), ("after", ["a b", "c"]), ("around", ["a", "c"])],
)
def test_split_rules_cut_and_are_not_forced(side, expected):
    plan = trio("abort").plan(f'rule cut {{ match n where n.name == "b" split {side} n }}')
    assert pieces(plan) == expected
    assert reasons(plan) == {"b": f"`cut` splits {side} it"}


@pytest.mark.parametrize("side", ["before", "after", "around"])
@pytest.mark.parametrize("scope", ["s", ""])
def test_a_split_rule_cuts_all_streams_at_its_position(side, scope):
    rule = f'rule cut {{ match n where n.name == "b" split {side} n }}'
    found = pieces(trio(stream=1, scope=scope).plan(rule))
    assert [piece.replace("b", "").strip() for piece in found] == ["a", "c"]


def test_max_nodes_is_not_forced():
    plan = trio("abort").plan('rule r { match n scope n as "s" with {max_nodes: 2} }')
    assert pieces(plan) == ["a b", "c"]
    assert "max_nodes" in reasons(plan)["c"]


def test_a_rule_wins_over_the_file():
    plan = trio().plan('rule r { match n where n.name == "c" scope n as "mine" }')
    assert [(k.scope, len(k.nodes)) for k in plan.kernels] == [("s", 2), ("mine", 1)]


@pytest.mark.parametrize("flag", ["_graph_unknown_flag", "_dynamic_shape_partitioned"])
def test_only_static_graphs_fuse(flag):
    dump = Dump(**{flag: True}).member("a").member("b").op("call", bodies=["part"])
    plan = dump.graph("part").member("p").member("q").plan()
    assert pieces(plan) == []
    assert "is dynamic" in reasons(plan)["a"]
    assert 'the root graph "main" is dynamic' in reasons(plan)["p"]

    dump = Dump().member("a").member("b").op("call", bodies=["part"])
    assert pieces(dump.graph("part", **{flag: True}).member("p").member("q").plan()) == ["a b"]


def test_a_reused_binary_is_assumed_eligible_and_a_note_says_so():
    plan = trio(_op_ensure_reuse_binary=True).plan()
    assert pieces(plan) == ["a b c"]
    assert any('("b"), which gepass assumes' in note.message for note in plan.diagnostics)


def test_a_note_says_that_a_collective_without_a_scope_shows_no_eligibility():
    dump, rule = Dump().op("a").node("b", "HcomAllReduce", "a"), 'rule r { match n scope n as "s" }'
    plan = dump.plan(rule)
    assert pieces(plan) == ["a"]
    assert any('1 collective ("b")' in note.message for note in plan.diagnostics)
    assert pieces(
        dump.plan(rule + "rule w { match n: HcomAllReduce set n.attrs._hccl = true }")
    ) == ["a b"]


def test_a_scope_is_cut_at_the_edge_of_a_body():
    dump = Dump().member("a").member("if", bodies=["then"]).graph("then").member("p").member("q")
    plan = dump.plan()
    assert pieces(plan) == ["a", "p q"]
    assert reasons(plan) == {
        "if": "it cannot be fused: it owns subgraphs",
        "p": 'it lies in another graph, "then"',
    }


@pytest.mark.parametrize(
    ("collectives", "stream"), [("", 3), ("b", 3), ("a", 1), ("ac", 2), ("abc", 3)]
)
def test_the_choice_of_stream(collectives, stream):
    dump = Dump()
    for name, on in (("a", 3), ("b", 2), ("c", 1)):
        dump.member(name, stream=on, _hccl=name in collectives)
    assert [kernel.stream for kernel in dump.plan().kernels] == [stream]


def test_each_piece_chooses_its_own_stream():
    dump = Dump().member("a", stream=1).op("n", stream=1).member("p", stream=2)
    plan = dump.member("b", stream=1).plan()
    assert [k.stream for k in plan.kernels if k.scope] == [1, 2]


def test_members_on_no_stream_fuse_too():
    assert [
        k.stream for k in Dump().member("a", stream=-1).member("b", stream=2).plan().kernels
    ] == [2]
    assert pieces(Dump().member("a", stream=-1).member("b", stream=-1).plan()) == ["a b"]


def test_review_starts_again_from_the_unchanged_graph():
    plan = (
        trio(supportSuperKernel=0)
        .member("d", "c")
        .plan("rule r { match kernel k where len(k.nodes) == 1 dissolve k }")
    )
    assert pieces(plan) == ["c d"]
