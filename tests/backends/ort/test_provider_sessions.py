"""What gepass hands to ONNX Runtime for absent providers, whose sessions the CPU runs."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import gepass
from gepass.backends.ort import cuda_arena, providers
from gepass.backends.ort.session import config_entry
from gepass.support.diagnostics import LaunchError
from tests.support.plans import compile_text, parse_model

pytestmark = pytest.mark.filterwarnings("ignore:.*loses precision")
CPU = "CPUExecutionProvider"
STRICT = "session.disable_cpu_ep_fallback"
RELU = "g (float[N] x) => (float[N] y) { y = Relu(x) }"
X = {"x": np.ones(2, np.float32)}
CUT = "rule cut { match n: Neg  place n on ort }"


class Bridge:
    """Stands in for ONNX Runtime's Python session, and records what each one is given."""

    def __init__(self):
        self.opened = []
        self.on_cpu = lambda given: []
        """The names and ops of the nodes that the provider leaves. It may also raise."""
        self.memory = None
        self.on_run = lambda: None

    def __call__(self, model, options, listed, **keywords):
        [(name, provider_options)] = listed
        if name == CPU:
            return onnxruntime.InferenceSession(model, options, listed, **keywords)
        model = onnx.load_from_string(model)
        strict = config_entry(options, STRICT) == "1"
        recording = config_entry(options, "session.record_ep_graph_assignment_info") == "1"
        is_trial = model.graph.name == "trial"
        given = SimpleNamespace(
            model=model,
            options=provider_options,
            session=options,
            strict=strict,
            is_kernel=not (strict or recording or is_trial),
        )
        self.opened.append(given)
        left = [] if is_trial else self.on_cpu(given)
        if strict and left:
            raise RuntimeError("but fallback to CPU EP has been explicitly disabled by the user")
        options.add_session_config_entry(STRICT, "0")
        real = onnxruntime.InferenceSession(model.SerializeToString(), options, [CPU])._sess
        nodes = [SimpleNamespace(name=name, op_type=op) for name, op in left]
        part = SimpleNamespace(ep_name=CPU, get_nodes=lambda: nodes)
        native = SimpleNamespace(
            run=lambda *arguments: (self.on_run(), real.run(*arguments))[1],
            inputs_meta=real.inputs_meta,
            input_meminfos=real.input_meminfos,
            output_meminfos=[self.memory] if is_trial and self.memory else real.output_meminfos,
            get_provider_graph_assignment_info=lambda: [part],
        )
        return SimpleNamespace(_sess=native, get_providers=lambda: [name, CPU])

    @property
    def kernels(self):
        return [given for given in self.opened if given.is_kernel]


@pytest.fixture
def bridge(monkeypatch):
    bridge = Bridge()
    present = [*onnxruntime.get_all_providers(), "NvTensorRTRTXExecutionProvider"]
    monkeypatch.setattr(providers, "built_in_providers", lambda: present)
    monkeypatch.setattr(providers, "InferenceSession", bridge)
    monkeypatch.setattr(cuda_arena, "_owners", {})
    return bridge


@pytest.fixture(params=["rule file", "InferenceSession"])
def plan_on(request, bridge, tmp_path):
    """Plans a model with an engine for one provider, in either way."""
    kept = []

    def plan_on(family, model, options=None, rules="", entries=None):
        provider = f"{family}ExecutionProvider"
        model = parse_model(model) if isinstance(model, str) else model
        if request.param == "rule file":
            rules += f"""\nengine {family.lower()} {{ backend = "ort", options = {{
                provider: "{provider}", provider_options: {spelled(options)},
                session_options: {spelled(entries)} }} }}"""
            return compile_text(model, rules)
        (path := tmp_path / "rules.ge").write_text(rules)
        given = onnxruntime.SessionOptions()
        for entry in (entries or {}).items():
            given.add_session_config_entry(*entry)
        listed = [(provider, options or {}), CPU]
        kept.append(gepass.InferenceSession(model.SerializeToString(), given, listed, rules=path))
        return kept[-1].plan

    return plan_on


def spelled(options):
    return "{" + ", ".join(f'"{key}": "{value}"' for key, value in (options or {}).items()) + "}"


