"""The protocol's messages, each handed to the module that knows the answer."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from gepass.lang.syntax import tree as syntax
from gepass.lang.tools.formatter import format_source
from gepass.lsp import completion, fixes, hover, navigation, rename
from gepass.lsp.analysis import Analysis
from gepass.lsp.server import Server
from gepass.lsp.symbols import Symbol, Symbols
from gepass.support.diagnostics import Edit, GepassError, Span, printable
from gepass.targets import TARGETS

server = Server()


def serve() -> None:
    # The protocol gets a private stdout, so that a plug-in's or a runtime's print cannot garble it.
    protocol = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        server.start_io(stdout=protocol)
    finally:
        server.graph.worker.stop()


@server.feature(types.INITIALIZE)
def _initialize(params: types.InitializeParams) -> None:
    server.configure(params.initialization_options)


@server.feature(types.INITIALIZED)
def _initialized(_: types.InitializedParams) -> None:
    workspace = server.client_capabilities.workspace
    watching = workspace and workspace.did_change_watched_files
    if watching and watching.dynamic_registration:
        suffixes = ["ge", "csv", "json", *(s[1:] for t in TARGETS.values() for s in t.suffixes)]
        watcher = types.FileSystemWatcher(f"**/*.{{{','.join(suffixes)}}}")
        options = types.DidChangeWatchedFilesRegistrationOptions([watcher])
        request = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        server.client_register_capability(types.RegistrationParams([request]))


@server.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)
def _configured(params: types.DidChangeConfigurationParams) -> None:
    if isinstance(params.settings, dict) and "gepass" in params.settings:
        server.configure(params.settings["gepass"])


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def _changed_on_disk(_: types.DidChangeWatchedFilesParams) -> None:
    server.changed()


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def _saved(_: types.DidSaveTextDocumentParams) -> None:
    server.changed()


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def _opened(params: types.DidOpenTextDocumentParams) -> None:
    server.open(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _edited(params: types.DidChangeTextDocumentParams) -> None:
    server.changed(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _closed(params: types.DidCloseTextDocumentParams) -> None:
    server.close(params.text_document.uri)


def _at(params: Any) -> tuple[Analysis, int]:
    analysis = server.analysis(params.text_document.uri)
    return analysis, server.offset(analysis.source, params.position)


def _markdown(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)


def _workspace_edit(edits: Iterable[Edit]) -> types.WorkspaceEdit:
    changes: dict[str, list[types.TextEdit]] = {}
    for span, text in edits:
        location = server.location(span)
        changes.setdefault(location.uri, []).append(types.TextEdit(location.range, text))
    return types.WorkspaceEdit(changes)


@server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions([".", '"']))
def _complete(params: types.CompletionParams) -> types.CompletionList:
    source = server.source(params.text_document.uri)
    offset = server.offset(source, params.position)
    span, found = completion.complete(server.project, source, offset, server.graph.names)
    replaced = server.range(span)
    items = [
        types.CompletionItem(
            each.text,
            kind=each.kind,
            detail=printable(each.detail) or None,
            documentation=_markdown(each.documentation) if each.documentation else None,
            sort_text=f"{rank:04}",
            text_edit=types.TextEdit(replaced, each.text),
        )
        for rank, each in enumerate(found)
    ]
    # A long list of names is narrowed here, so the client must ask again as the string grows.
    return types.CompletionList(source.text[span.start - 1 : span.start] in ('"', "'"), items)


@server.feature(types.TEXT_DOCUMENT_HOVER)
def _hover(params: types.HoverParams) -> types.Hover | None:
    found = hover.hover(*_at(params))
    return found and types.Hover(_markdown(found[1].markdown()), server.range(found[0]))


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def _definition(params: types.DefinitionParams) -> list[types.Location]:
    return [*map(server.location, navigation.definitions(*_at(params)))]


def _symbol_at(params: Any) -> tuple[Analysis, Span, Symbol] | None:
    analysis, offset = _at(params)
    found = Symbols(analysis).at(offset)
    return found and (analysis, *found)


@server.feature(types.TEXT_DOCUMENT_REFERENCES)
def _references(params: types.ReferenceParams) -> list[types.Location] | None:
    if (found := _symbol_at(params)) is None:
        return None
    analysis, _, symbol = found
    left_out = () if params.context.include_declaration else symbol.definitions
    definitions = [*map(server.location, left_out)]
    locations = map(server.location, rename.references(analysis, symbol))
    return [each for each in locations if each not in definitions]


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except GepassError as error:
        code = types.LSPErrorCodes.RequestFailed.value
        raise JsonRpcException(error.diagnostics[0].message, code) from None


@server.feature(types.TEXT_DOCUMENT_PREPARE_RENAME)
def _prepare_rename(params: types.PrepareRenameParams) -> types.Range | None:
    if (found := _symbol_at(params)) is None:
        return None
    with _refusing():
        rename.require_renamable(found[0], found[2])
    return server.range(found[1])


@server.feature(types.TEXT_DOCUMENT_RENAME)
def _rename(params: types.RenameParams) -> types.WorkspaceEdit | None:
    found = _symbol_at(params)
    with _refusing():
        return found and _workspace_edit(rename.rename(found[0], found[2], params.new_name))


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def _format(params: types.DocumentFormattingParams) -> list[types.TextEdit] | None:
    uri = params.text_document.uri
    source = server.source(uri)
    try:
        text = format_source(source)
    except GepassError:  # The syntax errors are on show already.
        return None
    if text == source.text:
        return []
    if "\r\n" in server.workspace.get_text_document(uri).source:
        text = text.replace("\n", "\r\n")
    return [types.TextEdit(server.range(Span(source, 0, len(source.text))), text)]


@server.feature(
    types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix])
)
def _code_actions(params: types.CodeActionParams) -> list[types.CodeAction]:
    uri = params.text_document.uri
    analysis = server.analysis(uri)
    lines = range(params.range.start.line + 1, params.range.end.line + 2)
    return [
        types.CodeAction(
            printable(fix.title),
            types.CodeActionKind.QuickFix,
            [server.convert(analysis, diagnostic)],
            edit=_workspace_edit(fix.edits),
        )
        for diagnostic in server.diagnostics(uri)
        if any(span.line in lines for span in diagnostic.spans[:1])
        for fix in fixes.quick_fixes(analysis, diagnostic)
    ]


@server.feature(types.TEXT_DOCUMENT_CODE_LENS)
async def _code_lenses(params: types.CodeLensParams) -> list[types.CodeLens]:
    uri = params.text_document.uri
    # VS Code puts off its next request by as long as the last ones took, so it gets what there is.
    if not server.refreshes_lenses:
        await server.settled(uri)
    file = server.files.get(uri)
    if file is None:
        return []
    lenses = []
    for rule in server.analysis(uri).declarations:
        if isinstance(rule, syntax.Rule) and (title := file.outcome_of(rule.name.text)):
            start = Span(rule.span.source, rule.span.start, rule.name.span.end)
            lenses.append(types.CodeLens(server.range(start), types.Command(printable(title), "")))
    return lenses
