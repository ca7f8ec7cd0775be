"""What gepass says of the builds of ONNX Runtime that it finds. See also tests/test_install.py."""

import tomllib
from importlib.machinery import ModuleSpec
from pathlib import Path

import pytest

from gepass import GepassError
from gepass.backends.ort import builds


@pytest.fixture
def check(tmp_path, monkeypatch):
    def with_installed(*records, module=True):
        for record in records:
            (tmp_path / f"{record}.dist-info").mkdir()
            top_level = "onnxruntime_ep_webgpu" if "_ep_" in record else "onnxruntime"
            (tmp_path / f"{record}.dist-info/top_level.txt").write_text(top_level + "\n")
        origin = str(tmp_path / "onnxruntime/__init__.py") if module else None
        monkeypatch.setattr(builds, "find_spec", lambda name: ModuleSpec(name, None, origin=origin))
        return builds.check_installation.__wrapped__()

    return with_installed


def test_a_plug_in_is_no_second_build(check):
    assert check("onnxruntime_directml-1.24.4", "onnxruntime_ep_webgpu-0.4.0") == []


def test_two_builds_come_with_the_commands_that_leave_one(check):
    [warning] = check("onnxruntime-1.32.0", "onnxruntime_gpu-1.25.1")
    assert "onnxruntime 1.32.0, onnxruntime-gpu 1.25.1" in warning.message
    assert warning.hint.endswith(
        "pip uninstall -y onnxruntime onnxruntime-gpu; pip install onnxruntime-gpu==1.25.1"
    )


def test_too_old_a_build_is_an_error(check):
    with pytest.raises(GepassError, match=r"(?s)1\.24 or later.*--upgrade onnxruntime-cann"):
        check("onnxruntime_cann-1.23.2")


def test_so_is_one_whose_files_went_with_another(check):
    with pytest.raises(GepassError, match="not installed"):
        check("onnxruntime_gpu-1.32.0", module=False)


def test_the_list_for_an_own_build_is_the_dependencies_without_the_runtime():
    root = Path(__file__).parents[3]
    needed = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = (root / "requirements-own-runtime.txt").read_text().splitlines()[1:]
    [runtime] = set(needed) - set(listed)
    assert [*listed, runtime] == sorted(needed, key=lambda each: each == runtime)
    assert runtime.startswith("onnxruntime>={}.{}".format(*builds.OLDEST))
