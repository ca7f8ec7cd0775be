"""gepass, installed as a stranger would install it: into a new environment outside the checkout."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from attrs import evolve

from tests.support.editor import SERVER, Editor, initialize

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[1]


def call(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(folder):
    call(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


async def hover_from(gepass, folder):
    client = await evolve(SERVER, server_command=[str(gepass), "lsp"]).start()
    await initialize(client, folder)
    text = await Editor(client, folder).type("def f(n: Node) = n.in‸dex").hover()
    await client.shutdown_session()
    await client.stop()
    return text


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_runs_from_a_clean_environment(source, tmp_path):
    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    python, gepass = tmp_path / "env/bin/python", tmp_path / "env/bin/gepass"
    call(python, "-m", "pip", "install", "-q", source(tmp_path), cwd=tmp_path)

    assert "the values match stock ONNX Runtime" in call(gepass, "run", cwd=tmp_path)
    (site,) = tmp_path.glob("env/lib/python*/site-packages")
    assert (site / "gepass/py.typed").exists()
    assert not any((site / name).exists() for name in ("rules", "grammar", "tests", "docs"))

    cookbook = sorted(site.glob("gepass/data/rules/examples/*.ge"))
    assert [path.name for path in cookbook] == sorted(
        path.name for path in ROOT.glob("rules/examples/*.ge")
    )
    assert " 0 failed" in call(gepass, "test", *cookbook, cwd=tmp_path)
    assert " 0 failed" in call(gepass, "test", cwd=tmp_path)
    call(gepass, "run", "--html", "plan.html", cwd=tmp_path)

    assert "position in the file" in asyncio.run(hover_from(gepass, tmp_path))

    (tmp_path / "intel.ge").write_text('engine intel { backend = "openvino" }')
    result = subprocess.run([gepass, "run", "intel.ge"], cwd=tmp_path, capture_output=True)
    assert (result.returncode, b"[openvino]" in result.stderr) == (2, True)
    shutil.rmtree(tmp_path / "env")


def test_the_manuals_route_leaves_another_build_alone_and_two_builds_are_mended(tmp_path):
    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    path = f"{tmp_path / 'env/bin'}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": ""}

    def shell(command, cwd=tmp_path):
        result = subprocess.run(
            ["bash", "-ec", f"exec 2>&1\n{command}"], cwd=cwd, env=environment, capture_output=True
        )
        assert result.returncode == 0, result.stdout.decode()
        return result.stdout.decode()

    providers = "python -c 'import onnxruntime as o; print(o.get_available_providers())'"
    shell("pip install onnxruntime-openvino==1.24.1")
    page = (ROOT / "docs/install.md").read_text("utf-8")
    [route] = re.findall(r"```sh\n(pip install -r .*?)```", page, re.S)
    shell(route, cwd=ROOT)
    assert "OpenVINO" in shell(providers)
    said = shell("gepass run")
    assert "the values match stock ONNX Runtime" in said
    assert "builds of ONNX Runtime" not in said

    shell("pip install onnxruntime")  # What a plain `pip install .` would have done.
    assert "OpenVINO" not in shell(providers)
    [mend] = re.findall(r"pip uninstall .*", shell("gepass engines"))
    shell(mend)
    assert "OpenVINO" in shell(providers)
    assert "builds of ONNX Runtime" not in shell("gepass engines")
    shutil.rmtree(tmp_path / "env")