def engines(plan):
    return {node["name"]: node["engine"] for node in plan.report()["nodes"]}


def weighted(text, **weights):
    model = parse_model(text)
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    return model


def hashed_names(given):
    """What ONNX Runtime's keys cover, for a model that has no path."""
    graph = given.model.graph
    return [value.name for value in graph.input], [list(node.output) for node in graph.node]


@pytest.mark.parametrize("width", [2, 64])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("Tensorrt", {"trt_engine_cache_enable": "True", "trt_engine_cache_prefix": "mine"}),
        ("Tensorrt", {}),  # The environment may turn its cache on.
        ("CoreML", {"ModelCacheDirectory": "cache"}),
        ("MIGraphX", {"migraphx_model_cache_dir": "cache"}),
    ],
)
def test_a_cache_entry_is_shared_only_by_equal_weights(plan_on, bridge, family, options, width):
    x = np.ones((1, width), "f")
    for last in (1, 2, 1):
        w = np.ones((width, width), "f")
        w[-1, -1] = last
        model = weighted(f"g (float[1, {width}] x) => (y) {{ y = MatMul(x, w) }}", w=w)
        assert (plan_on(family, model, options).run({"x": x})["y"] == x @ w).all()
    first, tuned, again = bridge.kernels
    assert hashed_names(first) == hashed_names(again) != hashed_names(tuned)
    assert first.options == again.options
    if "trt_engine_cache_prefix" in options:
        prefixes = {given.options["trt_engine_cache_prefix"] for given in (first, tuned)}
        assert [prefix[:5] for prefix in prefixes] == ["mine_", "mine_"]
    if family == "CoreML":
        [ours], [theirs] = first.model.metadata_props, tuned.model.metadata_props
        assert ours.key == "COREML_CACHE_KEY"
        assert ours.value != theirs.value
        assert ours.value.isalnum()


def test_a_cache_key_covers_external_weights_and_bodies(bridge, tmp_path):
    text = """g (float[2048] x, bool c) => (y) { y = If(c) <
        then_branch = a () => (float[2048] p) { p = Add(x, w) },
        else_branch = b () => (float[2048] q) { q = Sub(x, w) }> }"""
    for value in (1, 2):
        (folder := tmp_path / str(value)).mkdir()
        model = weighted(text, w=np.full(2048, value, "f"))
        onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
        gepass.InferenceSession(folder / "m.onnx", providers=["TensorrtExecutionProvider"])
    first, second = (given.model.graph.node[0].attribute[0].g.name for given in bridge.kernels)
    assert first != second


def needs_constant_weights(given):
    """Like CoreML. Graph inputs are not constant, and nor is what is computed from them."""
    graph = given.model.graph
    constant = {weight.name for weight in graph.initializer} - {v.name for v in graph.input}
    if given.session.graph_optimization_level.value:
        constant |= {node.output[0] for node in graph.node if constant.issuperset(node.input)}
    products = [node for node in graph.node if node.op_type == "MatMul"]
    return [(node.name, node.op_type) for node in products if node.input[1] not in constant]


@pytest.mark.parametrize("family", ["CoreML", "Xnnpack"])
def test_a_provider_is_asked_with_weights_that_are_constant(plan_on, bridge, family):
    bridge.on_cpu = needs_constant_weights
    text = """g (float[64, 64] x) => (y) {
        [weight] a = MatMul(x, w)  [fed] b = MatMul(a, x)
        [transposed] t = Transpose(w)  [folded] y = MatMul(b, t) }"""
    plan = plan_on(family, weighted(text, w=np.eye(64, dtype="f")))
    placed = engines(plan)
    assert [placed[name] for name in ("weight", "fed", "folded")] == [
        family.lower(),
        "ort",
        family.lower(),
    ]
    assert (plan.run({"x": np.ones((64, 64), "f")})["y"] == 64).all()
    assert not any(map(needs_constant_weights, bridge.kernels))


