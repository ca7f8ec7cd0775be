import json

import pytest

from gepass.diagnostics import InputError, PlanError
from gepass.engines.interface import OpInfo
from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec
from gepass.targets.ge.engines import BACKENDS
from gepass.targets.ge.engines.engine import AscendEngine
from tests.support.ge_graphs import Dump

TABLE = {
    "Add": {
        "input0": {"dtype": "float16,float, int32", "format": "NC1HWC0,ND,ND", "name": "x1"},
        "input1": {"dtype": "float16,float,int32", "format": "NC1HWC0,ND,ND"},
        "output0": {"dtype": "float16,float,int32"},
        "opFile": {"value": "add"},
    }
}


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "ops.json"
    path.write_text(json.dumps(TABLE), encoding="utf-8-sig")
    return path


def engine_with(**options):
    engine = AscendEngine(EngineSpec("aicore", "ascend", options=options), 1)
    engine.initialise()
    return engine


def add(first, second=None, op="Add", layout="ND"):
    dump = (
        Dump().data("x", dtype=first, layout=layout).data("y", dtype=second or first, layout=layout)
    )
    return dump.node("n", op, "x", "y", dtype=first)


@pytest.mark.parametrize(
    ("dump", "reason"),
    [
        (add("DT_FLOAT"), ""),
        (add("DT_FLOAT16", layout="NC1HWC0"), ""),
        (add("DT_FLOAT", op="Sub"), "its op table, ops.json, has no Sub"),
        (
            add("DT_INT64"),
            "its Add takes no int64 in ND as input 0, only the types float16, float32, int32",
        ),
        (add("DT_FLOAT16"), "its Add takes no float16 in ND as input 0, only the formats NC1HWC0"),
        (
            add("DT_FLOAT", "DT_INT32"),
            "its Add takes int32 in ND as input 1, but not together with float32 in ND as input 0",
        ),
    ],
)
def test_a_table_gives_reasons(dump, reason, table):
    answer = engine_with(ops_info=str(table)).supports(dump.read().nodes[-1])
    assert (answer.supported, answer.reason, answer.checked) == (not reason, reason, True)


def test_a_table_lists_its_ops(table):
    listed = OpInfo("Add", ("float16", "float32", "int32"), ("NC1HWC0", "ND"))
    assert list(engine_with(ops_info=str(table)).ops()) == [listed]


def test_without_a_table_the_engine_is_taken_at_its_word():
    plan = add("DT_INT64").plan()
    assert [engine.name for engine in plan.engine_of.values()] == ["aicore"]
    assert any("not checked on aicore" in note.message for note in plan.diagnostics)


def test_a_refusal_moves_a_node_and_fails_a_pin(table):
    rules = f"engine aicore {{ options = {{ops_info: {json.dumps(str(table))}}} }}\n"
    rules += "rule others { match n forbid n on dsa, hccl, rts }\n"
    assert [e.name for e in add("DT_INT64").plan(rules).engine_of.values()] == ["aicpu"]
    with pytest.raises(PlanError, match="takes no int64"):
        add("DT_INT64").plan(rules + "rule r { match n pin n on aicore }")


def test_a_pin_in_the_file_wins_over_the_record_and_a_preference():
    pin = {"_specified_engine_name": "DNN_VM_CUSTOM", "_specified_kernel_lib_name": "x"}
    dump = Dump().op("a", _lxfusion_engine_name="AIcoreEngine", **pin)
    plan = dump.plan("rule r { match n place n on host }")
    assert [engine.name for engine in plan.engine_of.values()] == ["custom"]


def test_refresh_reads_a_table_again_only_if_it_changed(table):
    spec = EngineSpec("aicore", "ascend", options={"ops_info": str(table)})
    registry, node = (
        EngineRegistry({spec: BACKENDS["ascend"]}),
        add("DT_FLOAT", op="Sub").read().nodes[-1],
    )
    assert not registry.supports(spec, node)
    assert not registry.refresh()
    table.write_text('{"Sub": {}}')
    assert registry.refresh()
    assert registry.supports(spec, node)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"Add": {', r"ops\.json:2: the op table is not JSON"),
        ("[]", "keyed by op type"),
        ('{"Add": 1}', '"Add" is no JSON object'),
        ('{"Add": {"input0": {"dtype": 3}}}', "comma-separated text"),
        ("[" * 100_000, "nests too deeply"),
    ],
    ids=range(5),
)
def test_a_bad_table(text, message, table):
    table.write_text(text)
    with pytest.raises(InputError, match=message):
        engine_with(ops_info=str(table))


def test_bad_options(tmp_path):
    with pytest.raises(InputError, match=r"lost\.json, the op table of aicore: No such file"):
        engine_with(ops_info=str(tmp_path / "lost.json"))
    with pytest.raises(InputError, match="at least 1"):
        engine_with(cube_cores=0)
