"""`gepass.InferenceSession` beside stock's, given the same arguments."""

import gc
import pickle
import queue

import numpy as np
import onnx
import onnxruntime
import pytest

import gepass
from gepass.targets.onnx.example import example_model
from tests.support.awkward_models import AWKWARD_MODELS
from tests.support.onnx_nodes import assert_same
from tests.support.plans import parse_model
from tests.support.policies import CHAIN

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = {"x": np.float32([-1, 2])}
TWO_OUTPUTS = """g (float[N] x, float[1] gain) => (float[N] y, float[?] z)
<float[1] gain = {3}, float[1] w = {5}> { y = Mul(x, gain)  t = Neg(x)  z = Add(t, w) }"""


def as_bytes(text):
    return parse_model(text).SerializeToString()


def both(model, *arguments, **keywords):
    stock = onnxruntime.InferenceSession(model, *arguments)
    return gepass.InferenceSession(model, *arguments, **keywords), stock


def answers(session):
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    return (
        [[(each.name, each.type, each.shape) for each in arguments] for arguments in lists],
        {name: getattr(meta, name) for name in dir(meta) if not name.startswith("_")},
        session.get_providers(),
        session.get_provider_options(),
    )


def engines(session):
    return [node["engine"] for node in session.plan.report()["nodes"]]


@pytest.fixture
def rules(tmp_path):
    def write(text):
        (tmp_path / "rules.ge").write_text(text)
        return tmp_path / "rules.ge"

    return write


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes()])
def test_it_answers_as_stock_does(form, tmp_path, rules):
    model = parse_model(TWO_OUTPUTS)
    model.doc_string, model.model_version = "about it", 7
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    onnx.save(model, tmp_path / "model.bin")
    cut = rules("rule r { match n: Neg  place n on host }")
    ours, stock = both(form(tmp_path / "model.bin"), rules=cut)
    (tmp_path / "model.bin").unlink()
    assert "host" in engines(ours)
    assert answers(ours) == answers(stock)
    assert isinstance(ours, onnxruntime.InferenceSession)
    for names in (None, [], ["z"], ("z", "y")):
        for feeds in (X, {"x": [1, 2]}, X | {"gain": np.float32([2])}):
            assert_same(ours.run(names, input_feed=feeds), stock.run(names, input_feed=feeds))


def test_large_weights_are_no_inputs():
    ours, stock = both(example_model().SerializeToString())
    assert answers(ours) == answers(stock)


def test_sizes_that_only_folding_shows_are_stocks():
    ours, stock = both(
        as_bytes(
            "g (float[2, 3] x) => (float[?, ?] y) { s = Shape(x)  a = Abs(s)  y = Reshape(x, a) }"
        )
    )
    assert ours.get_outputs()[0].shape == stock.get_outputs()[0].shape == [2, 3]


def test_it_takes_the_shapes_that_stock_lets_pass(rules):
    model = as_bytes(
        "g (float[N] a, float[N] b, float k) => (y) { c = Concat<axis = 0>(a, b)  y = Mul(c, k) }"
    )
    ours, stock = both(model, rules=rules("rule r { match n: Mul  place n on native }"))
    for b, k in [([1, 2], 2), ([1, 2, 3], 2), ([1, 2], [2])]:
        feeds = {"a": X["x"], "b": np.float32(b), "k": np.array(k, np.float32)}
        assert_same(ours.run(None, feeds), stock.run(None, feeds))


def test_it_can_take_the_place_of_stocks_class(monkeypatch, rules):
    model = as_bytes("""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
    g (float[N] x) => (float[N] y) { a = com.microsoft.Gelu(x)  b = Neg(a)  y = Abs(b) }""")
    wanted = onnxruntime.InferenceSession(model).run(None, X)
    monkeypatch.setattr(onnxruntime, "InferenceSession", None)
    session = gepass.InferenceSession(
        model, rules=rules("rule r { match n: Neg  place n on host }")
    )
    assert_same(session.run(None, X), wanted)
    assert session.get_inputs()[0].name == "x"


