import pytest

from gepass.support.diagnostics import InputError, PlanError
from gepass.targets.ge.read import read_ge
from gepass.targets.ge.write import write_ge
from tests.support.ge_graphs import CASES, Dump, outline, pieces, plan_of

RECORD = {"_lxfusion_engine_name": "AIcoreEngine", "_lxfusion_op_kernel_lib_name": "AIcoreEngine"}


@pytest.fixture
def written(tmp_path):
    """The attributes of each node of a plan's file."""

    def write(plan):
        before = plan.graph.source.SerializeToString(deterministic=True)
        write_ge(plan, tmp_path / "out.air")
        assert plan.graph.source.SerializeToString(deterministic=True) == before
        again = plan_of(tmp_path / "out.air")
        assert outline(again) == outline(plan)
        return {node.name: dict(node.attrs) for node in again.graph.compute_nodes()}

    return write


@pytest.mark.parametrize(
    "name", ["plain_pair", "event_between_two_kernels", "scoped_input_is_ignored"]
)
@pytest.mark.parametrize("suffix", [".air", ".txt"])
def test_an_untouched_file_comes_back_the_same(name, suffix, tmp_path):
    write_ge(plan_of(CASES / f"{name}.txt"), tmp_path / f"out{suffix}")
    assert read_ge(tmp_path / f"out{suffix}").source == read_ge(CASES / f"{name}.txt").source


def test_unknown_binary_fields_are_kept(tmp_path):
    dump = Dump().op("a")
    op = dump.model.graph[0].op[0]
    op.MergeFromString(b"\x5a\x06groups")  # Field 11.
    op.output_desc[0].MergeFromString(b"\x32\x06tensor")  # Field 6.
    source = dump.save(tmp_path / "in.air")
    write_ge(plan_of(source), tmp_path / "out.air")
    assert (tmp_path / "out.air").read_bytes() == source.read_bytes()
    plan = plan_of(source, "rule r { match n place n on aicpu }")
    write_ge(plan, tmp_path / "out.air")
    assert b"\x5a\x06groups" in (tmp_path / "out.air").read_bytes()
    assert any("left out" in line for line in write_ge(plan, tmp_path / "out.txt"))


def test_a_rule_becomes_a_pin_and_the_old_record_goes(written):
    dump = Dump().node("a", "Relu", **RECORD).node("b", "Cast", **RECORD)
    assert written(dump.plan("rule r { match n: Relu place n on aicpu }")) == {
        "a": {
            "_specified_engine_name": "DNN_VM_AICPU_ASCEND",
            "_specified_kernel_lib_name": "aicpu_ascend_kernel",
        },
        "b": RECORD,
    }


@pytest.mark.parametrize("action", ["pin n on aicore", "forbid n on aicore"])
def test_other_rules_that_decide_an_engine_become_pins(action, written):
    assert (
        "_specified_engine_name"
        in written(Dump().op("a").plan(f"rule r {{ match n {action} }}"))["a"]
    )


def scopes_of(nodes):
    return [attrs.get("_super_kernel_scope") for attrs in nodes.values()]


def uncompiled(**attrs):
    dump, last = Dump().data("x"), "x"
    for name in "abcd":
        dump, last = dump.node(name, "Relu", last, **attrs), name
    return dump


MARKS = {"_super_kernel_scope": "s", "_super_kernel_options": "stream-fusion=1"}
ALL_IN_S = 'rule all { match n scope n as "s" }\n'
BEFORE_C = 'rule cut { match n where n.name == "c" split before n }\n'


@pytest.mark.parametrize(
    "dump",
    [
        uncompiled(**MARKS),
        uncompiled(_super_kernel_scope="s", _super_kernel_options="strict-scope-check=abort"),
        uncompiled(_super_kernel_scope="s", _super_kernel_options="strict-scope-check=bypass"),
        uncompiled(**MARKS, _user_stream_label="side", _op_aicore_num="8"),
        Dump().member("a").member("b", supportSuperKernel=0).member("c").op("x").member("d"),
        Dump().member("a", strict="bypass").op("b").member("c"),
        Dump(_graph_unknown_flag=True).op("call", bodies=["part"]).graph("part").member("p"),
    ],
)
def test_without_rules_every_mark_comes_back(dump, tmp_path):
    write_ge(plan_of(dump.save(tmp_path / "in.txt")), tmp_path / "out.air")
    assert read_ge(tmp_path / "out.air").source == dump.model


