"""What is said of a `strict` scope that would have to be split."""

from __future__ import annotations

from collections.abc import Sequence

from gepass.ir import Scope, Split
from gepass.support.diagnostics import Diagnostic, counted

_SHOWN = 5


def strict_diagnostic(scope: Scope, strict: str, forced: Sequence[Split]) -> Diagnostic:
    """An error for "abort", and a note for "bypass"."""
    notes = [f'at "{split.node.name}": {split.reason}' for split in forced[:_SHOWN]]
    if len(forced) > _SHOWN:
        notes.append(f"and {counted(len(forced) - _SHOWN, 'more cut')}")
    result = "which `abort` forbids" if strict == "abort" else "so `bypass` leaves it unfused"
    return Diagnostic(
        "error" if strict == "abort" else "note",
        f'the scope "{scope.name}" would have to be split, {result}',
        (scope.origin.span,) if scope.origin and scope.origin.span else (),
        notes=tuple(notes),
        code="strict",
    )
