"""ONNX Runtime's profile of a kernel, mapped back across its fusions to the model's nodes."""

from __future__ import annotations

import json
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import onnx

from gepass.backends.ort.session import Session
from gepass.backends.ort.settings import Settings
from gepass.engines.executable import Value
from gepass.engines.interface import Stages
from gepass.ir import Kernel, Node
from gepass.targets.onnx.pieces import weightless_kernel
from gepass.targets.onnx.source import model_source

_EVENT_SUFFIX = "_kernel_time"
_BLOCKED_SUFFIX = "_nchwc"
"""A node in the blocked layout is named after the tensor that it made before."""


def ort_stages(
    kernel: Kernel, feeds: Sequence[Value], threads: int, runs: int, folded: Collection[Node]
) -> Stages:
    """For each node that ONNX Runtime runs: the nodes that it stands for, and its seconds."""
    settings = Settings(kernel.engine)
    with tempfile.TemporaryDirectory(prefix="gepass-") as folder:
        options = settings.options(threads, alone=True)
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder, "profile"))
        options.optimized_model_filepath = optimised = str(Path(folder, "model.onnx"))
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", "weights"
        )
        weights = model_source(kernel.graph).weights
        session = Session(weightless_kernel(kernel), weights, options, settings.provider)
        try:
            for _ in range(runs + 1):
                session.run(dict(zip(session.inputs, feeds, strict=True)))
        finally:
            events = json.loads(Path(session.native.end_profiling()).read_bytes())
        graph = onnx.load(optimised, load_external_data=False).graph
    times = defaultdict(list)
    for event in events:
        if event["name"].endswith(_EVENT_SUFFIX):
            times[event["name"].removesuffix(_EVENT_SUFFIX)].append(event["dur"] * 1e-6)
    seconds = {name: statistics.median(each[1:] or each) for name, each in times.items()}
    return _mapped_back(kernel, graph, seconds, folded)


def _mapped_back(
    kernel: Kernel, optimised: onnx.GraphProto, seconds: dict[str, float], folded: Collection[Node]
) -> Stages:
    """A fused node keeps its output's name, and stands for all before it that no other does."""
    maker = {t.name: node for node in kernel.members for t in node.outputs if t}
    by_name = {node.name: node for node in kernel.members}
    unclaimed = {node for node in kernel.members if node not in folded}
    carried: dict[str, float] = {}
    stages = []
    for ran in optimised.node:
        taken = seconds.get(ran.name, 0) + sum(carried.pop(name, 0) for name in ran.input)
        names = [*ran.output, ran.name.removesuffix(_BLOCKED_SUFFIX)]
        ends = [maker[name] for name in names if name in maker]
        if not ends and ran.name in by_name:
            ends = [by_name[ran.name]]
        if not ends:  # It was inserted, as a change of layout is, so its reader pays.
            carried[ran.output[0]] = taken
            continue
        nodes, pending = [], ends.copy()
        while pending:
            if (node := pending.pop()) in unclaimed:
                unclaimed.remove(node)
                nodes.append(node)
                pending += node.producers
        stages.append((nodes or ends[:1], taken))
    return stages
