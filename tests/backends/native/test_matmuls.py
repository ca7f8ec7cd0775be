"""Products, convolutions and attention against stock ONNX Runtime, at sizes that fit no tile."""

import random

import numpy as np
import pytest
from onnx import helper

from gepass.support.diagnostics import LaunchError
from tests.support.native_kernels import (
    CPUS,
    NativeKernel,
    assert_same,
    check_against_stock,
    compile_for,
    model_of,
    one_node,
    parse,
    stock,
)
from tests.support.stock import wrong_in_older_stock

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def check_node(op, x, *weights, constant, opset=21, **attrs):
    names = [f"w{number}" for number in range(len(weights))]
    given = dict(zip(names, weights, strict=True))
    feeds = {"x": x} | ({} if constant else given)
    node = helper.make_node(op, ["x", *names], ["y"], **attrs)
    model = model_of([node], feeds, ["y"], given if constant else {}, opset=opset)
    assert_same(NativeKernel(model, threads=3).run(feeds), stock(model, feeds), **CLOSE)


@pytest.mark.parametrize("constant", [True, False], ids=["packed", "streamed"])
@pytest.mark.parametrize("cpu", CPUS)
def test_every_shape_of_tile(cpu, constant, monkeypatch):
    compile_for(cpu, monkeypatch)
    for rows, depth, columns in zip(
        [1, 2, 3, 4, 5, 6, 7, 13, 25, 300],
        [1, 300, 7, 129, 2, 33, 1100, 5, 64, 19],
        [65, 17, 33, 49, 130, 64, 81, 1, 200, 97],
        strict=True,
    ):
        check_node("MatMul", normal(rows, depth), normal(depth, columns) / 8, constant=constant)


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 19)),
        ((2, 3, 5), (5,)),
        ((2, 3, 5), (5, 19)),
        ((2, 3, 5), (1, 1, 5, 19)),
        ((2, 1, 3, 5), (4, 5, 19)),
        ((3, 5), (2, 4, 5, 70)),
        ((0, 5), (5, 19)),
        ((3, 5), (5, 0)),
        ((3, 0), (0, 19)),
    ],
)
def test_batches_broadcast(left, right, constant):
    check_node("MatMul", normal(*left), normal(*right), constant=constant)


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("bias", [(), (19,), (7, 1), (7, 19)])
def test_gemm(bias, constant):
    for turn_left, turn_right in ((0, 1), (1, 0)):
        left, right = normal(*(7, 5)[:: 1 - 2 * turn_left]), normal(*(5, 19)[:: 1 - 2 * turn_right])
        attrs = {"transA": turn_left, "transB": turn_right, "alpha": 0.5, "beta": 1.0 + turn_left}
        check_node("Gemm", left, right, np.asarray(normal(*bias)), constant=constant, **attrs)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", range(24))
def test_convolutions(op, seed, monkeypatch):
    compile_for(list(CPUS)[seed % 2], monkeypatch)
    choose = random.Random(seed).choice
    groups, inputs, outputs = choose([1, 1, 2, 5]), choose([1, 3, 40]), choose([1, 7, 30])
    taps, stride, dilation = choose([1, 2, 3, 8]), choose([1, 1, 2, 3]), choose([1, 1, 2, 5])
    attrs = {"group": groups, "strides": [stride], "dilations": [dilation]}
    attrs["pads"] = [choose([0, 1, 9]), choose([0, 2, 9])]
    weights = normal(groups * outputs, inputs, taps)
    if op == "ConvTranspose":
        weights, attrs["output_padding"] = (
            normal(groups * inputs, outputs, taps),
            [choose(range(stride))],
        )
    elif dilation == 1 and seed % 3 == 0:
        attrs |= {"pads": None, "auto_pad": choose(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    x = normal(choose([1, 2]), groups * inputs, choose([37, 64, 700]))
    bias = [normal(groups * outputs)] * choose([0, 1])
    check_node(op, x, weights / 8, *bias, constant=seed % 4 > 0, **attrs)


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("MatMul", [(2, 3), (4, 5)]),
        ("MatMul", [(2, 2, 3), (3, 3, 5)]),
        ("Gemm", [(2, 3), (3, 5), (4,)]),
        ("Conv", [(1, 2, 9), (4, 3, 3)]),
        ("Conv", [(1, 3, 2), (4, 3, 3)]),
        pytest.param(
            "Conv",
            [(1, 3, 9), (4, 3, 3), (5,)],
            marks=wrong_in_older_stock("takes a bias of any size", (1, 30)),
        ),
        ("ConvTranspose", [(1, 2, 9), (4, 3, 3)]),
    ],
)
def test_shapes_that_do_not_fit_are_an_error(op, shapes):
    feeds = {f"x{at}": normal(*shape) for at, shape in enumerate(shapes)}
    constants = {"x1": feeds.pop("x1")}
    node = helper.make_node(op, [f"x{at}" for at in range(len(shapes))], ["y"], name="n")
    model = model_of([node], feeds, ["y"], constants)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        stock(model, feeds)
    with pytest.raises(LaunchError, match='node "n"'):
        NativeKernel(model).run(feeds)


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(model_of([], {}, [], weights).graph.initializer)
    return model


