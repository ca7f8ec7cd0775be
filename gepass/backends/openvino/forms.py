"""A node's form, as words that a table can list."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx.defs import OpSchema

from gepass.ir import Node, Tensor
from gepass.targets.onnx.source import node_source

_FREE_TEXT = ("equation", "pattern", "delimiter", "default_string")
_ENUMERATIONS = ("mode", "precision", "stash_type", "p", "aggregate_function", "post_transform")
_TYPES = ("to", "dtype", "output_dtype", "output_datatype")
_HIGH_RANK = 5

Port = tuple[str, Tensor | None]


def features(node: Node) -> set[str]:
    """Its operator set, types and attributes. A test must have covered each one."""
    proto, operation = node_source(node)
    words = {f"opset={operation.schema.since_version if operation.schema else node.version}"}
    for name, tensor in (*operand_ports(node), *_result_ports(node)):
        if tensor:
            words.add(":".join((name, *tensor.containers, str(tensor.dtype))))
    for name in {*node.attrs, *(attribute.name for attribute in proto.attribute)}:
        words.update(_attribute(node, name))
    return words


def circumstances(node: Node) -> set[str]:
    """What else a fault may depend on. For an unknown rank, every rank is listed."""
    schema = node_source(node).operation.schema
    words = {f"-{name}" for name in (schema.attributes if schema else ()) if name not in node.attrs}
    words.update(f"-{name}" for name, tensor in _result_ports(node) if tensor is None)
    for name, tensor in operand_ports(node):
        if tensor is None:
            words.add(f"-{name}")
            continue
        ranks = range(_HIGH_RANK + 1) if tensor.rank is None else [min(tensor.rank, _HIGH_RANK)]
        words.update(f"{name}.rank={rank}" for rank in ranks)
        words.add(f"{name}.constant" if tensor.is_const else f"{name}.fed")
        if not tensor.static:
            words.add("dynamic")
    return words


def operand_ports(node: Node) -> list[Port]:
    schema = node_source(node).operation.schema
    return _ports(node.operands, schema.inputs if schema else (), "input")


def _result_ports(node: Node) -> list[Port]:
    schema = node_source(node).operation.schema
    return _ports(node.outputs, schema.outputs if schema else (), "output")


def _ports(
    tensors: Sequence[Tensor | None], formals: Sequence[OpSchema.FormalParameter], kind: str
) -> list[Port]:
    """Each tensor under the schema's name for it, and None for those that the node leaves out."""
    names = [formal.name for formal in formals] or [f"{kind}{at}" for at in range(len(tensors))]
    return [
        (names[min(at, len(names) - 1)], tensors[at] if at < len(tensors) else None)
        for at in range(max(len(names), len(tensors)))
    ]


def _attribute(node: Node, name: str) -> Iterator[str]:
    """Choices are spelt out. Numbers fall into classes that code is likely to treat alike."""
    value = node.attrs.get(name)
    if name in _FREE_TEXT or name in _TYPES or value is None:
        yield name
    elif isinstance(value, str):
        yield f"{name}={value}"
    elif isinstance(value, float):
        first = node.operands[0] if node.operands else None
        if value % 1 and first and "int" in str(first.dtype):
            # A library may round it to the operand's type first.
            yield f"{name}=fraction/{first.dtype}"
        yield f"{name}={value:g}" if value in (0, 1) else f"{name}<0" if value < 0 else f"{name}>0"
    elif isinstance(value, int) and (name in _ENUMERATIONS or name.endswith("_mode")):
        yield f"{name}={value}"
    elif isinstance(value, int):
        yield _integer_class(name, [value])
    elif name == "activations" or name.endswith("_modes"):
        yield from (f"{name}={item}" for item in value)
    elif name in ("axes", "pads", "strides", "dilations", "output_padding") and value:
        yield _integer_class(name, value)
    else:
        yield name if value else f"{name}=[]"


def _integer_class(name: str, values: Sequence[int]) -> str:
    if min(values) < 0:
        return f"{name}<0"
    return f"{name}>1" if max(values) > 1 else f"{name}={max(values)}"