def test_an_answer_holds_only_for_the_shapes_that_it_was_given_for(plan_on, bridge):
    def small_and_static(given):
        dims = given.model.graph.input[0].type.tensor_type.shape.dim
        taken = dims and all(0 < dim.dim_value < 100 for dim in dims)
        return [] if taken else [("n", "Relu")]

    bridge.on_cpu = small_and_static
    text = """g (float[4] a, float[400] b, float[N] c, float[4] d) => (p, q, r, s) {
        [small] p = Relu(a)  [large] q = Relu(b)  [open] r = Relu(c)  [same] s = Relu(d) }"""
    placed = engines(plan_on("CoreML", text))
    assert placed == {"small": "coreml", "large": "ort", "open": "ort", "same": "coreml"}
    assert sum(given.strict for given in bridge.opened) == 3


def test_an_answer_holds_only_for_the_parameters_that_it_was_given_for(plan_on, bridge):
    def forwards_only(given):
        [axis] = [w for w in given.model.graph.initializer if w.name in ("zero", "one")][:1]
        return [("n", "CumSum")] * (axis.name == "one")

    bridge.on_cpu = forwards_only
    text = """g (float[2, 2] x) => (p, q) <int64 zero = {0}, int64 one = {1}> {
        [rows] p = CumSum(x, zero)  [columns] q = CumSum(x, one) }"""
    assert engines(plan_on("CoreML", text)) == {"rows": "coreml", "columns": "ort"}


def test_xnnpack_takes_a_node_though_it_leaves_the_changes_of_layout(plan_on, bridge):
    bridge.on_cpu = lambda given: [("Transpose_token_0", "Transpose")]
    plan = plan_on("Xnnpack", RELU)
    assert set(engines(plan).values()) == {"xnnpack"}
    assert not plan.report()["diagnostics"]


@pytest.mark.parametrize("options", [{"backend_type": "cpu"}, {"backend_path": "libQnnCpu.so"}])
def test_qnns_cpu_back_end_is_never_forbidden_to_fall_back(plan_on, bridge, options):
    bridge.on_cpu = lambda given: [
        (node.name, node.op_type) for node in given.model.graph.node if node.op_type == "Sin"
    ]
    plan = plan_on("QNN", "g (float[2] x) => (y) { [a] t = Relu(x)  [b] y = Sin(t) }", options)
    assert engines(plan) == {"a": "qnn", "b": "ort"}
    assert not any(given.strict for given in bridge.opened)


@pytest.mark.parametrize(
    ("family", "options", "entries"),
    [
        ("CUDA", {"enable_cuda_graph": "1"}, {}),
        ("Tensorrt", {"trt_cuda_graph_enable": True}, {}),
        ("NvTensorRTRTX", {"enable_cuda_graph": "true"}, {}),
        ("WebGpu", {"enableGraphCapture": "1"}, {}),
        ("WebGpu", {}, {"ep.webgpuexecutionprovider.enableGraphCapture": "1"}),
        ("Dml", {}, {"ep.dml.enable_graph_capture": "1"}),
    ],
)
def test_graph_capture_is_refused(plan_on, bridge, family, options, entries):
    [switch] = options | entries
    with pytest.raises(LaunchError, match=rf"cannot use graph capture \(`{switch}`\)"):
        plan_on(family, RELU, options, entries=entries).run(X)
    assert not bridge.kernels
    assert all(given.options.get(switch, "0") == "0" for given in bridge.opened)


def test_graph_capture_from_the_environment_is_refused(plan_on, monkeypatch):
    monkeypatch.setenv("ORT_TENSORRT_CUDA_GRAPH_ENABLE", "1")
    with pytest.raises(LaunchError, match="ORT_TENSORRT_CUDA_GRAPH_ENABLE"):
        plan_on("Tensorrt", RELU).run(X)


def test_graph_capture_that_is_off_stays_off(plan_on, bridge):
    plan_on("CUDA", RELU, {"enable_cuda_graph": "0"}).run(X)
    plan_on("NvTensorRTRTX", RELU).run(X)
    assert [given.options.get("enable_cuda_graph") for given in bridge.kernels] == [None, "0"]


