"""Published libraries, unchanged under `gepass exec`, give stock's results."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import platformdirs
import pytest

pytestmark = pytest.mark.clients


def command(name, *before):
    folder = platformdirs.user_cache_path("gepass-tests") / f"client_{name}"
    script = Path(__file__).with_name("programs.py")
    gepass = [sys.executable, "-m", "gepass", "exec", *before, "--"] if before else []
    return [*gepass, sys.executable, "-P", script, name, folder]


@pytest.mark.parametrize(
    ("name", "sessions"), [("sentence_transformers", 1), ("whisper", 2), ("fastembed", 1)]
)
def test_the_results_are_stocks(name, sessions, tmp_path):
    def result(*before):
        done = subprocess.run(command(name, *before), capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr[-3000:]
        assert "runs on stock" not in done.stderr
        return np.array(json.loads(done.stdout.splitlines()[-1]))

    expected = result()
    assert expected.size >= 24
    np.testing.assert_allclose(result("--report", tmp_path), expected, atol=1e-4)
    assert len(list(tmp_path.glob("*.json"))) >= sessions
