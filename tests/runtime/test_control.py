"""Lowered If, Loop and Scan, against ONNX Runtime running them whole."""

import numpy as np
import pytest

from gepass.support.diagnostics import LaunchError
from tests.support.plans import compile_text, parse_model
from tests.support.stock import assert_same, stock_session, stock_values, wrong_in_older_stock

APART = "rule apart { match n\n split around n }\n"
POLICIES = {
    "apart": APART,
    "host": APART + "rule r { match n\n place n on host }",
    "native": APART + "rule r { match n\n place n on native }",
    "memories and streams": APART
    + """
    engine npu { backend = "ort"  memory = "npu"  cost = 9 }
    rule r { match n\n where n.index % 2 == 0\n place n on npu }
    rule s { match n\n stream n as str(n.index % 3) }""",
}
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 7
V = X[0, 0]
YES, NO = np.array(True), np.array(False)
TRIPS = [{"x": V, "n": np.array(n)} for n in (3, 0, 1, -2)]
STEP = "(float[?] s, float[?] e) => (float[?] s2, float[?] o) { s2 = Add(s, e)  o = Mul(s2, k) }"

CASES = {
    "if with captures, constants and repeats": (
        """g (bool[1] c, float[4] x) => (float[4] y, float[4] z, float[4] y)
        <float[4] w = {1, 2, 3, 4}> {
          a = Neg(x)
          y, z = If(c) <
            then_branch = t () => (float[4] p, float[4] q) { p = Add(a, w)  q = Identity(x) },
            else_branch = e () => (float[4] p, float[4] k) <float[4] k = {5, 6, 7, 8}> {
              p = Neg(k) }> }""",
        [{"c": c[None], "x": V} for c in (YES, NO, YES)],
    ),
    "a constant that fails in the branch not taken": (
        """g (bool c, float[4] x) => (float[?] y) <float[2] w = {1, 2}, int64[1] far = {9}> {
          y = If(c) <then_branch = t () => (float[?] p) { p = Neg(x) },
                     else_branch = e () => (float[?] q) { q = Gather(w, far) }> }""",
        [{"c": YES, "x": V}],
    ),
    "loop with scan outputs": (
        """g (int64 n, float[4] x) => (float[4] y, float[?, 4] ys, int64[?] trips) {
          a = Neg(x)
          y, ys, trips = Loop(n, "", x) <body = b (int64 i, bool c, float[4] v)
              => (bool c2, float[4] w, float[4] s, int64 j) {
            c2 = Identity(c)  w = Add(v, a)  s = Mul(w, w)  j = Identity(i) }> }""",
        TRIPS,
    ),
    "loop whose outputs are its inputs, constants and each other": (
        """g (int64 n, float[4] x) => (float[4] y, float[4] z, float[?, 4] ys, float[?, 1] ks) {
          a = Neg(x)
          y, z, ys, ks = Loop(n, "", x, a) <body = b (int64 i, bool c, float[4] u, float[4] v)
              => (bool c, float[4] w, float[4] u, float[4] w, float[1] k) <float[1] k = {3}> {
            w = Add(u, v) }> }""",
        TRIPS,
    ),
    "loop whose scan output has a shape that is only declared": (
        """g (int64 n, float[4] x, int64[2] shape) => (float[?, ?, ?] ys) {
          ys = Loop(n, "") <body = b (int64 i, bool c) => (bool c, float[2, K] s) {
            s = Reshape(x, shape) }> }""",
        [feeds | {"shape": np.array([2, 2])} for feeds in TRIPS],
    ),
    "while loop with a growing value": (
        """g (bool go, float[4] x) => (float[?] y) <int64 most = {40}> {
          y = Loop("", go, x) <body = b (int64 i, bool c, float[?] v) => (bool c2, float[?] w) {
            w = Concat<axis = 0>(v, v)  size = Size(w)  c2 = Less(size, most) }> }""",
        [{"go": go, "x": V} for go in (YES, NO)],
    ),
    "loop that counts in vectors, and leaves an output unused": (
        """g (int64[1] n, bool[1] go, float[4] x) => (int64[?, 1] trips) {
          unused, trips = Loop(n, go, x) <body = b (int64[1] i, bool[1] c, float[4] v)
              => (bool[1] c2, float[4] w, int64[1] j) {
            c2 = Identity(c)  w = Neg(v)  j = Add(i, i) }> }""",
        [{"n": np.array([n]), "go": YES[None], "x": V} for n in (2, 0)],
    ),
    "loop that builds a sequence": (
        """g (int64 n, float[4] x) => (seq(float[4]) items) {
          none = SequenceEmpty<dtype = 1>()
          items = Loop(n, "", none) <body = b (int64 i, bool c, seq(float[4]) s)
              => (bool c2, seq(float[4]) s2) {
            c2 = Identity(c)  f = Cast<to = 1>(i)  item = Mul(x, f)
            s2 = SequenceInsert(s, item) }> }""",
        TRIPS,
    ),
    "three levels that fold a constant of the root": (
        """g (int64 n, float[4] x) => (float[4] y) <float[4] w = {1, 2, 3, 4}, int64 one = {1}> {
          a = Neg(x)  minus = Neg(w)
          y = Loop(n, "", x) <body = b (int64 i, bool c, float[4] v) => (bool c, float[4] r) {
            early = Less(i, one)
            r = If(early) <
              then_branch = t () => (float[4] p) { square = Mul(minus, minus)  p = Add(v, square) },
              else_branch = e () => (float[4] q) {
                q = Loop(i, "", v) <body = inner (int64 j, bool d, float[4] u)
                  => (bool d, float[4] u2) {
                  u2 = Add(u, a) }> }> }> }""",
        TRIPS,
    ),
    **{
        f"scan {attributes}": (
            f"""g (float[?] first, float[?, ?] x, float k) => (float[?] last, float[?, ?] ys) {{
              last, ys = Scan(first, x) <num_scan_inputs = 1, {attributes} body = b {STEP}> }}""",
            [{"first": V, "x": X.reshape(6, 4)[:4], "k": np.array(2, np.float32)}],
        )
        for attributes in (
            "",
            "scan_input_directions = [1],",
            "scan_output_directions = [1],",
            "scan_input_axes = [1], scan_output_axes = [1],",
            "scan_input_axes = [-1], scan_output_axes = [-1], scan_output_directions = [1],",
        )
    },
    "scan of scalars from two inputs, without state": (
        """g (float[N] x, float[N] z) => (float[N] ys) {
          ys = Scan(x, z) <num_scan_inputs = 2, scan_input_directions = [0, 1],
            body = b (float e, float f) => (float o) { o = Sub(e, f) }> }""",
        [{"x": V, "z": V * V}],
    ),
}
BATCHED = f"""<ir_version: 10, opset_import: ["" : 8]>
    g (int64[2] lengths, float[2, 4] first, float[2, 3, 4] x, float k)
      => (float[2, 4] last, float[2, 3, 4] ys) {{
      last, ys = Scan(%s, first, x) <num_scan_inputs = 1, directions = [%d], body = b {STEP}> }}"""


