"""The `host` backend: one node at a time, with shape arithmetic in NumPy."""

OPTIONS = {"ops_info": str | list}
"""`ops_info` names op tables, which only GE graphs use."""
