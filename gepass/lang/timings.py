"""The nodes' times in a file of `gepass profile --json`, which rules read as `.seconds`."""

from __future__ import annotations

import json
from pathlib import Path

from gepass.support.diagnostics import InputError
from gepass.support.files import reading

PROFILE_FORMAT = 1
_MAX_BYTES = 256 << 20
_MAX_SECONDS = 1e9
_HINT = "make one with `gepass profile MODEL --json > FILE.json`"


def read_timings(path: Path) -> dict[str, float]:
    """Seconds by the name of the node."""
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
    timings = {}
    for position, entry in enumerate(document["nodes"], 1):
        match entry:
            case {"name": str(name), "seconds": int(s) | float(s)} if 0 <= s < _MAX_SECONDS:
                timings[name] = float(s)
            case _:
                lack = f"node {position} lacks a `name`, or `seconds` of 0 or more"
                raise InputError(f"{path} is no profile: {lack}", hint=_HINT)
    return timings