def test_directml_runs_one_session_at_a_time(plan_on, bridge):
    running, most = [], []

    def on_run():
        running.append(None)
        time.sleep(0.02)
        most.append(len(running))
        running.pop()

    plans = [plan_on("Dml", RELU) for _ in range(3)]
    for plan in plans:
        plan.run(X)
    bridge.on_run = on_run
    threads = [threading.Thread(target=plan.run, args=[X]) for plan in plans]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert most == [1, 1, 1]


@pytest.mark.parametrize(
    ("options", "uploads"),
    [
        ({}, True),
        ({"device_id": 0}, True),
        ({"device_id": 1}, False),
        ({"performance_preference": "high_performance"}, False),
        ({"device_filter": "npu"}, False),
    ],
)
def test_directml_uploads_only_to_the_first_adapter(plan_on, bridge, monkeypatch, options, uploads):
    tried = []
    bridge.memory = SimpleNamespace(name="DML", device_vendor_id=0x1414, device_id=0)
    monkeypatch.setattr(providers, "_holds_values", lambda _, address: tried.append(address))
    monkeypatch.setattr("gepass.backends.ort.guard._guards", {})
    assert plan_on("Dml", RELU, options).run(X)["y"].tolist() == [1, 1]
    assert bool(tried) == uploads


@pytest.mark.parametrize(
    ("options", "warns"),
    [
        ({}, True),
        ({"MLComputeUnits": "CPUAndGPU"}, True),
        ({"MLComputeUnits": "CPUOnly"}, False),
        ({"ModelFormat": "MLProgram"}, False),
        ({"ModelFormat": "MLProgram", "AllowLowPrecisionAccumulationOnGPU": "1"}, True),
    ],
)
def test_coreml_warns_of_float16(plan_on, options, warns):
    plan = plan_on("CoreML", RELU, options)
    assert set(engines(plan).values()) == {"coreml"}
    assert any("in float16" in d["message"] for d in plan.report()["diagnostics"]) == warns


def profile(*bounds):
    keys = (f"trt_profile_{bound}_shapes" for bound in ("min", "opt", "max"))
    return dict(zip(keys, bounds, strict=False))


def like_tensorrt(given):
    """Given any profile, it needs one for every dynamic input."""
    named = given.options.get("trt_profile_min_shapes")
    for value in given.model.graph.input if named else ():
        dynamic = not all(dim.dim_value for dim in value.type.tensor_type.shape.dim)
        if dynamic and f"{value.name}:" not in named:
            raise RuntimeError("provide all the dynamic shape inputs with associated profiles")
    return []


def test_tensorrts_profiles_follow_the_shapes_to_each_kernel(plan_on, bridge):
    bridge.on_cpu = like_tensorrt
    text = """g (float[N, 3] x) => (y) {
        a = Concat<axis = 0>(x, x)  b = Neg(a)  y = Relu(b) }"""
    given = profile("x:1x3,x:9x3", "x:4x3,x:10x3", "x:8x3,x:16x3")
    plan = plan_on("Tensorrt", text, given, CUT)
    plan.run({"x": np.ones((2, 3), "f")})
    assert list(engines(plan).values()) == ["tensorrt", "ort", "tensorrt"]
    by_input = {each.model.graph.input[0].name: each.options for each in bridge.kernels}
    assert by_input == {"x": given, "b": profile("b:2x3,b:18x3", "b:8x3,b:20x3", "b:16x3,b:32x3")}
    assert not any(each.options for each in bridge.opened if not each.is_kernel)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = NonZero(x)  b = Neg(a)  y = Abs(b)",  # Its size depends on values.
        "a = Shape(x)  b = Neg(a)  c = Abs(b)  y = Expand(x, c)",  # A shape needs values.
    ],
)
def test_a_kernel_whose_range_is_unknown_gets_no_profile(plan_on, bridge, nodes):
    bridge.on_cpu = like_tensorrt
    model = f"g (float[N] x) => (y) {{ {nodes} }}"
    plan_on("Tensorrt", model, profile("x:1", "x:2", "x:8"), CUT).run(X)
    reads_b = [k for k in bridge.kernels if "b" in [value.name for value in k.model.graph.input]]
    assert [kernel.options for kernel in reads_b] == [{}]


