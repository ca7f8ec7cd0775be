import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gepass.support.diagnostics import InputError, LaunchError
from gepass.targets.onnx.example import example_model
from gepass.targets.onnx.reader import read_onnx
from tests.support.awkward_models import AWKWARD_MODELS
from tests.support.awkward_nodes import AWKWARD_NODES, floats
from tests.support.models import real_inputs, real_model
from tests.support.onnx_nodes import assert_same, launch, on_stock, one_node, parse
from tests.support.openvino_engine import needs_openvino, openvino
from tests.support.plans import compile_text
from tests.support.policies import CHAIN, Outcome

ENGINE = 'engine ov { backend = "openvino" }\n'
CUT = ENGINE + "rule cut { match n: Softmax\n forbid n on ov }"


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    monkeypatch.delenv("OPENVINO_TELEMETRY_OPTOUT", raising=False)
    with pytest.raises(InputError, match=r'pip install ".\[openvino\]"'):
        compile_text(example_model(), ENGINE)
    assert os.environ["OPENVINO_TELEMETRY_OPTOUT"] == "1"


@needs_openvino
def test_a_model_cut_between_it_and_ort_runs_from_many_threads():
    batches = [{"input_ids": np.arange(2 * n).reshape(2, n)} for n in (3, 9, 9, 4)]
    with compile_text(example_model(), CUT) as plan, ThreadPoolExecutor(4) as threads:
        engines = {node["op"]: node["engine"] for node in plan.report()["nodes"]}
        assert (engines["MatMul"], engines["Softmax"]) == ("ov", "ort")
        for feeds, outputs in zip(batches, threads.map(plan.run, batches), strict=True):
            assert_same(outputs, on_stock(example_model(), feeds), atol=1e-4)


@needs_openvino
@pytest.mark.models
def test_minilm_cut_between_it_and_ort():
    with compile_text(real_model("minilm"), CUT) as plan:
        engines = [node["engine"] for node in plan.report()["nodes"]]
        assert engines.count("ov") > 400
        assert engines.count("ort") >= 6
        for batch, length in ((1, 16), (3, 40)):
            feeds = real_inputs("minilm", length, batch)
            assert_same(plan.run(feeds), on_stock(real_model("minilm"), feeds), atol=1e-4)


@needs_openvino
@pytest.mark.conformance
@pytest.mark.parametrize("name", AWKWARD_MODELS)
def test_awkward_models(name):
    model, feeds = AWKWARD_MODELS[name]
    with compile_text(model, ENGINE) as plan:
        assert_same(plan.run(feeds), on_stock(model, feeds))


@needs_openvino
@pytest.mark.conformance
def test_it_agrees_with_onnx_runtime_on_the_finite_nodes_that_it_takes(subtests):
    engine = openvino()
    for op, inputs, settings in AWKWARD_NODES:
        model, feeds = one_node(op, inputs, **settings)
        graph = read_onnx(model)
        finite = all(v.dtype.kind != "f" or np.isfinite(v).all() for v in feeds.values())
        if finite and engine.supports(graph.nodes[0]) and engine.keeps_precision(graph.nodes[0]):
            with subtests.test(op, **settings):
                assert_same(launch(engine, graph, feeds), on_stock(model, feeds))


@needs_openvino
def test_it_lists_and_takes_only_what_is_covered():
    graph = read_onnx(one_node("Binarizer", [floats(2)], domain="ai.onnx.ml")[0])
    reason = openvino().supports(graph.nodes[0]).reason
    assert reason == "no test has shown its ai.onnx.ml::Binarizer to agree with ONNX Runtime's"
    ops = {info.op for info in openvino().ops()}
    assert "Conv" in ops
    assert "Binarizer" not in ops


@needs_openvino
def test_threads_hand_over_their_arrays_one_at_a_time(monkeypatch):
    """Two at once can deadlock in OpenVINO's binding, on a process's first launches."""
    model = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    with compile_text(model, ENGINE) as plan, ThreadPoolExecutor(4) as threads:
        request, events = sys.modules["openvino"].InferRequest, []
        start = request.start_async

        def slowly(*arguments):
            events.append("enters")
            time.sleep(0.02)
            start(*arguments)
            events.append("leaves")

        monkeypatch.setattr(request, "start_async", slowly)
        list(threads.map(plan.run, [{"x": np.ones(4, np.float32)}] * 4))
    assert events == ["enters", "leaves"] * 4


@needs_openvino
def test_a_dequantised_zero_point_is_exactly_zero():
    text = """g (uint8[64] q, float[64] x) => (float[64] y) <float s = {0.018003248},
        uint8 z = {117}> { d = DequantizeLinear(q, s, z)  y = Div(x, d) }"""
    with compile_text(parse(text), ENGINE) as plan:
        y = plan.run({"q": np.full(64, 117, np.uint8), "x": np.ones(64, np.float32)})["y"]
    assert np.isposinf(y).all()


@needs_openvino
def test_nodes_that_differ_only_in_a_constant_get_their_own_answers():
    text = """g (uint8[64] q) => (float[64] a, float[64] b) <float s = {0.5}, uint8 zero = {0},
        uint8 z = {117}> { a = DequantizeLinear(q, s, zero)  b = DequantizeLinear(q, s, z) }"""
    with compile_text(parse(text), ENGINE) as plan:
        assert [kernel["engine"] for kernel in plan.report()["kernels"]] == ["ov", "ort"]


@needs_openvino
def test_it_says_where_it_loses_precision():
    text = """g (float[N] x, double[N] d, int64[N] ids) => (y, e, s, t) {
      y = Neg(x)  e = Neg(d)  n = Shape(ids)  s = Add(n, n)  t = Add(ids, ids) }"""
    nodes = read_onnx(parse(text)).nodes
    assert [openvino().keeps_precision(node).reason for node in nodes] == [
        "",
        "it computes float64 in float32",
        "",
        "",
        "it computes 64-bit integers in 32 bits",
    ]
    lossy = openvino(precision="bfloat16").keeps_precision(nodes[0])
    assert lossy.reason == "it computes float32 in bfloat16"


@needs_openvino
@pytest.mark.parametrize("device", ["NPU", "NPU.0", "HETERO:NPU,CPU"])
def test_the_npu_gets_float16_and_keeps_its_nodes_with_a_warning(device):
    assert openvino(device=device)._config == {"INFERENCE_PRECISION_HINT": "f16"}
    if ":" not in device:
        rules = f'engine npu {{ backend = "openvino", options = {{device: "{device}"}} }}'
        outcome = Outcome(CHAIN, rules)
        assert outcome.on("npu") == "a b c d"
        assert any("float32 in float16" in message for message in outcome.messages)


@needs_openvino
def test_a_failed_launch_names_its_node():
    graph = read_onnx(
        parse("g (float[N] a, int64[2] b) => (y) { c = Cos(a)  [r] y = Reshape(c, b) }")
    )
    with pytest.raises(LaunchError, match=r'node "r" \(Reshape\) failed to run on ov'):
        launch(openvino(), graph, {"a": floats(2), "b": np.array([3, 3])})


@needs_openvino
def test_a_missing_device_is_an_error_only_on_execution():
    engine = openvino(device="NOWHERE")
    assert engine.supports(read_onnx(one_node("Relu", [floats(2)])[0]).nodes[0])
    with pytest.raises(LaunchError, match="finds no NOWHERE"):
        engine.create_session()
