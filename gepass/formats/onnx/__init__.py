"""ONNX models, read and written."""

from gepass.formats.onnx.attributes import apply_attributes
from gepass.formats.onnx.example import example_model
from gepass.formats.onnx.labels import write_onnx
from gepass.formats.onnx.reader import read_onnx, read_onnx_text
from gepass.formats.onnx.source import input_files
from gepass.formats.onnx.split import write_split

__all__ = [
    "apply_attributes",
    "example_model",
    "input_files",
    "read_onnx",
    "read_onnx_text",
    "write_onnx",
    "write_split",
]
