"""Ordinary models of the kinds that break graph splitters, each with its feeds."""

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

from tests.support.onnx_nodes import parse

X = np.array([[1, -2, 3], [-4, 5, 6.5]], "f")
YES, NO = np.array(True), np.array(False)
LOCAL = ', "local" : 1'
TWICE = """
<domain: "local", opset_import: ["" : 21, "local" : 1]>
Twice <gain: float = 2.0> (a) => (b) { g = Constant<value_float: float = @gain>()  b = Mul(a, g) }
<domain: "local", opset_import: ["" : 21, "local" : 1]>
Outer (a) => (b) { t = local.Twice(a)  b = Relu(t) }
"""
AWKWARD_MODELS = {}


def model(name, text, feeds, edit=None, **settings):
    proto = parse(text, **settings)
    if edit:
        edit(proto.graph)
    AWKWARD_MODELS[name] = proto, feeds


def _reverse(graph):
    nodes = list(graph.node)
    del graph.node[:]
    graph.node.extend(reversed(nodes))


def _sparse(graph):
    values = numpy_helper.from_array(np.array([7, 9], "f"), "w")
    indices = numpy_helper.from_array(np.array([[0, 1], [1, 2]]))
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))


def _large_weights(graph):
    weight = np.arange(6000, dtype="f").reshape(2000, 3)
    graph.initializer.append(numpy_helper.from_array(weight, "w"))
    branch = graph.node[-1].attribute[0].g
    branch.initializer.append(numpy_helper.from_array(weight + 1, "inner"))


BRANCHES = """g (float[N, 3] x, bool c) => (float[N, 3] y) <float[3] w = {1, 2, 3}> {
  a = Relu(x)
  b = Neg(x)
  r = If(c) <then_branch = t () => (float[N, 3] o) { k = Constant<value_float = 2.0>()
                                                     p = Mul(a, k)  o = Add(p, w) },
             else_branch = e () => (float[N, 3] o) { p = Abs(b)  o = Sub(p, a) }>
  y = Add(r, b) }"""
model("captures, then", BRANCHES, {"x": X, "c": YES})
model("captures, else", BRANCHES, {"x": X, "c": NO})
model("unsorted nodes", BRANCHES, {"x": X, "c": YES}, _reverse)
model(
    "a loop whose value grows, with a branch inside",
    """g (float[N, 3] x, int64 n) => (float[M, 3] y, float[K] sums) <float two = {2}> {
      a = Relu(x)
      y, sums = Loop(n, "", x) <body = b (int64 i, bool go, float[R, 3] v)
          => (bool on, float[S, 3] w, float s) {
        on = Identity(go)
        zero = Constant<value_int = 0>()
        first = Equal(i, zero)
        more = If(first) <then_branch = t () => (float[N, 3] o) { o = Mul(a, two) },
                          else_branch = e () => (float[N, 3] o) { o = Neg(a) }>
        w = Concat<axis = 0>(v, more)
        s = ReduceSum<keepdims = 0>(w) }> }""",
    {"x": X, "n": np.array(3)},
)
model(
    "a scan along the last axis",
    """g (float[2, N] x) => (float[2] y, float[2, N] all) <float[2] zero = {0, 0}> {
      a = ReduceMax<keepdims = 0>(x)
      y, all = Scan(zero, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
        body = b (float[2] s, float[2] v) => (float[2] t, float[2] o) {
          t = Add(s, v)  o = Mul(t, a) }> }""",
    {"x": X},
)
model(
    "a branch that only other ranks take",
    """g (float[N, 3] x) => (float y) {
      s = Shape(x)  r = Reshape(x, s)  rank = Size(s)  three = Constant<value_int = 3>()
      c = Equal(rank, three)
      z = If(c) <then_branch = t () => (o) { o = Transpose<perm = [2, 1, 0]>(r) },
                 else_branch = e () => (o) { o = Neg(r) }>
      y = ReduceSum<keepdims = 0>(z) }""",
    {"x": X},
    opset=13,
)
model(
    "large weights in a body, and read only there",
    """g (float[N, 3] x, bool c) => (float[3] y) {
      a = ReduceSum<keepdims = 0>(x)
      y = If(c) <then_branch = t () => (float[3] o) { k = Constant<value_ints = [0]>()
                   p = Sub(inner, w)  q = Mul(p, a)  o = ReduceMax<keepdims = 0>(q, k) },
                 else_branch = e () => (float[3] o) {
                   o = Constant<value_floats = [1.0, 2.0, 3.0]>() }> }""",
    {"x": X, "c": YES},
    _large_weights,
)
model(
    "outputs that are a weight, a Constant and an input",
    """g (float[N, 3] x) => (float[3] w, float k, float[N, 3] x, float[N, 3] y)
    <float[3] w = {1, 2, 3}> {
      k = Constant<value_float = 4.0>()  a = Add(x, w)  y = Mul(a, k) }""",
    {"x": X},
)
DEFAULT = """g (float[N, 3] x, float[3] w = {1, 2, 3}) => (float[N, 3] y) {
  v = Neg(w)  a = Add(x, v)  y = Mul(a, w) }"""
