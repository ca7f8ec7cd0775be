"""The `openvino` backend."""

OPTIONS: dict[str, type] = {}