@pytest.mark.parametrize(
    ("marks", "rules", "scopes"),
    [
        ({}, ALL_IN_S, ["s"] * 4),
        ({}, 'rule r { match n where n.name != "b" scope n as "s" }', ["s", None, "s", "s"]),
        ({}, 'rule r { match n scope n as "s" with {strict: "abort"} }', ["s"] * 4),
        ({}, ALL_IN_S + BEFORE_C, ["s_0", "s_0", "s_1", "s_1"]),
        ({}, 'rule r { match n scope n as "s" with {max_nodes: 3} }', ["s_0"] * 3 + ["s_1"]),
        (MARKS, BEFORE_C, ["s_0", "s_0", "s_1", "s_1"]),
        (MARKS, BEFORE_C.replace("before", "around"), ["s_0", "s_0", None, "s_1"]),
        (MARKS, 'rule r { match n where n.name == "d" scope n as "t" }', ["s", "s", "s", "t"]),
        (MARKS, 'rule r { match n where n.name == "b" pin n on aicpu }', ["s"] * 4),
    ],
)
def test_an_uncompiled_graph_gets_its_marks_and_no_kernels(marks, rules, scopes, written):
    plan = uncompiled(**marks).plan(rules)
    assert scopes_of(written(plan)) == scopes
    assert not any(kernel.scope for kernel in plan.kernels)
    assert "--compiled" in plan.record.cuts_unknown


def test_a_what_if_changes_the_plan_and_is_not_written(tmp_path):
    rules = """rule w { match n set n.attrs.supportSuperKernel = 1 }
    rule big { match n where n.name == "b" set n.attrs.local_memory_size = 8 }"""
    plan = uncompiled().plan(ALL_IN_S + rules)
    assert pieces(plan) == ["a", "c d"]
    assert sum("is a what-if" in note.message for note in plan.diagnostics) == 2
    write_ge(plan, tmp_path / "out.air")
    assert [dict(node.attrs) for node in read_ge(tmp_path / "out.air").compute_nodes()] == [
        {"_super_kernel_scope": name} for name in ("s_0", "s", "s_1", "s_1")
    ]


def test_a_what_if_for_some_members_does_not_cut_the_others_off(tmp_path):
    what_if = 'rule w { match n where n.name != "b" set n.attrs.supportSuperKernel = 1 }'
    plan = uncompiled().plan(ALL_IN_S + what_if)
    assert pieces(plan) == ["a", "c d"]
    write_ge(plan, tmp_path / "out.air")
    assert [len(scope.members) for scope in plan_of(tmp_path / "out.air").scopes] == [4]


def test_each_piece_gets_a_name_that_no_other_scope_has(written):
    dump = Dump().op("a").op("b", supportSuperKernel=0).op("c").member("d", scope="s_0")
    nodes = written(dump.plan('rule r { match n where n.name != "d" scope n as "s" }'))
    assert scopes_of(nodes) == ["s_1", "s", "s_2", "s_0"]


def test_each_piece_keeps_the_options_of_its_scope(written):
    dump = Dump().member("a", _super_kernel_options="k=1").member("c")
    assert written(dump.plan(BEFORE_C))["c"]["_super_kernel_options"] == "k=1"


def test_a_dissolved_kernel_loses_its_marks(written):
    dump = Dump().member("a", _super_kernel_options="k=1")
    nodes = written(dump.plan("rule r { match kernel k dissolve k }"))
    assert nodes["a"] == {"supportSuperKernel": 1}


def test_a_stream_is_a_label_and_a_core_limit_is_text(written):
    rule = 'rule r { match n stream n as "side" set n.attrs._op_aicore_num = 8 }'
    plan = uncompiled().plan(rule)
    assert written(plan)["a"] == {"_user_stream_label": "side", "_op_aicore_num": "8"}
    assert not any("stale" in note.message for note in plan.diagnostics)
    with pytest.raises(PlanError, match="a limit on cores is a whole number"):
        uncompiled().plan('rule r { match n set n.attrs._op_aicore_num = "all" }')


def test_options_are_written_in_the_form_that_ge_reads(written):
    rule = 'rule r { match n scope n as "s" with {strict: "abort", options: {"stream-fusion": 1}} }'
    nodes = written(Dump().member("a", _super_kernel_options="old=2").plan(rule))
    assert nodes["a"]["_super_kernel_options"] == "old=2:stream-fusion=1:strict-scope-check=abort"


def test_set_is_written_and_keeps_an_attributes_type(written):
    rule = 'rule r { match n set n.attrs.alpha = 2 set n.attrs.axes = [1, 2] set n.attrs.s = "值" }'
    attrs = written(Dump().node("a", "Relu", alpha=0.5).plan(rule))["a"]
    assert attrs == {"alpha": 2.0, "axes": [1, 2], "s": "值"}
    assert isinstance(attrs["alpha"], float)


def test_a_value_that_ge_cannot_hold():
    with pytest.raises(PlanError, match=r'cannot set `x` of node "a".*only numbers'):
        Dump().op("a").plan('rule r { match n set n.attrs.x = [["s"]] }')


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ('engine mine { backend = "ascend" } rule r { match n pin n on mine }', "no such engine"),
        ('rule r { match n fuse n with {options: {k: "a:b"}} }', "the option `k`"),
    ],
)
def test_a_plan_that_ge_cannot_be_told(rules, message, tmp_path):
    with pytest.raises(InputError, match=message):
        write_ge(Dump().op("a").plan(rules), tmp_path / "out.air")
    assert not (tmp_path / "out.air").exists()
