"""The Python API: `compile`, and the plan that it returns."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

from attrs import evolve

from gepass.backends import catalog
from gepass.backends.ort.builds import check_installation
from gepass.driver import Compilation, Settings, compile_graph
from gepass.driver.calibration import Calibration, Case
from gepass.driver.guard_fallback import GuardFallback
from gepass.engines import MAX_THREADS
from gepass.ir import Graph
from gepass.lang.program import load_program
from gepass.lowering import Generators
from gepass.partition.merge import merge_kernels
from gepass.planner.custom import ReassignPass
from gepass.report.document import report_document
from gepass.runtime import Executor
from gepass.runtime.inputs import BrokenHintError
from gepass.support.diagnostics import InputError, PlanError
from gepass.support.files import refuse_overwriting
from gepass.support.shipped import default_rules, resolve_argument
from gepass.targets import read_graph, target_of
from gepass.targets.sizes import Sizes

if TYPE_CHECKING:
    from onnx import ModelProto

_PathLike = str | os.PathLike[str]


def compile(
    model: _PathLike | ModelProto,
    rules: Iterable[_PathLike] | _PathLike | None = None,
    params: Mapping[str, object] | None = None,
    dims: Mapping[str, int] | None = None,
    threads: int | None = None,
    *,
    passes: Sequence[ReassignPass] = (),
    generators: Generators | None = None,
    allow_libraries: bool = False,
    compiled: _PathLike | None = None,
    calibration: Case | Iterable[Case] | None = None,
) -> CompiledPlan:
    """Plan a model under rule files: the shipped ones for `rules=None`, and none for `[]`.

    `params` sets the rules' parameters, and `dims` gives typical sizes of named dimensions.
    Kernels compile when they are first used. The model is not changed.
    `allow_libraries` lets the rules load native libraries by path, which runs their code.
    `compiled` is GE's compiled dump of a GE graph: rules see that, and `save` writes the graph.
    `calibration` is real inputs, as dicts or `.npz` files, from which tensors get their ranges.
    """
    if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS):
        raise InputError(f"`threads` must be an int from 1 to {MAX_THREADS}, not {threads!r}")
    for warning in check_installation():
        warnings.warn(warning.body(), stacklevel=2)
    program = load_program(
        rule_paths(rules), params or {}, allow_libraries=allow_libraries, catalog=catalog
    )
    if calibration is not None:
        program = evolve(program, ranges=Calibration(calibration, threads))
    dump = None if compiled is None else checked_path(compiled)
    compilation = compile_graph(
        lambda: read_graph(model, Sizes(dims or {}), dump),
        program,
        Settings(threads=threads, passes=passes, generators=generators),
    )
    compilation.warn(check_installation())
    try:
        compilation.raise_errors()
    except PlanError:
        compilation.registry.close()
        raise
    return CompiledPlan(compilation)


def rule_paths(rules: Iterable[_PathLike] | _PathLike | None) -> list[Path]:
    if rules is None:
        return default_rules()
    several = [rules] if isinstance(rules, str | os.PathLike) else rules
    return [resolve_argument(checked_path(each)) for each in several]


def checked_path(given: _PathLike) -> Path:
    if not isinstance(given, str | os.PathLike) or "\0" in str(Path(given)):
        raise InputError(f"{given!r} is not a path")
    return Path(given)


class _UnpicklableError(InputError, TypeError):
    """A TypeError is what `pickle` raises for such objects."""


class CompiledPlan:
    """What `compile` returns. Use it as a context manager, or `close` it."""

    def __init__(self, compilation: Compilation) -> None:
        self._plan = compilation.plan
        self._registry = compilation.registry
        self._lowered = compilation.lowered
        self._rule_files = compilation.interpreter.program.inputs
        self._seconds = compilation.seconds
        self._executor = Executor(compilation.lowered, compilation.registry)
        self._loose = GuardFallback(compilation)

    @property
    def graph(self) -> Graph:
        """The merged graph: each scope piece or group is a `SuperKernel` node with a subgraph."""
        if self._plan.merged is None:
            self._plan.merged = merge_kernels(self._plan)
        return self._plan.merged

    def report(self) -> dict[str, Any]:
        """What `gepass run --json` prints."""
        return report_document(self._plan, self._lowered, self._seconds)

    def run(self, inputs: Mapping[str, Any], keep: Iterable[str] = ()) -> dict[str, Any]:
        """The outputs by name. Any number of threads may call this at once.

        An output in `keep` that is made outside the host's memory stays there, as a `DeviceArray`
        that later runs take as an input. One that only extends an input, as a KV cache does, is a
        read-only array with room after it, to which the next run appends.
        """
        try:
            return self._executor.run(inputs, None, keep)
        except BrokenHintError as broken:
            return self._loose.run(inputs, keep, broken)

    def stats(self) -> dict[str, int]:
        """`compiles`, `bin_hits`, `bin_misses`, `live_bytes`, `peak_bytes` and `copied_bytes`."""
        stats = self._executor.stats()
        if self._loose.executor is not None:
            stats = {name: stats[name] + n for name, n in self._loose.executor.stats().items()}
        return stats

    def prepare(self) -> Future[None]:
        """Start compiling kernels in the background. `prepare().result()` waits for it."""
        return self._executor.prepare()

    def save(self, path: _PathLike) -> None:
        """Write the annotated graph, in the format that the suffix names."""
        output, target = checked_path(path), target_of(self._plan.graph)
        refuse_overwriting([output], [*target.input_files(self._plan.graph), *self._rule_files])
        target.check_output_suffix(output)
        target.write(self._plan, output)

    def close(self) -> None:
        """Unload the kernels and stop the engines. The report stays readable."""
        self._executor.close()
        self._loose.close()
        self._registry.close()

    def __reduce__(self) -> NoReturn:
        raise _UnpicklableError(
            "a plan cannot be pickled or copied: it holds machine code and runtimes' sessions",
            hint="call `gepass.compile` in each process, or fork after it",
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