def test_ort_values_and_callbacks():
    ours, stock = both(as_bytes(CHAIN))
    values = {"x": onnxruntime.OrtValue.ortvalue_from_numpy(X["x"])}
    wanted = stock.run(None, X)
    assert_same(ours.run(None, values), wanted)
    assert_same([value.numpy() for value in ours.run_with_ort_values(None, values)], wanted)
    calls = queue.SimpleQueue()
    for feeds in (X, {}):
        ours.run_async(None, feeds, lambda *arguments: calls.put(arguments), "mine")
        outputs, data, error = calls.get(timeout=60)
        assert (data, "missing" in error) == ("mine", not feeds)
        assert_same(outputs, wanted if feeds else [])


def test_options_reach_each_kernel(rules):
    """Only stock's approximation of GELU, which an entry switches on, changes the values."""
    model = as_bytes("""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
    g (float[N] x) => (float[N] y) { a = Neg(x)  y = com.microsoft.Gelu(a) }""")
    cut = rules("rule r { match n: Neg  place n on host }")
    results = []
    for level, disabled in [
        ("ENABLE_ALL", []),
        ("DISABLE_ALL", []),
        ("ENABLE_ALL", ["ConstantFolding", "GeluApproximation"]),
    ]:
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
        options.graph_optimization_level = getattr(
            onnxruntime.GraphOptimizationLevel, f"ORT_{level}"
        )
        ours, stock = (
            make(model, options, disabled_optimizers=disabled, **more).run(None, X)[0].tolist()
            for make, more in [
                (gepass.InferenceSession, {"rules": cut}),
                (onnxruntime.InferenceSession, {}),
            ]
        )
        assert ours == stock
        results.append(ours)
    assert results[0] != results[1] == results[2]


def test_threads_and_overridden_dimensions():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name("N", 2)
    ours, stock = both(as_bytes(CHAIN), options)
    assert answers(ours) == answers(stock)
    assert ours.get_session_options().intra_op_num_threads == ours.plan._registry.threads == 1
    assert ours.plan.graph.inputs[0].shape == (2,)


def test_bytes_find_their_weights_where_the_options_say(tmp_path):
    model, feeds = AWKWARD_MODELS["large weights in a body, and read only there"]
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    options = onnxruntime.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(tmp_path))
    ours = gepass.InferenceSession((tmp_path / "m.onnx").read_bytes(), options)
    stock = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_same(ours.run(None, feeds), stock.run(None, feeds))


