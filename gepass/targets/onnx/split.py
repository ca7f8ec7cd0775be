"""Writes one ONNX file per kernel, and a manifest that says how they join."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import asdict
from onnx import ModelProto, shape_inference

from gepass.ir import Graph, Kernel, Plan
from gepass.support.collections import grouped
from gepass.support.diagnostics import InputError, counted
from gepass.support.files import read_text, writing
from gepass.targets.onnx.pieces import constants_model, weightless_kernel
from gepass.targets.onnx.providers import (
    CPU_PROVIDER,
    provider_of,
    provider_setup,
    used_engines,
    without_profiles,
)
from gepass.targets.onnx.signed_pairs import convert_inside, divided_pairs
from gepass.targets.onnx.source import input_files, model_source
from gepass.targets.onnx.storing import ContentStore
from gepass.targets.onnx.weights import stored_tensors

MANIFEST = "manifest.json"
FORMAT = 1
MOST_EMBEDDED = 1 << 30
"""A piece with more bytes of weights than this gets a data file: protobuf stops at 2 GB."""
_LARGEST_MANIFEST = 1 << 30


def write_split(plan: Plan, folder: Path) -> list[str]:
    """The manifest is replaced last, so the folder holds the older split or the new, whole."""
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        raise InputError(f"{folder} is a file, not a folder") from None
    except OSError as error:
        raise InputError(f"cannot create {folder}: {error.strerror}") from error
    older = _older_files(folder / MANIFEST)
    store = ContentStore(folder)
    try:
        manifest = _Splitter(plan, store).manifest()
        with writing(folder / MANIFEST) as file:
            file.write(json.dumps(manifest, indent=1).encode() + b"\n")
    except BaseException:
        store.undo()
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise
    kept = {*store.names, *(path.name for path in input_files(plan.graph))}
    for name in older:
        if name not in kept and store.wrote(name):
            with suppress(OSError):
                (folder / name).unlink()
    return [f"Wrote {counted(len(plan.kernels), 'kernel')} and {MANIFEST} to {folder}"]


def _older_files(path: Path) -> list[str]:
    if not path.exists() and not path.is_symlink():
        return []
    with suppress(InputError, ValueError, LookupError, TypeError, RecursionError):
        manifest = json.loads(read_text(path, _LARGEST_MANIFEST))
        if manifest["producer"] == "gepass" and not path.is_symlink():
            return [name for name in manifest["files"] if isinstance(name, str)]
    raise InputError(
        f"{path} is not the manifest of an earlier split, so it will not be replaced",
        hint="choose another folder",
    )


def _loadable_model(plan: Plan, kernel: Kernel) -> ModelProto:
    """Told the ranks, a runtime would refuse a branch that is meant for other ranks."""
    weightless = weightless_kernel(kernel)
    if any(node.bodies for node in kernel.members):
        try:
            shape_inference.infer_shapes(weightless, strict_mode=True)
        except shape_inference.InferenceError:
            weightless = weightless_kernel(kernel, shapes=False)
    if provider_of(plan, kernel.engine) == CPU_PROVIDER and (pairs := divided_pairs(kernel)):
        convert_inside(weightless, pairs)
    return weightless


class _Splitter:
    def __init__(self, plan: Plan, store: ContentStore) -> None:
        self._nodes = {kernel.name: [node.name for node in kernel.nodes] for kernel in plan.kernels}
        # The twin hands float32 across the cuts at which an uncut runtime would not round.
        self._plan = plan = plan.executed
        self._store = store
        self._weights = model_source(plan.graph).weights
        self._kernels = grouped((kernel.graph, kernel) for kernel in plan.kernels)

    def manifest(self) -> dict[str, Any]:
        engines = {
            engine.name: {
                "backend": engine.backend,
                "memory": engine.memory,
                **asdict(provider_setup(self._plan, engine)),
            }
            for engine in used_engines(self._plan)
        }
        if len(self._plan.kernels) > 1:
            for entry in engines.values():
                entry["provider_options"] = without_profiles(entry["provider_options"])
        graph = self._graph(self._plan.graph)
        files = sorted(set(self._store.names))
        return {"format": FORMAT, "producer": "gepass", "engines": engines, **graph, "files": files}

    def _graph(self, graph: Graph) -> dict[str, Any]:
        kernels = self._kernels.get(graph, [])
        # Pieces hold their own weights. These are the ones that whoever runs the pieces needs.
        operands = [t for k in kernels if k.runs_bodies for t in k.members[0].operands]
        needed = [t for t in dict.fromkeys([*graph.inputs, *operands]) if t and t.constant]
        needed = [t for t in needed if t.is_const or t.graph is graph]
        needed = list(dict.fromkeys(needed + [t for t in graph.outputs if t.is_const]))
        return {
            "inputs": [tensor.name for tensor in graph.inputs],
            "outputs": [tensor.name for tensor in graph.outputs],
            "constants": self._put("constants", constants_model(needed)) if needed else None,
            "kernels": [self._kernel(kernel) for kernel in kernels],
        }

    def _kernel(self, kernel: Kernel) -> dict[str, Any]:
        entry = {
            "name": kernel.name,
            "file": self._put(kernel.name, _loadable_model(self._plan, kernel)),
            "engine": kernel.engine.name,
            "stream": kernel.stream,
            "scope": kernel.scope,
            "nodes": self._nodes[kernel.name],
            "inputs": [tensor.name for tensor in kernel.feeds],
            "outputs": [tensor.name for tensor in kernel.outputs],
        }
        if not kernel.runs_bodies:
            return entry
        node = kernel.members[0]
        control = {
            "op": node.op,
            "attributes": dict(node.attrs),
            "operands": [tensor and tensor.name for tensor in node.operands],
            "results": [tensor and tensor.name for tensor in node.outputs],
            "bodies": {name: self._graph(body) for name, body in node.bodies.items()},
        }
        return entry | {"control": control}

    def _put(self, stem: str, weightless: ModelProto) -> str:
        tensors = list(stored_tensors(weightless))
        extents = filter(None, map(self._weights.locate, tensors))
        if sum(extent.length for extent in extents) > MOST_EMBEDDED:
            self._store.put_weights(stem, tensors, self._weights)
        else:
            self._weights.embed(tensors)
        content = weightless.SerializeToString()
        return self._store.put(stem, ".onnx", lambda: [content])
