"""Times a plan's launches and copies, and looks inside its kernels."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from time import perf_counter

import numpy as np
from attrs import define, field, frozen

from gepass.driver import Compilation
from gepass.engines.executable import Value
from gepass.engines.interface import Stages
from gepass.ir import Kernel, Node, Plan
from gepass.lowering import steps
from gepass.measure.profiling.work import effort
from gepass.partition.kernels import constant_nodes
from gepass.runtime import Executor
from gepass.runtime.containers import map_arrays, size_of
from gepass.runtime.sessions import Sessions


@frozen
class TimedLaunch:
    kernel: Kernel
    start: float
    seconds: float


@frozen
class TimedCopy:
    tensor: str
    source: str
    target: str
    bytes: int
    seconds: float


@define
class Profile:
    """The run of median length."""

    plan: Plan
    seconds: float
    launches: list[TimedLaunch]
    stages: dict[Kernel, Stages] = field(factory=dict)
    """They add up to the time of all the kernel's launches."""
    opaque: list[Kernel] = field(factory=list)
    """The kernels of several nodes whose engine does not tell what it does inside."""
    copies: list[TimedCopy] = field(factory=list)

    def node_seconds(self) -> dict[Node, float]:
        seconds = dict.fromkeys(self.plan.graph.compute_nodes(), 0.0)
        for nodes, taken in (stage for stages in self.stages.values() for stage in stages):
            efforts = [effort(node) for node in nodes]
            rate = taken / sum(efforts)
            for node, share in zip(nodes, efforts, strict=True):
                seconds[node] += rate * share
        return seconds


def profile(
    compilation: Compilation, feeds: Mapping[str, Value], runs: int, progress: Callable[[str], None]
) -> Profile:
    plan = compilation.plan.executed
    blocks = list(compilation.lowered.root.blocks())
    program = [step for block in blocks for step in (*block.start, *block.main, *block.finish)]
    values: dict[str, Value] = dict(feeds)
    fed: dict[Kernel, list[Value]] = {}

    def keep(kernel: Kernel, given: Sequence[Value], made: Sequence[Value], _: float) -> None:
        if kernel not in fed:
            kept = [map_arrays(np.ndarray.copy, value) for value in (*given, *made)]
            fed[kernel] = kept[: len(given)]
            values.update(zip((t.name for t in kernel.feeds + kernel.outputs), kept, strict=True))

    with closing(Executor(compilation.lowered, compilation.registry)) as executor:
        progress("compiling the kernels")
        executor.run(feeds, keep)
        progress("timing the kernels")
        timed = sorted((_run(plan, executor, feeds) for _ in range(runs)), key=lambda p: p.seconds)
        result = timed[runs // 2]
        spent: dict[Kernel, float] = defaultdict(float)
        for launch in result.launches:
            spent[launch.kernel] += launch.seconds
        folded = constant_nodes(plan.graph.compute_nodes())
        for step in program:
            if isinstance(step, steps.Copy) and step.source.tensor.name in values:
                value = values[step.source.tensor.name]
                result.copies.append(_timed_copy(step, value, executor.sessions, runs))
            elif isinstance(step, steps.Launch) and step.kernel in spent and step.kernel in fed:
                kernel = step.kernel
                progress(f"looking inside {kernel.name}")
                engine, stages = compilation.registry[kernel.engine], []
                if len(kernel.members) > 1:
                    stages = engine.time_stages(kernel, fed[kernel], runs, folded)
                if not any(seconds for _, seconds in stages):
                    stages = [([n for n in kernel.members if n not in folded] or kernel.members, 1)]
                    result.opaque += [kernel] * (len(kernel.members) > 1)
                scale = spent[kernel] / sum(seconds for _, seconds in stages)
                result.stages[kernel] = [(nodes, seconds * scale) for nodes, seconds in stages]
    return result


def _run(plan: Plan, executor: Executor, feeds: Mapping[str, Value]) -> Profile:
    launches = []

    def observe(kernel: Kernel, _given: object, _made: object, seconds: float) -> None:
        launches.append(TimedLaunch(kernel, perf_counter() - seconds - start, seconds))

    start = perf_counter()
    executor.run(feeds, observe)
    return Profile(plan, perf_counter() - start, launches)


def _timed_copy(step: steps.Copy, value: Value, sessions: Sessions, runs: int) -> TimedCopy:
    tensor = step.source.tensor
    host, source, target = map(sessions.memory, ("host", step.source.memory, step.target.memory))
    if step.shape_only:
        return TimedCopy(tensor.name, source.name, target.name, 0, 0.0)
    held, samples = source.copy_from(host, value, tensor), []
    for _ in range(runs):
        start = perf_counter()
        target.copy_from(source, held, tensor)
        samples.append(perf_counter() - start)
    seconds = statistics.median(samples)
    return TimedCopy(tensor.name, source.name, target.name, size_of(value), seconds)
