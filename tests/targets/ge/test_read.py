import numpy
import pytest

from gepass.support.diagnostics import InputError
from gepass.targets.ge import encoding
from gepass.targets.ge.read import read_ge
from tests.support.ge_graphs import CASES, Dump

PAIR = (CASES / "plain_pair.txt").read_text()


def read_text(tmp_path, text, name="dump.txt"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_ge(tmp_path / name)


def test_inputs_are_data_control_or_absent():
    graph = Dump().data("a:b", outputs=2).op("c").op("n", "a:b:1", "", "c:-1", "a:b:1").read()
    source, control, node = graph.nodes
    assert node.inputs == [source.outputs[1], None, source.outputs[1]]
    assert node.control_inputs == [control]
    assert source.outputs[1].consumers == [node]
    assert [n.compute for n in graph.nodes] == [False, True, True]


def test_shapes_ranges_and_types():
    dump = Dump().data("x", shape=(-1, 4, -1), ranges=[[1, 8], [4, 4], [2, -1]], dtype="DT_BF16")
    x, y, z = dump.data("y", shape=(-2,), dtype="DT_DOUBLE").data("z", shape=()).read().inputs
    assert (x.dtype, x.shape, x.ranges) == (
        "bfloat16",
        (None, 4, None),
        ((1, 8), (4, 4), (2, None)),
    )
    assert (y.dtype, y.rank) == ("float64", None)
    assert z.elements == 1


def test_attributes_of_every_kind_that_rules_can_read():
    attrs = {"i": 3, "f": 0.5, "b": True, "s": "名", "ints": [1, 2], "none": [], "rows": [[1], []]}
    node = Dump().node("n", "Relu", **attrs).read().nodes[0]
    assert dict(node.attrs) == attrs
    assert "missing" not in node.attrs
    assert "missing" not in node.source.attr


def test_a_weight_may_be_missing():
    dump = Dump().node("w", "Const", dtype="DT_INT32", shape=(2,)).node("lost", "Const")
    value = dump.model.graph[0].op[0].attr["value"].t
    value.desc.CopyFrom(dump.model.graph[0].op[0].output_desc[0])
    value.data = numpy.array([3, 4], "int32").tobytes()
    there, lost = (node.outputs[0] for node in dump.read().nodes)
    assert there.constant.array().tolist() == [3, 4]
    assert lost.is_const
    assert lost.constant.array() is None


def test_subgraphs_are_linked_by_name_and_port():
    dump = Dump().data("p").data("x").op("if", "p", "x", bodies=["", "then"]).output("if")
    graph = dump.graph("then").data("x", _parent_node_index=1).op("r", "x").output("r").read()
    body = graph.nodes[2].bodies["then"]
    assert body.inputs[0].outer is graph.inputs[1]
    assert body.inputs[0].attrs["_parent_node_index"] == 1
    assert [tensor.name for tensor in body.outputs] == ["r:0"]
    assert [(node.name, node.index) for node in body.nodes] == [
        ("then/x", 4),
        ("r", 5),
        ("then/out", 6),
    ]


@pytest.mark.parametrize(
    ("op", "attrs", "engine"),
    [
        ("Relu", {}, "aicore"),
        ("HcomAllReduce", {}, "hccl"),
        ("Shape", {}, "local"),
        ("Shape", {"_lxfusion_engine_name": "DNN_VM_AICPU"}, "aicpu_tf"),
        ("Relu", {"_lxfusion_op_kernel_lib_name": "aicpu_ascend_kernel"}, "aicpu"),
        ("Relu", {"_lxfusion_engine_name": "", "_ge_attr_op_kernel_lib_name": "DSAEngine"}, "dsa"),
    ],
)
def test_the_recorded_engine(op, attrs, engine):
    assert Dump().node("n", op, **attrs).read().nodes[0].recorded_engine == engine


def test_a_pin_needs_both_attributes():
    pin = {"_specified_engine_name": "VectorEngine"}
    graph = Dump().op("a", **pin, _specified_kernel_lib_name="VectorEngine").op("b", **pin).read()
    assert [node.pinned_engine for node in graph.nodes] == ["vector", None]
    assert '"b", is ignored' in graph.warnings[0].message


def test_a_dump_without_descriptors():
    graph = Dump().op("a", outputs=0).op("b", "a:1").read()
    assert graph.nodes[1].inputs[0].dtype is None
    assert graph.nodes[1].producers == [graph.nodes[0]]


def test_an_unsorted_file_is_sorted_with_a_warning():
    graph = Dump().op("b", "a").op("a").read()
    assert [node.name for node in graph.nodes] == ["a", "b"]
    assert len(graph.warnings) == 1


def test_a_tensorflow_loop_is_no_mistake():
    dump = (
        Dump().data("x").node("merge", "Merge", "x", "next").node("next", "NextIteration", "merge")
    )
    assert dump.read().warnings == []


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("  ", "\t").rstrip(),
        lambda text: "# 注释\n" + text,
    ],
)
def test_text_as_users_save_it(save, tmp_path):
    text = PAIR.replace('"a', '"卷积').replace('s: "s"', 's: "作用域"')
    graph = read_text(tmp_path, save(text), "my dump.TXT")
    assert graph.source == read_text(tmp_path, text).source
    assert (graph.nodes[1].name, graph.nodes[1].attrs["_super_kernel_scope"]) == ("卷积", "作用域")


