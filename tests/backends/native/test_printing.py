"""`--show`. Each graph in `golden/` has its trace and schedule beside it, for x86-64-v3.

After a change that is meant, write them again with `GEPASS_UPDATE_GOLDEN=1`, and read the diff.
"""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from gepass.backends.native.cpu import named_cpu
from gepass.backends.native.printing import listing
from gepass.cli import gepass
from tests.support.native_kernels import NativeKernel, compile_for

GOLDEN = Path(__file__).with_name("golden")
ALL_NATIVE = 'rule all { match n  place n on native  scope n as "all" }'


@pytest.mark.parametrize("form", ["trace", "schedule"])
@pytest.mark.parametrize("graph", sorted(path.stem for path in GOLDEN.glob("*.onnxtxt")))
def test_the_printed_form_is_the_golden_one(graph, form, monkeypatch):
    assert compile_for("haswell", monkeypatch).blocking == named_cpu("x86-64-v3").blocking
    model = onnx.parser.parse_model((GOLDEN / f"{graph}.onnxtxt").read_text())
    kernel = NativeKernel(model, threads=2)
    feeds = {
        tensor.name: np.zeros([x if isinstance(x, int) else 40 for x in tensor.shape], tensor.dtype)
        for tensor in kernel.kernel.feeds
    }
    text = "\n".join([*listing(kernel.program(feeds), kernel.kernel, form), ""])
    file = GOLDEN / f"{graph}.{form}"
    if os.environ.get("GEPASS_UPDATE_GOLDEN"):
        file.write_text(text)
    assert text == file.read_text()


@pytest.mark.parametrize(
    ("form", "expected"),
    [("trace", "size N = 7"), ("schedule", "1 x 7 x 16"), ("llvm", "define void"), ("asm", "ret")],
)
def test_the_command_prints_each_form_at_the_typical_sizes(form, expected, tmp_path):
    (tmp_path / "all.ge").write_text(ALL_NATIVE)
    files = [str(tmp_path / "all.ge"), str(GOLDEN / "dense.onnxtxt")]
    result = CliRunner().invoke(gepass, ["run", *files, "--dim", "N=7", "--show", form])
    assert result.exit_code == 0
    assert expected in result.output.partition("kernel native_0 on native")[2]
