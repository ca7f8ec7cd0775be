"""A function, folded for the types that it is called with."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve, frozen
from onnx import NodeProto, TensorProto

from gepass.ir import Tensor
from gepass.targets.onnx.constants import StoredConstant
from gepass.targets.onnx.protos import names_read


@frozen
class Body:
    """Operand k is named `%k`. Every other name is the body's own."""

    nodes: list[NodeProto]
    constants: dict[str, TensorProto]
    results: list[str]
    dtypes: list[str | None]
    opsets: dict[str, int]
    """The model's, and any that the nodes need besides."""
    views: dict[str, tuple[str, list[int]]]
    """The values that are another one in a new, static shape."""
    halves: frozenset[str]
    """The values of type float16."""

    def live(self) -> Body:
        """Without what no result needs."""
        needed, nodes = set(self.results), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(filter(None, node.output)):
                nodes.append(node)
                needed.update(names_read([node]))
        constants = {name: value for name, value in self.constants.items() if name in needed}
        return evolve(self, nodes=nodes[::-1], constants=constants)

    def with_weights_reshaped(self, operands: Sequence[Tensor]) -> Body:
        """Accelerators want a filter to be a constant. Reshaped, it refers to the same bytes."""
        weights = {
            f"%{at}": tensor.constant for at, tensor in enumerate(operands) if tensor.is_const
        }
        reshaped = {}
        for name, (viewed, shape) in self.views.items():
            if isinstance(weight := weights.get(viewed), StoredConstant):
                weights[name], reshaped[name] = weight, TensorProto()
                weight.write(reshaped[name], "")
                reshaped[name].dims[:] = shape
        if not reshaped:
            return self
        nodes = [node for node in self.nodes if node.output[0] not in reshaped]
        return evolve(self, nodes=nodes, constants=self.constants | reshaped).live()
