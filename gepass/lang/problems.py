"""The mistakes found so far, which are reported together."""

from __future__ import annotations

from attrs import evolve

from gepass.lang import limits
from gepass.support.diagnostics import Diagnostic, InputError, Span


class Problems:
    def __init__(self) -> None:
        self._errors: dict[Diagnostic, None] = {}
        self.warnings: list[Diagnostic] = []

    def error(self, code: str, message: str, *spans: Span, hint: str | None = None) -> None:
        self.add(Diagnostic("error", message, spans, hint, code=code))

    def warn(self, code: str, message: str, span: Span, hint: str) -> None:
        self.warnings.append(Diagnostic("warning", message, (span,), hint, code=code))

    def add(self, *errors: Diagnostic) -> None:
        self._errors.update(dict.fromkeys(errors))
        if len(self._errors) >= limits.ERRORS:
            note = Diagnostic("note", f"stopped after {limits.ERRORS} errors", code="limit")
            raise InputError([*self._in_order(), note])

    def add_at(self, error: InputError, *spans: Span) -> None:
        """For an error about a file or a package, which `spans` name."""
        self.add(*(evolve(each, spans=spans) for each in error.diagnostics))

    def raise_any(self) -> None:
        if self._errors:
            raise InputError(self._in_order())

    def _in_order(self) -> list[Diagnostic]:
        def place(error: Diagnostic) -> tuple[bool, list[tuple[str, int]]]:
            return error.severity == "note", [(s.source.path, s.start) for s in error.spans[:1]]

        return sorted(self._errors, key=place)
