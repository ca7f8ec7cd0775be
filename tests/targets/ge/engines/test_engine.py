import json

import pytest

from gepass.engines.interface import OpInfo
from gepass.engines.registry import EngineRegistry
from gepass.ir import EngineSpec
from gepass.support.diagnostics import GepassError, InputError, PlanError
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


def engine_with(name="aicore", **options):
    engine = AscendEngine(EngineSpec(name, "ascend", options=options), 1)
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
        (add("DT_FLOAT", layout="NCHW"), ""),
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


def saved(path, entries):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(entries))
    return str(path)


def engines_of(dump, rules):
    return [engine.name for engine in dump.plan(rules).engine_of.values()]


def test_a_folder_or_a_list_of_tables(tmp_path):
    first = saved(tmp_path / "chip/a.json", TABLE)
    second = saved(tmp_path / "chip/b.JSON", {"Relu": {}, "Add": {"input0": {"dtype": "int64"}}})
    (tmp_path / "chip/notes.txt").write_text("no table")
    dump = add("DT_INT64").node("r", "Relu", "n").node("u", "Unique", "r").node("end", "NoOp")
    for given in (str(tmp_path / "chip"), [first, second], [first, str(tmp_path / "chip")]):
        rules = f"engine aicore {{ options = {{ops_info: {json.dumps(given)}}} }}"
        assert engines_of(dump, rules) == ["aicore", "aicore", "aicpu", "aicore"]
    with pytest.raises(InputError, match="holds no op table"):
        engine_with(ops_info=str(tmp_path))
    with pytest.raises(GepassError, match="a path, or a List of paths"):
        dump.plan("engine aicore { options = {ops_info: [1]} }")


@pytest.mark.parametrize(
    ("dump", "fits"),
    [
        (add("DT_UINT8", "DT_INT32", layout="NHWC"), True),
        (add("DT_FLOAT", "DT_INT32", layout="NCHW"), True),
        (add("DT_FLOAT16", "DT_INT32", layout="NHWC"), False),
        (add("DT_UINT8", "DT_INT32", layout="NC1HWC0"), False),
    ],
)
def test_the_lists_of_an_ai_cpu_or_dvpp_table_are_sets(dump, fits, tmp_path):
    image = {"type": "DT_UINT8,DT_FLOAT", "format": "FORMAT_NCHW,FORMAT_NHWC"}
    table = saved(
        tmp_path / "t.json", {"Add": {"input0": image, "input1": {"type": "DT_INT64,DT_INT32"}}}
    )
    assert bool(engine_with("dvpp", ops_info=table).supports(dump.read().nodes[-1])) == fits


@pytest.mark.parametrize(("origin", "fits"), [("NCHW", True), ("ND", False)])
def test_on_the_ai_core_only_an_nd_tensor_needs_a_listed_format(origin, fits, table):
    dump = add("DT_FLOAT16", layout="FRACTAL_Z")
    for op in dump.model.graph[0].op:
        op.output_desc[0].attr["origin_format"].s = origin.encode()
    assert bool(engine_with(ops_info=str(table)).supports(dump.read().nodes[-1])) == fits


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("types", "fits"),
    [
        ("FLOAT FLOAT FLOAT INT32", True),
        ("FLOAT FLOAT INT8 INT32", False),
        ("FLOAT FLOAT FLOAT FLOAT", False),
    ],
)
def test_a_dynamic_port_stands_for_several_tensors(types, fits, named, tmp_path):
    ports = {
        "input0": {"name": "x", "paramType": "dynamic", "dtype": "float32"},
        "input1": {
            "name": "axis",
            "paramType": "optional" if named else "required",
            "dtype": "int32",
        },
    }
    dump = Dump()
    for number, dtype in enumerate(types.split()):
        dump.data(f"i{number}", dtype=f"DT_{dtype}")
    names = {"_input_name_key": ["axis", "x0", "x1", "x2"], "_input_name_value": [3, 0, 1, 2]}
    dump.node("n", "Concat", "i0", "i1", "i2", "i3", **(names if named else {}))
    engine = engine_with(ops_info=saved(tmp_path / "t.json", {"Concat": ports}))
    assert bool(engine.supports(dump.read().nodes[-1])) == fits


def test_a_special_engine_without_a_table_takes_only_its_own_ops():
    dump = Dump().node("a", "Relu").node("b", "DSARandomNormal").node("c", "MemcpyAsync")
    assert engines_of(dump, "rule r { match n forbid n on aicore }") == ["aicpu", "dsa", "rts"]
    assert engines_of(dump, "rule r { match n place n on dsa }") == ["aicore", "dsa", "aicore"]
    assert engines_of(dump, "rule r { match n pin n on dvpp }") == ["dvpp"] * 3
