import itertools

import numpy as np
import pytest

from gepass.backends.host.engine import HostEngine
from gepass.ir import EngineSpec
from gepass.partition.kernels import make_kernel
from gepass.support.diagnostics import LaunchError
from gepass.targets.onnx.reader import read_onnx
from tests.support.awkward_nodes import AWKWARD_NODES, floats, ints
from tests.support.onnx_nodes import assert_same, launch, on_stock, one_node, parse
from tests.support.plans import compile_text
from tests.support.stock import VERSION

WRONG_IN_OLDER_STOCK = {
    "BitShift": "wraps a shift past the type's width",
    "Erf": "loses NaN",
    "ReverseSequence": "loses a sequence of length 0",
}

GRU_OPERANDS = [floats(3, 4, 5), floats(1, 6, 5), floats(1, 6, 2)]


@pytest.fixture
def host():
    return HostEngine(EngineSpec("host", "host"), 1)


def test_it_agrees_with_onnx_runtime_on_every_node_that_it_takes(host, subtests):
    taken = 0
    for op, inputs, settings in AWKWARD_NODES:
        model, feeds = one_node(op, inputs, **settings)
        graph = read_onnx(model)
        if host.supports(graph.nodes[0]):
            taken += 1
            with subtests.test(op, **settings):
                if op in WRONG_IN_OLDER_STOCK and VERSION < (1, 30):
                    pytest.skip(f"an older ONNX Runtime {WRONG_IN_OLDER_STOCK[op]}")
                assert_same(launch(host, graph, feeds), on_stock(model, feeds))
    assert taken >= 0.85 * len(AWKWARD_NODES)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pooling_windows(host, op):
    sweep = itertools.product(
        (5, 6, 7), (2, 3), (1, 2, 3), ([0, 0], [1, 0], [1, 1]), (1, 2), (0, 1)
    )
    for size, width, stride, pads, dilation, ceil_mode in sweep:
        settings = {"count_include_pad": size % 2} if op == "AveragePool" else {}
        settings |= {"strides": [stride], "dilations": [dilation], "ceil_mode": ceil_mode}
        model, feeds = one_node(
            op, [floats(1, 2, size)], kernel_shape=[width], pads=pads, **settings
        )
        graph, wanted = read_onnx(model), on_stock(model, feeds)
        assert_same(launch(host, graph, feeds), wanted)
        assert graph.outputs[0].shape == wanted["y0"].shape


@pytest.mark.parametrize(
    ("op", "inputs", "settings", "reason"),
    [
        ("Frobnicate", [floats(2)], {}, "knows no op Frobnicate in operator set 21"),
        ("Add", [floats(2), ints(1, 2)], {}, "the node is not valid ONNX"),
        ("Pad", [floats(3), [1, 1]], {"mode": "mean"}, "onnx.reference takes any mode"),
        ("GRU", GRU_OPERANDS, {"hidden_size": 2, "layout": 1, "clip": 0.5}, "ignores some attr"),
    ],
)
def test_refusals_give_their_reason(host, op, inputs, settings, reason):
    answer = host.supports(read_onnx(one_node(op, inputs, **settings)[0]).nodes[0])
    assert not answer
    assert reason in answer.reason


@pytest.mark.parametrize(
    ("op", "inputs", "cause"),
    [
        ("Gather", [floats(2), ints(2)], "out of bounds"),
        ("Div", [ints(1), ints(0)], "by zero"),
        ("Mod", [ints(1), ints(0)], "by zero"),
    ],
)
def test_a_failed_launch_names_its_node(host, op, inputs, cause):
    model, feeds = one_node(op, inputs)
    with pytest.raises(LaunchError, match=rf'node "n" \({op}\) failed to run on host: .*{cause}'):
        launch(host, read_onnx(model), feeds)


@pytest.mark.parametrize(
    ("op", "inputs", "settings"),
    [
        ("Gelu", [floats(2)], {"domain": "com.microsoft"}),
        ("Cast", [floats(2)], {"to": 8}),
        ("GridSample", [floats(1, 1, 64, 64), floats(1, 64, 64, 2)], {}),
        ("RandomNormalLike", [floats(3)], {"seed": 1.0}),
    ],
)
def test_other_nodes_have_the_very_values_of_onnx_runtime(host, op, inputs, settings):
    model, feeds = one_node(op, inputs, **settings)
    assert_same(launch(host, read_onnx(model), feeds), on_stock(model, feeds), 0, 0)


def test_nodes_that_share_a_session_keep_their_own_operands(host):
    model = parse("""g (float[2] x) => (float[2] y) <float two = {2}, float three = {3}> {
        a = Pow(x, x)  b = Pow(a, two)  c = Pow(three, x)  y = Pow(b, c) }""")
    feeds = {"x": np.float32([0.5, 1.25])}
    assert_same(launch(host, read_onnx(model), feeds), on_stock(model, feeds))


def test_the_reference_runs_what_onnx_runtime_lacks(host):
    """It has no GRU with the batch first, so it is given the transposed input."""
    x, *weights = GRU_OPERANDS
    model, feeds = one_node("GRU", GRU_OPERANDS, hidden_size=2, layout=1)
    usual = on_stock(*one_node("GRU", [x.swapaxes(0, 1).copy(), *weights], hidden_size=2))
    assert_same(launch(host, read_onnx(model), feeds)["y0"], usual["y0"].transpose(2, 0, 1, 3))


def test_random_ops_are_not_folded(host):
    graph = read_onnx(parse("g () => (y) { r = RandomUniform<shape = [2]>()  y = Neg(r) }"))
    assert [host.can_fold(node) for node in graph.nodes] == [False, True]


@pytest.mark.parametrize(
    ("body", "axes"),
    [
        ("a = Neg(x)  y = Add(a, x)", (0, 1)),
        ("y = Add(x, row)", (0,)),
        ("y = Add(x, other)", ()),
        ("y = Softmax(x)", ()),
    ],
)
def test_slice_axes(host, body, axes):
    text = f"g (float[N, 2] x, float[M, 2] other) => (y) <float[2] row = {{1, 2}}> {{ {body} }}"
    assert host.slice_axes(make_kernel(read_onnx(parse(text)).nodes, host.spec, 0)) == axes


def test_a_large_kernel_spread_over_threads_gives_the_same_values():
    text = "g (float[N, 2] x) => (y) <float[2] row = {1, 2}> { y = Add(x, row) }"
    x = floats(1_000_001, 2)
    with compile_text(text, "rule r { match n\n place n on host }", threads=2) as plan:
        np.testing.assert_array_equal(plan.run({"x": x})["y"], x + np.array([1, 2], "f"))


def test_the_op_list_has_types(host):
    ops = {(info.domain, info.op): info for info in host.ops()}
    assert "float32" in ops["", "Conv"].dtypes
    assert ("ai.onnx.preview.training", "Adam") in ops
    assert ("", "SequenceMap") not in ops
