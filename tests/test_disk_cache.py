import os
import subprocess
import sys

import pytest

from gepass.support import disk_cache
from gepass.support.disk_cache import DiskCache, digest

A, B, C = map(digest, "abc")
CACHE = DiskCache("things")
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GEPASS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "things"


def test_an_entry_under_another_key_is_not_taken(folder):
    CACHE.write(A, b"code")
    assert CACHE.read(A) == b"code"
    (folder / f"{A}.gepass").rename(folder / f"{B}.gepass")
    assert CACHE.read(B) is None


def test_a_read_only_folder_is_still_read(folder, monkeypatch):
    CACHE.write(A, b"code")
    real_open = disk_cache._open_plain

    # Permissions would not stop a test that runs as root.
    def refuse(*args):
        raise PermissionError(13, "Permission denied")

    def open_to_read(path, flags):
        return refuse() if flags & os.O_WRONLY else real_open(path, flags)

    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(disk_cache, "_open_plain", open_to_read)
    CACHE.write(B, b"more")
    assert [CACHE.read(A), CACHE.read(B)] == [b"code", None]


@pytest.mark.parametrize("limit", [{"max_entries": 2}, {"max_bytes": 300}])
def test_the_entries_used_longest_ago_go_first(folder, limit):
    cache = DiskCache("things", **limit)
    for age, key in enumerate([A, B]):
        cache.write(key, bytes(100))
        os.utime(folder / f"{key}.gepass", (age, age))
    cache.read(A)
    cache.write(C, bytes(100))
    assert {path.stem for path in folder.iterdir()} == {A, C}


def test_only_its_own_files_are_deleted(folder):
    cache = DiskCache("things", max_entries=1, max_bytes=100)
    cache.write(A, b"code")
    backup = (folder / f"{A}.gepass").read_bytes()
    foreign = {"notes.txt": bytes(999), B: bytes(999), f"{B}.gepass": b"mine", "copy.bak": backup}
    for name, data in foreign.items():
        (folder / name).write_bytes(data)
        os.utime(folder / name, (0, 0))
    (folder / "project").mkdir()
    os.utime(folder / f"{A}.gepass", (1, 1))
    cache.write(C, b"code")
    assert {path.name for path in folder.iterdir()} == {*foreign, "project", f"{C}.gepass"}
    assert all((folder / name).read_bytes() == data for name, data in foreign.items())


@posix_only
def test_a_link_or_a_pipe_is_no_entry(folder, tmp_path):
    CACHE.write(A, b"code")
    target = (folder / f"{A}.gepass").rename(tmp_path / "elsewhere")
    before = target.read_bytes()
    (folder / f"{A}.gepass").symlink_to(target)
    os.mkfifo(folder / f"{B}.gepass", 0o600)
    assert [CACHE.read(A), CACHE.read(B)] == [None, None]
    CACHE.write(A, b"other")
    assert (CACHE.read(A), target.read_bytes()) == (b"other", before)


@posix_only
@pytest.mark.parametrize(
    ("part", "mode", "used"),
    [
        ("things", 0o755, True),
        ("things", 0o770, False),
        ("things", 0o707, False),
        ("things", 0o1777, False),
        (f"things/{A}.gepass", 0o660, False),
        (f"things/{A}.gepass", 0o606, False),
        (".", 0o777, False),
        (".", 0o1777, True),
    ],
)
def test_nothing_is_read_that_other_users_could_have_written(folder, part, mode, used):
    CACHE.write(A, b"code")
    (folder.parent / part).chmod(mode)
    assert CACHE.read(A) == (b"code" if used else None)


@posix_only
def test_another_users_folder_is_neither_read_nor_written(folder, monkeypatch):
    CACHE.write(A, b"code")
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    CACHE.write(B, b"code")
    assert (CACHE.read(A), len(list(folder.iterdir()))) == (None, 1)


@posix_only
def test_it_works_under_a_permissive_umask(folder):
    before = os.umask(0)
    try:
        CACHE.write(A, b"code")
    finally:
        os.umask(before)
    assert CACHE.read(A) == b"code"


RACER = """
import sys
from gepass.support.disk_cache import DiskCache, digest
cache, hits = DiskCache("things", max_entries=3), 0
for turn in range(100):
    key = digest(turn % 5)
    cache.write(key, (key + sys.argv[1]).encode() * 999)
    code = cache.read(key)
    assert code in (None, *[(key + writer).encode() * 999 for writer in "ab"])
    hits += code is not None
assert hits
"""


def test_two_processes_write_and_trim_at_once(folder):
    racers = [subprocess.Popen([sys.executable, "-c", RACER, name]) for name in "ab"]
    assert [racer.wait(60) for racer in racers] == [0, 0]
    assert not list(folder.glob("*.tmp"))
