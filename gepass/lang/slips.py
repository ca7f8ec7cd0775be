"""Syntax errors: what to say about one, and where to read on."""

from __future__ import annotations

from attrs import define
from lark import Token

from gepass.diagnostics import Diagnostic, Source, Span


@define
class Slip(Exception):
    position: int
    found: Token | None
    taken: list[Token]
    expected: set[str]


def explain_slip(source: Source, slip: Slip) -> Diagnostic:
    return Diagnostic(
        "error", f"unexpected `{slip.found}`", (Span(source, slip.position, slip.position + 1),)
    )


def text_to_skip(text: str, slip: Slip) -> tuple[int, int]:
    return 0, len(text)
