"""The `host` backend: NumPy."""

OPTIONS = {"ops_info": str | list}
"""`ops_info` names op tables, which only GE graphs use."""
