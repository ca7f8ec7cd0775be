"""The range of each tensor over real inputs, as stock ONNX Runtime computes them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from gepass.ir import Graph, Tensor
from gepass.support.diagnostics import GepassError, InputError

Case = Mapping[str, Any] | str | os.PathLike[str]
"""Inputs by name, an `.npz` file of them, or a folder of such files."""
Range = tuple[float, float]

_NUMBERS = ("bool", "float16", "float32", "float64", "int8", "uint8", "int32", "int64")


def npz_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if file.suffix.lower() == ".npz")
    if not files:
        raise InputError(f"the folder {path} holds no .npz file")
    return files


class Calibration:
    """A graph is run when a range in it is first asked for. Files are read one at a time."""

    def __init__(self, cases: Case | Iterable[Case], threads: int | None = None) -> None:
        self._threads = threads
        self.cases: list[Mapping[str, Any] | Path] = []
        for case in [cases] if isinstance(cases, Mapping | str | os.PathLike) else cases:
            if not isinstance(case, Mapping | str | os.PathLike):
                kind = type(case).__name__
                raise InputError(f"calibration takes dicts of inputs or .npz files, not a {kind}")
            self.cases += [case] if isinstance(case, Mapping) else npz_files(Path(case))
        if not self.cases:
            raise InputError("the calibration has no inputs")
        if missing := [file for file in self.files if not file.exists()]:
            raise InputError(f"cannot read {missing[0]}: there is no such file")
        self._of_graph: WeakKeyDictionary[Graph, dict[str, Range]] = WeakKeyDictionary()
        self._of_model: dict[bytes, dict[str, Range]] = {}
        """A search reads the same model many times."""

    @property
    def files(self) -> list[Path]:
        return [case for case in self.cases if isinstance(case, Path)]

    def __call__(self, tensor: Tensor) -> Range | None:
        import numpy as np

        if tensor.dtype not in _NUMBERS or tensor.containers or tensor.graph.format != "onnx":
            return None
        if tensor.is_const and tensor.constant:
            array = np.asarray(tensor.constant.array())
            return (float(array.min()), float(array.max())) if array.size else None
        if tensor.graph.owner is not None:
            return None
        if tensor.graph not in self._of_graph:
            self._of_graph[tensor.graph] = self._ranges(tensor.graph)
        return self._of_graph[tensor.graph].get(tensor.name)

    def _ranges(self, graph: Graph) -> dict[str, Range]:
        from gepass.targets.onnx.source import model_source

        source = model_source(graph)
        if source.is_converted:  # Its bytes do not tell its weights apart.
            return dict(self._observe(graph))
        key = source.model.SerializeToString()
        if key not in self._of_model:
            self._of_model[key] = dict(self._observe(graph))
        return self._of_model[key]

    def _observe(self, graph: Graph) -> Iterator[tuple[str, Range]]:
        import numpy as np
        from onnx import TensorProto, helper

        from gepass.backends.ort.stock import StockSession
        from gepass.targets.arrays import read_arrays
        from gepass.targets.onnx.pieces import weightless_model
        from gepass.verify.reference import bound_feeds

        model = weightless_model(graph)
        made = [tensor for node in graph.nodes for tensor in node.outputs if tensor]
        names = [t.name for t in (*graph.inputs, *made) if t.dtype in _NUMBERS and not t.containers]
        for name in names:
            wide = f"gepass.wide/{name}"
            model.graph.node.append(helper.make_node("Cast", [name], [wide], to=TensorProto.FLOAT))
            for op in ("ReduceMin", "ReduceMax"):
                model.graph.node.append(helper.make_node(op, [wide], [f"gepass.{op}/{name}"]))
                model.graph.output.add(name=f"gepass.{op}/{name}")
        session = StockSession(graph, self._threads, weightless=model, optimise=False)
        lows, highs = np.full(len(names), np.inf), np.full(len(names), -np.inf)
        for number, case in enumerate(self.cases, 1):
            try:
                feeds = read_arrays(case) if isinstance(case, Path) else case
                values = session.run(bound_feeds(graph, feeds))
            except GepassError as error:
                which = case if isinstance(case, Path) else f"input set {number}"
                notes = [diagnostic.message for diagnostic in error.diagnostics]
                raise InputError(f"cannot calibrate on {which}", notes=notes) from None
            lows = np.fmin(
                lows, [values[f"gepass.ReduceMin/{x}"].min(initial=np.inf) for x in names]
            )
            highs = np.fmax(
                highs, [values[f"gepass.ReduceMax/{x}"].max(initial=-np.inf) for x in names]
            )
        ranges = zip(names, lows.tolist(), highs.tolist(), strict=True)
        return ((name, (low, high)) for name, low, high in ranges if low <= high)