model("a default, left", DEFAULT, {"x": X})
model("a default, overridden", DEFAULT, {"x": X, "w": X[1]})
model("weights listed as inputs", DEFAULT, {"x": X}, opset=8, ir_version=3)
model(
    "absent inputs and outputs",
    """g (float[N, 3] x) => (float[N, 3] y, float[N, 1] d)
    <float[3] s = {1, 2, 3}, float top = {1}> {
      n, "", d = LayerNormalization(x, s)  y = Clip(n, "", top) }""",
    {"x": X},
)
model(
    "dead code and an unused input",
    "g (float[N, 3] x, float u) => (float[N, 3] y) { d = Exp(x)  e = Neg(d)  y = Relu(x) }",
    {"x": X, "u": np.array(1, "f")},
)
model(
    "local functions, nested and inside a branch",
    """g (float[N, 3] x, bool c) => (float[N, 3] y) {
      a = Neg(x)  b = local.Twice<gain = 3.0>(a)
      y = If(c) <then_branch = t () => (float[N, 3] o) { p = local.Outer(b)  o = Add(p, a) },
                 else_branch = e () => (float[N, 3] o) { o = Abs(b) }> }"""
    + TWICE,
    {"x": X, "c": YES},
    domains=LOCAL,
)
model(
    "sequences",
    """g (float[N, 3] x, seq(float[]) given) => (seq(float[]) s, float[M] y, int64 n) {
      e = SequenceEmpty()  n = SequenceLength(e)
      parts = SplitToSequence<keepdims = 0>(x)
      zero = Constant<value_int = 0>()
      first = SequenceAt(given, zero)
      more = SequenceInsert(parts, first)
      s = SequenceMap(more) <body = b (float[K] v) => (float[K] o) { o = Mul(v, first) }>
      y = ConcatFromSequence<axis = 0>(more) }""".replace("float[])", "float[Q])"),
    {"x": X, "given": [X[0]]},
)
model(
    "maps",
    """g (map(int64, float) m) => (seq(map(string, float)) y) {
      v = ai.onnx.ml.DictVectorizer<int64_vocabulary = [4, 7]>(m)
      a = Neg(v)
      y = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(a) }""",
    {"m": {4: 0.5, 7: 2.0}},
    domains=', "ai.onnx.ml" : 3',
)
model(
    "optionals",
    """g (float[N, 3] x) => (bool has, bool lacks, float[N, 3] y) {
      a = Neg(x)  o = Optional(a)  has = OptionalHasElement(o)  b = OptionalGetElement(o)
      none = Optional<type = float[2]>()  lacks = OptionalHasElement(none)  y = Relu(b) }""",
    {"x": X},
)
model(
    "strings",
    """g (string[N] s, float[N] x) => (string[M] y, string one, bool[N] same) <int64 at = {1}> {
      t = Cast<to = 8>(x)  j = StringConcat(s, t)  y = Concat<axis = 0>(j, s)
      one = Gather(j, at)  same = Equal(s, one) }""",
    {"s": np.array(["中文", ""], object), "x": X[1, 1:]},
)
model(
    "float16",
    """g (float16[N, 3] x) => (float16[N, 3] y) { a = Add(x, x)  b = Relu(a)  y = Mul(b, x) }""",
    {"x": X.astype("e")},
)
for dtype in (ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4):
    model(
        f"{np.dtype(dtype).name} across a cut",
        f"""g (float[N, 3] x, string[1] s) => (float[3, N] y, string[1] t) {{
          t = Identity(s)  a = Cast<to = {helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}>(x)
          b = Cast<to = 1>(a)  y = Transpose(b) }}""",
        {"x": X[:1], "s": np.array(["a"], object)},
    )
