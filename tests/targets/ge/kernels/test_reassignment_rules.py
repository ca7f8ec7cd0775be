"""The shipped rule file for host shapes, clause by clause."""

import pytest

from gepass.support.shipped import RULES_FOLDER
from tests.support.ge_graphs import Dump
from tests.support.rules import load_program

SMALL = {"shape": (2,), "dtype": "DT_INT32"}


@pytest.fixture(scope="module")
def program():
    return load_program([RULES_FOLDER / "ascend_host_shapes.ge"])


def on_host(dump, rules):
    return [
        node.name for node, engine in dump.plan(rules).engine_of.items() if engine.name == "host"
    ]


def shape_of_input(op="Shape", dynamic=True, shape=(2,)):
    dump = Dump(_graph_unknown_flag=dynamic).data("x", shape=(-1, 4))
    return dump.op("shape", "x", op=op, shape=shape)


@pytest.mark.parametrize("op", ["Shape", "ShapeN", "Rank", "Size", "GatherShapes"])
def test_host_values_travel_along_a_chain(op, program):
    dump = shape_of_input(op).node("k", "Const", **SMALL).op("a", "shape", "", "k", **SMALL)
    assert on_host(dump.op("b", "a", **SMALL), program) == ["a", "b"]


def test_a_static_graph_is_left_alone(program):
    assert on_host(shape_of_input(dynamic=False).op("a", "shape", **SMALL), program) == []


def test_other_sources_of_host_values(program):
    dump = Dump(_dynamic_shape_partitioned=True).data("x", _host_tensor=True, **SMALL)
    dump.data("y", **SMALL).op("there", "y", _lxfusion_engine_name="DNN_VM_HOST_CPU", **SMALL)
    dump.op("a", "x", **SMALL).op("b", "there", **SMALL).op("mixed", "x", "y", **SMALL)
    dump.node("k", "Const", **SMALL).op("constant", "k", **SMALL)
    assert on_host(dump, program) == ["there", "a", "b"]


@pytest.mark.parametrize(
    ("source", "node", "moves"),
    [
        ((8,), {"shape": (2, 4)}, True),
        ((9,), {"shape": (2,)}, False),
        ((-1,), {"shape": (2,)}, False),
        ((2,), {"shape": (9,)}, False),
        ((2,), {"shape": (-1,)}, True),
        ((2,), {"shape": (-2,)}, False),
        ((2,), {"shape": (-1, 2)}, False),
        ((2,), {"shape": (-1, 2), "ranges": [[1, 4], [2, 2]]}, True),
        ((2,), {"shape": (-1, 2), "ranges": [[1, 5], [2, 2]]}, False),
        ((2,), {"shape": (2,), "op": "RandomUniform"}, False),
        ((99,), {"shape": (99,), "op": "MapIndex"}, True),
        ((2,), {"shape": (2,), "_lxfusion_engine_name": "DNN_VM_AICPU"}, True),
        ((2,), {"shape": (2,), "_lxfusion_engine_name": "DNN_VM_AICPU_ASCEND"}, True),
        ((2,), {"shape": (2,), "_lxfusion_engine_name": "DNN_HCCL"}, False),
    ],
)
def test_what_moves(source, node, moves, program):
    assert on_host(shape_of_input(shape=source).op("n", "shape", **node), program) == ["n"] * moves


def test_a_pin_holds_and_ends_the_chain(program):
    pin = {"_specified_engine_name": "AIcoreEngine", "_specified_kernel_lib_name": "AIcoreEngine"}
    dump = shape_of_input().op("a", "shape", **pin, **SMALL).op("b", "a", **SMALL)
    assert on_host(dump, program) == []


def test_the_host_must_support_the_node(tmp_path):
    (tmp_path / "host.json").write_text('{"Mul": {}}')
    (tmp_path / "rules.ge").write_text(
        'import "gepass:ascend_host_shapes.ge"\nengine host { options = {ops_info: "host.json"} }'
    )
    dump = shape_of_input().op("a", "shape", op="Mul", **SMALL).op("b", "a", **SMALL)
    assert on_host(dump.op("c", "b", op="Mul", **SMALL), load_program([tmp_path / "rules.ge"])) == [
        "a"
    ]


def test_host_values_pass_into_bodies_at_any_depth(program):
    dump, source = shape_of_input(), "shape"
    for level in "123":
        dump.op(f"if{level}", "x", source, op="If", bodies=[level], **SMALL).graph(level)
        dump.data("x", _parent_node_index=0).data("p", _parent_node_index=1, **SMALL)
        source = "p"
    assert on_host(dump.op("n", "p", **SMALL), program) == ["n"]


def test_a_static_partition_stays_on_the_device(program):
    dump = shape_of_input().op("call", "shape", op="PartitionedCall", bodies=["part"]).graph("part")
    assert (
        on_host(dump.data("p", _parent_node_index=0, **SMALL).op("n", "p", **SMALL), program) == []
    )
