import random

import onnx
import pytest
from google.protobuf import text_format

from gepass.ir import EngineSpec
from gepass.partition.kernels import make_kernel
from gepass.support.diagnostics import GepassError, InputError, PlanError
from gepass.targets.onnx.attributes import apply_attributes
from gepass.targets.onnx.example import example_model
from gepass.targets.onnx.pieces import kernel_model
from gepass.targets.onnx.reader import read_onnx
from gepass.targets.sizes import Sizes
from tests.support.awkward_models import AWKWARD_MODELS
from tests.support.onnx_nodes import parse, whole_model

SMALL = 'g (float[batch, 4] x) => (y) { ["层/0"] a = Elu(x)  y = Flatten(a) }'


def awkward(name):
    return read_onnx(AWKWARD_MODELS[name][0])


@pytest.mark.parametrize("name", ["m.onnx", "M.ONNX", "a b.OnnxTxt", "m.TEXTPROTO"])
def test_every_form_gives_the_same_graph(tmp_path, name):
    model, path = parse(SMALL), tmp_path / name
    if path.suffix.lower() == ".onnx":
        path.write_bytes(model.SerializeToString())
    else:
        text = onnx.printer.to_text(model) if "Txt" in name else text_format.MessageToString(model)
        path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    graph = read_onnx(path)
    assert [node.name for node in graph.nodes] == ["层/0", "Flatten_1"]
    assert graph.outputs[0].shape == ("batch", 4)


def test_the_callers_model_is_not_changed():
    model = AWKWARD_MODELS["unsorted nodes"][0]
    before = model.SerializeToString()
    read_onnx(model)
    assert model.SerializeToString() == before


def test_unsorted_nodes_keep_their_index():
    graph = awkward("unsorted nodes")
    assert [(node.op, node.index) for node in graph.nodes] == [
        ("Neg", 7),
        ("Relu", 8),
        ("If", 1),
        ("Add", 0),
    ]
    onnx.checker.check_model(whole_model(graph))


def test_names_are_unique_and_never_taken_from_another_node():
    text = "g (float x) => (y) { a = Neg(x)  [n] b = Neg(a)  [n] c = Neg(b)  [Neg_0] y = Neg(c) }"
    assert [node.name for node in read_onnx(parse(text)).nodes] == ["Neg_0_", "n", "n_2", "Neg_0"]


def test_an_owners_inputs_end_with_what_its_bodies_read():
    loop = awkward("a loop whose value grows, with a branch inside").nodes[-1]
    assert [tensor and tensor.name for tensor in loop.inputs] == ["n", None, "x", "a", "two"]
    assert loop.captured == 2
    assert [t.outer and t.outer.name for t in loop.bodies["body"].inputs] == ["n", None, "x"]
    assert sorted(node.op for node in loop.inputs[3].consumers) == ["If", "Loop", "Mul", "Neg"]


def test_a_weight_can_be_overridden_from_ir_4_on():
    new, old = awkward("a default, left"), awkward("weights listed as inputs")
    assert [(t.name, t.is_const) for t in new.inputs] == [("x", False), ("w", False)]
    assert [tensor.name for tensor in old.inputs] == ["x"]
    assert old.nodes[0].inputs[0].is_const


