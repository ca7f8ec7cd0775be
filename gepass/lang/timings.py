"""The nodes' times in a file of `gepass profile --json`, which rules read as `.seconds`."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from attrs import frozen

from gepass.ir import NOTHING, Graph
from gepass.support.diagnostics import Diagnostic, InputError
from gepass.support.files import reading

PROFILE_FORMAT = 1
_MAX_BYTES = 256 << 20
_MAX_SECONDS = 1e9
_HINT = "make one with `gepass profile MODEL --json > FILE.json`"


@frozen
class Timings:
    """By the name of the node."""

    seconds: Mapping[str, float] = NOTHING
    waits: Mapping[str, float] = NOTHING
    """The gap on its stream before its launch."""


Profile = Callable[[Graph], tuple[Timings, list[Diagnostic]]]
"""Gives the times of a graph's nodes, and what there is to say of the match."""


def read_timings(path: Path) -> Timings:
    with reading(path) as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise InputError(f"{path} is over the size limit of {_MAX_BYTES:,} bytes")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}", hint=_HINT) from None
    if not isinstance(document, dict) or not isinstance(document.get("nodes"), list):
        raise InputError(f"{path} is no profile: it has no list of `nodes`", hint=_HINT)
    if (found := document.get("format", PROFILE_FORMAT)) != PROFILE_FORMAT:
        raise InputError(f"{path} has format {found!r}, and this gepass reads {PROFILE_FORMAT}")
    timings, waits = {}, {}
    for position, entry in enumerate(document["nodes"], 1):
        match entry:
            case {"name": str(name), "seconds": int(s) | float(s)} if 0 <= s < _MAX_SECONDS:
                timings[name] = float(s)
                if type(wait := entry.get("wait_seconds")) in (int, float):
                    waits[name] = float(wait)
            case _:
                lack = f"node {position} lacks a `name`, or `seconds` of 0 or more"
                raise InputError(f"{path} is no profile: {lack}", hint=_HINT)
    return Timings(timings, waits)
