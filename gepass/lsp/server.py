"""The server's state, and what it sends unasked: diagnostics, as files and settings change."""

from __future__ import annotations

import asyncio
from importlib.metadata import version
from pathlib import Path
from typing import Any

from attrs import define, field
from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from gepass.lsp import positions
from gepass.lsp.analysis import Analysis
from gepass.lsp.live import LiveGraph
from gepass.lsp.navigation import anchor
from gepass.lsp.project import EditorSettings, Project, read_settings, real_path
from gepass.lsp.trial import Trial
from gepass.support.diagnostics import Diagnostic, GepassError, Source, Span, printable

_PAUSE = 0.05
"""Seconds without a change before a file is checked."""
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}


@define
class OpenFile:
    path: Path
    analysis: Analysis | None = None
    """None until the latest change has been checked."""
    trial: Trial | None = None
    """Likewise."""
    outcomes: dict[str, str] = field(factory=dict)
    """Of the last trial, which stay on show while the file has mistakes."""
    update: asyncio.Task[None] | None = None

    def outcome_of(self, rule: str) -> str | None:
        if self.trial is None:
            return f"{self.outcomes[rule]} (outdated)" if rule in self.outcomes else None
        return self.outcomes.get(rule) or self.trial.failure


class Server(LanguageServer):
    def __init__(self) -> None:
        # Whole texts, since pygls would apply a change at the wrong line after a form feed.
        sync = types.TextDocumentSyncKind.Full
        super().__init__("gepass", version("gepass"), text_document_sync_kind=sync)
        self.files: dict[str, OpenFile] = {}
        self.settings = EditorSettings()
        self.graph = LiveGraph(self.complain)

    @property
    def project(self) -> Project:
        unsaved = {real_path(file.path): self.source(uri).text for uri, file in self.files.items()}
        return Project(unsaved, self.settings, self._folders)

    @property
    def _folders(self) -> tuple[Path, ...]:
        paths = [self.workspace.root_path, *map(to_fs_path, self.workspace.folders)]
        return tuple(dict.fromkeys(Path(path) for path in paths if path))

    def source(self, uri: str) -> Source:
        text = self.workspace.get_text_document(uri).source
        return Source(str(self.files[uri].path), positions.as_read(text))

    def analysis(self, uri: str) -> Analysis:
        file = self.files[uri]
        file.analysis = file.analysis or Analysis(self.project, file.path)
        return file.analysis

    def open(self, uri: str) -> None:
        # A buffer that was never saved imports from the workspace's folder.
        path = to_fs_path(uri) or self._root / uri.replace("/", "-")
        self.files.setdefault(uri, OpenFile(Path(path)))
        self.changed(uri)

    def close(self, uri: str) -> None:
        if (file := self.files.pop(uri, None)) and file.update:
            file.update.cancel()
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
        self.changed()

    @property
    def _root(self) -> Path:
        return next(iter(self._folders), Path.cwd())

    def configure(self, given: Any) -> None:
        try:
            self.settings = read_settings(given, self._root)
        except GepassError as error:
            self.complain(error)
        self.changed()

    def complain(self, error: GepassError) -> None:
        message = "gepass: " + "; ".join(_text(error.diagnostics[0]).split("\n"))
        self.window_show_message(types.ShowMessageParams(types.MessageType.Error, message))

    def changed(self, edited: str | None = None) -> None:
        """Checks again the files that may depend on the edited one, or all of them."""
        new_graph = self.graph.follow(self.settings)
        for uri, file in self.files.items():
            if new_graph or edited is None or edited == uri or self._may_read(file, edited):
                if file.update:
                    file.update.cancel()
                file.analysis = file.trial = None
                file.update = asyncio.create_task(self._update(uri))
                file.update.add_done_callback(self._report_failure)

    def _may_read(self, file: OpenFile, uri: str) -> bool:
        if file.analysis is None or file.analysis.errors:
            return True
        return real_path(self.files[uri].path) in file.analysis.files

    async def _update(self, uri: str) -> None:
        await asyncio.sleep(_PAUSE)
        file, analysis = self.files[uri], self.analysis(uri)
        self._publish(uri)
        shown = file.outcomes
        if not analysis.errors:
            file.trial = await self.graph.trial(analysis.project, file.path)
            file.outcomes = file.trial.outcomes if file.trial else {}
            if file.trial:
                self._publish(uri)
        if self.refreshes_lenses and (shown or self.settings.graph):
            self.workspace_code_lens_refresh(None)

    @property
    def refreshes_lenses(self) -> bool:
        """Whether the client can be told to ask for them again."""
        workspace = self.client_capabilities.workspace
        return bool(workspace and workspace.code_lens and workspace.code_lens.refresh_support)

    def _report_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.complain(GepassError(f"internal error: {error!r}", hint="this is a bug in gepass"))

    async def settled(self, uri: str) -> None:
        """Waits until the file's latest text has been checked and tried."""
        while (file := self.files.get(uri)) and file.update and not file.update.done():
            await asyncio.wait([file.update])

    def diagnostics(self, uri: str) -> list[Diagnostic]:
        analysis, trial = self.analysis(uri), self.files[uri].trial
        found = dict.fromkeys([*analysis.errors, *analysis.warnings])
        said = {(each.message, *map(str, each.spans)) for each in found}
        for each in trial.diagnostics if trial else ():
            if (each.message, *map(str, each.spans)) not in said:
                found[each] = None
        # Only errors are brought in from other files.
        return [d for d in found if d.severity == "error" or any(map(analysis.is_here, d.spans))]

    def _publish(self, uri: str) -> None:
        analysis = self.analysis(uri)
        converted = [self.convert(analysis, each) for each in self.diagnostics(uri)]
        number = self.workspace.get_text_document(uri).version
        self.text_document_publish_diagnostics(
            types.PublishDiagnosticsParams(uri, converted, number)
        )

    def convert(self, analysis: Analysis, diagnostic: Diagnostic) -> types.Diagnostic:
        main, message = anchor(analysis, diagnostic), _text(diagnostic)
        others = [span for span in diagnostic.spans if span is not main]
        if others and len(others) == len(diagnostic.spans):
            message = f"{positions.file_and_line(others[0])}: {message}"
        related = [types.DiagnosticRelatedInformation(self.location(s), "here") for s in others]
        return types.Diagnostic(
            self.range(main),
            message,
            _SEVERITIES[diagnostic.severity],
            code=diagnostic.code,
            source="gepass",
            related_information=related or None,
        )

    def range(self, span: Span) -> types.Range:
        return positions.range_of(span, self.workspace.position_codec)

    def offset(self, source: Source, position: types.Position) -> int:
        return positions.offset_of(source, position, self.workspace.position_codec)

    def location(self, span: Span) -> types.Location:
        """An open file keeps the address that the client knows it by."""
        path = real_path(span.source.path)
        known = (uri for uri, file in self.files.items() if real_path(file.path) == path)
        return types.Location(next(known, path.as_uri()), self.range(span))


def _text(diagnostic: Diagnostic) -> str:
    hint = [f"hint: {diagnostic.hint}"] if diagnostic.hint else []
    return "\n".join(map(printable, [diagnostic.message, *diagnostic.notes, *hint]))
