"""Types that flow into and out of bodies."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gepass.ir import Dim, Graph, Node, Tensor
from gepass.targets.onnx.inference.backends import runtime_outputs
from gepass.targets.onnx.inference.contents import Given
from gepass.targets.onnx.inference.inputs import declared_inputs
from gepass.targets.onnx.inference.symbols import SymbolicDims
from gepass.targets.onnx.source import graph_source, model_source
from gepass.targets.onnx.types import UNKNOWN, ValueType, read_type, type_of

Visit = Callable[[Graph, Sequence[ValueType]], list[ValueType]]


class ControlFlow:
    def __init__(self, visit: Visit, symbols: SymbolicDims) -> None:
        self._visit = visit
        self._symbols = symbols
        self._changing: dict[tuple[Node, int], set[int] | None] = {}
        """For a carried value, the axes seen to change between iterations; None if its rank does.

        Kept between visits, so that nested loops do not multiply each other's rounds.
        """

    def outputs(self, node: Node, given: Given) -> list[ValueType] | None:
        """Visits the node's bodies. None if it is no well-formed If, Loop or Scan."""
        operands = [value or UNKNOWN for value in given[: len(given) - node.captured]]
        body, op = node.bodies.get("body"), "" if node.domain else node.op
        results = None
        if op == "If" and operands and set(node.bodies) == {"then_branch", "else_branch"}:
            results = self._if(node, operands[0])
        elif (
            op == "Loop"
            and body
            and 2 <= len(operands) == len(body.inputs) <= len(body.outputs) + 1
        ):
            results = self._loop(node, body, operands)
        elif op == "Scan" and body and node.version >= 9 and len(operands) == len(body.inputs):
            results = self._scan(node, body, operands)
        if results is not None and len(results) == len(node.outputs):
            return results
        for other in node.bodies.values():
            self._visit(other, [_bare(*pair) for pair in declared_inputs(other).items()])
        return None

    def _if(self, node: Node, condition: ValueType) -> list[ValueType] | None:
        then, otherwise = (node.bodies[name] for name in ("then_branch", "else_branch"))
        if then.inputs or otherwise.inputs or len(then.outputs) != len(otherwise.outputs):
            return None
        if_true, if_false = self._visit(then, []), self._visit(otherwise, [])
        if condition.items in ((True,), (False,)):
            return if_true if condition.items == (True,) else if_false
        return [_either(*pair) for pair in zip(if_true, if_false, strict=True)]

    def _loop(self, node: Node, body: Graph, operands: list[ValueType]) -> list[ValueType]:
        # The counter and the first condition are vectors if the body declares any rank but 0.
        counter, condition = (
            ValueType(dtype, (1,) if declared.shape else ())
            for dtype, declared in zip(
                ("int64", "bool"), declared_inputs(body).values(), strict=False
            )
        )
        moment = self._symbols.now
        carried, results = self._fixpoint(node, body, [counter], [condition, *operands[2:]], [])
        stacked = [self._stacked(value, 0, None, moment) for value in results[len(carried) :]]
        count, start = (operands[0].items or (None,))[0], operands[1]
        if not (
            isinstance(count, int) and count > 0 and (start.items or start) in ((True,), UNKNOWN)
        ):
            # With no iteration, ONNX Runtime takes their shapes from the body's declarations.
            declared = [
                read_type(info.type) for info in graph_source(body).proto.output[len(carried) :]
            ]
            stacked = [
                _either(value, ValueType(None, None if said.shape is None else (None, *said.shape)))
                for value, said in zip(stacked, declared, strict=True)
            ]
        return carried[1:] + stacked

    def _scan(self, node: Node, body: Graph, operands: list[ValueType]) -> list[ValueType] | None:
        states = len(operands) - node.attrs.get("num_scan_inputs", 0)
        if not 0 <= states < len(operands) or len(body.outputs) < states:
            return None
        length, slices = None, []
        for at, value in enumerate(operands[states:]):
            axis, shape = _axis(node, "scan_input_axes", at), None
            if value.shape is not None and -len(value.shape) <= axis < len(value.shape):
                dims = list(value.shape)
                length, shape = dims.pop(axis), tuple(dims)
            slices.append(ValueType(value.dtype, shape))
        moment = self._symbols.now
        carried, results = self._fixpoint(node, body, [], operands[:states], slices)
        return carried + [
            self._stacked(value, _axis(node, "scan_output_axes", at), length, moment)
            for at, value in enumerate(results[states:])
        ]

    def _fixpoint(
        self,
        node: Node,
        body: Graph,
        before: list[ValueType],
        initial: list[ValueType],
        after: list[ValueType],
    ) -> tuple[list[ValueType], list[ValueType]]:
        """The types of the carried values that hold in every iteration, and the body's outputs."""
        while True:
            carried = [self._widened(node, at, value) for at, value in enumerate(initial)]
            results = self._visit(body, [*before, *carried, *after])
            converged = True
            for at, (fed, made) in enumerate(zip(carried, results, strict=False)):
                common = _either(fed, made).shape
                if common != fed.shape:
                    converged = False
                    self._changing[node, at] = (
                        None if common is None else {i for i, d in enumerate(common) if d is None}
                    )
            if converged:
                return [_either(*pair) for pair in zip(carried, results, strict=False)], results

    def _widened(self, node: Node, position: int, value: ValueType) -> ValueType:
        axes = self._changing.get((node, position), set())
        shape = None
        if axes is not None and value.shape is not None:
            shape = tuple(None if at in axes else dim for at, dim in enumerate(value.shape))
        return ValueType(value.dtype, shape, value.containers)

    def _stacked(self, value: ValueType, axis: int, length: Dim, moment: int) -> ValueType:
        if value.shape is None:
            return ValueType(value.dtype)
        dims = [dim if self._symbols.known_at(moment, dim) else None for dim in value.shape]
        dims.insert(axis % (len(dims) + 1), length)
        return ValueType(value.dtype, tuple(dims))


def shapes_without_a_turn(loop: Node) -> list[tuple[int, ...] | None]:
    """Those of a Loop's scan outputs, by position among all outputs. None where it cannot be said.

    ONNX Runtime takes what its own inference knows of the body, with 0 for each open size.
    """
    known = model_source(loop.graph).idle_loops
    if loop not in known:
        described = runtime_outputs(loop, [type_of(t) if t else None for t in loop.inputs])
        shapes = {
            output.name: (0, *(dim if isinstance(dim, int) else 0 for dim in output.shape[1:]))
            for output in described
        }
        known[loop] = [shapes.get(tensor.name) if tensor else None for tensor in loop.outputs]
    return known[loop]


def _bare(tensor: Tensor, declared: ValueType) -> ValueType:
    """The type of an input of a body whose owner's way of feeding it is not modelled here."""
    dtype = declared.dtype or (tensor.outer.dtype if tensor.outer else None)
    return ValueType(dtype, None, declared.containers)


def _axis(node: Node, attribute: str, position: int) -> int:
    axes = node.attrs.get(attribute, ())
    return int(axes[position]) if position < len(axes) else 0


def _either(one: ValueType, other: ValueType) -> ValueType:
    """What holds of a value that may be either."""
    shape = None
    if one.shape is not None and other.shape is not None and len(one.shape) == len(other.shape):
        shape = tuple(a if a == b else None for a, b in zip(one.shape, other.shape, strict=True))
    containers = max(one.containers, other.containers, key=len)
    return ValueType(one.dtype or other.dtype, shape, containers)
