"""The body for each rewrite. Calls that agree in their types share one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import count

from onnx import FunctionProto

from gepass.ir import Dim, Node, Tensor
from gepass.ir.record import Rewrite
from gepass.ir.replacement import value_key
from gepass.support.diagnostics import PlanError
from gepass.targets.onnx.inference.contents import INTEGERS, is_small
from gepass.targets.onnx.operations import attributes_of
from gepass.targets.onnx.rewriting.body import Body
from gepass.targets.onnx.rewriting.folding import fold
from gepass.targets.onnx.rewriting.functions import Unfit, definition_of, function_from_text
from gepass.targets.onnx.rewriting.stable import stable_definition_of
from gepass.targets.onnx.source import model_source, node_source
from gepass.targets.onnx.types import ValueType, type_of


def is_inlined(node: Node) -> bool:
    """Whether it calls a function of the model's that no runtime has a kernel of its own for."""
    is_known = not node.domain or node.domain.startswith(("ai.onnx", "com.microsoft"))
    return node_source(node).operation.function is not None and not is_known


def why_no_body(node: Node, *, stable: bool = False) -> str | None:
    try:
        _expansion(node, stable)
    except Unfit as unfit:
        return str(unfit)
    return None


def operands_of(rewrite: Rewrite) -> list[Tensor]:
    """What the names `%0`, `%1` and so on stand for in its body."""
    return rewrite.tensors if rewrite.function else list(filter(None, rewrite.last.inputs))


def body_of(rewrite: Rewrite) -> Body:
    if rewrite.function is None:
        return _expansion(rewrite.last, rewrite.stable)
    node, name = rewrite.last, rewrite.function.name
    given = _numbered((*rewrite.function.inputs, *rewrite.function.attributes), rewrite.arguments)
    function = function_from_text(rewrite.function.text)
    defaults = {attribute.name: attribute for attribute in function.attribute_proto}
    key = (rewrite.function.text, *map(value_key, given.values()))
    try:
        body = _body(key, lambda: function, node, rewrite.tensors, given, lambda: defaults | given)
        for tensor, result, dtype in zip(node.outputs, body.results, body.dtypes, strict=False):
            if tensor and not result:
                raise Unfit("a result is an input that is absent")
            if tensor and tensor.dtype and dtype and dtype != tensor.dtype:
                raise Unfit(f'it gives {dtype}, and "{tensor.name}" is {tensor.dtype}')
    except Unfit as unfit:
        raise PlanError(
            f'the rule `{rewrite.origin.rule}` cannot replace node "{node.name}" ({node.op}) '
            f"by `{name}`: {unfit}",
            *filter(None, [rewrite.origin.span, rewrite.function.span]),
        ) from None
    return body


def _expansion(node: Node, stable: bool) -> Body:
    proto, operation = node_source(node)

    def attributes() -> dict[str, object]:
        found = attributes_of(proto, operation.schema, operation.function)
        return {name: attribute for name, attribute in found.items() if attribute.type}

    operands = list(filter(None, node.inputs))
    key = (operation, stable, *map(bool, node.inputs))
    find = stable_definition_of if stable else definition_of
    return _body(key, partial(find, node), node, operands, None, attributes)


def _body(
    key: Hashable,
    find: Callable[[], FunctionProto],
    node: Node,
    operands: Sequence[Tensor],
    given: Mapping[str, object] | None,
    attributes: Callable[[], Mapping[str, object]],
) -> Body:
    source = model_source(node.graph)
    types, wanted = tuple(call_types(operands)), tuple(map(bool, node.outputs))
    known = source.bodies.get((key, types, wanted))
    if known is None:
        try:
            function = find()
            if given is None:
                given = _numbered(function.input, [(tensor,) for tensor in node.inputs])
                if len(function.output) < len(node.outputs):
                    raise Unfit("its function has fewer results than it has outputs")
            known = fold(function, source, types, given, attributes(), wanted)
        except Unfit as unfit:
            known = str(unfit)
        source.bodies[key, types, wanted] = known
    if not isinstance(known, Body):
        raise Unfit(known)
    return known


def _numbered(parameters: Iterable[str], arguments: Iterable[object]) -> dict[str, object]:
    """Each parameter's value, or the numbers of its tensors."""
    numbers = count()
    listed = ((each,) if isinstance(each, Tensor) else each for each in arguments)
    return {
        name: tuple(t and next(numbers) for t in each) if isinstance(each, tuple) else each
        for name, each in zip(parameters, listed, strict=False)
    }


def call_types(tensors: Iterable[Tensor]) -> Iterable[ValueType]:
    """With symbols named by their order, and with the contents of what may be sizes or axes."""
    symbols: dict[Dim, str] = {}
    for tensor in tensors:
        value = type_of(tensor)
        if not tensor.static and value.shape:
            value = value._replace(shape=tuple(_renumbered(dim, symbols) for dim in value.shape))
        elif tensor.is_const and value.dtype in (*INTEGERS, "bool") and is_small(value):
            array = tensor.constant.array() if tensor.constant else None
            value = value if array is None else value._replace(items=tuple(array.ravel().tolist()))
        yield value


def _renumbered(dim: Dim, symbols: dict[Dim, str]) -> Dim:
    if isinstance(dim, int):
        return dim
    return symbols.setdefault(dim or len(symbols), f"size{len(symbols)}")