def test_a_kernel_that_tensorrt_divides_does_without_profiles(plan_on, bridge):
    def divides(given):
        if given.options:
            raise RuntimeError("provide all the dynamic shape inputs with associated profiles")
        return []

    bridge.on_cpu = divides
    assert plan_on("Tensorrt", RELU, profile("x:1", "x:2", "x:8")).run(X)["y"].tolist() == [1, 1]


@pytest.mark.filterwarnings("ignore:the shape profiles")
@pytest.mark.parametrize("bounds", [("x:1", "x:2"), ("x:1", "x:2", "x=8"), ("x:1", "x:2", "z:8")])
def test_malformed_profiles_are_ignored_with_a_warning(plan_on, bridge, bounds):
    plan = plan_on("Tensorrt", RELU, profile(*bounds))
    plan.run(X)
    assert bridge.kernels[0].options == {}
    assert any("are ignored" in d["message"] for d in plan.report()["diagnostics"])


@pytest.mark.parametrize(("device", "declared"), [(0, False), (0, True), (1, False)])
def test_tensorrt_and_cuda_share_the_memory_of_one_gpu(bridge, tmp_path, device, declared):
    rules = "rule r { match n: Neg  forbid n on tensorrt }\n"
    rules += (
        declared
        * """engine gpu { backend = "ort", memory = "gpu",
        options = {provider: "CUDAExecutionProvider"} }"""
    )
    (tmp_path / "r.ge").write_text(rules)
    model = parse_model("g (float[2] x) => (y) { a = Relu(x)  b = Neg(a)  y = Abs(b) }")
    listed = ["TensorrtExecutionProvider", ("CUDAExecutionProvider", {"device_id": device})]
    session = gepass.InferenceSession(
        model.SerializeToString(), None, listed, rules=tmp_path / "r.ge"
    )
    assert len(set(engines(session.plan).values())) == 2
    assert len(session.plan.report()["copies"]) == 2 * device


@pytest.fixture
def arenas(monkeypatch):
    """The device and configuration of each arena that is registered."""
    registered = []

    def register(provider, memory, options, config):
        registered.append((memory.device_id, config.max_mem, config.arena_extend_strategy))

    monkeypatch.setattr(onnxruntime, "create_and_register_allocator_v2", register)
    return registered


def test_cudas_kernels_share_one_arena_and_its_limit(plan_on, bridge, arenas):
    options = {
        "device_id": 1,
        "gpu_mem_limit": 5 << 30,
        "arena_extend_strategy": "kSameAsRequested",
    }
    text = "g (float[2] x) => (y) { a = Relu(x)  b = Neg(a)  y = Abs(b) }"
    plan = plan_on("CUDA", text, options, CUT)
    plan.run(X)
    sharing = [config_entry(k.session, "session.use_env_allocators") for k in bridge.kernels]
    assert sharing == ["1", "1"]
    assert arenas == [(1, 5 << 30, 1)]
    plan.close()
    assert arenas[1:] == [(1, 0, 0)]  # An empty one takes its place, which frees it.


def test_an_uncut_model_or_the_callers_allocator_is_left_alone(plan_on, arenas):
    plan_on("CUDA", RELU).run(X)
    text = "g (float[2] x) => (y) { a = Relu(x)  y = Neg(a) }"
    plan_on("CUDA", text, {}, CUT, {"session.use_env_allocators": "1"}).run(X)
    assert arenas == []


def test_another_devices_kernels_take_no_registered_allocator(plan_on, bridge, monkeypatch):
    """WebGPU's plug-in registers one, with which its sessions give zeros."""
    bridge.memory = SimpleNamespace(name="WebGPU_Buffer", device_vendor_id=0, device_id=0)
    monkeypatch.setattr(providers, "_holds_values", lambda *_: True)
    monkeypatch.setattr("gepass.backends.ort.guard._guards", {})
    text = "g (float[2] x) => (y) { a = Relu(x)  y = Neg(a) }"
    plan_on("WebGpu", text, {}, CUT).prepare().result()
    [kernel] = bridge.kernels
    assert config_entry(kernel.session, "session.use_env_allocators") is None
