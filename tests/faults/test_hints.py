"""Equal names of dimensions, and declared scalars, are hints: stock runs inputs that break them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from gepass import GepassError, compile
from gepass.support.diagnostics import InputError
from tests.support.awkward_nodes import floats
from tests.support.onnx_nodes import POLICIES, assert_same, on_stock
from tests.support.plans import compile_text, parse_model

LENGTHS = "a = Shape(x)  b = Shape(z)"
PAIR = "g (float[N] x, float[N] z) => (y)"
MODELS = {
    "broadcast": (f"{PAIR} {{ a = Add(x, z)  y = Softmax(a) }}", (1,), (4,)),
    "concat": (f"{PAIR} {{ a = Concat<axis = 0>(x, z)  y = Shape(a) }}", (2,), (5,)),
    "difference": (f"{PAIR} {{ {LENGTHS}  c = Sub(b, a)  y = ConstantOfShape(c) }}", (2,), (5,)),
    "quotient": (
        f"{PAIR} <int64[1] r = {{-1}}> {{ a = Shape(x)  s = Concat<axis = 0>(r, a)"
        "  t = Reshape(z, s)  y = Neg(t) }",
        (2,),
        (6,),
    ),
    "branch": (
        f"""{PAIR} <int64[1] zero = {{0}}> {{ {LENGTHS}  same = Equal(a, b)  c = If(same) <
            then_branch = p () => (float[] u) {{ u = Neg(x) }},
            else_branch = q () => (float[] v) {{ v = Unsqueeze(z, zero) }}>  y = Abs(c) }}""",
        (2,),
        (3,),
    ),
    "square": ("g (float[N, N] x, float[N, N] z) => (y) { y = MatMul(x, z) }", (2, 3), (3, 4)),
    "scalar": ("g (float[N] x, float z) => (y) { a = Neg(z)  y = Mul(x, a) }", (3,), (2, 1)),
    "a name that looks like a formula": (
        """g (float[N] x, float["2*N"] z) => (y) <int64[1] two = {2}> {
            a = Shape(x)  b = Shape(z)  c = Mul(a, two)  d = Sub(b, c)  y = ConstantOfShape(d) }""",
        (2,),
        (7,),
    ),
}


@pytest.mark.parametrize("policy", [*POLICIES, "shipped"])
@pytest.mark.parametrize("name", MODELS)
def test_one_plan_serves_inputs_that_keep_and_break_the_hint(name, policy):
    text, first, second = MODELS[name]
    model = parse_model(text)
    keeping = {"x": floats(*[2] * len(first)), "z": floats(*[2] * len(second))}
    keeping |= {"scalar": {"z": floats()}}.get(name, {"z": floats(4)} if "formula" in name else {})
    breaking = {"x": floats(*first), "z": floats(*second)}
    with compile_text(model, POLICIES[policy]) if policy in POLICIES else compile(model) as plan:
        for feeds in (keeping, breaking, keeping):
            assert_same(plan.run(feeds), on_stock(model, feeds))


def test_a_default_need_not_have_the_size_of_its_name():
    model = parse_model(f"{PAIR} <float[1] z = {{4}}> {{ {LENGTHS}  y = Sub(a, b) }}")
    with compile_text(model, POLICIES["native"]) as plan:
        assert plan.run({"x": floats(3)})["y"].tolist() == [2]


def test_the_second_plan_is_made_once_from_the_model_as_it_was_read(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(parse_model("g (float[N, N] x) => (y) { y = LeakyRelu<alpha = 2.0>(x) }"), path)
    rule = "rule r { match n  set n.attrs.alpha = n.attrs.alpha * 3.0 }"
    feeds = {"x": -np.ones((2, 3), "f")}
    with compile_text(path, rule) as plan, ThreadPoolExecutor(4) as threads:
        path.unlink()
        for outputs in threads.map(plan.run, [feeds] * 4):
            assert_same(outputs, {"y": 6 * feeds["x"]})
        assert plan.stats()["compiles"] == 1
    with pytest.raises(GepassError, match="closed"):
        plan.run(feeds)


def test_sizes_that_had_to_agree_are_still_blamed_on_the_input():
    plan = compile_text(f"{PAIR} {{ [sum] y = Add(x, z) }}")
    with plan, pytest.raises(InputError, match=r'(?s)`N` is 3 here, and 2 in input "x".*"sum"'):
        plan.run({"x": floats(2), "z": floats(3)})
