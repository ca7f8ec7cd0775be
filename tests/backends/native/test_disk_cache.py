import os

import numpy as np
import pytest

from gepass.backends.native.runtime import binaries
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


def test_a_file_in_place_of_the_folder(folder, compiles):
    folder.parent.write_text("")
    assert [compiles(), compiles()] == [1, 1]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_no_code_is_loaded_from_a_folder_that_others_can_write_to(folder, compiles):
    compiles()
    folder.chmod(0o777)
    assert [compiles(), compiles()] == [1, 1]
    folder.chmod(0o755)
    assert compiles() == 0
