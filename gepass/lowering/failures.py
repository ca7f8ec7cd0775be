"""Turns whatever an engine raises into an error that names the kernel."""

from __future__ import annotations

from attrs import evolve

from gepass.ir import Kernel
from gepass.support.diagnostics import GepassError, LaunchError


def describe_kernel(kernel: Kernel) -> str:
    first, last = kernel.members[0], kernel.members[-1]
    if first is last:
        return f'kernel {kernel.name} ({first.op} "{first.name}")'
    return f'kernel {kernel.name} ({len(kernel.members):,} nodes, "{first.name}" to "{last.name}")'


def kernel_failure(kernel: Kernel, what: str, error: Exception) -> GepassError:
    return failure(f"{describe_kernel(kernel)} {what}", error)


def failure(what: str, error: Exception) -> GepassError:
    """An error of gepass's own keeps its kind, its hint and its notes."""
    if not isinstance(error, GepassError):
        return LaunchError(f"{what}: {type(error).__name__}: {error}")
    first, *rest = error.diagnostics
    return type(error)([evolve(first, message=f"{what}: {first.message}"), *rest])
