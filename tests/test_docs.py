"""Runs each page of the manual from top to bottom, as a reader would.

A fence with `title=NAME` is saved under that name, `ge` is checked, and `python` is run. In
`console`, each `$ command` must print the lines below it, where `...` stands for anything.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from tests.support.models import english, real_model
from tests.support.rules import load_program

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MODEL = re.compile(r"\b(detr|minilm)/model\.onnx")


def pages():
    for page in PAGES:
        text = page.read_text("utf-8")
        marks = [pytest.mark.install] * ("$ python -m pip install" in text)
        marks += [pytest.mark.models] * bool(MODEL.search(text))
        marks += [pytest.mark.webgpu] * (page.name == "gpu.md")
        yield pytest.param(page, id=page.name, marks=marks)


def shell(command, folder):
    """What the page installs goes under its own folder, not into the environment of the tests."""
    prefix = str(folder / ".prefix")
    site = sysconfig.get_path("purelib", vars={"base": prefix})
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        ["bash", "-c", command],
        cwd=folder,
        env=os.environ | {"PATH": path, "PIP_PREFIX": prefix, "PYTHONPATH": site},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=600,
    )


def says(expected, output):
    parts = (re.escape(part.strip()) for part in expected.split("..."))
    return re.fullmatch(".*?".join(parts), output.strip(), re.DOTALL) is not None


@pytest.mark.parametrize("page", list(pages()))
def test_the_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "rules", tmp_path / "rules")
    shutil.copytree(ROOT / "docs" / "examples", tmp_path, dirs_exist_ok=True)
    for name in set(MODEL.findall(page.read_text("utf-8"))):
        (tmp_path / name).symlink_to(real_model(name).parent)
    if (tmp_path / "minilm").exists():
        (tmp_path / "samples").mkdir()
        for number, case in enumerate(english(4, 64)):
            np.savez(tmp_path / f"samples/{number}.npz", **case)
    for language, options, text in FENCE.findall(page.read_text("utf-8")):
        title = options.partition("title=")[2].strip()
        file = tmp_path / (title or f"untitled.{language}")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8")
        if language == "ge" and not options:
            load_program([file])
        elif language == "python" and not options:
            result = shell(f"python {file.name}", tmp_path)
            assert result.returncode == 0, result.stdout
        elif language == "console":
            for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, _, expected = step.partition("\n")
                result = shell(command, tmp_path)
                assert says(expected, result.stdout), f"$ {command}\n{result.stdout}"
                may_fail = re.search(r"^(error|FAILED|would reformat)", expected, re.MULTILINE)
                assert result.returncode == 0 or may_fail, f"$ {command}\n{result.stdout}"


def exists(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", target.read_text("utf-8")))
    return anchor in (re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = FENCE.sub("", page.read_text("utf-8"))
    links = re.findall(r"\]\((?!https?:)([^)]+)", re.sub(r"`[^`]*`", "", prose))
    assert [link for link in links if not exists(page, link)] == []
