"""The differential test of `host`, `native` and `openvino` against stock ONNX Runtime.

It starts from ONNX's node cases and our awkward nodes, and varies their operator set, types,
attributes, optional operands, ranks and values. `python -m tests.support.survey openvino` writes
what agreed into that engine's table. The others have none, so any wrong value is a fault to mend.
"""
