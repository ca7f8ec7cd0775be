"""`gepass tune`."""

from __future__ import annotations

import functools
import math
import time
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click
from attrs import evolve

from gepass.cli.planning import PATH, Request, is_rule_file, makes_a_plan
from gepass.cli.terminal import say, show_diagnostics
from gepass.diagnostics import Source
from gepass.files import refuse_overwriting, writing
from gepass.shipped import PREFIX, default_rules

if TYPE_CHECKING:
    from gepass.driver import Compilation


@click.command("tune")
@functools.partial(makes_a_plan, several_inputs=True)
@click.option("--seconds", type=click.FloatRange(0), default=60, show_default=True)
@click.option("-o", "output", type=PATH, default="tuned.ge", show_default=True, metavar="FILE.ge")
def command(request: Request, input_files: tuple[Path, ...], seconds: float, output: Path) -> None:
    """Measure which engine runs each region fastest, and write that as rules."""
    deadline = time.monotonic() + seconds
    from gepass.bench import busy_warning
    from gepass.lang.program import load_program
    from gepass.lang.syntax.modules import read_source
    from gepass.targets import target_of
    from gepass.targets.arrays import read_arrays
    from gepass.tuning.policy import policy_text
    from gepass.tuning.search import Placement, Search

    with ExitStack() as cleanup:
        given = cleanup.enter_context(request.compile())
        given.raise_errors()
        graph, declared = given.plan.graph, request.program.engines
        target_of(graph).require_executable("executed or timed")
        refuse_overwriting([output], [*request.files_read(graph), *input_files])
        show_diagnostics(busy_warning(given.registry.threads))
        usable = [spec for spec in declared.values() if given.registry.reads_format(spec)]
        engines = [spec.name for spec in usable if spec.name not in ("host", *request.excluded)]
        if find_spec("openvino") and "openvino" not in declared:
            engines.append("openvino")
        priority = max([0, *(rule.priority for rule in request.program.rules)]) + 1
        alone = not any(map(is_rule_file, request.paths))

        def text(placement: Placement, gains: dict[str, str]) -> str:
            head = [f'import "{PREFIX}{path.name}"' for path in default_rules() if alone]
            if "openvino" in placement and "openvino" not in declared:
                head += ["", 'engine openvino { backend = "openvino", cost = 100 }']
            return policy_text(graph, head, placement, priority, gains)

        def planned(placement: Placement) -> Compilation:
            draft = Source(str(output), text(placement, {}))
            program = load_program(
                [*request.rule_files, output],
                param_texts=request.params,
                disabled=request.disabled,
                allow_libraries=request.allow_libraries,
                read=lambda path: draft if path == output else read_source(path),
            )
            program = evolve(program, timings=request.program.timings)
            compilation = cleanup.enter_context(request.compile(program))
            compilation.raise_errors()
            return compilation

        cases = [cleanup.enter_context(request.feeding(graph)), *map(read_arrays, input_files[1:])]
        search = Search(planned, cases, deadline, functools.partial(say, err=True))
        try:
            search.run(given, engines)
        except (TimeoutError, KeyboardInterrupt):
            say("stopped before the search was complete", err=True)
        gain = f"{search.gain:.2f} times the speed of the given rules"
        if len(search.best) > 1:
            saved = {name: search.savings[name] * 1e3 for name in search.best}
            gains = {
                name: f"Saves {ms:.2f} ms on the next best engine; in all, {gain}"
                if math.isfinite(ms)
                else f"No other engine ran all of these; in all, {gain}"
                for name, ms in saved.items()
            }
        else:
            gains = dict.fromkeys(search.best, gain)
        with writing(output) as file:
            file.write(text(search.best, gains).encode())
    say(f"wrote {output}: {gain if search.best else 'nothing beat the given rules'}")
    if search.stock_ratio:
        say(f"that is {search.gain * search.stock_ratio:.2f} times the speed of stock ONNX Runtime")
