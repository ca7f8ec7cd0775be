"""Plans from rule text and small models."""

import tempfile
from pathlib import Path

import onnx

import gepass

HEADER = '<ir_version: 10, opset_import: ["" : 21]>\n'


def parse_model(text):
    """ONNX text, to which the usual header is added if it has none."""
    return onnx.parser.parse_model(text if text.lstrip().startswith("<") else HEADER + text)


def compile_text(model, rule_text="", **kwargs):
    if isinstance(model, str):
        model = parse_model(model)
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder, "rules.ge")
        rules.write_text(rule_text, encoding="utf-8")
        return gepass.compile(model, [rules], **kwargs)
