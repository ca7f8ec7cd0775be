"""The `ascend` backend: GE's engines, which gepass plans for and never executes."""

from gepass.engines.registry import Backend
from gepass.ir import EngineSpec

_ASCEND = Backend(
    "gepass.targets.ge.engines.engine:AscendEngine",
    {"ops_info": str | list, "cube_cores": int, "vector_cores": int},
)
# GE's host CPU engine is described by op tables, like its others.
BACKENDS = {"ascend": _ASCEND, "host": _ASCEND}

DEVICE_MEMORY = "device"

ENGINES = (
    EngineSpec("custom", "ascend", 0, DEVICE_MEMORY, automatic=False),
    EngineSpec("aicore", "ascend", 1, DEVICE_MEMORY),
    EngineSpec("vector", "ascend", 2, DEVICE_MEMORY, automatic=False),
    EngineSpec("hccl", "ascend", 2, DEVICE_MEMORY),
    EngineSpec("rts", "ascend", 2, DEVICE_MEMORY),
    EngineSpec("dsa", "ascend", 2, DEVICE_MEMORY),
    EngineSpec("aicpu", "ascend", 3, DEVICE_MEMORY),
    EngineSpec("aicpu_tf", "ascend", 4, DEVICE_MEMORY),
    EngineSpec("dvpp", "ascend", 5, DEVICE_MEMORY),
    EngineSpec("local", "ascend", 9, DEVICE_MEMORY),
)
