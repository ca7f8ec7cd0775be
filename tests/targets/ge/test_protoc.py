"""protoc and protobuf's Python parser must agree."""

import pytest

from gepass.support.diagnostics import InputError
from gepass.targets.ge import encoding, protoc
from tests.support.ge_graphs import Dump


@pytest.fixture
def dump():
    return Dump().data("输入").op('a\n"', "输入", alpha=0.1, text="值", rows=[[1], [-2]], empty=[])


@pytest.fixture(autouse=True)
def every_text_is_large(monkeypatch):
    monkeypatch.setattr(encoding, "LARGE_TEXT_BYTES", 0)


def test_both_ways(dump, tmp_path):
    text = dump.save(tmp_path / "dump.txt").read_text()
    assert text.encode() == protoc.to_text(dump.model.SerializeToString(deterministic=True))
    assert encoding.text_format.Parse(text, type(dump.model)()) == dump.model
    by_python = encoding.text_format.MessageToString(dump.model, as_utf8=True)
    assert protoc.parse(by_python) == (dump.model, [])


def test_unknown_fields_are_skipped_with_one_warning(dump, tmp_path):
    text = encoding.text_format.MessageToString(dump.model)
    text = text.replace("  op {\n", "  op {\n attr_groups { a { b: 1 } }\n") + "later: 2\n"
    (tmp_path / "dump.txt").write_text(text)
    assert [field.name for field in protoc.parse(text)[1]] == ["attr_groups", "later"]
    model, (warning,) = encoding.load_model(tmp_path / "dump.txt")
    assert model == dump.model
    assert warning.message.startswith("`attr_groups` is no field of OpDef")
    assert warning.spans[0].line == 4


@pytest.mark.parametrize(
    ("text", "cause"), [("graph { op {", "is cut off"), ("ir_version: 3", "`ge_onnx` form")]
)
def test_errors_are_the_same(text, cause, tmp_path):
    (tmp_path / "dump.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        encoding.load_model(tmp_path / "dump.txt")
