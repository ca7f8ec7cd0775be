"""The `host` backend: NumPy."""

OPTIONS: dict[str, type] = {"ops_info": str}
"""`ops_info` is an op table, which only GE graphs use."""