def test_bias_activation_gate_and_residual_are_epilogues():
    model = with_weights(
        """g (float[B, T, 40] x) => (float[B, T, 40] y) {
          g = MatMul(x, gate)  s = Sigmoid(g)  a = Mul(g, s)  u = MatMul(x, up)  h = Mul(a, u)
          d = MatMul(h, down)  b = Add(d, bias)  y = Add(b, x) }""",
        gate=normal(40, 100),
        up=normal(40, 100, seed=1),
        down=normal(100, 40) / 99,
        bias=normal(40),
    )
    feeds = {"x": normal(2, 9, 40)}
    tasks = check_against_stock(model, feeds, **CLOSE).tasks(feeds)
    assert tasks == [["packed_matmul"], ["packed_matmul"]]


def test_products_of_one_input_share_a_stage_and_a_transposed_weight_is_only_packed():
    model = with_weights(
        """g (float[T, 40] x) => (float[T, 64] q, float[T, 128] k)
        { q = MatMul(x, a)  t = Transpose(b)  k = MatMul(x, t) }""",
        a=normal(40, 64),
        b=normal(128, 40),
    )
    feeds = {"x": normal(9, 40)}
    kernel = check_against_stock(model, feeds, **CLOSE)
    assert kernel.tasks(feeds) == [["packed_matmul", "packed_matmul"]]
    arrays, others = (kernel.program({"x": normal(rows, 40)}).arrays for rows in (9, 900))
    assert sum(array.size for array in arrays) == 40 * (64 + 128)
    assert all(map(np.shares_memory, arrays, others))


@pytest.mark.parametrize("cpu", ["host", "x86-64"])
def test_a_tied_embedding_is_held_once(cpu, monkeypatch):
    compile_for(cpu, monkeypatch)
    model = with_weights(
        """g (int64[T] ids) => (float[T, 40] x, float[T, 192] y)
        { x = Gather(e, ids)  t = Transpose(e)  y = MatMul(x, t) }""",
        e=normal(192, 40),
    )
    feeds = {"ids": np.arange(-192, 192, 5)}
    arrays = check_against_stock(model, feeds, **CLOSE).program(feeds).arrays
    assert arrays[0].size == 192 * 40
    assert all(array is arrays[0] for array in arrays)


@pytest.mark.parametrize(
    ("op", "shape", "weights", "attrs"),
    [
        ("ConvTranspose", (1, 6, 20), (6, 2, 8), {"strides": [4]}),
        ("ConvTranspose", (1, 6, 20), (6, 2, 3), {"dilations": [2], "group": 2}),
        ("Conv", (1, 6, 20), (4, 3, 3), {"group": 2}),
        ("Gemm", (5, 6), (20, 6), {"transB": 1}),
    ],
)
def test_weights_are_laid_out_once_though_the_channels_are_unknown(op, shape, weights, attrs):
    nodes, feeds = [helper.make_node(op, ["x", "w"], ["y"], **attrs)], {"x": normal(*shape)}
    known, unknown = (
        check_against_stock(
            model_of(nodes, feeds, ["y"], {"w": normal(*weights)}, dynamic=dynamic), feeds, **CLOSE
        )
        for dynamic in (False, True)
    )
    assert unknown.tasks(feeds) == known.tasks(feeds)
    assert "loops" not in unknown.tasks(feeds)[0]


def test_what_only_weights_decide_is_computed_once():
    model = with_weights(
        "g (float[T, 40] x) => (float[T, 64] y) { e = Exp(w)  s = Softmax(e)  y = MatMul(x, s) }",
        w=normal(40, 64),
    )
    feeds = {"x": normal(9, 40)}
    assert check_against_stock(model, feeds, **CLOSE).tasks(feeds) == [["packed_matmul"]]


