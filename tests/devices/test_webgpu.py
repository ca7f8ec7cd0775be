"""Plans on a real second device: ONNX Runtime's WebGPU plug-in. `.ci/webgpu` sets it up."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import psutil
import pytest

import gepass
from gepass.support.diagnostics import InputError, LaunchError
from tests.support.models import real_inputs, real_model
from tests.support.plans import compile_text, parse_model
from tests.support.small_decoder import CACHE, generate, small_decoder
from tests.support.stock import assert_same, stock_session, stock_values

pytestmark = pytest.mark.webgpu

GPU = """engine gpu {
    backend = "ort", memory = "gpu", options = {provider: "WebGpuExecutionProvider"} }
"""
APART = "rule apart { match n  split around n }\n"
X = np.linspace(-2, 2, 1 << 16, dtype=np.float32)
CHAIN = parse_model("""g (float[N] x) => (float[N] y) {
    a = Neg(x)  b = Abs(a)  c = Tanh(b)  d = Mul(c, a)  e = Sigmoid(d)  y = Add(e, x) }""")


def command(*arguments):
    line = [sys.executable, "-m", "gepass", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=600)


def engines(plan):
    return {kernel["engine"] for kernel in plan.report()["kernels"]}


def check(model, rules, feeds, atol=1e-5):
    plan = compile_text(model, rules)
    assert_same(plan.run(feeds), stock_values(stock_session(model), feeds), atol)
    return plan


def test_gepass_engines_lists_the_device():
    [line] = [line for line in command("engines").stdout.splitlines() if "WebGpu" in line]
    assert line.split()[:2] == ["WebGpuExecutionProvider", "0"]
    assert "a memory of its own" in line


def test_minilm_is_verified_when_cut_between_the_device_ort_and_native(tmp_path):
    (tmp_path / "cut.ge").write_text(
        GPU + "rule a { match n: Softmax  pin n on native }  rule b { match n: Erf  pin n on ort }"
    )
    np.savez(tmp_path / "in.npz", **real_inputs("minilm", 16))
    files = [tmp_path / "cut.ge", real_model("minilm"), "--inputs", tmp_path / "in.npz"]
    done = command("run", *files, "--verify", "--strict", "--atol", "1e-4")
    assert done.returncode == 0, done.stderr
    assert "the values match stock ONNX Runtime's" in done.stdout
    assert all(f"\n  {name} " in done.stdout for name in ("gpu", "ort", "native"))


def test_a_chain_cut_at_every_node_copies_only_its_input_and_its_output():
    plan = check(CHAIN, GPU + APART, {"x": X})
    assert (len(plan.report()["kernels"]), engines(plan)) == (6, {"gpu"})
    assert plan.stats()["copied_bytes"] == 2 * X.nbytes
    kept = plan.run({"x": X}, keep=["y"])["y"]
    assert kept._value.value.device_name().lower() != "cpu"


def test_without_a_memory_of_its_own_every_kernel_copies_and_the_plan_says_so():
    plan = check(CHAIN, GPU.replace('memory = "gpu",', "") + APART, {"x": X})
    assert plan.stats()["copied_bytes"] == (8 + 6) * X.nbytes
    assert "copies its values to its device" in plan.report()["diagnostics"][0]["message"]


@pytest.mark.parametrize("rules", ["", APART, "rule r { match n: Softmax  forbid n on gpu }"])
def test_a_decoder_generates_stocks_tokens_with_its_cache_on_the_device(rules):
    model = small_decoder()
    session = stock_session(model)
    expected = generate(lambda feeds: stock_values(session, feeds), 24)
    assert len(set(expected)) > 5
    traffic = []
    with compile_text(model, GPU + rules) as plan:

        def step(feeds):
            before = plan.stats()["copied_bytes"]
            results = plan.run(feeds, keep=CACHE)
            assert all(results[name].memory == "gpu" for name in CACHE)
            traffic.append((plan.stats()["copied_bytes"] - before, results["present.0.key"].nbytes))
            return results

        assert generate(step, 24) == expected
    crossed, one_cache = traffic[-1]
    assert crossed < one_cache / 2


def test_device_memory_is_flat_over_1000_runs():
    """The software driver's memory is the process's. One buffer lost in each run is 256 MB."""
    resident, x = [], X
    with compile_text(CHAIN, GPU + "rule r { match n: Mul  split around n }") as plan:
        for run in range(1200):
            x = plan.run({"x": x if run % 2 else X}, keep=["y"])["y"]
            if run % 200 == 199:
                x.numpy()  # It waits for the work that is queued.
                resident.append(psutil.Process().memory_info().rss)
    # The driver's own memory swings by 20 MB. A leak would add 150 MB between these samples.
    assert min(resident[-2:]) - max(resident[:2]) < 32 << 20


def test_threads_and_streams_share_the_device():
    plan = compile_text(CHAIN, GPU + APART + "rule s { match n: Abs | Mul  stream n as n.op }")
    session = stock_session(CHAIN)

    def work(shift):
        for _ in range(15):
            feeds = {"x": X[:5000] + shift}
            assert_same(plan.run(feeds), stock_values(session, feeds), 1e-4)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))


@pytest.mark.parametrize("engine", ["gpu", "ort"])
def test_the_shape_of_a_device_value_transfers_nothing(engine):
    model = parse_model("g (float[N] x) => (int64[1] s) { a = Neg(x)  [s] s = Shape(a) }")
    plan = check(model, GPU + APART + f'rule r {{ pin node("s") on {engine} }}', {"x": X})
    assert plan.stats()["copied_bytes"] == X.nbytes


@pytest.mark.parametrize("size", [0, 1, 3])
@pytest.mark.parametrize("settings", ["", "engine gpu { composite = false }"])
def test_awkward_values_and_control_flow(size, settings):
    model = parse_model("""g (float[N] x, bool[N] m, int64 turns, string[1] text)
        => (float[N] y, float16[N] h, float[N] same, float[N] again, string[1] echo, float[N] z) {
        w = Where(m, x, x)  h = Cast<to = 10>(w)  same = Identity(x)  again = Identity(same)
        echo = Identity(text)  s = SequenceConstruct(w, x)  z = SequenceAt(s, turns)
        y = Loop(turns, "", w) <body = b (int64 i, bool c, float[N] v) => (bool d, float[N] u) {
            d = Identity(c)  u = Add(v, x) }> }""")
    feeds = {
        "x": np.arange(size, dtype=np.float32),
        "m": np.ones(size, bool),
        "turns": np.array(1),
        "text": np.array(["a"], object),
    }
    assert "gpu" in engines(check(model, GPU + settings, feeds))


def test_a_node_that_is_handed_back_to_the_cpu_is_named():
    options = 'provider_options: {forceCpuNodeNames: "slow"}, provider:'
    model = parse_model("g (float[N] x) => (float[N] y) { [slow] a = Neg(x)  y = Neg(a) }")
    model.graph.node.insert(0, onnx.helper.make_node("Neg", ["x"], ["first"], "quick"))
    model.graph.node[1].input[0] = "first"
    [said] = check(model, GPU.replace("provider:", options), {"x": X}).report()["diagnostics"]
    assert said["severity"] == "warning"
    assert said["message"].endswith('hands 1 node of gpu back to the CPU: "slow" (Neg)')


def test_a_library_by_path_needs_leave(tmp_path):
    import onnxruntime_ep_webgpu

    library = f'provider_library: "{onnxruntime_ep_webgpu.get_library_path()}", provider:'
    (tmp_path / "gpu.ge").write_text(GPU.replace("provider:", library))
    with pytest.raises(InputError, match="allow_libraries"):
        gepass.compile(CHAIN, tmp_path / "gpu.ge")
    done = command("run", tmp_path / "gpu.ge", "--allow-libraries")
    assert done.returncode == 0, done.stderr
    assert "the values match" in done.stdout


@pytest.mark.parametrize(
    ("option", "said"),
    [("device: 7", "no device 7, only 1"), ('provider_options: {preferredLayout: "z"}', "layout")],
)
def test_a_provider_that_cannot_start_gives_its_reason(option, said):
    plan = compile_text(CHAIN, GPU.replace("provider:", f"{option}, provider:"))
    assert engines(plan) == {"gpu"}
    with pytest.raises(LaunchError, match=f"WebGpuExecutionProvider cannot start: .*{said}"):
        plan.run({"x": X})


def test_a_fork_refuses_the_device_and_a_kept_value_outlives_its_plan():
    script = f"""
import os, signal, sys, numpy as np, gepass
from tests.support.plans import compile_text
plan = compile_text("g (float[N] x) => (float[N] y) {{ y = Neg(x) }}", {GPU!r})
kept = plan.run({{"x": [1]}}, keep=["y"])["y"]
if (child := os.fork()) == 0:
    signal.alarm(30)
    try:
        plan.run({{"x": [1]}})
    except gepass.GepassError as error:
        plan.close()
        os._exit("fork" not in str(error))
    os._exit(1)
assert os.waitpid(child, 0)[1] == 0
plan.close()
assert kept.numpy() == -1
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
