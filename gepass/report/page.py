"""The plan as one HTML file that needs no network. Its script is the modules of assets/script."""

from __future__ import annotations

import gzip
import hashlib
import json
from base64 import b64encode
from collections.abc import Mapping
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from string import Template

from gepass.engines.registry import EngineRegistry
from gepass.ir import NOTHING, Plan
from gepass.report.page_data import page_data
from gepass.report.summary import headline

_ASSETS = files("gepass.report") / "assets"
_START = 'import "page/main";'


def render_page(
    plan: Plan,
    registry: EngineRegistry,
    title: str,
    peak_bytes: int | None,
    timings: Mapping[str, float],
    errors: Mapping[str, float] = NOTHING,
) -> str:
    """`timings` has nodes' seconds by name, and `errors` the SQNR that each adds by itself."""
    data = page_data(plan, registry, timings, errors)
    data |= {"title": title, "headline": headline(plan, peak_bytes)}
    text = _without_folders(json.dumps(data, separators=(",", ":")), plan)
    imports = json.dumps({"imports": _modules()})
    return Template((_ASSETS / "page.html").read_text("utf-8")).substitute(
        style=(_ASSETS / "page.css").read_text("utf-8"),
        imports=imports,
        start=_START,
        hashes=" ".join(map(_script_hash, (imports, _START))),
        # As base64, no name can end the element that holds the data.
        data=b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode(),
    )


def _modules() -> dict[str, str]:
    """An import map in which each module is its own address."""
    sources = {
        f"page/{file.name.removesuffix('.js')}": file.read_bytes()
        for file in (_ASSETS / "script").iterdir()
    }
    dagre = distribution("netron").locate_file("netron/dagre.js")
    sources["dagre"] = Path(str(dagre)).read_bytes()
    return {
        name: f"data:text/javascript;charset=utf-8;base64,{b64encode(source).decode()}"
        for name, source in sorted(sources.items())
    }


def _script_hash(script: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _without_folders(text: str, plan: Plan) -> str:
    """The page is for sending on, so in the JSON `text` each file goes by its name alone."""
    spans = [tally.span for tally in plan.record.rules]
    spans += (span for diagnostic in plan.diagnostics for span in diagnostic.spans)
    paths = {str(span.source.path) for span in spans if span} | {str(plan.graph.path or "")}
    for path in sorted(paths, key=len, reverse=True):
        text = text.replace(json.dumps(path)[1:-1], json.dumps(Path(path).name)[1:-1])
    return text
