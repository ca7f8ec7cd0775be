"""Users' regular expressions, compiled and run within limits."""

from __future__ import annotations

import math
import re
import warnings
from functools import lru_cache
from typing import TYPE_CHECKING

from gepass.lang import limits
from gepass.lang.library.context import Context, Fault, OverLimit

if TYPE_CHECKING:
    import regex


@lru_cache(maxsize=256)
def check_regex(pattern: str, groups: int) -> None:
    """The syntax is that of Python's `re`, so files do not depend on what runs them."""
    if len(pattern) > limits.REGEX_LENGTH:
        limit = f"{limits.REGEX_LENGTH:,} characters"
        raise OverLimit(f"this regular expression is over the limit of {limit}")
    try:
        with warnings.catch_warnings(action="ignore"):
            found = re.compile(pattern).groups
    except RecursionError:
        raise OverLimit("this regular expression is nested too deeply") from None
    except (re.error, OverflowError, ValueError) as error:
        raise Fault(f"this is no regular expression: {error}") from None
    if found < groups:
        raise Fault("this regular expression has no group", "put ( ) around the part to capture")
    if _repeats(pattern) > limits.REGEX_REPEATS:
        raise OverLimit(
            f"this regular expression is over the limit of {limits.REGEX_REPEATS:,} repeats"
        )


def _repeats(pattern: str) -> int:
    """At least the copies of any one part that counted repeats ask for."""
    counts = [(close, max(int(n), 1)) for close, n in re.findall(r"(\)?)\s*\{(\d+)", pattern)]
    of_groups = math.prod(count for close, count in counts if close)
    return of_groups * max((count for close, count in counts if not close), default=1)


def search(context: Context, pattern: str, text: str, groups: int = 0) -> regex.Match[str] | None:
    context.spend(len(text) + len(pattern))
    try:
        return _compiled(pattern, groups).search(text, timeout=limits.REGEX_SECONDS)
    except (TimeoutError, MemoryError):
        raise OverLimit(
            f"this regular expression is over the limit of {limits.REGEX_SECONDS:g} s for a search",
            "a repeat of something that itself repeats, such as (a+)+, backtracks without end",
        ) from None


@lru_cache(maxsize=256)
def _compiled(pattern: str, groups: int) -> regex.Pattern[str]:
    """Unlike `re`, the `regex` package can stop a search."""
    import regex  # Slow, and the shipped rules search nothing.

    check_regex(pattern, groups)
    try:
        return regex.compile(_as_re_reads_it(pattern), cache_pattern=False)
    except RecursionError:
        raise OverLimit("this regular expression is nested too deeply") from None
    except (regex.error, ValueError) as error:
        raise Fault(f"this is no regular expression: {error}") from None


def _as_re_reads_it(pattern: str) -> str:
    """Escapes what `regex` alone takes for a fuzzy match, `a{e}`, or a class, `[[:alpha:]]`."""
    return re.sub(
        r"(\\N\{.*?\}|\\.)|\{(?!\d*,?\d*\})|(?<=\[):",
        lambda found: found[1] or "\\" + found[0],
        pattern,
        flags=re.DOTALL,
    )
