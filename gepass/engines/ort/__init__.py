"""The `ort` backend."""

OPTIONS: dict[str, type] = {}
