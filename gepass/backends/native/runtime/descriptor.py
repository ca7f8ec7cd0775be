"""A schedule and its guards as the `gepass_kernel` that `gepass_bind` reads."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gepass.backends.native import abi
from gepass.backends.native.abi import BindingField, KernelField
from gepass.backends.native.guards import REGISTER_BYTES, Guards
from gepass.backends.native.schedule.nests import Code
from gepass.backends.native.schedule.records import Header, Record
from gepass.backends.native.schedule.stages import Schedule
from gepass.backends.native.trace.tracer import Trace
from gepass.ir.sizes import Expr, least


def describe(
    schedule: Schedule, trace: Trace, guards: Guards, workers: int
) -> tuple[NDArray[np.int64], list[Code]]:
    """The descriptor, and the functions that it refers to by their position."""
    binding = Record(BindingField)
    for output in trace.outputs:
        binding += (len(output.shape), *output.shape)
    binding.attach(BindingField.TABLE, schedule.table)
    binding.set(
        {
            BindingField.WORKSPACE_BYTES: schedule.workspace,
            BindingField.COST: least(schedule.cost, 2**63 - 1),
            BindingField.FAULTS: len(trace.faults),
            BindingField.BEGIN: len(Header),
            BindingField.END: len(schedule.table),
        }
    )
    functions: dict[Code, int] = {}
    template, holes = [], []
    for position, entry in enumerate(binding):
        if isinstance(entry, Expr):
            holes += [position, guards.register(entry)]
            entry = 0
        elif not isinstance(entry, int):
            entry = functions.setdefault(entry, len(functions))
        template.append(entry)

    kernel = Record(KernelField)
    kernel += guards.bytecode
    kernel.attach(KernelField.HOLES, holes)
    kernel.attach(KernelField.TEMPLATE, template)
    kernel.set(
        {
            KernelField.ABI_VERSION: abi.VERSION,
            KernelField.FEEDS: guards.feeds,
            KernelField.OUTPUTS: len(trace.outputs),
            KernelField.CONSTANTS: len(schedule.arrays),
            KernelField.WORKERS: workers,
            KernelField.BINDING_BYTES: 8 * len(template),
            KernelField.BIND_SCRATCH_BYTES: REGISTER_BYTES * guards.registers,
        }
    )
    return np.array(kernel, np.int64), list(functions)
