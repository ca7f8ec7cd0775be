"""What only a real process shows."""

import os
import pty
import subprocess
import sys

import pytest

COMMAND = [sys.executable, "-m", "gepass"]


def test_version():
    assert subprocess.check_output([*COMMAND, "--version"], text=True).startswith("gepass 0.")


@pytest.mark.parametrize("arguments", [["--help"], ["check"]])
def test_help_and_check_import_nothing_heavy(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "click" in imported) == (0, True)
    assert not imported & {"numpy", "onnx", "onnxruntime", "llvmlite", "networkx", "rich"}


def test_it_goes_on_quietly_when_its_reader_has_gone(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "run", "-o", tmp_path / "out.onnx"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr, (tmp_path / "out.onnx").exists()) == (0, b"", True)


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color(no_color, coloured):
    screen, terminal = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color}
    subprocess.run([*COMMAND, "check", "missing.ge"], stderr=terminal, env=environment)
    assert (b"\x1b[" in os.read(screen, 4096)) == coloured
    os.close(screen)
    os.close(terminal)


def test_shell_completion():
    asking = {
        "_GEPASS_COMPLETE": "bash_complete",
        "COMP_WORDS": "gepass run --ver",
        "COMP_CWORD": "2",
    }
    assert (
        subprocess.check_output(COMMAND, env=os.environ | asking, text=True) == "plain,--verify\n"
    )
