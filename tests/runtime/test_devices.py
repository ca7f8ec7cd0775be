"""Values that stay in a memory: on a plug-in's own device, and in a stand-in for one."""

import numpy as np
import pytest

import gepass
from gepass.support.diagnostics import InputError, LaunchError
from tests.support.plans import compile_text, parse_model
from tests.support.probe import Probe, evaluate, install
from tests.support.stock import assert_same, stock_session, stock_values

X = np.arange(1000, dtype=np.float32)
CHAIN = "g (float[N] x) => (float[N] y) { [a] a = Neg(x)  [b] b = Abs(a)  [c] y = Add(a, b) }"
STEP = """g (float[N] x, float[N] past) => (float[N] present, int64 size) {
    present = Add(x, past)  [size] size = Size(present) }"""
SIZE_ON_HOST = 'rule r { pin node("size") on ort }'


class Sealed:
    """NumPy can make nothing of it, so a value that is not downloaded shows."""

    def __init__(self, array):
        self.hidden, self.shape, self.nbytes = array.copy(), array.shape, array.nbytes


class Card(gepass.Device):
    def __init__(self):
        self.crossed = 0

    def allocate(self, shape, dtype):
        return Sealed(np.zeros(shape, dtype))

    def upload(self, array):
        self.crossed += array.nbytes
        return Sealed(array)

    def download(self, value):
        self.crossed += value.nbytes
        return value.hidden.copy()


class OnCard(Probe):
    def supports(self, node):
        return gepass.Support(True) if node.bodies else super().supports(node)

    def memory_device(self):
        return self.card

    def compute(self, kernel, feeds):
        return [Sealed(np.asarray(a)) for a in evaluate(kernel, [feed.hidden for feed in feeds])]


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(OnCard, "card", Card(), raising=False)
    return install(monkeypatch, OnCard, settings='memory = "card"')


@pytest.fixture(params=["card", "stand-in"])
def engine(request, card):
    stand_in = 'engine npu { backend = "ort"  memory = "card"  composite = false }'
    return card if request.param == "card" else stand_in


def copied(plan):
    """What the plan counts, which must be what the device saw."""
    assert OnCard.card.crossed in (0, plan.stats()["copied_bytes"])
    return plan.stats()["copied_bytes"]


def test_a_chain_copies_only_its_input_and_its_output(engine):
    plan = compile_text(CHAIN, engine)
    assert_same(plan.run({"x": X}), {"y": 0 * X})
    assert (len(plan.report()["kernels"]), copied(plan)) == (3, 2 * X.nbytes)


def test_a_kept_output_never_crosses_and_its_size_costs_nothing(engine):
    plan = compile_text(STEP, engine + SIZE_ON_HOST)
    past = X
    for _ in range(5):
        results = plan.run({"x": X, "past": past}, keep=["present"])
        past = results["present"]
        assert results["size"] == 1000
    assert copied(plan) == 6 * X.nbytes
    assert isinstance(past, gepass.DeviceArray)
    assert (past.memory, past.shape, past.dtype) == ("card", (1000,), np.float32)
    np.testing.assert_array_equal(past, 6 * X)
    assert (copied(plan), plan.stats()["live_bytes"]) == (7 * X.nbytes, 0)
    assert plan.report()["copies"] == []


@pytest.mark.parametrize(("op", "crossing"), [("Shape", 0), ("Neg", X.nbytes)])
def test_a_kept_input_comes_to_the_host_only_for_its_values(engine, op, crossing):
    model = f"g (float[N] x) => (float[N] y, s) {{ y = Abs(x)  [s] s = {op}(x) }}"
    plan = compile_text(model, engine + 'rule r { pin node("s") on ort }')
    kept = plan.run({"x": X}, keep=["y"])["y"]
    results = plan.run({"x": kept}, keep=["y"])
    assert_same(results["s"], stock_values(stock_session(parse_model(model)), {"x": X})["s"])
    assert copied(plan) == X.nbytes + crossing


def test_a_kept_value_serves_other_plans_and_cannot_be_changed(engine):
    with compile_text(CHAIN, engine) as plan:
        kept = plan.run({"x": -X}, keep="y")["y"]
    kept.numpy()[:] = -1
    for rules, crossing in ((engine, 0), ("rule r { match n  pin n on native }", X.nbytes)):
        other = compile_text("g (float[N] x) => (float[N] y) { y = Neg(x) }", rules)
        result = other.run({"x": kept}, keep=["y"])["y"]
        assert other.stats()["copied_bytes"] == crossing
        np.testing.assert_array_equal(result, -2 * X)


