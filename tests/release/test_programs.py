"""Programs written against the release, and the Python examples of its manual, still run."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.rules import load_program

HERE = Path(__file__).parent
FENCE = re.compile(r"^```(\w+)(?: title=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture
def python(tmp_path):
    """Runs Python in `tmp_path`, with the plug-ins registered as an installer would."""
    record = tmp_path / "site" / "plug_ins-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: plug-ins\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(
        "[gepass.engines]\nhooked = hooked_engine:HookedEngine\ntiny = tiny_engine:TinyEngine\n"
        "card = card_engine:CardEngine\n"
    )
    folders = [record.parent, HERE / "programs", tmp_path / "tiny-engine", HERE.parents[1]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}

    def run(*arguments):
        result = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        assert result.returncode == 0, result.stdout + result.stderr

    return run


@pytest.mark.parametrize("program", sorted(HERE.glob("programs/use_*.py")), ids=lambda p: p.stem)
def test_a_program_runs(program, python):
    python(program)


@pytest.mark.parametrize(
    "page", sorted(HERE.glob("manual/*/*.md")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_the_examples_of_a_page_run(page, python, tmp_path):
    for language, title, text in FENCE.findall(page.read_text("utf-8")):
        if title:
            (tmp_path / title).parent.mkdir(exist_ok=True)
            (tmp_path / title).write_text(text, "utf-8")
            if page.stem == "rule-files" and language == "ge":
                load_program([tmp_path / title])
        elif language == "python":
            python("-c", text)
        else:
            for command in text.splitlines():
                python("-m", *shlex.split(command.removeprefix("$ ")))
