"""What the engines made of their kernels, as text: `gepass run --show FORM`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

from gepass.driver import Compilation
from gepass.engines.executable import Value
from gepass.ir import Kernel
from gepass.lowering import steps
from gepass.runtime import Executor


def kernels_with(compilation: Compilation, form: str) -> list[Kernel]:
    return [
        step.kernel
        for block in compilation.lowered.root.blocks()
        for step in (*block.init, *block.main)
        if isinstance(step, steps.Launch) and form in compilation.registry[step.kernel.engine].forms
    ]


def listings(compilation: Compilation, form: str, inputs: Mapping[str, Value]) -> Iterator[str]:
    """The plan is executed, since a kernel's shapes may follow from what earlier ones compute."""
    registry = compilation.registry
    found: dict[Kernel, list[str] | None] = dict.fromkeys(kernels_with(compilation, form))

    def observe(kernel: Kernel, feeds: Sequence[Value], *_: object) -> None:
        if kernel in found and found[kernel] is None:
            found[kernel] = list(registry[kernel.engine].listing(kernel, form, feeds))

    with closing(Executor(compilation.lowered, registry)) as executor:
        executor.run(inputs, observe)
    for kernel, lines in found.items():
        yield f"kernel {kernel.name} on {kernel.engine.name}"
        yield from lines or ["  These inputs do not launch it."]
        yield ""
