"""An export carries each engine's provider, device and options, or is refused."""

import json
import sys
from unittest import mock

import pytest

from gepass.backends.openvino.config import as_ort_options
from gepass.ir import EngineSpec
from gepass.support.diagnostics import InputError
from gepass.targets.onnx.labels import write_onnx
from gepass.targets.onnx.providers import provider_options
from gepass.targets.onnx.split import write_split
from tests.support.plans import compile_text
from tests.support.policies import CHAIN


def two_engines(first, second):
    rules = f"""engine one {{ backend = "ort", options = {{{first}}} }}
    engine two {{ backend = "ort", cost = 2, options = {{{second}}} }}
    rule r {{ match n: Abs  pin n on two }}"""
    return compile_text(CHAIN, rules)._plan


def recipe(plan, folder):
    lines = write_onnx(plan, folder / "out.onnx")
    return "\n".join(line.strip() for line in lines if line.startswith("    "))


def cuda(options):
    return f'provider: "CUDAExecutionProvider", {options}'


@pytest.mark.parametrize("second", ["provider_options: {device_id: 1}", "device: 1"])
def test_two_devices_are_carried_by_a_split_and_refused_by_labels(tmp_path, second):
    plan = two_engines(cuda("provider_options: {device_id: 0}"), cuda(second))
    with pytest.raises(InputError, match=r"(?s)one and two differ in `device_id`.*--split"):
        write_onnx(plan, tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())
    write_split(plan, tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["format"] == 1
    assert {name: engine["provider_options"] for name, engine in manifest["engines"].items()} == {
        "one": {"use_tf32": "0", "device_id": "0"},
        "two": {"use_tf32": "0", "device_id": "1"},
    }


def test_pieces_get_no_shape_profile_that_would_miss_their_inputs(tmp_path):
    ranges = ", ".join(f'trt_profile_{bound}_shapes: "x:4"' for bound in ("min", "opt", "max"))
    options = f"provider_options: {{device_id: 0, {ranges}}}"
    write_split(two_engines(f'provider: "TensorrtExecutionProvider", {options}', ""), tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["engines"]["one"]["provider_options"] == {"device_id": "0"}


def test_engines_that_say_the_same_share_their_provider(tmp_path):
    plan = two_engines(
        cuda("provider_options: {device_id: 0}"), 'provider: "CUDAExecutionProvider"'
    )
    assert "{'use_tf32': '0', 'device_id': '0'}" in recipe(plan, tmp_path)


def test_session_options_reach_the_session(tmp_path):
    plan = two_engines(
        'session_options: {"session.disable_prepacking": true}',
        'session_options: {"session.intra_op.allow_spinning": 0}',
    )
    scope = {}
    exec(recipe(plan, tmp_path), scope)
    entry = scope["session"].get_session_options().get_session_config_entry
    assert entry("session.disable_prepacking") == "1"
    assert entry("session.intra_op.allow_spinning") == "0"


def test_session_options_that_disagree_are_refused(tmp_path):
    plan = two_engines(*(f'session_options: {{"session.disable_prepacking": {n}}}' for n in "01"))
    with pytest.raises(InputError, match=r"differ in `session\.disable_prepacking`"):
        write_onnx(plan, tmp_path / "out.onnx")


def test_a_plug_in_is_registered_and_its_device_chosen(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime_ep_exported.py").write_text(
        "get_ep_name = lambda: 'ExportedExecutionProvider'\nget_library_path = lambda: 'libtoy.so'"
    )
    monkeypatch.syspath_prepend(tmp_path)
    plan = two_engines(
        'provider: "ExportedExecutionProvider", device: 1, provider_options: {quick: true}',
        cuda("device: 2"),
    )
    stock = mock.MagicMock()
    devices = [mock.Mock(ep_name=name) for name in ("CPU", *["ExportedExecutionProvider"] * 2)]
    stock.get_ep_devices.return_value = devices
    text = recipe(plan, tmp_path)
    with mock.patch.dict(sys.modules, onnxruntime=stock):
        exec(text, {})
    del sys.modules["onnxruntime_ep_exported"]
    stock.register_execution_provider_library.assert_called_once_with(
        "ExportedExecutionProvider", "libtoy.so"
    )
    assert stock.SessionOptions().method_calls[-2:] == [
        mock.call.add_provider_for_devices([devices[2]], {"quick": "1"}),
        mock.call.add_provider("CUDAExecutionProvider", {"use_tf32": "0", "device_id": "2"}),
    ]


@pytest.mark.parametrize(
    ("provider", "given", "wanted"),
    [
        ("Tensorrt", {"trt_fp16_enable": True}, "True"),
        ("Tensorrt", {"trt_fp16_enable": 1}, "True"),
        ("Tensorrt", {"trt_dump_subgraphs": "0"}, "False"),
        ("Tensorrt", {"trt_min_subgraph_size": 1}, "1"),
        ("Dml", {"disable_metacommands": True}, "True"),
        ("OpenVINO", {"disable_dynamic_shapes": False}, "False"),
        ("OpenVINO", {"load_config": {"CPU": {"A": "B"}}}, '{"CPU": {"A": "B"}}'),
        ("QNN", {"enable_htp_fp16_precision": False}, "0"),
        ("CoreML", {"RequireStaticInputShapes": True}, "1"),
        ("CUDA", {"use_tf32": True}, "1"),
    ],
)
def test_each_provider_gets_the_spelling_that_it_takes(provider, given, wanted):
    options = {"provider": f"{provider}ExecutionProvider", "provider_options": given}
    assert provider_options(options) == dict.fromkeys(given, wanted)


@pytest.mark.parametrize(
    ("device", "hints"),
    [("GPU.1", {"GPU": "f32"}), ("NPU", {"NPU": "f16"}), ("CPU", {"CPU": "f32"})],
)
def test_an_openvino_engine_keeps_its_device_and_precision(device, hints):
    options = provider_options(
        as_ort_options(EngineSpec("e", "openvino", options={"device": device}))
    )
    config = json.loads(options["load_config"])
    assert options["device_type"] == device
    assert {name: each["INFERENCE_PRECISION_HINT"] for name, each in config.items()} == hints
