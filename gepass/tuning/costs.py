"""The measured costs of candidate kernels."""

from __future__ import annotations

import copy
import hashlib
import math
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from time import perf_counter

from gepass.diagnostics import InputError
from gepass.engines.executable import Executable, Value
from gepass.engines.interface import Engine
from gepass.engines.native.runtime.launches import allocate
from gepass.engines.tasks import TaskAdapter
from gepass.files import cache_folder, writing
from gepass.ir import Kernel
from gepass.planner.partition.kernels import make_kernel

_RUNS = 4


def cached_seconds(engine: Engine, kernel: Kernel, cases: Sequence[Mapping[str, Value]]) -> float:
    """Equal kernels are measured once on a machine, in this run or an earlier one."""
    path = cache_folder() / "tune-1" / _key(engine, kernel, cases)
    with suppress(OSError, ValueError):
        return float(path.read_bytes())
    seconds = _kernel_seconds(engine, kernel, cases)
    if math.isfinite(seconds):
        with suppress(OSError, InputError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with writing(path) as file:
                file.write(repr(seconds).encode())
    return seconds


def cut_seconds(engine: Engine, kernel: Kernel, cases: Sequence[Mapping[str, Value]]) -> float:
    """The price of one more launch: a kernel of two nodes, cut in two, against the whole."""
    halves = [make_kernel([node], kernel.engine, 0) for node in kernel.members]
    apart = sum(cached_seconds(engine, half, cases) for half in halves)
    extra = apart - cached_seconds(engine, kernel, cases)
    return max(extra, 0) if math.isfinite(extra) else 0


def copy_seconds(values: Sequence[Value]) -> float:
    """Of a copy within the host's memory, which is the least that one to a device takes."""
    start = perf_counter()
    copy.deepcopy(values)
    return perf_counter() - start


def _key(engine: Engine, kernel: Kernel, cases: Sequence[Mapping[str, Value]]) -> str:
    tensors = dict.fromkeys(tensor for node in kernel.nodes for tensor in node.tensors)
    number = {tensor: at for at, tensor in enumerate(tensors)}
    facts = [
        (platform.uname(), version("gepass"), version("onnxruntime"), engine.threads),
        (engine.spec.backend, dict(engine.spec.options)),
        [(n.domain, n.op, dict(n.attrs), [number[t] for t in n.tensors]) for n in kernel.nodes],
        [(t.dtype, t.is_const and t.shape, t in kernel.outputs) for t in tensors],
        [[getattr(values.get(t.name), "shape", None) for t in kernel.feeds] for values in cases],
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _kernel_seconds(engine: Engine, kernel: Kernel, cases: Sequence[Mapping[str, Value]]) -> float:
    """Summed over the cases. Infinite if the engine fails, so that no path takes the kernel."""
    total = 0.0
    try:
        made = engine.compile(kernel, None)
        if not isinstance(made, Executable):
            made = TaskAdapter(made, len(kernel.outputs), (), engine.threads)
        for values in cases:
            feeds = [values[tensor.name] for tensor in kernel.feeds]
            binding = made.bind(feeds)
            dtypes = [str(tensor.dtype) for tensor in kernel.outputs]
            outputs, workspace = allocate(binding, dtypes) if binding.output_shapes else ((), None)
            samples = []
            for _ in range(_RUNS):
                start = perf_counter()
                binding.launch(feeds, outputs, workspace, None)
                samples.append(perf_counter() - start)
            total += min(samples)
        made.unload()
    except Exception:
        return math.inf
    return total
