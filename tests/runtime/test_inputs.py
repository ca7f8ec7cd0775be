import re

import numpy as np
import pytest

from gepass.support.diagnostics import InputError
from tests.support.plans import compile_text, parse_model
from tests.support.stock import assert_same, stock_session, stock_values

MODEL = parse_model("""
    g (float[N, 2] left, float[N, 2] right, int64 count, float[2] bias) => (float[N, 2] y)
    <float[2] bias = {10, 20}> {
        a = Add(left, right)  c = Cast<to = 1>(count)  b = Mul(a, c)  y = Add(b, bias) }""")
X = np.arange(6, dtype=np.float32).reshape(3, 2)
GOOD = {"left": X, "right": X, "count": np.array(2)}


@pytest.fixture(scope="module", params=["ort", "host", "native"])
def plan(request):
    with compile_text(MODEL, f"rule r {{ match n\n pin n on {request.param}\n }}") as plan:
        yield plan


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"right": None}, 'input "right" is missing'),
        ({"rihgt": X}, 'no input "rihgt"\nhint: did you mean `right`?'),
        ({7: X}, 'no input "7"'),
        ({"left": X.astype(np.float64)}, '"left" is float64, but the model takes float32'),
        ({"left": X.view(np.int32)}, '"left" is int32'),
        ({"left": X.astype(object)}, '"left" is object'),
        ({"left": X.ravel()}, '"left" has shape [6], but the model takes [N, 2]: its rank'),
        ({"left": X.T}, '"left" has shape [2, 3], but the model takes [N, 2]: dimension 1'),
        ({"right": X[:2]}, '`N` is 2 here, and 3 in input "left"'),
        ({"bias": np.ones(3, np.float32)}, '"bias" has shape [3]'),
        ({"count": np.array([2, 2, 2])}, '"count" has shape [3]'),
        ({"count": 2.5}, '"count" is a float that makes no array of int64'),
        ({"count": 2**70}, '"count" is a'),
        ({"left": "text"}, '"left" is a str'),
        ({"left": [[1, 2], [3]]}, '"left" is a list'),
        ({"left": {"a": 1}}, '"left" is a dict'),
    ],
)
def test_a_wrong_input_is_named(plan, change, said):
    with pytest.raises(InputError, match=re.escape(said)):
        plan.run(GOOD | change)
    assert plan.stats()["live_bytes"] == 0


def test_inputs_come_by_name(plan):
    with pytest.raises(InputError, match="dict by name, not a list"):
        plan.run([X, X])


@pytest.mark.parametrize(
    "change",
    [
        {"left": np.asfortranarray(X)},
        {"left": X[::-1].copy()[::-1]},
        {"left": np.repeat(X, 2, axis=1)[:, ::2]},
        {"left": np.frombuffer(X.tobytes(), np.float32).reshape(3, 2)},
        {"left": np.frombuffer(b"?" + X.tobytes(), np.float32, offset=1).reshape(3, 2)},
        {"left": X.astype(">f4")},
        {"left": X.view(np.recarray)},
        {"left": X.tolist()},
        {"count": np.int64(2)},
        {"count": np.array(2, np.longlong)},
        {"count": 2},
    ],
)
def test_any_form_of_the_right_values_works(plan, change):
    assert_same(plan.run(GOOD | change), {"y": 4 * X + np.float32([10, 20])})


def test_a_default_can_be_overridden_for_one_run(plan):
    assert_same(plan.run(GOOD | {"bias": np.zeros(2, np.float32)}), {"y": 4 * X})
    assert plan.run(GOOD)["y"][0, 0] == 10


def test_empty_inputs(plan):
    assert plan.run(GOOD | {"left": X[:0], "right": X[:0]})["y"].shape == (0, 2)


def test_strings():
    plan = compile_text(parse_model("g (string[N] s) => (string[N] t) { t = StringConcat(s, s) }"))
    words = ["a", "模型"]
    encoded = [word.encode() for word in words]
    for given in (words, np.array(words), np.array(words, object), np.array(encoded)):
        assert plan.run({"s": given})["t"].tolist() == ["aa", "模型模型"]
    for given in (np.arange(2), np.array(["a", 1], object), np.array([b"\xff"])):
        with pytest.raises(InputError, match='input "s"'):
            plan.run({"s": given})


def test_sequences_and_optionals():
    model = parse_model("""g (seq(float[?, 2]) s, optional(float[3, 2]) o) => (int64 n, bool has) {
        n = SequenceLength(s)  has = OptionalHasElement(o) }""")
    plan = compile_text(model, "rule r { match n\n split around n }")
    for feeds in ({"s": [X, X[:1]], "o": X}, {"s": [X], "o": None}, {"s": []}):
        assert_same(plan.run(feeds), stock_values(stock_session(model), feeds))
    for wrong, said in ((X, "must be a list"), ([X, X.astype(int)], "is int64")):
        with pytest.raises(InputError, match=f'input "s" {said}'):
            plan.run({"s": wrong})