def test_a_kept_value_is_checked_like_an_array(engine):
    kept = compile_text(CHAIN, engine).run({"x": X}, keep=["y"])["y"]
    for declared, said in (("float[3]", "has shape"), ("int64[N]", "is float32")):
        with pytest.raises(InputError, match=f'input "x" {said}'):
            compile_text(f"g ({declared} x) => (y) {{ y = Neg(x) }}", engine).run({"x": kept})


def test_keep_names_outputs():
    with pytest.raises(InputError, match=r'(?s)"presnt", which is no output.*`present`'):
        compile_text(STEP).run({"x": X, "past": X}, keep=["presnt"])


def test_a_constant_output_is_right_whether_the_first_run_kept_it_or_not(engine, monkeypatch):
    monkeypatch.setattr(OnCard, "can_fold", lambda *_: True)
    plan = compile_text("g () => (float[2] y) <float[2] w = {1, 2}> { y = Neg(w) }", engine)
    for keep in (["y"], []):
        assert np.asarray(plan.run({}, keep=keep)["y"]).tolist() == [-1, -2]


@pytest.mark.parametrize("memory", ["host", "shared"])
def test_an_engine_whose_memory_is_not_its_device_has_each_launch_copied(monkeypatch, card, memory):
    rules = card.replace('"card"', f'"{memory}"')
    rules += f'engine other {{ backend = "native"  memory = "{memory}" }}'
    plan = compile_text(CHAIN, rules + 'rule r { pin node("c") on other }')
    assert_same(plan.run({"x": X}), {"y": 0 * X})
    assert OnCard.card.crossed == 4 * X.nbytes
    assert plan.stats()["copied_bytes"] == (4 if memory == "host" else 6) * X.nbytes


CONTROL = {
    "If": """y = If(go) <then_branch = t () => (float[N] p) { p = Neg(x) },
        else_branch = e () => (float[N] q) { q = Abs(x) }>  z = Identity(go)""",
    "Loop": """y, z = Loop(trips, go, x) <body = b (int64 i, bool c, float[N] v)
        => (bool d, float[N] w, int64 j) { d = Identity(c)  w = Add(v, x)  j = Neg(i) }>""",
    "Scan": """y, z = Scan<num_scan_inputs = 1, body = b (float[N] v, float r)
        => (float[N] w, float s) { w = Mul(v, r)  s = Neg(r) }>(x, rows)""",
}


@pytest.mark.parametrize("op", CONTROL)
def test_what_control_flow_carries_stays_on_the_device(card, op):
    model = parse_model(f"""g (float[N] x, bool go) => (float[N] y, z)
        <int64 trips = {{4}}, float[3] rows = {{1, 2, 3}}> {{ {CONTROL[op]} }}""")
    feeds = {"x": X, "go": np.array(True)}
    plan = compile_text(model, card)
    assert {node["engine"] for node in plan.report()["nodes"]} == {"probe"}
    assert_same(plan.run(feeds), stock_values(stock_session(model), feeds))
    assert 2 * X.nbytes < copied(plan) < 2 * X.nbytes + 300


def test_an_observer_is_shown_arrays_at_no_cost(card):
    seen = []
    plan = compile_text(CHAIN, card)
    plan._executor.run({"x": X}, lambda kernel, feeds, made, seconds: seen.append(made[0]))
    assert_same(seen, [-X, X, 0 * X])
    assert plan.stats()["copied_bytes"] == 2 * X.nbytes


def test_a_failed_copy_names_the_tensor(card, monkeypatch):
    monkeypatch.setattr(Card, "upload", lambda *_: 1 / 0)
    with pytest.raises(LaunchError, match='"x" could not be copied from host to card: ZeroDiv'):
        compile_text(CHAIN, card).run({"x": X})


@pytest.mark.parametrize(("dims", "size"), [({}, None), ({"N": 1000}, 4000)])
def test_the_report_lists_the_inputs_and_outputs_that_cross(engine, dims, size):
    plan = compile_text(STEP, engine + SIZE_ON_HOST, dims=dims)
    listed = [
        tuple(entry[key] for key in ("tensor", "kind", "from", "to", "bytes"))
        for entry in plan.report()["transfers"]
    ]
    assert listed == [
        ("x", "input", "host", "card", size),
        ("past", "input", "host", "card", size),
        ("present", "output", "card", "host", size),
    ]
    plan.run({"x": X, "past": X})
    assert copied(plan) == 3 * 4000
