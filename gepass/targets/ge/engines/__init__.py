"""The `ascend` backend: GE's engines, which gepass plans for and never executes."""

from gepass.ir import EngineSpec

OPTIONS: dict[str, type] = {"ops_info": str, "cube_cores": int, "vector_cores": int}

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
