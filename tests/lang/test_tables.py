import os
import pickle

import lark
import pytest
from attrs import astuple

from gepass.lang.problems import Problems
from gepass.lang.syntax import parser
from gepass.lang.syntax.cache import SYNTAX_CACHE
from gepass.lang.syntax.modules import read_source
from gepass.lang.syntax.shipped_trees import syntax_tree
from gepass.lang.syntax.tables import lark_parser
from gepass.lang.syntax.tree import File, Syntax
from gepass.support.diagnostics import InputError, Source
from gepass.support.shipped import default_rules

fresh_parser = lark_parser.__wrapped__


@pytest.fixture(scope="module")
def cached(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEPASS_CACHE_DIR", str(folder))
        fresh_parser()
        [path] = folder.glob("syntax/*")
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
    SYNTAX_CACHE.write(cached.stem, payload)
    assert SYNTAX_CACHE.read(cached.stem) == payload
    assert works() and not (tmp_path / "ran").exists()


def test_another_users_cache_is_not_used(cached, builds, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: cached.stat().st_uid + 1, raising=False)
    assert works() and len(builds) == 1


def test_a_cache_that_cannot_be_written_does_not_matter(cached, monkeypatch):
    monkeypatch.setenv("GEPASS_CACHE_DIR", str(cached / "below a file"))
    assert works()


def spelled_out(part):
    if isinstance(part, tuple):
        return [*map(spelled_out, part)]
    if isinstance(part, Syntax | File):
        return [type(part), *map(spelled_out, astuple(part, recurse=False))]
    return part


@pytest.mark.parametrize("path", default_rules(), ids=lambda path: path.stem)
def test_a_shipped_file_is_parsed_once_until_it_changes(path, tmp_path, monkeypatch):
    monkeypatch.setenv("GEPASS_CACHE_DIR", str(tmp_path))
    parsed, parse = [], parser.parse_file
    monkeypatch.setattr(parser, "parse_file", lambda *a: parsed.append(a) or parse(*a))
    source = read_source(path)
    first, second = (syntax_tree(source, Problems()) for _ in range(2))
    assert (spelled_out(first), len(parsed)) == (spelled_out(second), 1)
    longer = syntax_tree(Source(source.path, source.text + "let added = 1"), Problems())
    assert longer.declarations[-1].name.text == "added"


def test_a_mistake_in_a_shipped_file_is_reported_every_time(tmp_path, monkeypatch):
    monkeypatch.setenv("GEPASS_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        syntax_tree(Source(str(default_rules()[0]), "let = 1"), problems := Problems())
        with pytest.raises(InputError):
            problems.raise_any()
