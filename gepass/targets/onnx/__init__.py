"""ONNX models, which gepass partitions, orders and executes itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gepass.ir import EngineSpec, Graph, Node, Plan, Split, Tensor
from gepass.ir.precision import Precision, Ranges
from gepass.ir.record import Rewrite
from gepass.ir.replacement import Replacement
from gepass.partition.kernels import SplitRequests, has_lowerable_bodies
from gepass.support.diagnostics import InputError, Span
from gepass.targets.interface import Target
from gepass.targets.sizes import Sizes

if TYPE_CHECKING:
    from onnx import ModelProto

    from gepass.engines.registry import EngineRegistry


class OnnxTarget(Target):
    format = "onnx"
    suffixes = (".onnx", ".textproto", ".txtpb", ".onnxtxt", ".onnxtext")
    rewritable = True
    engines = (
        EngineSpec("ort", "ort", cost=5, composite=True),
        EngineSpec("native", "native", cost=8),
        EngineSpec("host", "host", cost=10),
    )

    def read(self, path: Path | ModelProto, sizes: Sizes) -> Graph:
        from onnx import ModelProto

        from gepass.targets.onnx.reader import read_onnx

        path = getattr(path, "model_proto", path)  # What `torch.onnx.export` returns.
        if not isinstance(path, Path | ModelProto):
            hint = "with `dynamo=False`, `torch.onnx.export` returns None: pass the file's path"
            raise InputError(
                f"a model is a path, a ModelProto or an ONNXProgram, not {type(path).__name__}",
                hint=hint if path is None else None,
            )
        return read_onnx(path, sizes)

    def write(self, plan: Plan, path: Path) -> list[str]:
        from gepass.targets.onnx.labels import write_onnx

        return write_onnx(plan, path)

    def set_attributes(self, graph: Graph, changes: Mapping[Node, Mapping[str, object]]) -> None:
        from gepass.targets.onnx.attributes import apply_attributes

        apply_attributes(graph, changes)

    def form_kernels(
        self, plan: Plan, splits: SplitRequests, registry: EngineRegistry, taken_out: list[Split]
    ) -> None:
        from gepass.partition import convex, events

        convex.form_kernels(plan, splits, registry, taken_out)
        plan.events = events.find_events(plan)

    def parse_function(self, name: str, name_span: Span, text: Span) -> Replacement:
        from gepass.targets.onnx.rewriting.functions import parse_function

        return parse_function(name, name_span, text)

    def fold_shapes(self, graph: Graph) -> Graph:
        from gepass.targets.onnx.source import model_source

        if not model_source(graph).sizes.static:
            return graph
        from gepass.targets.onnx.static import fold_shapes

        return fold_shapes(graph)

    def why_no_body(self, node: Node) -> str | None:
        from gepass.targets.onnx.rewriting.bodies import why_no_body

        return why_no_body(node)

    def rewrite(
        self, graph: Graph, rewrites: Sequence[Rewrite], taken: set[str], most_nodes: int
    ) -> tuple[Graph, dict[Rewrite, list[str]]]:
        from gepass.targets.onnx.rewriting.splicing import splice

        return splice(graph, rewrites, taken, most_nodes)

    def why_not_converted(
        self, node: Node, precision: Precision, ranges: Ranges | None
    ) -> str | None:
        from gepass.targets.onnx.precision import why_not

        return why_not(node, precision, ranges)

    def convert(
        self, graph: Graph, wanted: Mapping[Node, Precision], ranges: Ranges | None
    ) -> tuple[Graph, dict[Node, tuple[str, list[str]]]]:
        from gepass.targets.onnx.precision import convert

        return convert(graph, wanted, ranges)

    def input_files(self, graph: Graph) -> list[Path]:
        from gepass.targets.onnx.source import input_files

        return input_files(graph)

    def standard_ops(self) -> set[str]:
        from onnx import defs

        return {schema.name for schema in defs.get_all_schemas()}

    def data_tensors(self, node: Node) -> list[Tensor]:
        from gepass.targets.onnx.ports import data_tensors

        return data_tensors(node) or super().data_tensors(node)

    def lowers_bodies(self, node: Node) -> bool:
        return has_lowerable_bodies(node)
