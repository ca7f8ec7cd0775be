"""The differential test of `host` and `openvino` against stock ONNX Runtime.

It starts from ONNX's node cases and our awkward nodes, and varies their operator set, types,
attributes, optional operands, ranks and values. `python -m tests.support.survey host` writes what
agreed into the engine's table.
"""
