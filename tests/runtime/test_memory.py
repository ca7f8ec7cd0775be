import gc
import itertools

import numpy as np
import pytest

from gepass.runtime.pool import OWNED_PER_PEAK, Pool
from gepass.support.diagnostics import LaunchError
from tests.support.plans import compile_text, parse_model
from tests.support.probe import BufferProbe, Probe, install
from tests.support.stock import assert_same, stock_session, stock_values

N = 1 << 16
BYTES = 4 * N
X = np.arange(N, dtype=np.float32)
APART = "rule apart { match n\n split around n }\n"


def chain(length):
    nodes = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(length))
    return parse_model(f"g (float[N] t0) => (float[N] t{length}) {{ {nodes} }}")


def address(array):
    return array.ctypes.data


@pytest.fixture
def pool():
    pool = Pool()
    pool.peak_bytes = 4 * BYTES
    return pool


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a[5:][::2],
        lambda a: a.reshape(2, -1).T,
        lambda a: np.broadcast_to(a, (2, N)),
        lambda a: a.view(np.int32).view(np.recarray),
        memoryview,
        lambda a: np.from_dlpack(a),
    ],
)
def test_a_block_is_reused_exactly_when_its_last_view_dies(pool, view):
    array = pool.take((N,), "float32", BYTES)
    first, held = address(array), view(array)
    assert first % 64 == 0
    del array
    other = pool.take((N,), "float32", BYTES)
    assert address(other) != first
    del held
    assert address(pool.take((N,), "float32", BYTES)) == first


def test_idle_blocks_stay_within_their_bound(pool):
    held = [pool.take((n,), "uint8", n) for n in range(40_000, 900_000, 9_000)]
    pool.trim()
    del held
    assert 0 < pool.idle_bytes <= OWNED_PER_PEAK * pool.peak_bytes


@pytest.mark.parametrize("engine", [Probe, BufferProbe])
def test_a_long_chain_holds_two_buffers_at_most(monkeypatch, engine):
    plan = compile_text(chain(20), install(monkeypatch, engine))
    np.testing.assert_array_equal(plan.run({"t0": X})["t20"], X)
    assert (plan.stats()["peak_bytes"], plan.stats()["live_bytes"]) == (2 * BYTES, 0)


def test_buffers_are_reused_within_a_run_and_outputs_once_the_caller_drops_them(monkeypatch):
    plan = compile_text(chain(20), install(monkeypatch, BufferProbe))
    used = set()
    for _ in range(3):
        plan._executor.run({"t0": X}, lambda k, feeds, made, s: used.add(address(made[0])))
        assert plan._executor._pool.idle_bytes == 2 * BYTES
    assert len(used) == 2


def test_returned_arrays_outlive_later_runs_and_the_plan(monkeypatch):
    with compile_text(chain(3), install(monkeypatch, BufferProbe)) as plan:
        tails = [plan.run({"t0": X + run})["t3"][10:] for run in range(6)]
    gc.collect()
    for run, tail in enumerate(tails):
        np.testing.assert_array_equal(tail, -(X + run)[10:])


@pytest.mark.parametrize("viewer", ["host", "ort"])
@pytest.mark.parametrize("op", ["Identity(a)", "Reshape(a, flat)", "Dropout(a)"])
def test_a_view_keeps_its_buffer_from_reuse(monkeypatch, viewer, op):
    model = parse_model(f"""g (float[N] x) => (float[N] y, float[N] v) <int64[1] flat = {{-1}}> {{
        a = Neg(x)  [view] v = {op}  b = Mul(v, v)  c = Abs(b)  d = Neg(c)  y = Add(d, v) }}""")
    rules = install(monkeypatch, BufferProbe)
    plan = compile_text(model, rules + f'rule r {{ pin node("view") on {viewer} }}')
    results = [plan.run({"x": X + run}) for run in range(3)]
    for run, result in enumerate(results):
        assert_same(result, stock_values(stock_session(model), {"x": X + run}))


@pytest.mark.parametrize("engine", ["host", "ort", "native"])
def test_outputs_share_memory_with_nothing(engine):
    model = parse_model("""
        g (float[4] x, int64[1] shape, float[4] d) => (
            float[4] x, float[4] same, float[4] w, float[4] folded, float[?] viewed, float[4] a,
            float[4] b, float[?] c, float[4] default, seq(float[4]) items)
        <float[4] w = {1, 2, 3, 4}, float[4] d = {5, 6, 7, 8}> {
            same = Identity(x)  folded = Neg(w)  viewed = Reshape(w, shape)  default = Identity(d)
            a = Neg(x)  b = Identity(a)  c = Reshape(a, shape)  items = SequenceConstruct(x, a, a) }
    """)
    plan = compile_text(model, APART + f"rule r {{ match n\n place n on {engine} }}")
    feeds = {"x": np.ones(4, np.float32), "shape": np.array([4])}
    expected = stock_values(stock_session(model), feeds)
    for _ in range(2):
        result = plan.run(feeds)
        assert_same(result, expected)
        items = result.pop("items")
        arrays = [*result.values(), *items]
        assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))
        for array in arrays:
            array[...] = -1
        assert feeds["x"].tolist() == [1] * 4


@pytest.mark.parametrize(
    "passing",
    [
        'v = Loop(zero, "", a) <body = b (int64 i, bool c, float[N] u) => (bool c, float[N] w) {'
        " w = Neg(u) }>",
        "go = Cast<to = 9>(zero)  v = If(go) <then_branch = t () => (float[N] p) { p = Neg(a) },"
        " else_branch = e () => (float[N] q) { q = Identity(a) }>",
        "s = SequenceConstruct(a)  v = SequenceAt(s, zero)",
        "o = Optional(a)  v = OptionalGetElement(o)",
    ],
)
@pytest.mark.parametrize("rules", ["", APART])
def test_what_onnx_runtime_passes_through_is_not_the_callers_array(passing, rules):
    model = parse_model(f"g (float[N] a, int64 zero) => (float[N] v) {{ {passing} }}")
    given = X.copy()
    result = compile_text(model, rules).run({"a": given, "zero": 0})["v"]
    given[:] = 0
    np.testing.assert_array_equal(result, X)


@pytest.mark.parametrize("base", [Probe, BufferProbe])
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_guards_run_when_a_launch_fails(monkeypatch, base, error):
    live = []

    class Engine(base):
        def compute(self, kernel, feeds):
            if kernel.name == "probe_2" and not live:
                live.append(plan.stats()["live_bytes"])
                raise error("no")
            return super().compute(kernel, feeds)

    plan = compile_text(chain(4), install(monkeypatch, Engine))
    with pytest.raises(LaunchError if error is ValueError else error):
        plan.run({"t0": X})
    assert live[0] >= BYTES
    assert plan.stats()["live_bytes"] == 0
    np.testing.assert_array_equal(plan.run({"t0": X})["t4"], X)


@pytest.mark.parametrize(("memory", "shared"), [("host", True), ("npu", False)])
def test_a_tensor_is_copied_only_between_different_memories(monkeypatch, memory, shared):
    rules = install(monkeypatch, BufferProbe, settings=f'memory = "{memory}"')
    model = parse_model("g (float[N] x) => (float[N] y) { a = Neg(x)  y = Relu(a) }")
    seen = []
    compile_text(model, rules)._executor.run({"x": X}, lambda k, *ports: seen.append(ports))
    ((fed,), (made,), _), ((received,), _, _) = seen
    assert (np.shares_memory(X, fed), np.shares_memory(made, received)) == (shared, shared)
    np.testing.assert_array_equal(received, -X)
