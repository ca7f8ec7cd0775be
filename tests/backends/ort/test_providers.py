"""Providers that are absent, that are loaded by path, or that judge several nodes together."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest

import gepass
from gepass.backends.ort import providers
from gepass.support.diagnostics import InputError, LaunchError
from tests.support.plans import compile_text, parse_model

RELU = parse_model("g (float[N] x) => (float[N] y) { y = Relu(x) }")
X = {"x": np.ones(2, np.float32)}


def engine(**options):
    listed = ", ".join(f"{key}: {value}" for key, value in options.items())
    return f'engine gpu {{ backend = "ort", memory = "gpu", options = {{{listed}}} }}\n'


def pretend(monkeypatch, provider, before_opening):
    """A built-in provider that the CPU's runs, unless `before_opening` objects."""
    real = providers.Provider.open

    def open_session(self, model, options):
        if self.name == provider:
            before_opening(onnx.load_from_string(model))
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        return real(providers.CPU, model, options)

    monkeypatch.setattr(providers, "built_in_providers", lambda: [provider, providers.CPU.name])
    monkeypatch.setattr(providers.Provider, "open", open_session)
    return engine(provider=f'"{provider}"')


def test_a_provider_that_only_logs_its_failure_is_absent_with_that_reason(monkeypatch, capfd):
    def fail(_):
        entry = "[E:onnxruntime:Default, bridge.cc:24 Get] [ONNXRuntimeError] : 1 : FAIL : "
        os.write(2, f"\x1b[1;31m12:00 {entry}libcublas.so: no such file\n\x1b[m\nother\n".encode())
        raise providers.UnavailableError("it failed to start")

    plan = compile_text(RELU, pretend(monkeypatch, "CUDAExecutionProvider", fail))
    said = "CUDAExecutionProvider cannot start: libcublas.so: no such file"
    assert plan.report()["nodes"][0]["engine"] == "gpu"
    assert [d["message"].endswith(said) for d in plan.report()["diagnostics"]] == [True]
    with pytest.raises(LaunchError, match=said):
        plan.run(X)
    assert capfd.readouterr().err == "other\n"


def test_a_quantised_unit_is_asked_about_whole(monkeypatch):
    def like_an_npu(model):
        ops = [node.op_type for node in model.graph.node]
        if model.graph.name != "trial" and "DequantizeLinear" not in ops[:-1]:
            raise RuntimeError("it takes quantised units only")

    model = """g (uint8[2] x, float[2] f) => (uint8[2] y, float[2] z) <float s = {0.5}> {
        [in] a = DequantizeLinear(x, s)  [op] b = Tanh(a)  [out] y = QuantizeLinear(b, s)
        [float] z = Tanh(f) }"""
    plan = compile_text(model, pretend(monkeypatch, "QNNExecutionProvider", like_an_npu))
    placed = {node["name"]: node["engine"] for node in plan.report()["nodes"]}
    assert placed == {"in": "gpu", "op": "gpu", "out": "gpu", "float": "ort"}


def test_a_package_is_found_by_its_providers_name(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime_ep_toy.py").write_text(
        'get_ep_names = lambda: ["ToyExecutionProvider"]\n'
        f"get_library_path = lambda: {str(tmp_path / 'libtoy.so')!r}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(LaunchError, match=r"ToyExecutionProvider cannot start: .*libtoy\.so"):
        compile_text(RELU, engine(provider='"ToyExecutionProvider"')).run(X)


@pytest.mark.parametrize(
    "options",
    [
        {"provider": '"Toy"', "provider_library": '"lib/toy.so"'},
        {"custom_op_libraries": '["lib/toy.so"]'},
        {"provider_options": '{trt_extra_plugin_lib_paths: "lib/toy.so"}'},
    ],
)
def test_no_library_is_loaded_by_path_without_leave(tmp_path, options):
    (tmp_path / "r.ge").write_text(engine(**options))
    with pytest.raises(InputError, match=r"(?s)would load .*lib/toy\.so.*--allow-libraries"):
        gepass.compile(RELU, tmp_path / "r.ge")


def test_a_rule_file_cannot_give_itself_leave():
    with pytest.raises(InputError, match="has no option"):
        compile_text(RELU, engine(**{'"libraries allowed"': "true"}))


def test_a_library_is_looked_for_beside_its_rule_file(tmp_path):
    (tmp_path / "r.ge").write_text(engine(provider='"Toy"', provider_library='"toy.so"'))
    plan = gepass.compile(RELU, tmp_path / "r.ge", allow_libraries=True)
    with pytest.raises(LaunchError, match=f"Toy cannot start: .*{tmp_path.name}/toy.so"):
        plan.run(X)
