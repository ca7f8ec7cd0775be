"""Inferred shapes are held against those that ONNX Runtime really produces."""

import numpy as np
import onnx
import onnxruntime
import pytest

from gepass.targets.onnx.example import example_model
from gepass.targets.onnx.reader import read_onnx
from gepass.targets.sizes import Sizes
from tests.support.awkward_models import AWKWARD_MODELS
from tests.support.awkward_nodes import AWKWARD_NODES
from tests.support.models import DOWNLOADS, LIGHT_CNNS, real_inputs, real_model
from tests.support.onnx_nodes import one_node, parse


def assert_sound(model, feeds):
    """Every size that is claimed is right, and each symbol has one value."""
    graph = read_onnx(
        model,
        Sizes(input_shapes={n: v.shape for n, v in feeds.items() if isinstance(v, np.ndarray)}),
    )
    tensors = [t for node in graph.nodes for t in node.outputs if t and not t.containers]
    assert all(tensor.dtype for tensor in tensors)
    tensors = [t for t in tensors if t.dtype not in ("bfloat16", "float8_e4m3fn", "int4")]
    opened = onnx.ModelProto.FromString(model.SerializeToString())
    del opened.graph.output[:], opened.graph.value_info[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=tensor.name) for tensor in tensors)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    values = onnxruntime.InferenceSession(opened.SerializeToString(), options).run(None, feeds)
    fed = [(t, feeds[t.name]) for t in graph.inputs if t.name in feeds and not t.containers]
    symbols = {}
    for tensor, value in [*fed, *zip(tensors, values, strict=True)]:
        assert tensor.dtype == value.dtype.name.replace("object", "string")
        for kind, shape in (("any", tensor.shape), ("typical", tensor.typical_shape)):
            for dim, size in zip(shape, value.shape, strict=True) if shape is not None else ():
                claimed = symbols.setdefault((kind, dim), size) if isinstance(dim, str) else dim
                assert claimed in (size, None), (tensor, kind, value.shape)
    return tensors


@pytest.mark.parametrize("name", AWKWARD_MODELS)
def test_awkward_models(name):
    assert_sound(*AWKWARD_MODELS[name])


def test_awkward_nodes():
    for op, inputs, settings in AWKWARD_NODES:
        assert_sound(*one_node(op, inputs, **settings))


def test_the_example_has_only_its_own_symbols():
    tensors = assert_sound(example_model(), {"input_ids": np.zeros((3, 5), int)})
    assert {d for t in tensors for d in t.shape if not isinstance(d, int)} == {"batch", "sequence"}
    assert all(tensor.typical_elements is not None for tensor in tensors)


@pytest.mark.models
@pytest.mark.parametrize("name", [*DOWNLOADS, *LIGHT_CNNS])
def test_real_models_have_every_rank(name):
    tensors = assert_sound(onnx.load(real_model(name)), real_inputs(name, length=11, batch=3))
    assert [t for t in tensors if t.rank is None and (t.consumers or t.is_output)] == []


LENGTHS = "s = Shape(x)  t = Shape(v)  n = Gather(s, zero)  m = Gather(t, zero)"


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = Reshape(x, flat)", ("6*N",)),
        ("f = Reshape(x, flat)  y = Reshape(f, pairs)", ("3*N", 2)),
        ("s = Shape(x)  f = Reshape(x, flat)  y = Reshape(f, s)", ("N", 6)),
        ("y = Concat<axis = 0>(x, v)", ("(M+N)", 6)),
        ("a = Add(x, v)  y = Mul(a, x)", ("(M|N)", 6)),
        ("s = Shape(v)  e = Equal(s, flat)  t = Where(e, pairs, s)  y = Expand(flat, t)", ("M", 6)),
        ("s = Shape(x)  n = Gather(s, zero)  y = Range(zero, n, one)", ("N",)),
        ("a = Concat<axis = 0>(x, x, v)  y = Concat<axis = 0>(v, a)", ("(2*M+2*N)", 6)),
        (f"{LENGTHS}  a = Add(n, one)  b = Sub(a, one)  y = Range(zero, b, one)", ("N",)),
        (f"{LENGTHS}  a = Add(n, m)  b = Sub(a, n)  y = Range(zero, b, one)", ("M",)),
        (f"{LENGTHS}  a = Add(n, m)  b = Mul(a, m)  y = Range(zero, b, one)", ("(M+N)*M",)),
        (f"{LENGTHS}  a = Sub(n, m)  y = Range(zero, a, one)", ("?1",)),  # It may be negative.
        ("y = com.microsoft.Gelu(x)", ("N", 6)),
    ],
)
def test_symbols_are_followed(body, shape):
    constants = "int64[1] flat = {-1}, int64[2] pairs = {-1, 2}, int64 zero = {0}, int64 one = {1}"
    text = f"g (float[N, 6] x, float[M, 6] v) => (y) <{constants}> {{ {body} }}"
    model = parse(text, domains=', "com.microsoft" : 1')
    assert read_onnx(model).outputs[0].shape == shape
    assert_sound(model, {"x": np.ones((1, 6), "f"), "v": np.ones((4, 6), "f")})


def test_a_carried_value_keeps_only_the_sizes_that_never_change():
    loop = read_onnx(AWKWARD_MODELS["a loop whose value grows, with a branch inside"][0]).nodes[-1]
    rows, width = loop.bodies["body"].inputs[2].shape
    assert (rows != "N", width) == (True, 3)
    assert loop.outputs[0].shape[0] not in ("N", rows)


def test_the_file_is_believed_about_an_unknown_op():
    model = parse(
        "g (float x) => (y) <int32[4] a> { a = my.Op(x)  y = Neg(a) }", domains=', "my" : 1'
    )
    output = read_onnx(model).outputs[0]
    assert (output.dtype, output.shape) == ("int32", (4,))


def test_shapes_that_cannot_go_together_get_a_warning():
    graph = read_onnx(parse("g (float[2] a, float[3] b) => (y) { [sum] y = Add(a, b) }"))
    assert [w.message for w in graph.warnings] == ['node "sum" (Add) does not go with its inputs']
