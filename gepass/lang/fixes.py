"""Edits of a rule file that need to know how one is laid out."""

from __future__ import annotations

import re

from gepass.support.diagnostics import Fix, Span, change

_UP_TO_BLOCK = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|#.*|[^{])*+\{(\s*)""")


def add_to_block(name: Span, line: str) -> Fix:
    """Makes `line` the first of the rule or engine whose name is at `name`."""
    opening = _UP_TO_BLOCK.match(name.source.text, name.end)
    at, gap = (opening.end(), opening[1] or " ") if opening else (name.end, " ")
    return Fix(f"Add `{line}`", ((Span(name.source, at, at), line + gap),))


def declare_above(user: Span, name: str, declaration: str) -> Fix:
    """Puts `declaration` before the one at `user`, and before that one's comment."""
    text = user.source.text
    start = text.rfind("\n", 0, user.start) + 1
    while start and text.startswith("#", above := text.rfind("\n", 0, start - 1) + 1):
        start = above
    return Fix(f"Declare `{name}`", ((Span(user.source, start, start), f"{declaration}\n\n"),))


def change_sign(sign: Span, new: str) -> Fix:
    """A word that replaces a sign is kept apart from its neighbours."""
    text = sign.source.text
    before, after = text[sign.start - 1 : sign.start], text[sign.end : sign.end + 1]
    if new[-1].isalpha() and not sign.text.isidentifier():
        new = " " * (before not in " \t\n([") + new + " " * (not after.isspace())
    return change(sign, new)
