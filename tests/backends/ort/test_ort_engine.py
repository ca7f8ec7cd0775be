import ml_dtypes
import numpy as np
import psutil
import pytest

from gepass.backends.ort import engine as engine_module
from gepass.backends.ort.engine import OrtEngine
from gepass.backends.ort.settings import Settings
from gepass.backends.ort.stock import StockSession, run_kernel
from gepass.ir import EngineSpec
from gepass.partition.kernels import make_kernel
from gepass.support.diagnostics import GepassError, LaunchError
from gepass.targets.onnx.attributes import apply_attributes
from gepass.targets.onnx.reader import read_onnx
from tests.support.awkward_nodes import floats, ints
from tests.support.onnx_nodes import assert_same, launch, one_node, parse
from tests.support.plans import compile_text
from tests.support.policies import Outcome

RELU = "g (float[N] x) => (y) { y = Relu(x) }"


def ort(**options):
    return OrtEngine(EngineSpec("ort", "ort", options=options), 1)


def answer(op, inputs, **settings):
    return ort().supports(read_onnx(one_node(op, inputs, **settings)[0]).nodes[0])


@pytest.mark.parametrize("op", ["Mish", "HardSwish", "Softsign"])
def test_ops_that_the_registry_omits_are_supported(op):
    assert answer(op, [floats(2).astype("e")])


def test_refusals_give_their_reason():
    assert answer("Erf", [ints(1, dtype="uint8")], opset=9).reason == (
        "it has no kernel for Erf on uint8"
    )
    assert answer("Frob", [floats(2)], domain="my").reason == "ONNX Runtime knows no op my::Frob"


def test_an_op_that_no_engine_knows():
    model = parse("g (float[N] x) => (y) { [f] a = my.Frob(x)  y = Neg(a) }", domains=', "my" : 1')
    with pytest.raises(GepassError) as caught:
        compile_text(model)
    assert "ONNX Runtime knows no op my::Frob" in str(caught.value)
    assert 'the type of its input "a", from my::Frob, is unknown' in str(caught.value)


def test_equal_nodes_are_asked_about_once(monkeypatch):
    graph = read_onnx(
        parse("g (float[N] x) => (y) { a = Elu(x)  b = Elu(a)  y = Elu<alpha = 2.0>(b) }")
    )
    sessions = []
    monkeypatch.setattr(engine_module, "Session", lambda *args, **_: sessions.append(args))
    assert all(map(ort().supports, graph.nodes))
    assert len(sessions) == 2


def test_a_failed_launch_names_the_node_even_if_it_was_fused():
    text = """g (float[N, 2] x, float[M] b) => (y) <float[2, 2] w = {1, 2, 3, 4}> {
      [first] a = Neg(x)  [product] p = MatMul(a, w)  [bias] y = Add(p, b) }"""
    with pytest.raises(LaunchError, match=r'node "bias" \(Add\) failed to run on ort: .* 2 by 3$'):
        launch(ort(), read_onnx(parse(text)), {"x": floats(4, 2), "b": floats(3)})


def test_a_provider_that_is_not_installed_plans_and_does_not_execute():
    rules = 'engine gpu { backend = "ort"\n options = {provider: "QNNExecutionProvider"} }'
    with compile_text(RELU, rules) as plan:
        assert plan.report()["nodes"][0]["engine"] == "gpu"
        with pytest.raises(LaunchError, match="this ONNX Runtime has no QNNExecutionProvider"):
            plan.run({"x": floats(2)})


def test_a_misspelt_provider_gets_a_hint():
    with pytest.raises(LaunchError, match="did you mean `CUDAExecutionProvider`"):
        ort(provider="CudaExecutionProvder").create_session()


def test_precision_is_lost_only_where_an_option_asks():
    product, relu = read_onnx(
        parse("g (float[2, 2] x) => (y) { a = MatMul(x, x)  y = Relu(a) }")
    ).nodes
    exact = ort(provider="CUDAExecutionProvider")
    quick = ort(provider="CUDAExecutionProvider", provider_options={"use_tf32": True})
    assert exact.keeps_precision(product)
    assert quick.keeps_precision(relu)
    assert "TF32" in quick.keeps_precision(product).reason


