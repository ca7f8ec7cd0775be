"""The differential test of `host`, `native` and `openvino` against stock ONNX Runtime.

It starts from ONNX's node cases and our awkward nodes, and varies their operator set, types,
attributes, optional operands, ranks and values. `python -m tests.support.survey host` writes what
agreed into the engine's table. `native` has no table, so for it any wrong value is a fault to mend.
"""
