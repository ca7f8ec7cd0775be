"""The `native` backend."""

OPTIONS: dict[str, type] = {}