@pytest.mark.parametrize(
    ("provider", "options", "kept", "warning"),
    [
        ("CUDA", "", "a b", None),
        ("CUDA", "use_tf32: true", "b", None),
        ("Tensorrt", "", "a b", "in TF32"),
        ("QNN", "", "a b", "in float16"),
        ("QNN", 'backend_path: "/opt/qnn/libQnnHtp.so"', "a b", "in float16"),
        ("QNN", 'backend_type: "cpu"', "a b", None),
        ("CANN", "", "a b", "in float16"),
        ("CANN", 'precision_mode: "must_keep_origin_dtype"', "a b", None),
        ("OpenVINO", 'device_type: "GPU"', "a b", "in float16"),
        ("OpenVINO", 'device_type: "GPU", precision: "FP32"', "a b", None),
        ("OpenVINO", 'device_type: "NPU", precision: "ACCURACY"', "a b", "in float16"),
    ],
)
def test_a_loss_by_default_keeps_the_nodes_and_warns(provider, options, kept, warning):
    outcome = Outcome(
        "g (float[2, 2] x) => (y) { [a] t = MatMul(x, x)  [b] y = Relu(t) }",
        f"""engine e {{ backend = "ort", options = {{
          provider: "{provider}ExecutionProvider", provider_options: {{{options}}}}} }}""",
    )
    assert outcome.on("e") == kept
    said = [message for message in outcome.messages if "loses precision" in message]
    assert [warning in message for message in said] == ([True] if warning else [])


def test_session_options_reach_the_session():
    graph = read_onnx(parse("g (float[N] x) => (y) { y = Add(x, x) }"))
    with pytest.raises(LaunchError, match="failed to compile"):
        launch(ort(session_options={"session.load_model_format": "ORT"}), graph, {"x": floats(2)})


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4])
def test_types_that_numpy_lacks_go_in_and_out(dtype):
    x = np.array([[1, -2, 3], [4, 0, -6], [7, 1, 2]], dtype)
    graph = read_onnx(one_node("Transpose", [x])[0])
    assert_same(launch(ort(), graph, {"x0": x.T}), {"y0": x})
    assert_same(StockSession(graph).run({"x0": x}), {"y0": x.T})
    assert_same(run_kernel(make_kernel(graph.nodes, ort().spec, 0), [x]), [x.T])


def test_stock_follows_set_and_not_the_file(tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(parse("g (float[N] x) => (y) { y = LeakyRelu(x) }").SerializeToString())
    graph = read_onnx(path)
    apply_attributes(graph, {graph.nodes[0]: {"alpha": 0.5}})
    assert StockSession(graph).run({"x": np.array([-4], "f")})["y"] == -2


def test_only_an_uncut_model_keeps_the_default_settings(monkeypatch):
    shares, options = [], Settings.options

    def spy(settings, threads, *, optimise=True, **rest):
        made = options(settings, threads, optimise=optimise, **rest)
        shares.extend([not made.enable_cpu_mem_arena] * optimise)
        return made

    monkeypatch.setattr(Settings, "options", spy)
    model = "g (float[N] x) => (y, z) { y = Sin(x)  z = Cos(x) }"
    for rules in ("", 'rule r { match n: Sin  scope n as "apart" }'):
        with compile_text(model, rules) as plan:
            plan.run({"x": floats(2)})
    assert shares == [False, True, True]


def test_an_uncut_model_leaves_the_callers_shared_allocator_alone(monkeypatch):
    monkeypatch.setattr(
        "gepass.backends.ort.settings.ensure_arena", lambda: pytest.fail("replaced")
    )
    with compile_text("g (float[N] x) => (y) { y = Neg(x) }") as plan:
        assert plan.run({"x": np.ones(1, "f")})["y"] == -1


def test_closing_a_plan_gives_the_arena_back():
    model = "g (float[N] x) => (s) { a = Sin(x)  b = ReduceSum(a)  s = Neg(b) }"
    x, process = np.ones(25_000_000, "f"), psutil.Process()
    with compile_text(model, 'rule r { match n: Neg  scope n as "apart" }') as plan:
        plan.run({"x": x})
        held = process.memory_info().rss
    assert held - process.memory_info().rss > 0.9 * x.nbytes


def test_the_op_list_has_kernels_and_functions():
    ops = {(info.domain, info.op): info for info in ort().ops()}
    assert "float32" in ops["com.microsoft", "BiasGelu"].dtypes
    assert ("", "Mish") in ops
