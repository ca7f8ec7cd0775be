"""The arguments that every command that makes a plan shares."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from attrs import evolve, fields_dict, frozen

from gepass.backends import catalog
from gepass.backends.ort.builds import check_installation
from gepass.cli.terminal import progress, show_diagnostics
from gepass.engines import MAX_THREADS
from gepass.ir import NOTHING
from gepass.support.diagnostics import Diagnostic, InputError, PlanError
from gepass.support.files import refuse_overwriting, writing
from gepass.support.shipped import default_rules, resolve_argument

if TYPE_CHECKING:
    from gepass.driver import Compilation
    from gepass.ir import Graph
    from gepass.lang.program import Program


class _PathOrShippedName(click.Path):
    def convert(self, *arguments: Any, **keywords: Any) -> Any:
        return resolve_argument(Path(str(super().convert(*arguments, **keywords))))


PATH = click.Path(path_type=Path, readable=False)
RULES = _PathOrShippedName(path_type=Path, readable=False)
EXAMPLE_TITLE = "the built-in example, a small transformer"


def is_rule_file(path: Path) -> bool:
    return path.suffix.lower() == ".ge"


@frozen(slots=False)
class Request:
    paths: Sequence[Path]
    params: Mapping[str, str]
    disabled: Sequence[str]
    excluded: Sequence[str]
    with_defaults: bool
    strict: bool
    threads: int | None
    inputs: Path | None
    dims: Mapping[str, int]
    static: bool
    compiled: Path | None
    allow_libraries: bool
    profile: Path | None
    calibrate: Sequence[Path]

    @property
    def rule_files(self) -> list[Path]:
        named = [path for path in self.paths if is_rule_file(path)]
        return named + default_rules() if self.with_defaults or not named else named

    @property
    def graph_files(self) -> list[Path]:
        return [path for path in self.paths if not is_rule_file(path)]

    @property
    def graph_file(self) -> Path | None:
        graphs = self.graph_files
        if len(graphs) > 1:
            raise InputError(
                f"there is more than one graph: {', '.join(map(str, graphs))}",
                hint="paths that end in .ge are rule files, and the one other path is the graph",
            )
        return graphs[0] if graphs else None

    @property
    def title(self) -> str:
        title = str(self.graph_file or EXAMPLE_TITLE)
        return f"{title}, as compiled in {self.compiled}" if self.compiled else title

    @functools.cached_property
    def program(self) -> Program:
        from gepass.lang.timings import read_timings

        program = self.load(self.rule_files)
        if self.calibrate:
            from gepass.driver.calibration import Calibration

            ranges = Calibration(self.calibrate, self.threads)
            program = evolve(program, ranges=ranges, inputs=[*program.inputs, *ranges.files])
        if self.profile is None:
            return program
        program = evolve(program, inputs=[*program.inputs, self.profile])
        if self.profile.name.lower().endswith((".csv", ".tsv")):
            from gepass.driver.ascend_profile import read_ascend_profile

            return evolve(program, profile=read_ascend_profile(self.profile))
        return evolve(program, timings=read_timings(self.profile))

    def load(self, files: Sequence[Path], **more: Any) -> Program:
        from gepass.lang.program import load_program

        settings = {"disabled": self.disabled, "allow_libraries": self.allow_libraries, **more}
        return load_program(files, param_texts=self.params, catalog=catalog, **settings)

    def files_read(self, graph: Graph) -> list[Path]:
        from gepass.targets import target_of

        arrays = [self.inputs] if self.inputs else []
        return [*target_of(graph).input_files(graph), *self.program.inputs, *arrays]

    @functools.cached_property
    def arrays(self) -> dict[str, Any]:
        if self.inputs is None:
            return {}
        from gepass.targets.arrays import read_arrays

        return read_arrays(self.inputs)

    def read_graph(self) -> Graph:
        from gepass.targets import read_graph
        from gepass.targets.sizes import Sizes

        if self.static and not (self.dims or self.inputs):
            raise InputError("--static fixes the sizes of --dim or --inputs, and neither is given")
        sizes = Sizes(self.dims, {name: a.shape for name, a in self.arrays.items()}, self.static)
        if self.graph_file is not None:
            return read_graph(self.graph_file, sizes, self.compiled)
        from gepass.targets.onnx.example import example_model

        return read_graph(example_model(), sizes, self.compiled)

    @contextmanager
    def feeding(self, graph: Graph) -> Iterator[dict[str, Any]]:
        """The user's inputs, or made-up ones of the typical sizes."""
        from gepass.verify import blaming_samples, sample_inputs

        if self.inputs:
            yield self.arrays
        else:
            with blaming_samples(graph, samples := sample_inputs(graph, self.dims)):
                yield samples

    @contextmanager
    def compile(self, program: Program | None = None) -> Iterator[Compilation]:
        installation = check_installation()
        try:
            program = program or self.program  # First: a mistake shows before the slow imports.
            with progress() as stage:
                from gepass.driver import Settings, compile_graph

                settings = Settings(self.excluded, self.threads, self.strict)
                compilation = compile_graph(self.read_graph, program, settings, stage)
        except Exception:
            show_diagnostics(installation)  # It may be the cause.
            raise
        with closing(compilation.registry):
            compilation.warn(self.warnings(compilation.plan.graph))
            yield compilation

    def write_page(
        self, compilation: Compilation, path: Path, errors: Mapping[str, float] = NOTHING
    ) -> None:
        """`errors` has the SQNR that nodes add, by name."""
        from gepass.report.page import render_page

        with progress("explaining each node"):
            plan, peak_bytes = compilation.plan, compilation.lowered.peak_bytes
            # The page is for sending on, so its title has no folder.
            title = self.graph_file.name if self.graph_file else self.title
            seconds = compilation.interpreter.program.timings.seconds
            page = render_page(plan, compilation.registry, title, peak_bytes, seconds, errors)
        with writing(path) as file:
            file.write(page.encode())

    def check_before_timing(
        self, compilation: Compilation, outputs: Sequence[Path], inputs: Sequence[Path] = ()
    ) -> bool:
        """Shows the plan's diagnostics. Returns whether the machine is busy."""
        from gepass.measure.bench import busy_warning
        from gepass.targets import target_of

        compilation.raise_errors()
        graph = compilation.plan.graph
        target_of(graph).require_executable("executed or timed")
        refuse_overwriting(outputs, [*self.files_read(graph), *inputs])
        show_diagnostics(compilation.plan.diagnostics)
        self.warn(busy := busy_warning(compilation.registry.threads))
        return bool(busy)

    def warnings(self, graph: Graph) -> list[Diagnostic]:
        """Those about the installation and the profile. The plan's diagnostics hold them too."""
        warnings = list(check_installation())
        nodes = graph.compute_nodes() if self.profile and not self.program.profile else []
        if missing := sum(node.name not in self.program.timings.seconds for node in nodes):
            message = f"{self.profile} has no time for {missing:,} of the {len(nodes):,} nodes"
            hint = "profile this graph, under the same rewrites"
            warnings.append(Diagnostic("warning", message, hint=hint, code="input"))
        return warnings

    def warn(self, warnings: Sequence[Diagnostic]) -> None:
        """Shows warnings that are no part of a plan, or fails with them under `--strict`."""
        from gepass.driver import as_errors

        if warnings and self.strict:
            raise PlanError(as_errors(warnings))
        show_diagnostics(warnings)