def test_an_upper_case_suffix(tmp_path):
    data = Dump().op("a").model.SerializeToString()
    assert read_text(tmp_path, data, "MODEL.AIR").nodes[0].name == "a"


def test_unknown_text_fields_get_one_warning(tmp_path):
    graph = read_text(tmp_path, PAIR.replace("    id:", "    attr_groups { a { b: 1 } }\n    id:"))
    (warning,) = graph.warnings
    assert "`attr_groups`" in warning.message
    assert warning.spans[0].line == 6
    assert len(graph.nodes) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (PAIR[: PAIR.index('"TransData"') + 4], r"(?s)is cut off.*dump\.txt:12:"),
        (PAIR[: PAIR.index("    id: 2")], r"(?s)is cut off.*dump\.txt:26:"),
        (PAIR.replace("id: 1", "id: one"), r"(?s)no valid GE dump.*one.*dump\.txt:16:9"),
        (PAIR.replace("DT_FLOAT16", "DT_NEW"), r"(?s)DT_NEW.*dump\.txt:8:"),
        (
            'ir_version: 7\nproducer_name: "x"\ngraph { node { } }',
            r"(?s)`ge_onnx` form.*dump\.txt:1",
        ),
        ('graph { node { op_type: "ge:Data" } }', "`ge_onnx` form"),
        ("colour: 3", "no GE dump"),
        ('name: "m"', "holds no GE graph"),
        (PAIR.encode("utf-16"), "not UTF-8"),
        (PAIR.replace('"a"', '"卷积"').encode("gbk"), ":11: the text is not UTF-8"),
        ("graph { " + 'attr { key: "k" value { g { ' * 40, "deeper than the limit of 64"),
        ("x { " * 5000, "deeper than the limit of 64"),
    ],
    ids=range(13),
)
def test_bad_text(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)


def test_a_binary_file_that_is_cut_off(tmp_path):
    with pytest.raises(InputError, match="cut off"):
        read_text(tmp_path, Dump().op("a").model.SerializeToString()[:-3], "model.air")


@pytest.mark.parametrize("name", ["dump.txt", "model.air"])
def test_the_size_limits(name, tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "MAX_TEXT_BYTES", 100)
    monkeypatch.setattr(encoding, "MAX_BINARY_BYTES", 100)
    with pytest.raises(InputError, match="size limit of 100 bytes"):
        read_text(tmp_path, PAIR, name)


def nested(depth):
    dump = Dump()
    for level in range(depth):
        dump.op(f"call{level}", bodies=[f"g{level}"]).graph(f"g{level}")
    return dump


@pytest.mark.parametrize(
    ("dump", "message"),
    [
        (Dump().op("relu").op("b", "rleu"), '(?s)"rleu:0" of node "b" names no node.*`relu`'),
        (Dump().op("a").op("b", "a:1"), 'names no output: node "a" has 1 output'),
        (Dump().op("a").op("b", "a:x"), "not of the form name:index"),
        (Dump().op("a").op("a"), 'two nodes of graph "main" are named "a"'),
        (Dump().node("a", ""), 'node "a" has no type'),
        (Dump().op("a", stream=-2), "stream -2"),
        (Dump().op("a", "c").op("b", "a").op("c", "b:-1"), 'cycle: "a" -> "b" -> "c" -> "a"'),
        (Dump().recv(4, 0), '"recv4" waits for event_id 4, which no Send signals'),
        (Dump().send(4, 0).node("r", "RecvNotify", notify_id=4), "no SendNotify signals"),
        (Dump().node("s", "Send"), '"s" has no integer `event_id`'),
        (Dump().send(1, -1), '"send1" is on no stream'),
        (Dump().recv(1, 0).send(2, 0).recv(2, 1).send(1, 1), "own streams and events deadlock"),
        (Dump().op("a", bodies=["lost"]), '"lost", which is not in the file'),
        (Dump().op("a", bodies=["g"]).graph("g").op("b", bodies=["g"]), '"b".*form a loop'),
        (Dump().op("a", bodies=["main"]), "form a loop"),
        (Dump().op("a", bodies=["g"]).op("b", bodies=["g"]).graph("g"), '"a" owns already'),
        (Dump().graph("main"), 'two graphs are named "main"'),
        (Dump().op("a", bodies=["g"]).graph("g").data("x", _parent_node_index=0), "has 0 inputs"),
        (nested(65), "limit of 64 levels"),
    ],
)
def test_bad_graphs(dump, message):
    with pytest.raises(InputError, match=message):
        dump.read()


def test_the_deepest_nesting_plans():
    assert len(nested(64).member("a").plan().kernels) == 65


def test_a_subgraph_that_no_node_owns_gets_a_warning():
    assert '"spare"' in Dump().op("a").graph("spare").read().warnings[0].message
