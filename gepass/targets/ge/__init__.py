"""Ascend Graph Engine graphs (`ge_proto_*.txt` dumps and `.air` files), which GE compiles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gepass.ir import Graph, Node, Plan, Scope, Split
from gepass.support.diagnostics import InputError
from gepass.targets.ge.engines import BACKENDS, ENGINES
from gepass.targets.ge.root import root_of
from gepass.targets.ge.vocabulary import SUFFIXES, VIEW_OPS
from gepass.targets.interface import Target
from gepass.targets.sizes import Sizes

if TYPE_CHECKING:
    from gepass.engines.registry import EngineRegistry
    from gepass.partition.kernels import SplitRequests

_ALIGNMENT = 32


def _is_pass(path: Path) -> bool:
    return path.suffix == ".py"


class GeTarget(Target):
    format = "ge"
    suffixes = SUFFIXES
    engines = ENGINES
    backends = BACKENDS
    executable = False
    fixed_schedule = True

    def read(self, path: Path, sizes: Sizes) -> Graph:
        from gepass.targets.ge.read import read_ge

        if sizes != Sizes():
            raise InputError(f"{path} is a GE graph, whose dimensions cannot be given sizes")
        return read_ge(path)

    def read_compiled(self, model: Graph, path: Path) -> Graph:
        from gepass.targets.ge.read import read_ge
        from gepass.targets.ge.tracing import trace

        if path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{path} is no GE dump", hint="GE names it ge_proto_*_Build.txt")
        dump = read_ge(path)
        trace(dump, root_of(model))
        return dump

    def original_names(self, node: Node) -> list[str]:
        from gepass.targets.ge.tracing import original_names

        return original_names(node)

    def input_files(self, graph: Graph) -> list[Path]:
        root = root_of(graph)
        model = self.input_files(root.trace.model) if root.trace else []
        return [*filter(None, [root.path]), *root.side_files, *model]

    def write(self, plan: Plan, path: Path) -> list[str]:
        from gepass.targets.ge.write import write_ge

        return self.write_several([plan], path) if _is_pass(path) else write_ge(plan, path)

    def write_several(self, plans: Sequence[Plan], path: Path) -> list[str]:
        from gepass.targets.ge.python_pass import write_pass

        return write_pass(plans, path) if _is_pass(path) else super().write_several(plans, path)

    def check_output_suffix(self, path: Path) -> None:
        if not _is_pass(path):
            super().check_output_suffix(path)

    def launches(self, node: Node) -> bool:
        is_idle = node.op in VIEW_OPS | {"NoOp"} or node.recorded_engine in ("local", "rts", "host")
        return not (is_idle or node.bodies or node.op.startswith("Hcom"))  # Those are renamed.

    def set_attributes(self, graph: Graph, changes: Mapping[Node, Mapping[str, object]]) -> None:
        from gepass.targets.ge.read import apply_attributes

        apply_attributes(changes)

    def form_kernels(
        self, plan: Plan, splits: SplitRequests, registry: EngineRegistry, taken_out: list[Split]
    ) -> None:
        from gepass.targets.ge.kernels.form import form_kernels
        from gepass.targets.ge.notes import notes_on

        form_kernels(plan, splits, registry)
        plan.diagnostics += notes_on(plan)

    def marked_scopes(self, graph: Graph) -> list[Scope]:
        from gepass.targets.ge.kernels.marks import marked_scopes

        return marked_scopes(graph)

    def padded_size(self, size: int) -> int:
        return -(-size // _ALIGNMENT) * _ALIGNMENT + _ALIGNMENT