def check(model, rules, runs):
    plan, session = compile_text(model, rules), stock_session(model)
    assert any(kernel.runs_bodies for kernel in plan._plan.kernels)
    for feeds in runs:
        assert_same(plan.run(feeds), stock_values(session, feeds))
        assert plan.stats()["live_bytes"] == 0


FOLDS_IT = wrong_in_older_stock("fails to load it, as it folds the constant", (1, 30))


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=FOLDS_IT if "fails in" in case else ()) for case in CASES]
)
def test_control_flow(case, policy):
    text, runs = CASES[case]
    check(parse_model(text), POLICIES[policy], runs)


@pytest.mark.parametrize("direction", [0, 1])
@pytest.mark.parametrize("lengths", ['""', "lengths"])
def test_scan_of_opset_8(lengths, direction):
    feeds = {"lengths": np.array([3, 2]), "first": X[:, 0], "x": X, "k": np.array(2, np.float32)}
    check(parse_model(BATCHED % (lengths, direction)), APART, [feeds])


def test_a_scan_of_nothing_gives_its_state_back():
    model = parse_model("""g (float[4] s0, float[N, 4] x) => (float[4] last, float[N, 4] ys) {
        last, ys = Scan(s0, x) <num_scan_inputs = 1, body = b (float[4] s, float[4] e)
            => (float[4] s2, float[4] o) { s2 = Add(s, e)  o = Neg(s2) }> }""")
    empty = X[0, :0]
    assert_same(compile_text(model, APART).run({"s0": V, "x": empty}), {"last": V, "ys": empty})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            """c = Less(x, x)  [bad] y = If(c) <
                 then_branch = t () => (float[?] p) { p = Neg(x) },
                 else_branch = e () => (float[?] q) { q = Abs(x) }>""",
            "its condition has 4 elements",
        ),
        (
            """z = Concat<axis = 0>(x, x)  [bad] y = Scan(x, z) <num_scan_inputs = 2,
                 body = b (float e, float f) => (float o) { o = Sub(e, f) }>""",
            "the length differs: 4 and 8",
        ),
        (
            """n = Size(x)  [bad] last, y = Loop(n, "", x) <body = b (int64 i, bool c, float[?] v)
                 => (bool c, float[?] w, float[?] s) { w = Concat<axis = 0>(v, v)  s = Neg(w) }>""",
            'shape of "s" between iterations differs',
        ),
    ],
)
def test_wrong_operands_name_the_node(text, said):
    plan = compile_text(parse_model(f"g (float[?] x) => (float[] y) {{ {text} }}"), APART)
    with pytest.raises(LaunchError, match=f'"bad".*{said}'):
        plan.run({"x": V})
    assert plan.stats()["live_bytes"] == 0
