import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gepass.engines.native.runtime import binaries, disk_cache
from tests.support.native_kernels import NativeKernel, compile_for, one_node


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GEPASS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "native"


@pytest.fixture
def compiles(monkeypatch):
    """Runs a kernel as a new process would, and says whether LLVM compiled."""
    calls = []
    real = binaries.object_code
    monkeypatch.setattr(binaries, "object_code", lambda *args: calls.append(1) or real(*args))

    def run(op="Neg"):
        binaries._library.cache_clear()
        calls.clear()
        model, feeds = one_node(op, np.float32([-1, -2, -3]))
        assert NativeKernel(model).run(feeds)["y0"].tolist() == [1, 2, 3]
        return int(bool(calls))

    return run


def test_the_key_holds_the_code_the_cpu_and_llvm(folder, compiles, monkeypatch):
    assert [compiles(), compiles(), compiles("Abs")] == [1, 0, 1]
    monkeypatch.setattr(binaries.llvm, "llvm_version_info", (99, 0, 0))
    assert compiles() == 1
    monkeypatch.setattr(binaries, "_generator", lambda: "another release")
    assert compiles() == 1
    compile_for("x86-64", monkeypatch)
    assert compiles() == 1


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data[:-1] + b"\xff"],
    ids=["cut off", "empty", "corrupt"],
)
def test_a_damaged_entry_is_replaced(folder, compiles, damage):
    compiles()
    for entry in folder.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [1, 0]


def test_an_entry_under_another_key_is_not_taken(folder):
    disk_cache.write("a", b"code")
    (folder / "a").rename(folder / "b")
    assert disk_cache.read("b") is None


def test_a_file_in_place_of_the_folder(folder, compiles):
    folder.parent.write_text("")
    assert [compiles(), compiles()] == [1, 1]


def test_a_read_only_folder_is_still_read(folder, compiles, monkeypatch):
    compiles()
    real_open = Path.open

    # Permissions would not stop a test that runs as root.
    def refuse(*args):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(
        Path, "open", lambda path, mode="r": real_open(path, mode) if "r" in mode else refuse()
    )
    assert [compiles(), compiles("Abs"), compiles("Abs")] == [0, 1, 1]


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 2), ("MAX_BYTES", 300)])
def test_the_entries_used_longest_ago_go_first(folder, monkeypatch, limit, value):
    monkeypatch.setattr(disk_cache, limit, value)
    for age, name in enumerate("ab"):
        disk_cache.write(name, bytes(100))
        os.utime(folder / name, (age, age))
    disk_cache.read("a")
    disk_cache.write("c", bytes(100))
    assert sorted(path.name for path in folder.iterdir()) == ["a", "c"]


RACER = """
import sys
from gepass.engines.native.runtime import disk_cache
disk_cache.MAX_ENTRIES = 3
hits = 0
for turn in range(100):
    name = str(turn % 5)
    disk_cache.write(name, (name + sys.argv[1]).encode() * 9999)
    code = disk_cache.read(name)
    assert code in (None, *[(name + writer).encode() * 9999 for writer in "ab"])
    hits += code is not None
assert hits
"""


def test_two_processes_write_and_trim_at_once(folder):
    racers = [subprocess.Popen([sys.executable, "-c", RACER, name]) for name in "ab"]
    assert [racer.wait(60) for racer in racers] == [0, 0]
    assert not list(folder.glob("*.tmp"))
