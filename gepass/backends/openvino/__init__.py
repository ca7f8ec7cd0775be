"""The `openvino` backend, an optional extra."""

OPTIONS: dict[str, type] = {"device": str, "precision": str, "config": dict}
