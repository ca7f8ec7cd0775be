"""The `ge.proto` messages, described here so that the protobuf library can parse them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol, cast

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from gepass.ir import Node

Message = Any
"""A message of this schema. Its class is made at run time, so no type checker knows its fields."""


class OpDef(Protocol):
    """A node's `source`. A graph's is its `GraphDef`, and the root's the whole `ModelDef`."""

    name: str
    type: str
    stream_id: int
    attr: Message
    input: Sequence[str]
    output_desc: Sequence[Message]
    subgraph_name: Sequence[str]


def op_def(node: Node) -> OpDef:
    return cast(OpDef, node.source)


_Field = descriptor_pb2.FieldDescriptorProto

_ENUMS = {
    "DataType": (
        "DT_",
        """UNDEFINED FLOAT FLOAT16 INT8 UINT8 INT16 UINT16 INT32 INT64 UINT32 UINT64 BOOL DOUBLE
        STRING DUAL_SUB_INT8 DUAL_SUB_UINT8 COMPLEX64 COMPLEX128 QINT8 QINT16 QINT32 QUINT8 QUINT16
        RESOURCE STRING_REF DUAL VARIANT BF16 INT4 UINT1 INT2 UINT2 COMPLEX32 HIFLOAT8 FLOAT8_E5M2
        FLOAT8_E4M3FN FLOAT8_E8M0 FLOAT6_E3M2 FLOAT6_E2M3 FLOAT4_E2M1 FLOAT4_E1M2 HIFLOAT4""",
    ),
    "ListType": (
        "VT_LIST_",
        "NONE STRING INT FLOAT BOOL BYTES TENSOR_DESC TENSOR GRAPH NAMED_ATTRS DATA_TYPE",
    ),
}

# Each field is `name number type`; `*` marks a repeated one, and `attrs` is map<string, AttrDef>.
_MESSAGES = {
    "ModelDef": """name 1 string, version 2 uint32, custom_version 3 string, graph 7 *GraphDef,
        attr 11 attrs""",
    "GraphDef": "name 1 string, input 4 *string, output 5 *string, op 6 *OpDef, attr 11 attrs",
    "OpDef": """name 1 string, type 2 string, input 5 *string, attr 10 attrs, has_out_attr 20 bool,
        id 21 int64, stream_id 22 int64, input_name 23 *string, src_name 24 *string,
        src_index 25 *int64, dst_name 26 *string, dst_index 27 *int64, input_i 28 *int64,
        output_i 29 *int64, workspace 30 *int64, workspace_bytes 31 *int64, is_input_const 32 *bool,
        input_desc 33 *TensorDescriptor, output_desc 34 *TensorDescriptor,
        subgraph_name 35 *string""",
    "TensorDescriptor": """name 1 string, dtype 2 DataType, shape 3 ShapeDef, layout 4 string,
        attr 5 attrs, has_out_attr 9 bool, size 10 int64, weight_size 11 int64, reuse_input 12 bool,
        output_tensor 13 bool, device_type 14 string, input_tensor 15 bool, real_dim_cnt 16 int64,
        reuse_input_index 17 int64, data_offset 18 int64, cmps_size 19 int64, cmps_tab 20 string,
        cmps_tab_offset 21 int64""",
    "ShapeDef": "dim 1 *int64",
    "TensorDef": "desc 1 TensorDescriptor, data 2 bytes",
    "NamedAttrs": "name 1 string, attr 2 attrs",
    "AttrDef": """list 1 ListValue, s 2 bytes, i 3 int64, f 4 float, b 5 bool, bt 7 bytes,
        func 10 NamedAttrs, td 11 TensorDescriptor, t 12 TensorDef, g 13 GraphDef,
        list_list_int 14 IntRows, dt 15 int64, list_list_float 16 FloatRows, expression 17 bytes""",
    "ListValue": """s 2 *bytes, i 3 *int64, f 4 *float, b 5 *bool, bt 7 *bytes,
        td 8 *TensorDescriptor, t 9 *TensorDef, g 10 *GraphDef, na 11 *NamedAttrs, dt 12 *int64,
        val_type 20 ListType""",
    "IntRows": "list_list_i 1 *IntRow",
    "IntRow": "list_i 1 *int64",
    "FloatRows": "list_list_f 1 *FloatRow",
    "FloatRow": "list_f 1 *float",
}


def _describe_field(message: descriptor_pb2.DescriptorProto, description: str) -> None:
    name, number, kind = description.split()
    if kind == "attrs":
        entry = message.nested_type.add(name="AttrEntry")
        entry.options.map_entry = True
        _describe_field(entry, "key 1 string")
        _describe_field(entry, "value 2 AttrDef")
        kind = f"*{message.name}.AttrEntry"
    label = _Field.LABEL_REPEATED if kind.startswith("*") else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=int(number), label=label)
    kind = kind.removeprefix("*")
    if kind.islower():
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if kind in _ENUMS else _Field.TYPE_MESSAGE
        field.type_name = f".ge.proto.{kind}"


def describe_file() -> descriptor_pb2.FileDescriptorProto:
    file = descriptor_pb2.FileDescriptorProto(name="ge.proto", package="ge.proto", syntax="proto3")
    for name, (prefix, values) in _ENUMS.items():
        enum = file.enum_type.add(name=name)
        for number, value in enumerate(values.split()):
            enum.value.add(name=prefix + value, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for description in fields.split(","):
            _describe_field(message, description)
        if name == "AttrDef":
            message.oneof_decl.add(name="value")
            for field in message.field:
                field.oneof_index = 0
    return file


# A pool of its own, since a user's process may have loaded CANN's `ge.proto` too.
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(describe_file())

ModelDef: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("ge.proto.ModelDef"))
DATA_TYPES = _ENUMS["DataType"][1].split()
"""GE's names, without `DT_`, by number."""
