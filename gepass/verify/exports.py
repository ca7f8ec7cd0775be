"""Runs the files that `-o` and `--split` wrote on stock ONNX Runtime, and judges their values."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from attrs import asdict, frozen

from gepass.backends.ort.conversion import densified
from gepass.backends.ort.guard import guard_of
from gepass.backends.ort.providers import CPU, Provider, start_provider
from gepass.backends.ort.session import RefusedError, Session, session_options
from gepass.backends.ort.stock import run_kernel
from gepass.engines.executable import Value
from gepass.ir import Graph, Kernel, Plan
from gepass.runtime.frame import Observer
from gepass.support.diagnostics import LaunchError, PlanError, VerificationError, counted
from gepass.targets.onnx.labels import SETTINGS_KEY, assignment_settings
from gepass.targets.onnx.loading import load_file
from gepass.targets.onnx.pieces import drop_unread_weights
from gepass.targets.onnx.providers import provider_setup, used_engines
from gepass.targets.onnx.split import MANIFEST
from gepass.verify.baseline import Values
from gepass.verify.difference import worst
from gepass.verify.outputs import Runner, verify_values
from gepass.verify.reference import bound_feeds
from gepass.verify.tolerances import Tolerances

_Entry = Mapping[str, Any]
"""An engine or a kernel, as a manifest lists it."""


@frozen
class ExportCheck:
    """Holds written files against a plan whose `outputs` on `feeds` have been verified."""

    plan: Plan
    executor: Runner
    feeds: Values
    outputs: Values
    threads: int | None = None
    rtol: float | None = None
    atol: float | None = None
    other: Graph | None = None

    def labelled(self, path: Path) -> str:
        """The verdict on the model that `-o` wrote. Fails with `PlanError`."""
        if not path.is_file():
            return f"{path} was not run, since it cannot be read back"
        stock = _Stock(self.threads)
        engines = [asdict(provider_setup(self.plan, engine)) for engine in used_engines(self.plan)]
        entries = {SETTINGS_KEY: assignment_settings(self.plan)}
        runner = _Labelled(self.plan, partial(stock.run, path, engines, entries))
        with _blaming(str(path)):
            return self._verdict(str(path), runner, stock)

    def split(self, folder: Path) -> str:
        """The verdict on the pieces that `--split` wrote. Fails with `PlanError`."""
        stock, title = _Stock(self.threads), f"the split in {folder}"
        pieces = _Pieces(self.plan, folder, stock)
        with _blaming(title):
            self._check_bodies(pieces, stock)
            return self._verdict(title, pieces, stock)

    def bundle(self, model: Path, library: Path) -> str:
        """The verdict on what `--bundle` wrote. Fails with `PlanError`."""
        stock, title = _Stock(self.threads), f"the bundle in {model.parent}"
        engines = [asdict(provider_setup(self.plan, engine)) for engine in used_engines(self.plan)]
        engines[0]["custom_op_libraries"] = [*engines[0]["custom_op_libraries"], str(library)]
        with _blaming(title):
            return self._verdict(
                title, _Labelled(self.plan, partial(stock.run, model, engines, {})), stock
            )

    def _verdict(self, title: str, runner: Runner, stock: _Stock) -> str:
        try:
            values = runner.run(self.feeds, None)
        except _CannotRunError as cause:
            return f"{title} was not run: {cause}"
        tolerances = Tolerances(self.plan.graph, self.rtol, self.atol)
        difference = worst(
            tolerances.compare(tensor, values[tensor.name], self.outputs[tensor.name])
            for tensor in self.plan.graph.outputs
        )
        verdict = f"it gives the plan's values (largest error {difference.error:.1e})"
        if difference.fault:  # The causes that excuse a plan excuse its files too.
            verdict = verify_values(
                self.plan,
                runner,
                self.feeds,
                self.rtol,
                self.atol,
                self.threads,
                self.other,
                is_export=True,
            ).summary
        return "; ".join([f"ran {title} on stock ONNX Runtime: {verdict}", *stock.remarks])

    def _check_bodies(self, pieces: _Pieces, stock: _Stock) -> None:
        """A piece inside an If, Loop or Scan is given what the plan first gave its kernel."""
        waiting = dict(pieces.in_bodies)
        tolerances = Tolerances(self.plan.executed.graph, self.rtol, self.atol)
        faults: list[str] = []

        def check(kernel: Kernel, given: Sequence[Value], made: Sequence[Value], _: float) -> None:
            if (entry := waiting.pop(kernel.name, None)) is None:
                return
            feeds = {tensor.name: value for tensor, value in zip(kernel.feeds, given, strict=True)}
            try:
                values = pieces.run_piece(entry, feeds)
            except _CannotRunError:
                return  # The piece that holds the whole body reports it.
            except LaunchError as error:
                faults.append(error.diagnostics[0].message)
                return
            for tensor, planned in zip(kernel.outputs, made, strict=True):
                judge = partial(tolerances.compare, tensor)
                difference = judge(values[tensor.name], planned)
                if difference.fault and not tolerances.is_slight(tensor, difference):
                    expected = _on_stock(kernel, given)[tensor.name]
                    is_random = judge(_on_stock(kernel, given)[tensor.name], expected).fault
                    if not is_random and judge(values[tensor.name], expected).fault:
                        faults.append(f'in {entry["file"]}, "{tensor.name}" {difference.fault}')

        if waiting:
            self.executor.run(self.feeds, check)
        if faults:
            raise PlanError(faults[0])
        if waiting:
            count = counted(len(waiting), "piece")
            stock.remarks[f"these inputs do not reach {count} inside control flow"] = None


def _on_stock(kernel: Kernel, given: Sequence[Value]) -> Values:
    return dict(zip((t.name for t in kernel.outputs), run_kernel(kernel, given), strict=True))


@contextmanager
def _blaming(title: str) -> Iterator[None]:
    try:
        yield
    except (PlanError, LaunchError) as error:
        cause = error.diagnostics[0]
        finding = error.finding if isinstance(error, VerificationError) else cause.message
        raise VerificationError(
            f"the plan is right, but {title} does not give its values",
            notes=[finding, *cause.notes],
            hint="the files are left for you to examine; do not deploy them",
        ) from None


class _CannotRunError(Exception):
    """A file needs a provider that is not here."""


class _Stock:
    """Runs files, each in a session that is set up as the manifest or the printed lines say."""

    def __init__(self, threads: int | None) -> None:
        self._threads = threads
        self._started: dict[str, Provider] = {}
        self.remarks: dict[str, None] = {}

    def run(
        self, path: Path, engines: Sequence[_Entry], entries: Mapping[str, str], feeds: Values
    ) -> Values:
        wanted = [self._provider(engine) for engine in engines]
        provider = next((p for p in wanted if p.name != CPU.name and not p.absence), CPU)
        replaced = [p.name for p in wanted if p.name not in (CPU.name, provider.name)]
        self.remarks |= dict.fromkeys(f"the CPU provider stood in for {name}" for name in replaced)
        attempt = partial(guard_of(provider.name).call, self._run, path, engines, entries, feeds)
        try:
            return attempt(provider, True)
        except RefusedError as refusal:
            try:  # As for the model itself, the fault may be its optimiser's.
                values = attempt(provider, False)
            except RefusedError:
                if replaced and refusal.unimplemented:
                    raise _CannotRunError(f"it needs {replaced[0]}") from None
                raise LaunchError(f"stock ONNX Runtime fails on {path.name}: {refusal}") from None
        self.remarks[f"{path.name} runs only without ONNX Runtime's optimiser"] = None
        return values

    def _provider(self, engine: _Entry) -> Provider:
        setup = [engine[k] for k in ("provider", "provider_options", "provider_library", "device")]
        if (key := repr(setup)) not in self._started:
            self._started[key] = start_provider(*setup)
        return self._started[key]

    def _run(
        self,
        path: Path,
        engines: Sequence[_Entry],
        entries: Mapping[str, str],
        feeds: Values,
        provider: Provider,
        optimise: bool,
    ) -> Values:
        libraries = dict.fromkeys(p for engine in engines for p in engine["custom_op_libraries"])
        options = session_options(self._threads, optimise=optimise, custom_ops=libraries)
        own = {key: text for engine in engines for key, text in engine["session_options"].items()}
        for key, text in {**own, **entries}.items():
            options.add_session_config_entry(key, text)
        source = load_file(path)
        drop_unread_weights(source.model)
        names = [output.name for output in source.model.graph.output]
        file = source.faithful_file()
        session = Session(source.model, source.weights, options, provider, file=file)
        return dict(zip(names, map(densified, session.run(dict(feeds))), strict=True))


@frozen
class _Labelled:
    _plan: Plan
    _run: Callable[[Values], Values]

    def run(self, feeds: Values, observe: Observer | None, /) -> dict[str, Value]:
        """Its one session has no kernels to observe."""
        return dict(self._run(bound_feeds(self._plan.graph, feeds)))


class _Pieces:
    """Follows the manifest. The plan serves only to tell an observer which kernel a piece is."""

    def __init__(self, plan: Plan, folder: Path, stock: _Stock) -> None:
        self._graph, self._folder, self._stock = plan.graph, folder, stock
        self._kernels = {kernel.name: kernel for kernel in plan.executed.kernels}
        self._manifest = json.loads((folder / MANIFEST).read_bytes())
        self.in_bodies = {e["name"]: e for e in _nested(self._manifest) if e["outputs"]}

    def run(self, feeds: Values, observe: Observer | None, /) -> dict[str, Value]:
        manifest = self._manifest
        values: dict[str, Value] = dict.fromkeys(manifest["inputs"])  # An optional may be left out.
        if manifest["constants"]:
            values |= self._stock.run(self._folder / manifest["constants"], [], {}, {})
        values |= bound_feeds(self._graph, feeds)
        for entry in manifest["kernels"]:
            if entry["outputs"]:
                values |= self.run_piece(entry, values)
                if observe:
                    given, made = ([values[n] for n in entry[key]] for key in ("inputs", "outputs"))
                    observe(self._kernels[entry["name"]], given, made, 0.0)
        return {name: values[name] for name in manifest["outputs"]}

    def run_piece(self, entry: _Entry, values: Values) -> Values:
        engine = self._manifest["engines"][entry["engine"]]
        feeds = {name: values[name] for name in entry["inputs"]}
        return self._stock.run(self._folder / entry["file"], [engine], {}, feeds)


def _nested(graph: _Entry) -> Iterator[_Entry]:
    """The kernels inside the bodies of its kernels, at any depth."""
    for kernel in graph["kernels"]:
        for body in kernel.get("control", {}).get("bodies", {}).values():
            yield from body["kernels"]
            yield from _nested(body)
