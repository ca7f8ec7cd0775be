"""The functions that can take a node's place: a rule file's, the model's and ONNX's own."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from onnx import FunctionProto, NodeProto, TypeProto, defs, parser

from gepass.ir import Node
from gepass.ir.replacement import Replacement
from gepass.support.diagnostics import Diagnostic, InputError, Span, did_you_mean
from gepass.targets.onnx.loading import PARSE_ERRORS, parser_message
from gepass.targets.onnx.protos import graphs_of, nested_nodes
from gepass.targets.onnx.source import node_source, plain_domain
from gepass.targets.onnx.types import type_of, type_proto

# As part of a model, a function must be followed by nothing. Alone, the rest would be ignored.
_EMPTY_MODEL = "<ir_version: 10> g () => () {} "
_HAS_NAME = re.compile(r"(?:\s|#.*\n)*+(?:\w|<\s*(?:domain|opset_import)\s*:)")
_FORM = "a function reads `(x) => (y) { s = Sigmoid(x)  y = Mul(x, s) }`; pass numbers as arguments"


class Unfit(Exception):
    """Why a function cannot take a node's place."""


def definition_of(node: Node, dtypes: Mapping[str | None, str] | None = None) -> FunctionProto:
    """The model's own function, or the standard's for the node's attributes and types.

    `dtypes` says which types to take for others.
    """
    proto, operation = node_source(node)
    if operation.function is not None and not node.bodies:
        return operation.function
    schema = operation.schema
    fixed = schema.function_opset_versions if schema else []  # type: ignore[attr-defined]
    built = schema.context_dependent_function_opset_versions if schema else []  # type: ignore[attr-defined]
    if not fixed and not built:
        raise Unfit(f"{node.op} has no body")
    if node.bodies:
        raise Unfit("it holds a graph of its own")
    if any(tensor and tensor.dtype is None for tensor in node.inputs):
        raise Unfit("the type of one of its inputs is unknown")
    # A body that was written for a later operator set often folds down to ops of this one.
    versions = sorted({*fixed, *built})
    version = max((v for v in versions if v <= node.version), default=versions[0])
    types = [
        type_proto(type_of(t)._replace(dtype=(dtypes or {}).get(t.dtype, t.dtype)))
        if t
        else TypeProto()
        for t in node.inputs
    ]
    try:
        if version in built:
            data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[union-attr]
                version, proto.SerializeToString(), [each.SerializeToString() for each in types]
            )
        else:
            data = schema.get_function_with_opset_version(version)  # type: ignore[union-attr]
    except (RuntimeError, ValueError, IndexError):
        data = b""
    if not data:
        raise Unfit(f"{node.op} has no body for these attributes and types")
    function = FunctionProto.FromString(data)
    if any(inner.op_type == "Loop" for inner in function.node):
        raise Unfit(f"{node.op} is defined by a Loop, which would make one element at a time")
    return function


@lru_cache(maxsize=256)
def function_from_text(text: str) -> FunctionProto:
    """Not to be changed. It needs no header and no name, but may have them."""
    functions = parser.parse_model(_prefix(text) + text).functions
    if len(functions) != 1:
        raise ValueError(f"it holds {len(functions)} functions")
    return functions[0]


def _prefix(text: str) -> str:
    return _EMPTY_MODEL if _HAS_NAME.match(text) else _EMPTY_MODEL + "f "


def parse_function(name: str, name_span: Span, text: Span) -> Replacement:
    """Raises an `InputError` with every mistake that shows without a graph."""
    try:
        function = function_from_text(text.text)
    except PARSE_ERRORS as error:
        said = parser_message(error)
        message = f"the function `{name}` is not valid ONNX text: {said.strip().splitlines()[-1]}"
        raise InputError(
            message[:300], _place_of(said, text), hint=_FORM, code="function"
        ) from None
    attributes = (*function.attribute, *(each.name for each in function.attribute_proto))
    mistakes = [
        Diagnostic(
            "error",
            f"in the function `{name}`, {message}",
            (_find(word, text),),
            hint,
            code="function",
        )
        for word, message, hint in _mistakes(function, attributes)
    ]
    if mistakes:
        raise InputError(mistakes)
    inputs = tuple(function.input)
    return Replacement(name, name_span, text.text, inputs, attributes, len(function.output))


def _place_of(said: str, text: Span) -> Span:
    position = re.search(r"line: (\d+) column: (\d+)", said)
    if position is None:
        return text
    lines = (_prefix(text.text) + text.text).split("\n")[: int(position[1])]
    lines[-1] = lines[-1].encode()[: int(position[2]) - 1].decode(errors="ignore")
    start = text.start + max(0, len("\n".join(lines)) - len(_prefix(text.text)))
    return Span(text.source, start, start + 1)


def _find(word: str, text: Span) -> Span:
    found = word and re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text.text)
    return Span(text.source, *(text.start + at for at in found.span())) if found else text


_Mistake = tuple[str, str, str | None]
"""The word to point at, the message and a hint."""


def _mistakes(function: FunctionProto, attributes: Sequence[str]) -> Iterator[_Mistake]:
    parameters = [*function.input, *attributes]
    if not function.output:
        yield "", "there is no result", _FORM
    if len(set(parameters)) < len(parameters):
        yield "", "two parameters have one name", None
    yield from _undefined(function.node, set(function.input), function.output)
    for node in nested_nodes(function.node):
        if not plain_domain(node.domain) and not defs.has(node.op_type):
            near = did_you_mean(node.op_type, (schema.name for schema in defs.get_all_schemas()))
            hint = near or f"give another domain's op as `com.microsoft.{node.op_type}`"
            yield node.op_type, f"ONNX has no op `{node.op_type}`", hint
        for wanted in (attribute.ref_attr_name for attribute in node.attribute):
            if wanted and wanted not in parameters:
                yield wanted, f"`@{wanted}` is no parameter", did_you_mean(wanted, parameters)


def _undefined(
    nodes: Sequence[NodeProto], defined: set[str], results: Sequence[str]
) -> Iterator[_Mistake]:
    for node in nodes:
        for name in node.input:
            if name and name not in defined:
                yield name, f"`{name}` is read before it is made", did_you_mean(name, defined)
        for body in graphs_of(node):
            own = {value.name for value in body.input} | {each.name for each in body.initializer}
            yield from _undefined(body.node, defined | own, [value.name for value in body.output])
        for name in filter(None, node.output):
            if name in defined:
                yield name, f"`{name}` is made twice", "give each value a name of its own"
            defined.add(name)
    for name in results:
        if name not in defined:
            yield name, f"the result `{name}` is never made", did_you_mean(name, defined)