EXPORTED_ATTENTION = """
g (float[B, 6, T, 8] q, float[B, 2, T, 8] k, float[B, 2, P, 8] past, float[B, 1, T, S] mask)
  => (float[B, T, 48] y, float[B, 2, S, 8] present)
<int64[1] two = {2}, int64[5] wide = {1, 1, 3, 1, 1}, int64[4] heads = {0, 6, -1, 8},
 int64[3] flat = {0, 0, 48}, float scale = {0.6}, float zero = {0}> {
  present = Concat<axis = 2>(past, k)
  u = Unsqueeze(present, two)  e = Expand(u, wide)  kv = Reshape(e, heads)
  t = Transpose<perm = [0, 1, 3, 2]>(kv)  a = Mul(q, scale)  b = Mul(t, scale)
  s = MatMul(a, b)  m = Add(s, mask)  p = Softmax(m)  bad = IsNaN(p)  w = Where(bad, zero, p)
  o = MatMul(w, kv)  r = Transpose<perm = [0, 2, 1, 3]>(o)  y = Reshape(r, flat)
}"""


def attention_feeds(batch, length, past):
    mask = np.where(normal(batch, 1, length, length + past) > 1, -np.inf, 0).astype(np.float32)
    mask[0, 0, 0] = -np.inf
    mask[-1, 0, -1, :] -= np.float32(3e38)
    heads = {"q": (6, length), "k": (2, length), "past": (2, past)}
    return {name: normal(batch, *sizes, 8) for name, sizes in heads.items()} | {"mask": mask}


@pytest.mark.parametrize("cpu", CPUS)
def test_exported_attention_is_one_task_whatever_the_sizes(cpu, monkeypatch):
    compile_for(cpu, monkeypatch)
    model = parse(EXPORTED_ATTENTION)
    kernel = NativeKernel(model, threads=2)
    for sizes in [(2, 5, 3), (1, 1, 70), (1, 1, 0), (3, 131, 0), (1, 50, 17)]:
        feeds = attention_feeds(*sizes)
        assert_same(kernel.run(feeds), stock(model, feeds), **CLOSE)
        assert sum("attention" in task for stage in kernel.tasks(feeds) for task in stage) == 1


def test_the_scores_of_all_heads_are_never_in_memory():
    feeds = attention_feeds(1, 1000, 0)
    kernel = NativeKernel(parse(EXPORTED_ATTENTION))
    arrays = [feeds[tensor.name] for tensor in kernel.kernel.feeds]
    assert kernel.program(feeds).bind(arrays).workspace < 1000 * 1000 * 4 / 4


def test_a_decoder_is_traced_once_for_all_its_tokens():
    kernel = NativeKernel(parse(EXPORTED_ATTENTION))
    assert len({kernel.program(attention_feeds(1, 1, past)) for past in range(2, 200)}) == 1


def test_scores_that_are_read_elsewhere_are_still_right():
    model = parse(EXPORTED_ATTENTION.replace("present)\n", "present, float[B, 6, T, S] p)\n", 1))
    feeds = attention_feeds(2, 5, 3)
    check_against_stock(model, feeds, **CLOSE)


@wrong_in_older_stock("gives no zeros for a row that is masked whole", (1, 30))
@pytest.mark.parametrize("seed", range(16))
def test_the_attention_op(seed):
    choose = random.Random(seed).choice
    length, new, past, groups = (
        choose([1, 5, 30]),
        choose([1, 7, 70]),
        choose([0, 3]),
        choose([1, 3]),
    )
    attrs = {
        "is_causal": choose([0, 1]),
        "softcap": choose([0.0, 2.0]),
        "scale": choose([None, 0.4]),
    }
    new = length if attrs["is_causal"] else new
    operands = [normal(2, 2 * groups, length, 8), normal(2, 2, new, 8), normal(2, 2, new, 5)]
    if seed % 2:
        operands = [x.transpose(0, 2, 1, 3).reshape(2, x.shape[2], -1) for x in operands]
        attrs |= {"q_num_heads": 2 * groups, "kv_num_heads": 2}
    bias = normal(*choose([(), (2, 1)]), length, new + past)
    bias[..., 0, :] = -np.inf
    operands.append(choose([None, bias, bias > -1]))
    operands += [normal(2, 2, past, 8), normal(2, 2, past, 5)] * bool(past)
    model, feeds = one_node("Attention", *operands, opset=23, outputs=3 if past else 1, **attrs)
    check_against_stock(model, feeds, **CLOSE)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [0, 4])
def test_the_rotary_embedding_op(interleaved, turned):
    cos, sin = (normal(9, turned // 2 or 4, seed=seed) for seed in (0, 1))
    operands = normal(2, 5, 24), cos, sin, np.arange(10).reshape(2, 5) % 9
    attrs = {"interleaved": interleaved, "rotary_embedding_dim": turned, "num_heads": 3}
    check_against_stock(*one_node("RotaryEmbedding", *operands, opset=23, **attrs))
