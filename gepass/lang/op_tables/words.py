"""What vendors write in a cell for yes and no, for types, and for ranges."""

from __future__ import annotations

import re

from gepass.lang.check.hints import numpy_spelling

_YES = "true yes y 1 ok full supported enabled 是 支持 o ○ ● ✓ ✔ √ ✅ ☑ :heavy_check_mark: :white_check_mark:"  # noqa: E501
_NO = "false no n 0 none n/a na unsupported notsupported disabled 否 不支持 - \u2013 — \u00d7 ✗ ✘ ❌ ✕ ✖ :x:"  # noqa: E501
_TRUTH = dict.fromkeys(_YES.split(), True) | dict.fromkeys(["", *_NO.split()], False)
_SECTION = re.compile(
    r"(?:(?:list of|currently|onnx|op(?:erat(?:or|ion))?s?|layers|that|are) )*"
    r"(?:(?P<no>(?:un|not (?:yet )?)(?:supported|implemented)|不支持)|(?:fully )?supported|支持)"
    r"(?: ?(?:yet|onnx|op(?:erat(?:or|ion))?s?|layers|list|(?:on|by|in|for) .*|的?算子(?:列表)?))*"
)
_DTYPE = re.compile(
    r"bool|string|bfloat16|float(16|32|64)|float[468]_e\dm\d\w*|u?int(2|4|8|16|32|64)"
    r"|complex(32|64|128)|qu?int(8|16|32)|hifloat8"
)
_NUMBER = r"([0-9]{1,4})(?:[.,]0*)? ?d?"
_BOUNDS = re.compile(
    rf"{_NUMBER} ?(?:-|\u2013|~|\.\.|to) ?{_NUMBER}|(?:<=|≤|up to|max) ?{_NUMBER}"
    rf"|(?:>=|≥) ?{_NUMBER}|{_NUMBER} ?\+|{_NUMBER}"
)


def truth(text: str) -> bool | None:
    """An empty cell is no. `x` is neither: only the rest of its column tells."""
    return _TRUTH.get(re.sub(r"[\s\ufe0f]", "", text).casefold())


def section_support(title: str) -> bool | None:
    """What a title such as "Unsupported operators" says, if it is one of that kind."""
    found = _SECTION.fullmatch(" ".join(re.findall(r"[^\W_]+", title[:200].casefold())))
    return None if found is None else not found["no"]


def dtype_words(text: str) -> dict[str, str]:
    """Each word of a list of types, by NumPy's spelling."""
    words = re.findall(r"[^\s,;|/()\[\]'\"\uff0c\u3001]+", text)
    return {numpy_spelling(word): word for word in words if word.casefold() != "tensor"}


def is_dtype(name: str) -> bool:
    return _DTYPE.fullmatch(name) is not None


def bounds(text: str) -> tuple[int | None, int | None, int | None] | None:
    """The low end, the high end, and a number that stands alone: `2-4`, `<=4`, `7+`, `4D`."""
    if not (found := _BOUNDS.fullmatch(text.casefold())):
        return None
    low, high, at_most, at_least, plus, alone = found.groups()
    first, last, only = (
        int(x) if x else None for x in (low or at_least or plus, high or at_most, alone)
    )
    return first, last, only
