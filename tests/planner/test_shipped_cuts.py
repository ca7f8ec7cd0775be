"""The shipped rules weigh all of a plan's cuts, and cut no model in every layer."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import gepass
from gepass.backends.native.engine import NativeEngine
from gepass.engines.interface import YES, no
from tests.support.models import GENAI_BUILDS, MINILM_FORMS, real_model

LACKING = "Atan({})"
"""Any op that `native` lacks would do."""
DENSE = "p# = MatMul($, w)  q# = Tanh(p#)  @ = Add(q#, $)"
CUT_DENSE = f"p# = MatMul($, w)  q# = {LACKING.format('p#')}  @ = Add(q#, $)"
GATE = "s# = Sigmoid(p#)  m# = Mul(s#, p#)  @ = Mul(m#, p#)"
CUT_GATE = f"p# = {LACKING.format('$')}  {GATE}"
INTEGER_GATE = f"""
    q#, k#, z# = DynamicQuantizeLinear($)  i# = MatMulInteger(q#, fed, z#)  c# = Cast<to = 1>(i#)
    t# = Mul(k#, scale)  p# = Mul(c#, t#)  {GATE}"""

OPS_OF_EVERY_LAYER = {
    *("Attention", "BiasGelu", "DynamicQuantizeLinear", "GroupQueryAttention", "MatMulInteger"),
    *("MatMulNBits", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
}


def stack(layers, shape, width):
    """In a layer, `$` is its input, `@` its output, and `#` its number."""
    body = "\n".join(
        layer.replace("$", f"x{at}").replace("@", f"x{at + 1}").replace("#", str(at))
        for at, layer in enumerate(layers)
    )
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g (float[{shape}] x0, int8[{width}, {width}] fed)
            => (float[{shape}] x{len(layers)}) {{ {body} }}""")
    weights = {
        "w": np.zeros((width, width), np.float32),
        "scale": np.float32(0.5),
    }
    read = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        numpy_helper.from_array(value, name) for name, value in weights.items() if name in read
    )
    return model


def kernels(model, **settings):
    """The engine and the ops of each."""
    with gepass.compile(model, params={"any_cpu": True}, **settings) as plan:
        assert not plan.report()["diagnostics"]
        return [(k.engine.name, [node.op for node in k.nodes]) for k in plan._plan.kernels]


def engines(layers, width, shape="B, T, {}", **settings):
    return [engine for engine, _ in kernels(stack(layers, shape.format(width), width), **settings)]


@pytest.mark.parametrize(("layers", "width"), [(2, 512), (12, 512), (4, 2048)])
def test_an_op_of_every_layer_leaves_the_model_whole(layers, width):
    assert engines([CUT_DENSE] * layers, width) == ["ort"]


def test_so_it_does_before_a_large_head():
    assert engines([CUT_DENSE] * 6 + [DENSE] * 8, 2048) == ["ort"]


def test_so_it_does_if_no_two_layers_are_alike():
    layers = [each for n in range(6) for each in [CUT_DENSE, *["@ = Neg($)"] * n]]
    assert engines(layers, 512) == ["ort"]


def test_one_cut_among_many_layers_is_paid_for():
    assert engines([DENSE] * 4 + [CUT_DENSE] + [DENSE] * 4, 1024) == ["native", "ort", "native"]


def test_a_lone_small_matmul_pays_for_no_cut():
    assert engines([f"@ = {LACKING.format('$')}", CUT_DENSE], 384) == ["ort"]


@pytest.mark.parametrize("layer", [CUT_GATE, INTEGER_GATE], ids=["float", "dynamic int8"])
def test_chains_cut_every_layer_only_at_sizes_that_are_known_to_pay(layer):
    assert "native" in engines([layer] * 2, 2048)
    assert engines([layer] * 4, 2048) == ["ort"]
    assert engines([layer] * 4, 2048, dims={"B": 1, "T": 256}) == ["ort"]
    assert engines([layer] * 4, 2048, "1, 1024, {}").count("native") == 4


def test_a_signal_is_taken_to_be_long():
    assert engines([CUT_GATE] * 4, 2048, "1, {}, T").count("native") == 4


def test_a_chain_leaves_an_integer_matmul_its_rescaling():
    chains = [ops for engine, ops in kernels(stack([INTEGER_GATE], "4096, 512", 512))][1:]
    assert chains == [["Sigmoid", "Mul", "Mul"]]


@pytest.mark.models
@pytest.mark.parametrize("name", [*GENAI_BUILDS, *MINILM_FORMS, "minilm_quantised"])
def test_no_shipped_form_is_cut(name):
    assert [engine for engine, _ in kernels(real_model(name))] == [
        "ort" if "qdq" in name else "native"
    ]


@pytest.mark.models
@pytest.mark.parametrize("name", [*GENAI_BUILDS, "minilm_fused", "minilm_quantised", "minilm_w4"])
def test_nor_is_it_if_native_declines_an_op_of_every_layer(monkeypatch, name):
    ops = {n.op_type for n in onnx.load(real_model(name), load_external_data=False).graph.node}
    assert ops & OPS_OF_EVERY_LAYER
    for lacking in sorted(ops & OPS_OF_EVERY_LAYER):
        monkeypatch.setattr(
            NativeEngine, "supports", lambda _, n, op=lacking: no("not yet") if n.op == op else YES
        )
        assert [engine for engine, _ in kernels(real_model(name))] == ["ort"], lacking


@pytest.mark.parametrize(("ops", "kernels"), [("", 1), ("Gather", 2)])
def test_shapes_leave_an_accelerator_only_where_that_cuts_nothing(ops, kernels):
    from tests.support.policies import NPU, Outcome

    model = """g (float[N, 4] x) => (float[A, B] y) <int64[2] order = {1, 0}> {
      a = Relu(x)  b = Tanh(a)  [shape] s = Shape(b)  t = Gather(s, order)
      c = Reshape(b, t)  d = Relu(c)  y = Neg(d)
    }"""
    ban = f'rule ban {{ optional  match n  where n.op == "{ops}"  forbid n on npu }}'
    outcome = Outcome(model, f'import "gepass:host_shapes.ge"\n{NPU}{ban}')
    assert sum(kernel["engine"] == "npu" for kernel in outcome.report["kernels"]) == kernels
    assert outcome.engines["shape"] == ("ort" if ops else "npu")
