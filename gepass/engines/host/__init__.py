"""The `host` backend."""

OPTIONS: dict[str, type] = {}
