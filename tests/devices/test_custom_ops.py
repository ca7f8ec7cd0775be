"""A real library of custom ops: that of onnxruntime-extensions."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.webgpu

MODEL = """<ir_version: 10, opset_import: ["" : 21, "ai.onnx.contrib" : 1]>
    g (float[2, 2] x) => (float[2, 2] y) <float[2, 2] low, float[2, 2] high> {
    low, high = ai.onnx.contrib.NegPos(x)  y = Sub(high, low) }"""


def test_a_custom_op_runs_and_is_verified(tmp_path):
    [library] = Path(find_spec("onnxruntime_extensions").origin).parent.glob("_extensions*.so")
    (tmp_path / "m.onnxtxt").write_text(MODEL)
    (tmp_path / "r.ge").write_text(
        f"""engine mine {{ backend = "ort", options = {{custom_op_libraries: ["{library}"]}} }}
        rule r {{ match n: Sub  pin n on native }}"""
    )
    line = [sys.executable, "-m", "gepass", "run", tmp_path / "r.ge", tmp_path / "m.onnxtxt"]
    refused = subprocess.run(line, capture_output=True, text=True)
    assert (refused.returncode, "--allow-libraries" in refused.stderr) == (2, True)
    done = subprocess.run([*line, "--allow-libraries", "--verify"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "the values match" in done.stdout
