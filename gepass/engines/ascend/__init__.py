"""The `ascend` backend."""

OPTIONS: dict[str, type] = {}
ENGINES = ()
