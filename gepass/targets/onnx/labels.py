"""Writes a model whose labels make stock ONNX Runtime obey a plan's placement."""

from __future__ import annotations

import os
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import EncodeError
from onnx import ModelProto

from gepass.ir import Plan
from gepass.support.diagnostics import InputError, counted
from gepass.support.files import writing
from gepass.targets.onnx.loading import TEXT_FORMS
from gepass.targets.onnx.pieces import weightless_model
from gepass.targets.onnx.protos import nested_nodes
from gepass.targets.onnx.providers import CPU_PROVIDER, session_entries, used_engines
from gepass.targets.onnx.recipe import engines_by_provider, session_recipe
from gepass.targets.onnx.source import model_source
from gepass.targets.onnx.storing import ContentStore
from gepass.targets.onnx.weights import stored_tensors

LABEL_KEY = "layer_ann"
SETTINGS_KEY = "session.layer_assignment_settings"
_LONGEST_SETTINGS = 8192


def write_onnx(plan: Plan, path: Path) -> list[str]:
    """Returns the lines that tell the user how to use the file."""
    if TEXT_FORMS.get(path.suffix.lower()) == "onnxtxt":
        raise InputError(
            f"cannot write {path}: ONNX's own text syntax has no place for a node's label",
            hint="end the name in .onnx, or in .textproto for text",
        )
    recipe = session_recipe(plan, path, {SETTINGS_KEY: assignment_settings(plan)})
    model = _labelled(plan)
    weights = model_source(plan.graph).weights
    extents = [(t, extent) for t in stored_tensors(model) if (extent := weights.locate(t))]
    weights.embed(tensor for tensor, extent in extents if extent.embedded)
    external = [tensor for tensor, extent in extents if not extent.embedded]
    store = ContentStore(path.parent)
    try:
        if Path(os.path.realpath(path.parent)) != weights.folder:
            store.put_weights(path.stem, external, weights)
        content = _serialised(model, path)
        with writing(path) as file:
            file.write(content)
    except BaseException:
        store.undo()
        raise
    return [
        *(f"Its weights are in {path.parent / name}" for name in store.names),
        "Stock ONNX Runtime 1.25 or later obeys its labels when it is run so:",
        "",
        *(f"    {line}" for line in recipe),
        "",
        *_caveats(plan),
    ]


def assignment_settings(plan: Plan) -> str:
    settings = ";".join(
        f"{provider}({','.join(f'={engine.name}' for engine in engines)})"
        for provider, engines in engines_by_provider(plan).items()
    )
    if len(settings) > _LONGEST_SETTINGS:
        raise InputError(f"the engines' names take more than {SETTINGS_KEY} can hold")
    return settings


def _labelled(plan: Plan) -> ModelProto:
    model = weightless_model(plan.graph)
    labels = {node.name: engine.name for node, engine in plan.engine_of.items()}
    for node in nested_nodes(model.graph.node):
        if node.name in labels and node.op_type != "Constant":
            older = next((entry for entry in node.metadata_props if entry.key == LABEL_KEY), None)
            (older or node.metadata_props.add(key=LABEL_KEY)).value = labels[node.name]
    return model


def _serialised(model: ModelProto, path: Path) -> bytes:
    if path.suffix.lower() in TEXT_FORMS:
        return text_format.MessageToString(model).encode()
    try:
        return model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise InputError(f"cannot write {path}: the model would be above 2 GB") from error


def _caveats(plan: Plan) -> list[str]:
    lines = ["The labels carry the placement only: no kernel boundaries, fusion or streams."]
    by_provider = engines_by_provider(plan)
    if on_cpu := [
        engine.name for engine in by_provider.get(CPU_PROVIDER, ()) if engine.name != "ort"
    ]:
        count = sum(engine.name in on_cpu for engine in plan.engine_of.values())
        lines.append(
            f"The {counted(count, 'node')} of {', '.join(on_cpu)} will run on its CPU provider."
        )
    entries = [session_entries(plan.stock_options.get(e, {})) for e in used_engines(plan)]
    if any(each != entries[0] for each in entries):
        lines.append("There is one session, so each engine's session options hold for all nodes.")
    if any(provider != CPU_PROVIDER for provider in by_provider):
        lines.append(
            "A provider loses, silently, any node that it cannot take, and all of them if it fails "
            "to start: check session.get_providers()."
        )
    return lines