def _pairs(_: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    pairs = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise click.BadParameter(f"{text!r} is not of the form {option.metavar}")
        pairs[name.strip()] = value
    return pairs


def _sizes(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, int]:
    size = click.IntRange(0, 2**62)
    pairs = _pairs(context, option, texts)
    return {name: size(text, option, context) for name, text in pairs.items()}


def _repeated(*names: str, **settings: Any) -> Callable[[Any], Any]:
    return click.option(*names, multiple=True, **settings)


ALLOW_LIBRARIES = click.option(
    "--allow-libraries", is_flag=True, help="Let rule files load native libraries by path."
)
SET = _repeated("--set", "params", metavar="NAME=VALUE", callback=_pairs, help="Set a `param`.")
WITH_DEFAULTS = click.option("--with-defaults", is_flag=True, help="Apply the shipped rules too.")
_INPUTS = click.option(
    "--inputs", type=PATH, metavar="IN.npz", help="Inputs, and their typical sizes."
)
_SEVERAL_INPUTS = _repeated(
    "--inputs", "input_files", type=PATH, metavar="IN.npz", help="Inputs; several count together."
)
_PARAMETERS = (
    click.argument("paths", nargs=-1, type=RULES, metavar="[RULES.ge ...] [GRAPH]"),
    SET,
    _repeated("--disable-rule", "disabled", metavar="NAME", help="Switch a rule off."),
    _repeated("--exclude-engine", "excluded", metavar="NAME", help="Place nothing on an engine."),
    WITH_DEFAULTS,
    click.option("--strict", is_flag=True, help="Turn warnings into errors."),
    click.option(
        "--threads",
        type=click.IntRange(1, MAX_THREADS),
        metavar="N",
        help="Threads per kernel; by default one per physical core.",
    ),
    _INPUTS,
    _repeated("--dim", "dims", metavar="NAME=SIZE", callback=_sizes, help="A typical size."),
    click.option("--static", is_flag=True, help="Fix the sizes of --dim and --inputs."),
    click.option("--compiled", type=PATH, metavar="DUMP", help="Plan on GE's dump of the graph."),
    click.option(
        "--profile", type=PATH, metavar="FILE", help="Times for rules: JSON, or Ascend's CSV."
    ),
    _repeated("--calibrate", type=PATH, metavar="IN.npz", help="Real inputs, or a folder of them."),
    ALLOW_LIBRARIES,
)


def makes_a_plan(
    command: Callable[..., int | None], *, several_inputs: bool = False
) -> Callable[..., int | None]:
    """Give a command the planning arguments, which it receives as one `Request`.

    With `several_inputs` it receives `input_files` too, and the request has the first of them.
    """

    @functools.wraps(command)
    def with_request(**arguments: Any) -> int | None:
        check_installation()
        if several_inputs:
            from gepass.driver.calibration import npz_files

            # `--inputs *.npz` leaves all but the first among the paths.
            more = [path for path in arguments["paths"] if path.suffix.lower() == ".npz"]
            arguments["paths"] = [path for path in arguments["paths"] if path not in more]
            files = [
                file for path in (*arguments["input_files"], *more) for file in npz_files(path)
            ]
            arguments["input_files"], arguments["inputs"] = files, next(iter(files), None)
        request = Request(**{name: arguments.pop(name) for name in fields_dict(Request)})
        return command(request, **arguments)

    decorated: Callable[..., int | None] = with_request
    for parameter in reversed(_PARAMETERS):
        chosen = _SEVERAL_INPUTS if several_inputs and parameter is _INPUTS else parameter
        decorated = chosen(decorated)
    return decorated
