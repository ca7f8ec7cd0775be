"""Files that stock ONNX Runtime runs, though a strict reader would not."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from gepass.support.diagnostics import InputError
from tests.support.awkward_nodes import floats
from tests.support.onnx_nodes import POLICIES, assert_same, on_stock
from tests.support.plans import compile_text, parse_model
from tests.support.verifying import verification_error

ONE, FIVE = (f"c = Constant<value = float {{{value}}}>()" for value in (1, 5))
X = np.float32([1, 2])


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    "text",
    [
        f"g (float[2] x) => (y, z) {{ {ONE}  z = Neg(c)  {FIVE}  y = Add(x, c) }}",
        f"g (float[2] x) => (y) <float c = {{3}}> {{ {FIVE}  y = Add(x, c) }}",
        "g (float[2] x) => (y) <float c = {3}, float c = {5}> { y = Add(x, c) }",
        f"g (float[2] x, float c) => (y) {{ {ONE}  {FIVE}  y = Add(x, c) }}",
    ],
)
def test_the_last_constant_of_a_name_holds(text, policy):
    with compile_text(text, POLICIES[policy]) as plan:
        outputs = plan.run({"x": X})
    assert_same(outputs, on_stock(parse_model(text), {"x": X}))
    assert outputs["y"].tolist() == [6, 7]


@pytest.mark.parametrize("policy", ["split", "host"])
@pytest.mark.parametrize("carried", ["float[]", "float[N]", "float[2]"])
@pytest.mark.parametrize("scanned", ["", "float[]", "float[N]", "float[2]"])
def test_the_scan_outputs_of_a_loop_that_makes_no_turn(scanned, carried, policy):
    model = parse_model(f"""g (float[2] x, int64 n) => (y, z) <bool c = {{1}}> {{
        v, rows, z = Loop(n, c, x) <body = b (int64 i, bool k, {carried} w)
            => (bool k2, float[] w2, {scanned} s, t) {{
            k2 = Identity(k)  w2 = Abs(w)  s = Neg(w2)  t = Neg(x) }}>
        y = Neg(rows) }}""")
    with compile_text(model, POLICIES[policy]) as plan:
        for turns in (0, 2):
            feeds = {"x": X, "n": np.array(turns)}
            assert_same(plan.run(feeds), on_stock(model, feeds))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
@pytest.mark.parametrize("holder", ["sparse_value", "value", "initializer"])
def test_a_sparse_constant_as_an_output(tmp_path, holder, indices):
    parts = numpy_helper.from_array(X, "c"), numpy_helper.from_array(np.array(indices))
    sparse = helper.make_sparse_tensor(*parts, [2, 3])
    model = parse_model("g (float[2] x) => (y) { y = Neg(x) }")
    if holder == "initializer":
        model.graph.sparse_initializer.append(sparse)
    else:
        model.graph.node.append(helper.make_node("Constant", [], ["c"], **{holder: sparse}))
    model.graph.output.append(helper.make_sparse_tensor_value_info("c", 1, [2, 3]))
    with compile_text(model) as plan:
        assert plan.run({"x": X})["c"].tolist() == [[0, 1, 0], [0, 0, 2]]
    onnx.save(model, tmp_path / "model.onnx")
    assert verification_error(tmp_path / "model.onnx") is None


def with_external_weights(folder, start):
    weights = floats(300)
    weights.view("u1")[: len(start)] = list(start)
    model = parse_model("g (float[300] x) => (y) { a = Neg(x)  y = Max(a, w) }")
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    return folder / "model.onnx"


@pytest.mark.parametrize("start", [b"\x1f\x8b\x08\x00", b"version https://git-lfs"])
def test_weights_may_start_with_any_bytes(tmp_path, start):
    path, feeds = with_external_weights(tmp_path, start), {"x": floats(300)}
    for policy in POLICIES.values():
        with compile_text(path, policy) as plan:
            assert_same(plan.run(feeds), on_stock(path, feeds))
            plan.save(tmp_path / "saved.onnx")
    assert_same(on_stock(tmp_path / "saved.onnx", feeds), on_stock(path, feeds))


def test_a_pointer_in_place_of_the_weights_is_still_named(tmp_path):
    path = with_external_weights(tmp_path, b"")
    (tmp_path / "weights").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="is a Git LFS pointer"):
        compile_text(path)
