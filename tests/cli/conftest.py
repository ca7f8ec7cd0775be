import sys
from pathlib import Path
from typing import NamedTuple

import onnx
import pytest

from gepass.cli import main
from tests.support.plans import parse_model
from tests.support.policies import DIAMOND, NPU


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def gepass(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds `model.onnx`, `npu.ge` and an empty `none.ge`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GEPASS_DEBUG", "1")
    onnx.save(parse_model(DIAMOND), "model.onnx")
    Path("none.ge").touch()
    Path("npu.ge").write_text(
        NPU
        + 'param banned = "Abs"\n'
        + 'rule ban "The NPU lacks an op" { match n  where n.op == banned  forbid n on npu }\n'
        + 'rule block { match n  where n.engine == npu  scope n as "all" }\n'
    )

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gepass", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Result(stopped.value.code, *capsys.readouterr())

    return run