WEIGHT = onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([9]))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda o: setattr(o, "enable_profiling", True), "enable_profiling"),
        (lambda o: setattr(o, "optimized_model_filepath", "a.onnx"), "optimized_model_filepath"),
        (lambda o: o.add_session_config_entry("ep.context_enable", "1"), "ep.context_enable"),
        (lambda o: o.add_initializer("w", WEIGHT), "add_initializer"),
        (lambda o: o.add_external_initializers(["w"], [WEIGHT]), "add_external_initializers"),
        (lambda o: o.add_provider_for_devices(onnxruntime.get_ep_devices()[:1], {}), "providers"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_an_error(change, named):
    options = onnxruntime.SessionOptions()
    change(options)
    with pytest.raises(gepass.GepassError, match=f"cannot honour .*{named}"):
        gepass.InferenceSession(as_bytes(TWO_OUTPUTS), options)


@pytest.mark.parametrize("call", ["get_tuning_results", "get_input_memory_infos"])
def test_so_is_a_call(call):
    with pytest.raises(gepass.GepassError, match="cannot honour"):
        getattr(gepass.InferenceSession(as_bytes(CHAIN)), call)()


def test_a_custom_op_is_pointed_to_the_engines_option():
    model = as_bytes("""<ir_version: 10, opset_import: ["" : 21, "mine" : 1]>
    g (float[N] x) => (float[N] y) { y = mine.Op(x) }""")
    with pytest.raises(gepass.GepassError, match="cannot honour `register_custom_ops_library`"):
        gepass.InferenceSession(model)


def test_run_options(tmp_path):
    session = gepass.InferenceSession(as_bytes(TWO_OUTPUTS))
    options = onnxruntime.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    assert session.run(["y"], X, options)[0].tolist() == [-3, 6]
    file, adapter = onnxruntime.AdapterFormat(), onnxruntime.LoraAdapter()
    file.set_parameters({"gain": WEIGHT})
    file.export_adapter(str(tmp_path / "a.onnx_adapter"))
    adapter.Load(str(tmp_path / "a.onnx_adapter"))
    options.add_active_adapter(adapter)
    with pytest.raises(gepass.GepassError, match="no adapters"):
        session.run(None, X, options)
    options.terminate = True
    with pytest.raises(gepass.GepassError, match="was stopped"):
        session.run(None, X, options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path_or_bytes": parse_model(CHAIN)}, "a path or bytes"),
        ({"path_or_bytes": b"junk"}, "not an ONNX model"),
        ({"path_or_bytes": "model.ort"}, "ORT format"),
        ({"sess_options": [CPU]}, "must be a SessionOptions"),
        ({"providers": CPU}, "must be a list"),
        ({"providers": [(CPU, 1)]}, "a name and a dict"),
        ({"providers": [CPU], "provider_options": []}, "one dict for each"),
        ({"rules": "gepass:host_shape.ge"}, "did you mean `gepass:host_shapes.ge`"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(gepass.GepassError, match=message):
        gepass.InferenceSession(**{"path_or_bytes": as_bytes(CHAIN)} | arguments)


def test_a_wrong_output_is_named_and_a_session_is_not_pickled():
    session = gepass.InferenceSession(
        as_bytes(CHAIN), providers=onnxruntime.get_available_providers()
    )
    assert set(engines(session)) <= {"ort", "native"}
    with pytest.raises(gepass.GepassError, match='no output "w"'):
        session.run(["w"], X)
    with pytest.raises(TypeError):
        pickle.dumps(session)


def test_an_absent_provider_gives_way_to_the_cpu_unless_a_rule_names_it(rules):
    for name, said in ((CUDA, f"has no {CUDA}"), ("CpuExecutionProvider", f"mean `{CPU}`")):
        with pytest.warns(UserWarning, match=said):
            assert gepass.InferenceSession(as_bytes(CHAIN), None, [name]).get_providers() == [CPU]
    policy = rules("rule r { match n: Neg  forbid n on cuda }")
    with pytest.raises(gepass.GepassError, match=f"(?s)has no {CUDA}.*add .{CPU}"):
        gepass.InferenceSession(as_bytes(CHAIN), providers=[CUDA], rules=policy)
    with pytest.warns(UserWarning, match=f"passed over: this ONNX Runtime has no {CUDA}"):
        session = gepass.InferenceSession(as_bytes(CHAIN), providers=[CUDA, CPU], rules=policy)
    assert (session.get_providers(), set(engines(session))) == ([CPU], {"ort"})
    declared = rules(f'engine gpu {{ backend = "ort", options = {{provider: "{CUDA}"}} }}')
    with pytest.raises(gepass.GepassError, match=f"has no {CUDA}"):
        gepass.InferenceSession(as_bytes(CHAIN), rules=declared)


@pytest.fixture
def every_provider_starts(monkeypatch):
    """On the CPU. Gives the options that each was started with."""
    from gepass.backends.ort import providers, settings

    started = {}

    def start(name, options, *rest):
        started[name] = options
        return providers.CPU

    monkeypatch.setattr(settings, "start_provider", start)
    return started


def test_providers_become_engines_in_their_order(every_provider_starts, rules):
    fast = ("TensorrtExecutionProvider", {"trt_fp16_enable": True})
    policy = rules(f"""engine gpu {{ backend = "ort", cost = 9, options = {{provider: "{CUDA}"}} }}
    rule a {{ match n: Neg | Abs  forbid n on tensorrt }}
    rule b {{ match n: Abs  forbid n on gpu }}""")
    with pytest.warns(UserWarning, match="tensorrt loses precision"):
        session = gepass.InferenceSession(
            as_bytes(CHAIN), None, [fast, (CUDA, {"device_id": 1})], rules=policy
        )
    assert engines(session) == ["tensorrt", "gpu", "ort", "tensorrt"]
    assert session.get_providers() == [fast[0], CUDA, CPU]
    assert every_provider_starts[CUDA]["device_id"] == "1"
    assert every_provider_starts[fast[0]] == {"trt_fp16_enable": "True"}
    session.set_providers([CPU, fast, CUDA])
    assert set(engines(session)) == {"ort"}


def test_its_plan_is_closed_with_it():
    session = gepass.InferenceSession(as_bytes(CHAIN))
    plan = session.plan
    del session
    gc.collect()
    with pytest.raises(gepass.GepassError, match="closed"):
        plan.run(X)
