"""I/O binding: each program is run on stock's session and on gepass's."""

import tracemalloc

import numpy as np
import onnxruntime
import pytest
from onnxruntime import OrtValue

import gepass
from tests.support.plans import parse_model
from tests.support.stock import assert_same

MODEL = parse_model("""g (float[N, 2] x, int64[K] i) => (float[N, 2] y, float[K, 2] z) {
  y = Neg(x)  z = Gather(x, i)
}""").SerializeToString()
X, INDICES = np.float32([[1, 2], [3, 4], [5, 6]]), np.int64([2])
ATTENTION = parse_model("""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
g (float[1, S, 96] qkv, float[1, 2, P, 16] k, float[1, 2, P, 16] v, int32[1] last, int32 total)
  => (float[1, S, 32] y, float[1, 2, T, 16] k2, float[1, 2, T, 16] v2) {
  y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(
    qkv, "", "", k, v, last, total)
}""").SerializeToString()


def with_arrays(session, binding):
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_input("i", OrtValue.ortvalue_from_numpy(INDICES))
    binding.bind_output("z")
    binding.bind_output("y", "cpu")
    session.run_with_iobinding(binding)
    assert [value.device_name() for value in binding.get_outputs()] == ["cpu"] * 2
    return binding.copy_outputs_to_cpu()


def with_pointers(session, binding):
    x, y = X.copy(), np.zeros_like(X)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_input("i", "cpu", 0, 7, [1], INDICES.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.synchronize_inputs()
    x += 1  # It is read at the run, not when it is bound.
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data
    return [y]


def with_outputs_fed_back(session, binding):
    value, kept = OrtValue.ortvalue_from_numpy(X), []
    for _ in range(3):
        binding.clear_binding_inputs()
        binding.clear_binding_outputs()
        binding.bind_ortvalue_input("x", value)
        binding.bind_cpu_input("i", INDICES)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        kept.append(value := binding.get_outputs()[0])
    return [value.numpy() for value in kept]


def with_a_value_to_fill(session, binding):
    z = OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32)
    binding.bind_cpu_input("x", X)
    binding.bind_cpu_input("i", INDICES)
    binding.bind_ortvalue_output("z", z)
    session.run_with_iobinding(binding)
    return [z.numpy(), binding.get_outputs_as_ortvaluevector()[0].numpy().copy()]


@pytest.mark.parametrize(
    "program", [with_arrays, with_pointers, with_outputs_fed_back, with_a_value_to_fill]
)
def test_the_answers_are_stocks(program):
    stock, ours = onnxruntime.InferenceSession(MODEL), gepass.InferenceSession(MODEL)
    expected = program(stock, stock.io_binding())
    assert_same(program(ours, ours.io_binding()), expected)
    with gepass.install():
        for session in (stock, onnxruntime.InferenceSession(MODEL)):
            assert_same(program(session, onnxruntime.IOBinding(session)), expected)


@pytest.mark.parametrize("kind", [onnxruntime.InferenceSession, gepass.InferenceSession])
def test_mistakes_are_runtime_errors(kind):
    session = kind(MODEL)
    binding = session.io_binding()
    with pytest.raises(RuntimeError):
        binding.bind_cpu_input("w", X)
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    binding.bind_cpu_input("i", INDICES)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


def generate(session, room):
    """A prompt and two tokens. Gives the values, and the most that the last run allocated."""
    random, binding, results, total = np.random.default_rng(0), session.io_binding(), [], 0
    caches = [np.full((1, 2, room, 16), 7, np.float32) for _ in "kv"]
    binding.bind_output("y")
    for name, cache in zip("kv", map(OrtValue.ortvalue_from_numpy, caches), strict=True):
        binding.bind_ortvalue_input(name, cache)
        binding.bind_ortvalue_output(f"{name}2", cache)
    for length in (3, 1, 1, 1):
        total += length
        binding.bind_cpu_input("qkv", random.standard_normal((1, length, 96), np.float32))
        binding.bind_cpu_input("last", np.int32([total - 1]))
        binding.bind_cpu_input("total", np.array(total, np.int32))
        binding.bind_output("y")
        tracemalloc.start()
        session.run_with_iobinding(binding)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        results.append(binding.get_outputs()[0].numpy().copy())
    return [*results, *caches], peak


@pytest.mark.parametrize("engine", ["native", "ort"])
def test_a_cache_that_is_both_past_and_present_is_not_copied(engine, tmp_path):
    (tmp_path / "r.ge").write_text(f"rule r {{ match n  pin n on {engine} }}")
    session, room = gepass.InferenceSession(ATTENTION, rules=tmp_path / "r.ge"), 20_000
    ours, allocated = generate(session, room)
    assert_same(ours, generate(onnxruntime.InferenceSession(ATTENTION), room)[0])
    assert allocated < ours[-1].nbytes / 10
    assert ours[-1][0, 0, -1, 0] == 7  # A copy would have put zeros after the tokens.
