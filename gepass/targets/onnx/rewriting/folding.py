"""Specialises a function for the types that it is called with.

Types are inferred node by node, as for a model. What only computes sizes or constants becomes a
constant, and what changes nothing is left out.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    defs,
    helper,
    numpy_helper,
)

from gepass.ir import Graph, Node, Tensor
from gepass.support.diagnostics import InputError
from gepass.targets.onnx.constants import StoredConstant, constant_value
from gepass.targets.onnx.inference.contents import FOLLOWED_OPS
from gepass.targets.onnx.inference.walk import Walk
from gepass.targets.onnx.operations import operation_of
from gepass.targets.onnx.protos import graphs_of, nested_nodes, renamed
from gepass.targets.onnx.rewriting import literals
from gepass.targets.onnx.rewriting.body import Body
from gepass.targets.onnx.rewriting.functions import Unfit
from gepass.targets.onnx.source import GraphSource, ModelSource, NodeSource, plain_domain
from gepass.targets.onnx.types import DTYPE_CODES, UNKNOWN, ValueType, numpy_dtype

_MOST_FOLDED = 1024
"""Elements of a constant that is computed here, and so stored in the model."""
_COMPUTED = FOLLOWED_OPS | {"Abs", "And", "Exp", "Log", "Or", "Pow", "Range", "Reciprocal", "Sqrt"}
_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand")
_FIRST_WITH_SHAPE_INPUT = 5
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def fold(
    function: FunctionProto,
    source: ModelSource,
    operands: Sequence[ValueType],
    given: Mapping[str, object],
    attributes: Mapping[str, object],
    wanted: Sequence[bool],
) -> Body:
    """Raises `Unfit`. An input is `given` a value, or a tuple of operands' numbers and Nones."""
    for node in nested_nodes(function.node):
        if not node.output:
            raise Unfit(f"its {node.op_type} has no output")
        if any(name.startswith(("%", "value#")) for name in node.output):
            raise Unfit("the names of its values cannot start with `%` or `value#`")
    folder = _Folder(function, source, operands, given)
    try:
        for node in function.node:
            folder.add(node, attributes)
    except InputError as error:
        raise Unfit(error.diagnostics[0].message) from None
    pairs = zip(function.output, wanted, strict=False)
    return folder.finish([name if is_wanted else "" for name, is_wanted in pairs])


