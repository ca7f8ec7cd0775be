import pytest

from tests.support.policies import BRANCH, CHAIN, DIAMOND, NPU, Outcome, failure


def scope(names, options="{}", name="s", more=""):
    return (
        f"rule scope_{name}_{names.replace(' ', '')} {{ {more}  match n"
        f'  where n.name in {names.split()}  scope n as "{name}" with {options} }}\n'
    )


def test_streams_are_numbered_by_sorted_label_and_joined_by_events():
    outcome = Outcome(
        DIAMOND,
        """rule one { match n: Neg  stream n as "z" }
           rule two { match n: Abs  stream n as "m" }""",
    )
    assert outcome.streams == {"a": 0, "b": 2, "c": 1, "d": 0}
    events = sorted(event["after"] + event["before"] for event in outcome.report["events"])
    assert events == ["ab", "ac", "bd", "cd"]


def test_streams_go_by_priority():
    rules = 'rule one { match n  stream n as "x" }  rule two { %s  match n: Abs  stream n as "y" }'
    assert Outcome(CHAIN, rules % "priority 1").streams == {"a": 1, "b": 1, "c": 2, "d": 1}
    assert 'disagree about the stream of node "c"' in failure(CHAIN, rules % "")


def test_the_nodes_of_one_name_become_one_super_kernel_adjacent_or_not():
    outcome = Outcome(DIAMOND, scope("b") + scope("c"))
    assert outcome.super_kernels == [("s", "b c")]
    assert outcome.kernels == ["a", "b c", "d"]


def test_a_scope_is_cut_where_a_path_leaves_it_and_comes_back():
    outcome = Outcome(DIAMOND, scope("a b d"))
    assert outcome.super_kernels == [("s", "a b"), ("s", "d")]
    assert outcome.splits == [("d", 'a path leaves the scope through "c" (Abs) and comes back')]


def test_a_later_scope_is_cut_by_a_path_through_an_earlier_one():
    crossed = """g (float[N] x) => (float[N] y, float[N] z) {
      [a] ta = Relu(x)  [b] tb = Neg(x)  [c] y = Abs(ta)  [d] z = Tanh(tb) }"""
    outcome = Outcome(crossed, scope("a d", name="z") + scope("b c", name="y"))
    assert outcome.super_kernels == [("y", "b"), ("y", "c"), ("z", "a d")]
    assert outcome.splits == [("c", 'a path leaves the scope through "d" (Tanh) and comes back')]


@pytest.mark.parametrize(
    ("action", "reason"), [("place n on host", "it is on host"), ('stream n as "x"', "on stream 1")]
)
def test_a_scope_is_cut_between_engines_and_streams_and_moves_no_node(action, reason):
    outcome = Outcome(CHAIN, scope("a b c d") + f"rule r {{ match n: Tanh  {action} }}")
    assert outcome.super_kernels == [("s", "a b c"), ("s", "d")]
    assert reason in outcome.splits[0][1]


def test_fuse_matches_that_share_a_node_are_one_scope():
    rules = "rule f { match p: Relu | Neg -> n  fuse p, n }  rule g { match n: Tanh  fuse n }"
    assert Outcome(CHAIN, rules).super_kernels == [("f#1", "a b c"), ("g#1", "d")]


def test_a_named_scope_wins_over_fuse_at_one_priority_only():
    fuse = "rule f { %s  match p -> n  fuse p, n }"
    assert Outcome(CHAIN, scope("d") + fuse % "").super_kernels == [("f#1", "a b c"), ("s", "d")]
    assert Outcome(CHAIN, scope("d") + fuse % "priority 1").super_kernels == [("f#1", "a b c d")]


def test_two_names_for_a_node_conflict_unless_a_higher_priority_speaks():
    rules = scope("a b", name="x") + scope("b c", name="y")
    assert 'disagree about the scope of node "b"' in failure(CHAIN, rules)
    settled = Outcome(CHAIN, rules + scope("b", name="y", more="priority 1"))
    assert settled.super_kernels == [("x", "a"), ("y", "b c")]


def test_each_option_goes_by_priority():
    rules = scope("a b", "{max_nodes: 1}")
    assert "`max_nodes` of the scope" in failure(CHAIN, rules + scope("c d", "{max_nodes: 3}"))
    outcome = Outcome(CHAIN, rules + scope("c d", "{max_nodes: 3}", more="priority 1"))
    assert outcome.super_kernels == [("s", "a b c"), ("s", "d")]


@pytest.mark.parametrize(
    ("side", "kernels"),
    [("before", ["a c", "b d"]), ("after", ["a b c", "d"]), ("around", ["a c", "b", "d"])],
)
@pytest.mark.parametrize("scoped", [scope("a b c d", '{strict: "abort"}'), ""])
def test_split_cuts_scopes_and_groups_and_is_not_forced(side, kernels, scoped):
    rules = scoped + f"rule cut {{ priority -9  match n: Neg  split {side} n }}"
    outcome = Outcome(DIAMOND, rules)
    assert outcome.kernels == kernels
    assert len(outcome.splits) == bool(scoped)
    assert all(f"`cut` splits {side}" in reason for _, reason in outcome.splits)


def test_abort_makes_a_forced_split_an_error():
    text = failure(DIAMOND, scope("a b d", '{strict: "abort"}'))
    assert 'at "d": a path leaves the scope through "c"' in text


@pytest.mark.parametrize("strict", ["abort", "bypass"])
def test_max_nodes_is_not_forced(strict):
    outcome = Outcome(CHAIN, scope("a b c d", f'{{strict: "{strict}", max_nodes: 2}}'))
    assert outcome.super_kernels == [("s", "a b"), ("s", "c d")]


def test_bypass_leaves_a_scope_unfused_rather_than_split_it():
    outcome = Outcome(DIAMOND, scope("a b d", '{strict: "bypass"}'))
    assert (outcome.super_kernels, outcome.kernels) == ([], ["a b c d"])
    assert "bypass" in outcome.splits[0][1]


def test_only_a_composite_engine_groups_its_unscoped_nodes():
    assert Outcome(CHAIN, "engine ort { composite = false }").kernels == ["a", "b", "c", "d"]


def test_a_node_whose_bodies_share_its_engine_is_launched_whole():
    assert Outcome(BRANCH, "").kernels == ["a branch b c d"]


@pytest.mark.parametrize(
    "action", ["place n on host", 'stream n as "x"', "split after n", 'scope n as "s"']
)
def test_a_decision_inside_a_body_gives_it_kernels_of_its_own(action):
    outcome = Outcome(BRANCH, f"rule r {{ match n: Tanh  {action} }}")
    assert outcome.kernels == ["a", "b c", "branch", "d"]


def test_a_scope_is_cut_at_the_edge_of_a_body():
    outcome = Outcome(BRANCH, scope("a b c"))
    assert outcome.super_kernels == [("s", "a"), ("s", "b c")]
    assert "edge of a body" in outcome.splits[0][1]


def test_a_tensor_is_copied_once_to_each_other_memory():
    rules = (
        NPU + "rule one { match n: Neg  pin n on ort }  rule two { match n: Abs  pin n on host }"
    )
    copies = [tuple(copy.values()) for copy in Outcome(DIAMOND, rules).report["copies"]]
    assert copies == [("ta", "npu", "host"), ("tb", "host", "npu"), ("tc", "host", "npu")]
