"""A small editor on top of pytest-lsp's client. It does its own arithmetic on positions."""

import asyncio
import contextlib
import os
import re
import sys

from lsprotocol import types
from pygls.protocol import default_converter
from pytest_lsp import ClientServerConfig, LanguageClient, client_capabilities
from pytest_lsp.client import DEFAULT_CLIENT_FEATURES, register_lsp_features

SERVER = [sys.executable, "-m", "jaxrewrite", "lsp"]
CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


def converter():
    """lsprotocol takes a code action that has a command for a bare command."""
    made = default_converter()
    either = types.Command | types.CodeAction
    made.register_structure_hook(either, lambda value, _: made.structure(value, types.CodeAction))
    return made


def modern(encoding="utf-16"):
    capabilities = client_capabilities("visual-studio-code")
    capabilities.general = types.GeneralClientCapabilities(position_encodings=[encoding])
    sync = types.NotebookDocumentSyncClientCapabilities()
    capabilities.notebook_document = types.NotebookDocumentClientCapabilities(sync)
    return capabilities


def span(line, character=0, end_line=None, end_character=None):
    end = (line, character) if end_line is None else (end_line, end_character)
    return types.Range(types.Position(line, character), types.Position(*end))


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not (result := condition()):
            await asyncio.sleep(0.01)
    return result


def titled(actions, words):
    [action] = [action for action in actions if words in action.title]
    return action


def rows(diagnostics):
    return [diagnostic.range.start.line for diagnostic in diagnostics]


class Editor:
    def __init__(self):
        self.texts, self.versions, self.published, self.registered = {}, {}, [], []
        self.encoding, self.accepts_edits = "utf-16", True
        self.client = LanguageClient(converter_factory=converter)
        own = {
            types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS: lambda params: self.published.append(params),
            types.CLIENT_REGISTER_CAPABILITY: lambda params: self.registered.extend(params.registrations),
            types.WORKSPACE_APPLY_EDIT: lambda params: self._apply_for_server(params.edit),
        }
        register_lsp_features(self.client, DEFAULT_CLIENT_FEATURES | own)

    @classmethod
    @contextlib.asynccontextmanager
    async def started(cls, *folders, capabilities=None, options=None, env=None, command=SERVER):
        editor = cls()
        await ClientServerConfig(command, lambda: editor.client, {**os.environ, **(env or {})}).start()
        try:
            result = await editor.client.initialize_session(
                types.InitializeParams(
                    capabilities=capabilities or modern(),
                    workspace_folders=[types.WorkspaceFolder(f.as_uri(), f.name) for f in folders],
                    initialization_options={"debounce": 10, **(options or {})},
                )
            )
            editor.encoding = result.capabilities.position_encoding
            yield editor
            assert editor.client.error is None
            assert not [message for message in editor.messages if "rror" in message]
        finally:
            await editor.client.shutdown_session()
            await editor.client.stop()

    @property
    def messages(self):
        return [params.message for params in self.client.messages]

    async def message(self, words):
        return await until(lambda: next((message for message in self.messages if words in message), None))

    def track(self, uri, text):
        self.texts[uri], self.versions[uri] = text, 1
        return types.TextDocumentItem(uri, "python", 1, text)

    def open(self, path, text):
        uri = path if isinstance(path, str) else path.as_uri()
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(self.track(uri, text)))
        return uri

    def close(self, uri):
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri)))

    def type(self, uri, where, text):
        start, end = self._offset(uri, where.start), self._offset(uri, where.end)
        self.texts[uri] = self.texts[uri][:start] + text + self.texts[uri][end:]
        if self.versions[uri] is None:  # It is not open, so the server is told nothing.
            return
        self.versions[uri] += 1
        document = types.VersionedTextDocumentIdentifier(self.versions[uri], uri)
        changes = [types.TextDocumentContentChangePartial(where, text)]
        if not uri.startswith("vscode-notebook-cell:"):
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, changes))
            return
        content = types.NotebookDocumentCellContentChanges(document, changes)
        notebook = uri.partition("#")[0].replace("vscode-notebook-cell:", "file://")
        self.change_notebook(notebook, types.NotebookDocumentCellChanges(text_content=[content]))

    def change_notebook(self, uri, cells):
        document = types.VersionedNotebookDocumentIdentifier(len(self.published), uri)
        change = types.NotebookDocumentChangeEvent(cells=cells)
        self.client.notebook_document_did_change(types.DidChangeNotebookDocumentParams(document, change))

    def _offset(self, uri, position):
        lines = re.split(r"(?<=\n)", self.texts[uri])
        codec, width = CODECS[self.encoding]
        head = lines[position.line].encode(codec)[: position.character * width].decode(codec)
        return sum(map(len, lines[: position.line])) + len(head)

    def text_in(self, uri, where):
        return self.texts[uri][self._offset(uri, where.start) : self._offset(uri, where.end)]

    async def diagnostics(self, uri, such_that=lambda found: True):
        """The latest for the current version, once they satisfy a condition."""

        def latest():
            last = next((params for params in reversed(self.published) if params.uri == uri), None)
            return last and last.version in (None, self.versions[uri]) and such_that(last.diagnostics) and last

        return (await until(latest)).diagnostics

    async def actions(self, uri, line, only=None, automatic=False):
        trigger = types.CodeActionTriggerKind.Automatic if automatic else types.CodeActionTriggerKind.Invoked
        context = types.CodeActionContext([], only, trigger)
        params = types.CodeActionParams(types.TextDocumentIdentifier(uri), span(line), context)
        return await self.client.text_document_code_action_async(params)

    async def hover(self, uri, line):
        params = types.HoverParams(types.TextDocumentIdentifier(uri), types.Position(line, 5))
        result = await self.client.text_document_hover_async(params)
        return result and result.contents.value

    async def choose(self, action):
        if command := action.command:
            params = types.ExecuteCommandParams(command.command, command.arguments)
            return await self.client.workspace_execute_command_async(params)
        edit = action.edit or (await self.client.code_action_resolve_async(action)).edit
        self.apply(edit)
        return edit

    def apply(self, edit):
        by_uri = dict(edit.changes or {})
        for change in edit.document_changes or ():
            assert change.text_document.version == self.versions[change.text_document.uri]
            by_uri[change.text_document.uri] = change.edits
        for uri, edits in by_uri.items():
            for one in reversed(edits):
                self.type(uri, one.range, one.new_text)

    def _apply_for_server(self, edit):
        if self.accepts_edits:
            self.apply(edit)
        return types.ApplyWorkspaceEditResult(self.accepts_edits)

    def configure(self, settings, folder=None):
        self.client.set_configuration(settings, section="jaxrewrite", scope_uri=folder and folder.as_uri())
        self.client.workspace_did_change_configuration(types.DidChangeConfigurationParams(None))
