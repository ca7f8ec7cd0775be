"""ONNX models, read and written."""

from gepass.targets.onnx.attributes import apply_attributes
from gepass.targets.onnx.example import example_model
from gepass.targets.onnx.labels import write_onnx
from gepass.targets.onnx.reader import read_onnx, read_onnx_text
from gepass.targets.onnx.source import input_files
from gepass.targets.onnx.split import write_split

__all__ = [
    "apply_attributes",
    "example_model",
    "input_files",
    "read_onnx",
    "read_onnx_text",
    "write_onnx",
    "write_split",
]