def test_attributes_include_defaults():
    assert read_onnx(parse(SMALL)).nodes[0].attrs == {"alpha": 1.0}
    model = parse("g (float x) => (y) { y = Softmax(x) }", opset=11)
    assert read_onnx(model).nodes[0].attrs == {"axis": 1}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[p] a = Add(x, b)  [q] b = Neg(a)  y = Neg(b)", 'cycle: "p" -> "q" -> "p"'),
        ("[p] y = Add(x, y)", 'cycle: "p" -> "p"'),
        ("hidden = Neg(x)  [p] y = Neg(hiden)", '(?s)node "p" reads "hiden".*mean `hidden`'),
        ("a = Neg(x)", 'a graph output is "y", which is no input'),
        ("y = Neg(x)  y = Abs(x)", '"y" is defined twice'),
        ("y = Constant()", "has no value"),
        ('y = Flatten<axis = "last">(x)', "`axis` of the Flatten node .* must be of type INT"),
    ],
)
def test_broken_graphs(body, message):
    with pytest.raises(InputError, match=message):
        read_onnx(parse(f"g (float[2] x) => (y) {{ {body} }}"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", b"", "is empty"),
        ("m.onnx", example_model().SerializeToString()[:100_000], "is cut off"),
        ("m.onnx", b"<!DOCTYPE html>", "not an ONNX model"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (
            "m.onnx",
            parse(SMALL, domains=', "zz" : 1').SerializeToString().replace(b"zz", b"\xff\xff"),
            "operator set is not UTF-8",
        ),
        ("m.onnxtxt", b" \n", "is empty"),
        ("m.onnxtxt", b"g (float x) => (y) { y = ", "not valid ONNX text"),
        ("m.onnxtxt", SMALL.encode("utf-16"), "not UTF-8"),
        ("m.textproto", b"graph { nod {} }", 'no field named "nod"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_files(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_onnx(tmp_path / name)


def test_damaged_bytes_raise_nothing_but_our_errors(tmp_path):
    chance, refused = random.Random(0), 0
    for model, _ in list(AWKWARD_MODELS.values()) * 15:
        data = bytearray(model.SerializeToString())
        data[chance.randrange(len(data))] = chance.randrange(256)
        (tmp_path / "m.onnx").write_bytes(data)
        try:
            read_onnx(tmp_path / "m.onnx")
        except GepassError:
            refused += 1
    assert refused > 100


def test_sizes_are_typical_unless_static():
    typical = read_onnx(parse(SMALL), Sizes({"batch": 3}))
    assert (typical.outputs[0].shape, typical.outputs[0].typical_elements) == (("batch", 4), 12)
    assert not typical.static
    fixed = read_onnx(parse(SMALL), Sizes(input_shapes={"x": (3, 4)}, static=True))
    assert (fixed.inputs[0].shape, fixed.outputs[0].shape, fixed.static) == ((3, 4), (3, 4), True)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        (Sizes({"bach": 1}), "did you mean `batch`"),
        (Sizes({"batch": -1}), "cannot have the size -1"),
        (Sizes(input_shapes={"z": (1, 4)}), 'no input "z"'),
        (Sizes(input_shapes={"x": (1, 5)}), r"takes \[batch, 4\]"),
        (Sizes({"batch": 2}, {"x": (1, 4)}), "`batch` is 2 elsewhere"),
    ],
)
def test_wrong_sizes(sizes, message):
    with pytest.raises(InputError, match=message):
        read_onnx(parse(SMALL), sizes)


def test_set_changes_one_node_and_the_types_after_it():
    graph = read_onnx(
        parse("g (float[2, 3] x) => (float[2, 3] y) { a = Flatten(x)  y = Flatten(a) }")
    )
    first, second = graph.nodes
    apply_attributes(graph, {second: {"axis": 0}})
    assert (first.attrs, second.attrs) == ({"axis": 1}, {"axis": 0})
    assert graph.outputs[0].shape == (1, 6)
    onnx.checker.check_model(whole_model(graph), full_check=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"axes": 1}, "did you mean `axis`"),
        ({"axis": "last"}, "takes an integer"),
        ({"axis": 2**70}, "cannot set `axis`"),
        ({"axis": 7}, "after `set`, node .* does not go with its inputs"),
    ],
)
def test_set_refuses_what_the_op_cannot_take(change, message):
    graph = read_onnx(parse(SMALL))
    with pytest.raises(PlanError, match=message):
        apply_attributes(graph, {graph.nodes[1]: change})


def test_a_kernels_model_keeps_constants_as_initializers():
    graph = awkward("outputs that are a weight, a Constant and an input")
    model = kernel_model(make_kernel(graph.nodes, EngineSpec("ort", "ort"), 0))
    onnx.checker.check_model(model, full_check=True)
    assert [value.name for value in model.graph.input] == ["x"]
    assert [weight.name for weight in model.graph.initializer] == ["w", "k"]


def test_the_example_is_valid_and_always_the_same():
    onnx.checker.check_model(example_model(), full_check=True)
    assert example_model() == example_model()