model(
    "quantised",
    """g (float[N, 3] x) => (float[N, 1] y)
    <float s = {0.25}, int8 z = {3}, int8[3, 1] w = {1, -2, 3}> {
      q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
      u, scale, zero = DynamicQuantizeLinear(d)
      p = MatMulInteger(u, w, zero)  f = Cast<to = 1>(p)  y = Mul(f, scale) }""",
    {"x": X},
)
model(
    "operator set 7",
    """g (float[N, 3] x) => (float[1, N, 2] y) {
      a = Unsqueeze<axes = [0]>(x)  b = Softmax(a)  c = Clip<min = 0.01>(b)
      y = Slice<starts = [1], ends = [3], axes = [2]>(c) }""",
    {"x": X},
    opset=7,
    ir_version=3,
)
model(
    "com.microsoft",
    """g (float[1, N, 3] x) => (float[1, N, 3] y) <float[3] w = {1, 2, 3}> {
      a = com.microsoft.BiasGelu(x, w)  b = Neg(a)
      c = com.microsoft.SkipLayerNormalization(b, x, w)  y = Add(c, a) }""",
    {"x": X[None]},
    domains=', "com.microsoft" : 1',
)
model(
    "a sparse weight",
    "g (float[2, 3] x) => (float[2, 3] y) { a = Add(x, w)  y = Mul(a, w) }",
    {"x": X},
    _sparse,
)
model(
    "stale value_info",
    """g (float[N, 3] x) => (float[7, 3] y) <float[1, 3] a, float[5] b> {
      a = Relu(x)  b = Neg(a)  y = Add(a, b) }""",
    {"x": X},
)
model(
    "two dimensions that broadcast",
    """g (float[N, 3] x, float[M, 3] v) => (float[K, 3] y) {
      a = Neg(x)  b = Add(a, v)  y = Mul(b, a) }""",
    {"x": X[:1], "v": X},
)
model(
    "empty tensors",
    "g (float[N, 3] x) => (float[3, N] y) { a = Relu(x)  b = Softmax(a)  y = Transpose(b) }",
    {"x": X[:0]},
)
model(
    "an empty part of other sizes",
    """g (float[0, 5] e, float[N, M] x) => (float[?, ?] y) {
      a = Concat<axis = 0>(e, x)  y = Neg(a) }""",
    {"e": np.ones((0, 5), "f"), "x": X},
)
model(
    "many constant indices that shape inference reads",
    "g (float[2] v) => (float[600, 4] y) <int64 d = {4}> { a = OneHot(i, d, v)  y = Neg(a) }",
    {"v": X[0, :2]},
    lambda graph: graph.initializer.append(numpy_helper.from_array(np.arange(600) % 4, "i")),
    opset=10,
)
model(
    "a sequence whose items are not of the declared size",
    """g (seq(float[3]) s) => (float[N] y) <int64 i = {0}> { a = SequenceAt(s, i)  y = Neg(a) }""",
    {"s": [X.ravel()]},
)
