import hashlib
import os
import pickle

import lark
import pytest

from gepass.lang.syntax.tables import lark_parser

fresh_parser = lark_parser.__wrapped__


@pytest.fixture(scope="module")
def cached(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEPASS_CACHE_DIR", str(folder))
        fresh_parser()
        [path] = folder.iterdir()
        yield path


@pytest.fixture
def builds(monkeypatch):
    calls, build = [], lark.Lark.__init__
    monkeypatch.setattr(lark.Lark, "__init__", lambda *a, **k: calls.append(build(*a, **k)))
    return calls


def works():
    return fresh_parser().parse("a + 1", start="query").data == "query"


def test_a_cut_off_cache_is_built_again_once(cached, builds):
    cached.write_bytes(cached.read_bytes()[:-100])
    assert works() and works() and len(builds) == 1


def test_a_cache_cannot_run_code(cached, tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    payload = pickle.dumps(Planted())
    cached.write_bytes(hashlib.sha256(payload).digest() + payload)
    assert works() and not (tmp_path / "ran").exists()


def test_another_users_cache_is_not_used(cached, builds, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: cached.stat().st_uid + 1, raising=False)
    assert works() and len(builds) == 1


def test_a_cache_that_cannot_be_written_does_not_matter(cached, monkeypatch):
    monkeypatch.setenv("GEPASS_CACHE_DIR", str(cached / "below a file"))
    assert works()
