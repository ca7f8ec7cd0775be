"""What gepass asks of a graph format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from gepass.support.diagnostics import InputError

if TYPE_CHECKING:
    from gepass.engines.registry import Backend, EngineRegistry
    from gepass.ir import EngineSpec, Graph, Node, Plan, Scope, Split, Tensor
    from gepass.ir.precision import Precision, Ranges
    from gepass.ir.record import Rewrite
    from gepass.partition.kernels import SplitRequests
    from gepass.targets.sizes import Sizes


class Target(ABC):
    """Every command loads every target, so a target imports its libraries inside its methods."""

    format: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    engines: ClassVar[tuple[EngineSpec, ...]]
    """Those that exist without a declaration."""
    backends: ClassVar[Mapping[str, Backend]] = {}
    """Its own, which answer only about its graphs."""
    executable: ClassVar[bool] = True
    """Whether gepass runs its graphs, on the catalog's backends and on plug-ins."""
    fixed_schedule: ClassVar[bool] = False
    """Whether the file brings the order, streams and events. A super kernel's members then keep
    their engines, hand their values on through memory, and wait for events inside the kernel."""
    rewritable: ClassVar[bool] = False
    """Whether `expand`, `replace` and `precision` can be used on its graphs."""

    @abstractmethod
    def read(self, path: Path, sizes: Sizes) -> Graph: ...

    @abstractmethod
    def write(self, plan: Plan, path: Path) -> list[str]:
        """Write the graph with the plan's decisions in it. Returns what to tell the user."""

    @abstractmethod
    def set_attributes(self, graph: Graph, changes: Mapping[Node, Mapping[str, object]]) -> None:
        """Change nodes' attributes, and whatever the format derives from them."""

    @abstractmethod
    def form_kernels(
        self, plan: Plan, splits: SplitRequests, registry: EngineRegistry, taken_out: list[Split]
    ) -> None:
        """Fill in the plan's kernels, splits and events from its engines, streams and scopes."""

    def fold_shapes(self, graph: Graph) -> Graph:
        """Without its arithmetic on shapes, if it was read with fixed sizes."""
        return graph

    def why_no_body(self, node: Node) -> str | None:
        """None if `expand` can put a body in the node's place."""
        return f"gepass has no definitions of {self.format.upper()} ops"

    def rewrite(
        self, graph: Graph, rewrites: Sequence[Rewrite], taken: set[str], most_nodes: int
    ) -> tuple[Graph, dict[Rewrite, list[str]]]:
        """A new graph, and the names of each rewrite's nodes in it, which are added to `taken`."""
        raise NotImplementedError

    def why_not_converted(
        self, node: Node, precision: Precision, ranges: Ranges | None
    ) -> str | None:
        """None if the node can take that precision, or has it."""
        raise NotImplementedError

    def convert(
        self, graph: Graph, wanted: Mapping[Node, Precision], ranges: Ranges | None
    ) -> tuple[Graph, dict[Node, tuple[str, list[str]]]]:
        """A new graph, and for each node that changed, its precision and its new nodes' names."""
        raise NotImplementedError

    def read_compiled(self, model: Graph, path: Path) -> Graph:
        """The graph that the format's own compiler made of `model`. Its plan is written to that."""
        raise InputError(
            f"only a GE graph has a compiled dump, and this one is {self.format.upper()}"
        )

    def original_names(self, node: Node) -> list[str]:
        """The nodes that a compiler made this one from."""
        return [node.name]

    def launches(self, node: Node) -> bool:
        """Whether a device's profile would have a row for it."""
        return True

    def write_several(self, plans: Sequence[Plan], path: Path) -> list[str]:
        raise InputError(
            "there is more than one graph", hint="only `-o FILE.py` takes several, of GE's"
        )

    def input_files(self, graph: Graph) -> Iterable[Path]:
        return filter(None, [graph.path])

    def marked_scopes(self, graph: Graph) -> list[Scope]:
        """The scopes that the file itself asks for."""
        return []

    def lowers_bodies(self, node: Node) -> bool:
        """Whether the node's bodies can have kernels of their own, or go with it to its engine."""
        return True

    def data_tensors(self, node: Node) -> list[Tensor]:
        """The node's inputs and outputs, less its indices, shapes and conditions.

        With no schema to say, they are told by their types, unless the node has only such types.
        """
        tensors = [tensor for tensor in (*node.operands, *node.outputs) if tensor is not None]
        if node.op == "Cast":
            return tensors
        return [t for t in tensors if t.dtype not in ("int32", "int64", "bool")] or tensors[:1]

    def padded_size(self, size: int) -> int:
        """The bytes to set aside for a tensor of `size` bytes."""
        return size

    def check_output_suffix(self, path: Path) -> None:
        if path.suffix.lower() not in self.suffixes:
            raise InputError(
                f"cannot write this {self.format.upper()} graph as {path}",
                hint=f"end the name in {' or '.join(self.suffixes[:2])}",
            )

    def require_executable(self, purpose: str = "executed") -> None:
        if not self.executable:
            raise InputError(
                f"a {self.format.upper()} graph cannot be {purpose}",
                hint=f"write the plan with `-o out{self.suffixes[0]}`, and compile that",
            )