class _Folder:
    def __init__(
        self,
        function: FunctionProto,
        source: ModelSource,
        operands: Sequence[ValueType],
        given: Mapping[str, object],
    ) -> None:
        self._source = _with_domains_of(function, source)
        self._graph = Graph("body", "onnx", source=GraphSource(GraphProto(), self._source))
        self._walk = Walk()
        self._tensors: dict[str, Tensor] = {}
        self._nodes: list[NodeProto] = []
        self._constants: dict[str, StoredConstant] = {}
        self._literals: dict[str, object] = {}
        self._same_as: dict[str, str] = {}
        self._lists: dict[str, list[str]] = {}
        self._views: dict[str, tuple[str, list[int]]] = {}
        self._real = next((str(v.dtype) for v in operands if "float" in str(v.dtype)), "float32")
        for number, value in enumerate(operands):
            tensor = self._tensors[f"%{number}"] = Tensor(f"%{number}", self._graph)
            self._walk.types[tensor] = value
        for name in function.input:
            argument = given.get(name, (None,))
            if isinstance(argument, tuple):
                self._lists[name] = ["" if at is None else f"%{at}" for at in argument]
                self._same_as[name] = next(iter(self._lists[name]), "")
            else:
                self._same_as[name] = self._literal(argument)

    def add(self, written: NodeProto, attributes: Mapping[str, object]) -> None:
        proto = renamed(written, lambda name: self._same_as.get(name, name))
        pairs = zip(written.input, proto.input, strict=True)
        proto.input[:] = [each for old, new in pairs for each in self._lists.get(old, [new])]
        while proto.input and not proto.input[-1]:
            proto.input.pop()
        for inner in nested_nodes([proto]):
            self._bind_attributes(inner, attributes)
        if branch := self._taken_branch(proto):
            self._inline(branch, proto.output)
            return
        if graphs_of(proto):
            self._nodes.append(proto)  # Its results have no types here, so nothing after it folds.
            return
        standard = not plain_domain(proto.domain) and not self._source.function_of(proto)
        if standard and proto.op_type == "Constant":
            self._define(
                proto.output[0], StoredConstant(constant_value(proto), self._source.weights)
            )
            return
        if standard:
            self._adapt(proto)
            if same := self._unchanged_operand(proto):
                self._same_as[proto.output[0]] = same
                return
        node = self._infer(proto)
        if not (standard and self._simplify(proto, node)):
            self._nodes.append(proto)

    def _taken_branch(self, proto: NodeProto) -> GraphProto | None:
        is_if = proto.op_type == "If" and not plain_domain(proto.domain) and len(proto.input) == 1
        condition = self._array(proto.input[0]) if is_if else None
        if condition is None or condition.size != 1:
            return None
        name = "then_branch" if condition.item() else "else_branch"
        branch = next((each.g for each in proto.attribute if each.name == name), None)
        return branch if branch and len(branch.output) == len(proto.output) else None

    def _inline(self, branch: GraphProto, outputs: Sequence[str]) -> None:
        # Branches may use the same names, which now come to share one graph.
        own = {*(w.name for w in branch.initializer), *(o for n in branch.node for o in n.output)}

        def new_name(name: str) -> str:
            return f"{outputs[0]}.{name}" if name in own else name

        for weight in branch.initializer:
            self._define(new_name(weight.name), StoredConstant(weight, self._source.weights))
        for node in branch.node:
            self.add(renamed(node, new_name), {})
        for output, result in zip(outputs, branch.output, strict=True):
            self._same_as[output] = self._same_as.get(new_name(result.name), new_name(result.name))

    def finish(self, outputs: list[str]) -> Body:
        results = [self._same_as.get(name, name) for name in outputs]
        constants = {name: TensorProto() for name in self._constants}
        for name, proto in constants.items():
            self._constants[name].write(proto, "")
        dtypes = [self._type(name).dtype for name in results]
        halves = frozenset(name for name in self._tensors if self._type(name).dtype == "float16")
        return Body(
            self._nodes, constants, results, dtypes, self._source.opsets, self._views, halves
        ).live()

    def _type(self, name: str) -> ValueType:
        return self._walk.type_of(self._tensors[name]) if name in self._tensors else UNKNOWN

    def _array(self, name: str) -> NDArray[Any] | None:
        if name in self._constants:
            stored = self._constants[name]
            return stored.array() if np.prod(stored.shape) <= _MOST_FOLDED else None
        dtype, shape, _, items = self._type(name)
        if dtype and items is not None and all(isinstance(item, int | float) for item in items):
            return np.array(items, numpy_dtype(dtype)).reshape(shape)  # type: ignore[arg-type]
        return None

    def _define(self, name: str, value: StoredConstant | NDArray[Any]) -> str:
        if not isinstance(value, StoredConstant):
            value = StoredConstant(numpy_helper.from_array(value), self._source.weights)
        self._constants[name] = value
        self._tensors[name] = Tensor(name, self._graph, value.dtype, value.shape, constant=value)
        return name

    def _literal(self, value: object, dtype: str | None = None) -> str:
        name = f"value#{len(self._literals)}"
        self._literals[name] = value
        return self._define(name, literals.literal_array(value, self._real, dtype))

    def _schema(self, proto: NodeProto) -> defs.OpSchema | None:
        domain = plain_domain(proto.domain)
        key = proto.op_type, self._source.opsets.get(domain, 0), domain
        return defs.get_schema(*key) if defs.has(*key) else None

    def _bind_attributes(self, proto: NodeProto, attributes: Mapping[str, object]) -> None:
        """One that is given nothing, or an empty list, is left out."""
        for at, attribute in reversed(list(enumerate(proto.attribute))):
            if not attribute.ref_attr_name:
                continue
            name, value = attribute.name, attributes.get(attribute.ref_attr_name, [])
            if isinstance(value, tuple):
                raise Unfit(f"`@{attribute.ref_attr_name}` is a tensor, and no value")
            if isinstance(value, list) and not value:
                del proto.attribute[at]
                continue
            if not isinstance(value, AttributeProto):
                value = literals.literal_attribute(name, value, self._schema(proto), self._real)
            attribute.CopyFrom(value)
            attribute.name = name

    def _adapt(self, proto: NodeProto) -> None:
        """Write the node as the model's operator set has it, and in its plainest op."""
        is_cast_like = proto.op_type == "CastLike" and len(proto.input) == 2
        if is_cast_like and (dtype := self._type(proto.input[1]).dtype):
            proto.op_type = "Cast"
            proto.input.pop()
            proto.attribute.append(helper.make_attribute("to", DTYPE_CODES[dtype]))
        elif proto.op_type == "Sum" and len(proto.input) == 2:
            proto.op_type = "Add"
        schema = self._schema(proto)
        if schema is None:
            raise Unfit(
                f"the model's operator set, {self._source.opsets.get('')}, has no {proto.op_type}"
            )
        self._move_arguments(proto, schema)
        formals = [literals.formal_input(schema, at) for at in range(len(proto.input))]
        for at, name in enumerate(proto.input):
            if name in self._literals:
                peers = (
                    self._type(other).dtype
                    for other, formal in zip(proto.input, formals, strict=True)
                    if other not in self._literals and formal.type_str == formals[at].type_str
                )
                allowed = literals.allowed_dtypes(formals[at])
                choices = *peers, self._type(name).dtype, "float32", "int64", "int32"
                dtype = next((each for each in choices if each and each in allowed), None)
                proto.input[at] = self._literal(self._literals[name], dtype)

    def _move_arguments(self, proto: NodeProto, schema: defs.OpSchema) -> None:
        """Over the operator sets, attributes such as `axes` have become inputs."""
        inputs = [formal.name for formal in schema.inputs]
        for at, attribute in reversed(list(enumerate(proto.attribute))):
            if attribute.name not in schema.attributes and attribute.name in inputs:
                position = inputs.index(attribute.name)
                proto.input.extend([""] * (position + 1 - len(proto.input)))
                proto.input[position] = self._literal(helper.get_attribute_value(attribute))
                del proto.attribute[at]
        while len(proto.input) > schema.max_input:
            newest, operand = defs.get_schema(proto.op_type), proto.input.pop()
            name = literals.formal_input(newest, len(proto.input)).name if newest.inputs else ""
            if operand and (name not in schema.attributes or self._array(operand) is None):
                raise Unfit(f"{proto.op_type} is given too many inputs")
            if operand and (array := self._array(operand)) is not None:
                value = array.tolist()
                proto.attribute.append(literals.literal_attribute(name, value, schema, self._real))

    def _unchanged_operand(self, proto: NodeProto) -> str | None:
        op, inputs = proto.op_type, proto.input
        attributes = {attribute.name: attribute for attribute in proto.attribute}
        if op in ("Identity", "Concat", "Sum", "Max", "Min"):
            idle = len(inputs) == 1
        elif op == "Cast" and inputs and "to" in attributes:
            idle = DTYPE_CODES.get(str(self._type(inputs[0]).dtype)) == attributes["to"].i
        elif op == "Transpose" and "perm" in attributes:
            idle = list(attributes["perm"].ints) == list(range(len(attributes["perm"].ints)))
        elif op == "Unsqueeze":
            idle = self._literals.get(inputs[-1]) == [] if inputs else False
            idle |= "axes" in attributes and not attributes["axes"].ints
        else:
            idle = len(inputs) == 2 and self._literals.get(inputs[1], "") == _NEUTRAL.get(op)
        return inputs[0] if idle and inputs else None

    def _infer(self, proto: NodeProto) -> Node:
        operation = operation_of(proto, self._source)
        node = Node(proto.op_type, operation.op, self._graph, 0, domain=operation.domain)
        node.source, node.attrs = NodeSource(proto, operation), operation.attrs
        for names, tensors in ((proto.input, node.inputs), (proto.output, node.outputs)):
            tensors += (
                self._tensors.setdefault(name, Tensor(name, self._graph)) if name else None
                for name in names
            )
        self._walk.infer(node)
        # Inference, ONNX Runtime's too, sees this fault only once the operands are constants.
        if node.op == "Range" and any(self._type(name).shape for name in proto.input):
            raise Unfit("its Range is given what is no scalar")
        if self._walk.complaints:
            said = " ".join(self._walk.complaints[0].notes[0].split())
            raise Unfit(f"its {proto.op_type} does not go with its inputs: {said}")
        return node

    def _simplify(self, proto: NodeProto, node: Node) -> bool:
        """True if the node is no longer needed."""
        output, result = proto.output[0], self._type(proto.output[0])
        array = self._array(output)
        if array is None:
            array = self._compute(proto)
        if array is not None:
            self._define(output, array)
            return True
        if node.op in _RESHAPES and result.shape is not None and None not in result.shape:
            if result.shape == self._type(proto.input[0]).shape:
                self._same_as[output] = proto.input[0]
                return True
            sizes = [dim if isinstance(dim, int) else -1 for dim in result.shape]
            if node.op != "Expand" and -1 not in sizes:
                self._views[output] = proto.input[0], sizes
            if sizes.count(-1) <= 1 and 0 not in sizes:
                self._reshape_to(proto, sizes)
        return False

    def _reshape_to(self, proto: NodeProto, sizes: list[int]) -> None:
        """Known sizes need no nodes. And an engine that has Reshape need not have Flatten too."""
        if proto.op_type == "Flatten" and self._source.opsets[""] >= _FIRST_WITH_SHAPE_INPUT:
            proto.op_type = "Reshape"
            proto.ClearField("attribute")
            proto.input.append(self._literal(sizes, "int64"))
        elif proto.op_type == "Reshape" and proto.input[1:] and self._array(proto.input[1]) is None:
            proto.input[1] = self._literal(sizes, "int64")

    def _compute(self, proto: NodeProto) -> NDArray[Any] | None:
        dtype, shape, *_ = self._type(proto.output[0])
        feeds = {name: self._array(name) for name in proto.input if name}
        if proto.op_type not in _COMPUTED or any(array is None for array in feeds.values()):
            return None
        if dtype is None or shape is None or not all(isinstance(dim, int) for dim in shape):
            return None
        if np.prod(np.array(shape, float)) > _MOST_FOLDED:
            return None
        from onnx.reference import ReferenceEvaluator  # Slow to import.

        try:
            with np.errstate(all="ignore"):
                evaluator = ReferenceEvaluator(proto, opsets={"": self._source.opsets[""]})
                return np.asarray(evaluator.run(None, feeds)[0], numpy_dtype(dtype))  # type: ignore[index]
        except Exception:  # It raises errors of every kind. The node then stays.
            return None


def _with_domains_of(function: FunctionProto, source: ModelSource) -> ModelSource:
    """A model without a graph, which imports the function's operator sets too."""
    stated = {plain_domain(entry.domain): entry.version for entry in function.opset_import}
    used = {plain_domain(node.domain) for node in nested_nodes(function.node)}
    opsets = source.opsets | {d: stated.get(d, 1) for d in sorted(used - set(source.opsets))}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    header = ModelProto(ir_version=source.model.ir_version, opset_import=imports)
    result = ModelSource(header, source.weights)
    result.functions = source.functions
    return result
