import pytest

from gepass.diagnostics import InputError, PlanError
from gepass.targets.ge.read import read_ge
from gepass.targets.ge.write import write_ge
from tests.support.ge_graphs import CASES, Dump, outline, plan_of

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


def test_each_piece_gets_a_name_that_no_other_scope_has(written):
    dump = Dump().member("a").member("b", supportSuperKernel=0).member("c")
    nodes = written(dump.member("d", scope="s_0").plan())
    assert [attrs.get("_super_kernel_scope") for attrs in nodes.values()] == [
        "s_1",
        None,
        "s_2",
        "s_0",
    ]


def test_a_bypassed_scope_loses_its_name(written):
    dump = Dump().member("a", strict="bypass").op("b").member("c")
    assert written(dump.plan())["a"] == {"supportSuperKernel": 1}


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
