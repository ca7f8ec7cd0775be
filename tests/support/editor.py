"""A user at an editor, whose client talks to a real `gepass lsp`. `‸` in a text is the cursor."""

import asyncio
import re
import sys
from itertools import count
from pathlib import Path

from lsprotocol import types
from pygls.uris import to_fs_path
from pytest_lsp import ClientServerConfig, client_capabilities, make_test_lsp_client

CURSOR = "‸"
_versions = count(1)


def _client():
    client = make_test_lsp_client()
    client.new_lenses = asyncio.Event()
    client.feature(types.WORKSPACE_CODE_LENS_REFRESH)(lambda _: client.new_lenses.set())
    client.feature(types.CLIENT_REGISTER_CAPABILITY)(lambda _: None)
    return client


SERVER = ClientServerConfig([sys.executable, "-m", "gepass", "lsp"], _client)


async def initialize(
    client, root, editor="visual-studio-code", encoding=None, settings=None, refreshes=False
):
    """Unless it `refreshes` lenses when told to, a client's request for them waits for the plan."""
    capabilities = client_capabilities(editor)
    capabilities.workspace.code_lens = types.CodeLensWorkspaceClientCapabilities(refreshes)
    if encoding:
        capabilities.general = types.GeneralClientCapabilities(position_encodings=[encoding])
    params = types.InitializeParams(
        capabilities, root_uri=root.as_uri(), initialization_options=settings
    )
    await client.initialize_session(params)


class Editor:
    """Counts columns by itself, with Python's codecs."""

    def __init__(self, client, folder, encoding="utf-16"):
        self.client, self.folder, self.encoding = client, folder, encoding
        self.texts = {}

    def _units(self, text):
        if self.encoding == "utf-8":
            return len(text.encode())
        return len(text.encode("utf-16-le")) // 2

    def _offset(self, text, position):
        lines = re.findall(r"[^\n]*\n|[^\n]*", text)
        line = lines[position.line]
        column = next(
            n for n in range(len(line) + 1) if self._units(line[:n]) == position.character
        )
        return sum(map(len, lines[: position.line])) + column

    def text_of(self, uri):
        return self.texts[uri] if uri in self.texts else Path(to_fs_path(uri)).read_text("utf-8")

    def under(self, range, uri=None):
        text = self.text_of(uri or self.uri)
        return text[self._offset(text, range.start) : self._offset(text, range.end)]

    def edited(self, edits, uri=None):
        text = before = self.text_of(uri or self.uri)
        for edit in sorted(edits, key=lambda each: each.range.start, reverse=True):
            start, end = (self._offset(before, at) for at in (edit.range.start, edit.range.end))
            text = text[:start] + edit.new_text + text[end:]
        return text

    def save(self, name, text):
        (self.folder / name).write_text(text, "utf-8")

    def type(self, text, name="a.ge"):
        """Nothing is saved."""
        self.uri = uri = name if ":" in name else (self.folder / name).as_uri()
        self.document = types.TextDocumentIdentifier(uri)
        *above, line = text.partition(CURSOR)[0].split("\n")
        self.position = types.Position(len(above), self._units(line))
        text, version = text.replace(CURSOR, ""), next(_versions)
        if uri in self.texts:
            document = types.VersionedTextDocumentIdentifier(version=version, uri=uri)
            change = types.TextDocumentContentChangeWholeDocument(text)
            self.client.text_document_did_change(
                types.DidChangeTextDocumentParams(document, [change])
            )
        else:
            item = types.TextDocumentItem(uri, "gepass", version, text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        self.texts[uri] = text
        return self

    def configure(self, **settings):
        params = types.DidChangeConfigurationParams({"gepass": settings})
        self.client.workspace_did_change_configuration(params)

    def close_all(self):
        for uri in self.texts:
            params = types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri))
            self.client.text_document_did_close(params)
        self.texts.clear()

    async def lenses(self, name=None):
        uri = (self.folder / name).as_uri() if name else self.uri
        params = types.CodeLensParams(types.TextDocumentIdentifier(uri))
        lenses = await asyncio.wait_for(self.client.text_document_code_lens_async(params), 120)
        return {self.under(lens.range, uri): lens.command.title for lens in lenses}

    async def diagnostics(self, name=None):
        await self.lenses(name)  # They come only once all else is published.
        return list(self.client.diagnostics[(self.folder / name).as_uri() if name else self.uri])

    async def underlined(self, name=None):
        uri = name and (self.folder / name).as_uri()
        return [self.under(each.range, uri) for each in await self.diagnostics(name)]

    async def fixed(self):
        """The text after each quick fix of the first diagnostic."""
        first = (await self.diagnostics())[0]
        params = types.CodeActionParams(
            self.document, first.range, types.CodeActionContext([first])
        )
        actions = await self.client.text_document_code_action_async(params)
        return [self.edited(each.edit.changes[self.uri]) for each in actions]

    async def completions(self):
        params = types.CompletionParams(self.document, self.position)
        found = await self.client.text_document_completion_async(params)
        return {item.label: item for item in found.items}

    async def hover(self):
        params = types.HoverParams(self.document, self.position)
        found = await self.client.text_document_hover_async(params)
        return found and found.contents.value

    async def definitions(self):
        params = types.DefinitionParams(self.document, self.position)
        return self._places(await self.client.text_document_definition_async(params))

    async def references(self):
        params = types.ReferenceParams(
            context=types.ReferenceContext(False),
            text_document=self.document,
            position=self.position,
        )
        return self._places(await self.client.text_document_references_async(params))

    def _places(self, locations):
        return [
            (each.uri.rpartition("/")[2], each.range.start.line, self.under(each.range, each.uri))
            for each in locations or ()
        ]

    async def renamed(self, new):
        """The new text of each file that changes."""
        params = types.RenameParams(self.document, self.position, new)
        edit = await self.client.text_document_rename_async(params)
        return {u.rpartition("/")[2]: self.edited(edits, u) for u, edits in edit.changes.items()}

    async def formatted(self):
        params = types.DocumentFormattingParams(self.document, types.FormattingOptions(2, True))
        return self.edited(await self.client.text_document_formatting_async(params) or [])
