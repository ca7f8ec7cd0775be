"""GE's names for kinds of node, for engines, and for the attributes that gepass acts on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gepass.support.diagnostics import counted

SUFFIXES = (".air", ".txt", ".pbtxt")

CONSTANTS = frozenset({"Const", "Constant", "ConstPlaceHolder"})
STORAGE = CONSTANTS | {"Data", "Variable"}
"""Nodes that only stand for memory: they take no turn on a stream."""
BOUNDARIES = frozenset({"NetOutput", "PlaceHolder", "End"})
SENDS = frozenset({"Send", "SendNotify", "SendMem"})
RECVS = frozenset({"Recv", "RecvNotify", "RecvMem"})
NOT_COMPUTE = STORAGE | BOUNDARIES | SENDS | RECVS
SHAPE_OPS = frozenset({"Shape", "ShapeN", "Rank", "Size", "GatherShapes"})
VIEW_OPS = frozenset({"Reshape", "Squeeze", "Unsqueeze", "ExpandDims"})
SUPER_KERNEL = "SuperKernel"

NO_STREAM = -1

SCOPE = "_super_kernel_scope"
SCOPE_OPTIONS = "_super_kernel_options"
STRICT_OPTION = "strict-scope-check"
STREAM_LABEL = "_user_stream_label"
CORE_LIMITS = {"cube": "_op_aicore_num", "vector": "_op_vectorcore_num"}
"""Each holds a number as text."""

ELIGIBLE = "supportSuperKernel"
COLLECTIVE = "_hccl"
ORIGINAL_NAMES = "_datadump_original_op_names"
RECORDED_LIBRARY = "_ge_attr_op_kernel_lib_name"
_COMPILER_OWNED = frozenset(
    {ELIGIBLE, COLLECTIVE, ORIGINAL_NAMES, RECORDED_LIBRARY, "sk_parent_node_name"}
    | {"local_memory_size", "_op_ensure_reuse_binary", "_tiling_sink_op"}
    | {"tvm_blockdim", "hcom_block_dim", "_cube_vector_core_type", "_task_ratio_cube_vector"}
)

PINNED_ENGINE = "_specified_engine_name"
PINNED_LIBRARY = "_specified_kernel_lib_name"
PIN_OVERRIDES = ("_lxfusion_engine_name", "_lxfusion_op_kernel_lib_name")
"""A record of an earlier placement, which GE prefers to a pin."""

GE_ENGINES = {
    "custom": ("DNN_VM_CUSTOM", "DNN_VM_CUSTOM_OP_STORE"),
    "aicore": ("AIcoreEngine", "AIcoreEngine"),
    "vector": ("VectorEngine", "VectorEngine"),
    "hccl": ("DNN_HCCL", "ops_kernel_info_hccl"),
    "rts": ("DNN_VM_RTS", "DNN_VM_RTS_OP_STORE"),
    "dsa": ("DSAEngine", "DSAEngine"),
    "aicpu": ("DNN_VM_AICPU_ASCEND", "aicpu_ascend_kernel"),
    "aicpu_tf": ("DNN_VM_AICPU", "aicpu_tf_kernel"),
    "dvpp": ("DNN_VM_DVPP", "dvpp_ops_kernel"),
    "local": ("DNN_VM_GE_LOCAL", "DNN_VM_GE_LOCAL_OP_STORE"),
    "host": ("DNN_VM_HOST_CPU", "DNN_VM_HOST_CPU_OP_STORE"),
}
"""GE's engine and kernel library, by gepass's name."""

_BY_GE_NAME = {ge_name: name for name, ge_names in GE_ENGINES.items() for ge_name in ge_names}


def is_compiler_owned(name: str) -> bool:
    """Whether only compiling may set the attribute. A forged one could defeat GE's own checks."""
    return name in _COMPILER_OWNED or name.startswith("_lxfusion_")


def some(names: Sequence[str], noun: str, most: int = 5) -> str:
    """`3 nodes ("a", "b", "c")`."""
    shown = ", ".join(f'"{name}"' for name in names[:most])
    return f"{counted(len(names), noun)} ({shown}{', ...' if len(names) > most else ''})"


def text_of(attrs: Mapping[str, Any], name: str) -> str:
    """A string attribute, or `""` if it is missing or no string."""
    value = attrs.get(name)
    return value if isinstance(value, str) else ""


def number_of(attrs: Mapping[str, Any], name: str) -> int:
    """An integer or boolean attribute, or 0 if it is missing or neither."""
    value = attrs.get(name)
    return value if isinstance(value, int) else 0


def recorded_engine(op: str, attrs: Mapping[str, Any]) -> str:
    for name in (*PIN_OVERRIDES, RECORDED_LIBRARY):
        if engine := _BY_GE_NAME.get(text_of(attrs, name)):
            return engine
    if op.startswith("Hcom"):
        return "hccl"
    return "local" if op in SHAPE_OPS else "aicore"


def pinned_engine(attrs: Mapping[str, Any]) -> str | None:
    if not text_of(attrs, PINNED_LIBRARY):
        return None
    return _BY_GE_NAME.get(text_of(attrs, PINNED_ENGINE))


def parse_options(text: str) -> dict[str, str]:
    """`key=value:key=value` as a map."""
    pairs = (option.partition("=") for option in text.split(":") if option)
    return {key: value for key, _, value in pairs}


def format_options(options: Mapping[str, Any]) -> str:
    """The reverse of `parse_options`. GE spells a switch as 1 or 0."""
    return ":".join(
        f"{key}={int(value) if isinstance(value, bool) else value}" if value != "" else key
        for key, value in options.items()
    )
