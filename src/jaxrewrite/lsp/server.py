"""Which message leads to what. The event loop only passes messages; one thread runs the engine."""

from __future__ import annotations

import asyncio
import gc
import logging
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from lsprotocol import types
from pygls.exceptions import JsonRpcContentModified, JsonRpcException, JsonRpcInvalidParams

from jaxrewrite.lsp.actions import CHECK_COMMAND, EXPLAIN_COMMAND, KINDS, OUT_OF_DATE, Menu
from jaxrewrite.lsp.analysis import Analysis, Question, View
from jaxrewrite.lsp.buffers import Buffers
from jaxrewrite.lsp.checks import Checks
from jaxrewrite.lsp.client import Client
from jaxrewrite.lsp.config import SECTION, Config, Preferences, configure
from jaxrewrite.lsp.connection import Connection
from jaxrewrite.lsp.hover import hover
from jaxrewrite.lsp.snapshots import Snapshot, path_of
from jaxrewrite.lsp.spanning import CannotApply
from jaxrewrite.model import SourceError
from jaxrewrite.rewriting import rules

CANCEL_COMMAND = "jaxrewrite.cancelChecks"
_SETTINGS_FILES = ("**/pyproject.toml", "**/ruff.toml", "**/.ruff.toml")
_PAUSE = 0.5
"""Seconds without an edit before the functions that it may have affected are analysed too."""
_SECONDS_FOR_SETTINGS = 5
_T = TypeVar("_T")
_log = logging.getLogger(__name__)


@dataclass
class _Open:
    """A file or notebook that the editor has open."""

    analysis: Analysis = field(default_factory=Analysis)
    refreshing: asyncio.Task[None] | None = None
    published: dict[str, list[types.Diagnostic]] = field(default_factory=dict)


class Server(Connection):
    def __init__(self) -> None:
        super().__init__()
        self._checks = Checks(self, self.config)
        self._engine = ThreadPoolExecutor(1)
        self._open: dict[str, _Open] = {}
        self._initial_settings: object = None
        self._pushed_settings: object = None
        self._preferences: dict[str | None, asyncio.Task[Preferences]] = {}
        self._register()
        logging.getLogger("pygls.protocol.json_rpc").addFilter(_is_a_fault)

    def _register(self) -> None:
        # These replace pygls's own, which keep a future for each notification for ever.
        synchronisation: dict[str, Callable[..., None]] = {
            types.TEXT_DOCUMENT_DID_OPEN: self._did_open,
            types.TEXT_DOCUMENT_DID_CHANGE: self._did_change,
            types.TEXT_DOCUMENT_DID_CLOSE: self._did_close,
            types.NOTEBOOK_DOCUMENT_DID_OPEN: self._did_open_notebook,
            types.NOTEBOOK_DOCUMENT_DID_CHANGE: self._did_change_notebook,
            types.NOTEBOOK_DOCUMENT_DID_CLOSE: self._did_close_notebook,
        }
        for method, handler in synchronisation.items():
            self.protocol.fm.add_builtin_feature(method, handler)
        features: list[tuple[str, Callable[..., Any], object]] = [
            (types.INITIALIZE, self._initialize, None),
            (types.INITIALIZED, self._initialized, None),
            (types.SHUTDOWN, self._shut_down, None),
            (types.TEXT_DOCUMENT_DID_SAVE, self._did_save, None),
            (types.WORKSPACE_DID_CHANGE_CONFIGURATION, self._did_change_configuration, None),
            (types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS, self._reconfigure, None),
            (types.WORKSPACE_DID_CHANGE_WATCHED_FILES, self._reconfigure, None),
            (types.TEXT_DOCUMENT_HOVER, self._hover, None),
            (types.TEXT_DOCUMENT_CODE_ACTION, self._actions, types.CodeActionOptions(KINDS, resolve_provider=True)),
            (types.CODE_ACTION_RESOLVE, self._resolve, None),
        ]
        for method, feature, options in features:
            self.feature(method, options)(partial(feature))  # pygls sets attributes, which a method refuses

        @self.command(CHECK_COMMAND)
        def check(*arguments: Any) -> None:
            match arguments:
                case [{"uri": str(uri), "functions": list(functions), "quiet": bool(quiet)}]:
                    self._checks.start(self.buffers.owner_of(uri) or uri, Question(tuple(functions), quiet))
                case _:
                    raise JsonRpcInvalidParams(f"{CHECK_COMMAND} takes the argument that its code action gives")

        @self.command(EXPLAIN_COMMAND)
        def explain(*reasons: Any) -> None:
            self._say_why_not("; ".join(map(str, reasons)))

        @self.command(CANCEL_COMMAND)
        def cancel(*_: Any) -> None:
            self._checks.cancel()

    # Start and end

    def _initialize(self, params: types.InitializeParams) -> None:
        given = self._initial_settings = _section(params.initialization_options)
        trusted = not isinstance(given, dict) or given.get("trusted", True) is True
        self.client = Client.of(params.capabilities, trusted=trusted)
        self.buffers = Buffers(None, position_encoding=self.workspace.position_encoding)
        self._engine.submit(_warm_up)

    def _initialized(self, _: object) -> None:
        wanted = []
        if self.client.watches_files:
            watchers = [types.FileSystemWatcher(pattern) for pattern in _SETTINGS_FILES]
            options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
            wanted.append(types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options))
        if self.client.watches_settings:
            wanted.append(types.Registration("settings", types.WORKSPACE_DID_CHANGE_CONFIGURATION))
        if wanted:
            self.client_register_capability(types.RegistrationParams(wanted))

    def _shut_down(self, _: object) -> None:
        for task in self._tasks:
            task.cancel()

    # Settings

    def _did_change_configuration(self, params: types.DidChangeConfigurationParams) -> None:
        self._pushed_settings = params.settings.get(SECTION) if isinstance(params.settings, dict) else None
        self._reconfigure(params)

    def _reconfigure(self, _: object) -> None:
        self._preferences.clear()
        self._complaints.clear()
        for uri in self._open:
            self._refresh(uri)

    def _folder_of(self, uri: str) -> str | None:
        """The innermost workspace folder that holds it; for a buffer without a file, the first."""
        folders = [folder.uri for folder in self.workspace.folders.values()] or [self.workspace.root_uri or ""]
        by_path = {Path(place): folder for folder in folders if (place := path_of(folder))}
        path = path_of(uri)
        return next((by_path[place] for place in (Path(path).parents if path else by_path) if place in by_path), None)

    async def _preferences_for(self, uri: str) -> Preferences:
        folder = self._folder_of(uri)
        if folder not in self._preferences:
            self._preferences[folder] = self.spawn(self._ask_preferences(folder))
        return await asyncio.shield(self._preferences[folder])

    async def _ask_preferences(self, folder: str | None) -> Preferences:
        current = self._pushed_settings
        if self.client.gives_settings:
            question = types.ConfigurationParams([types.ConfigurationItem(folder, SECTION)])
            try:
                answers = await asyncio.wait_for(self.workspace_configuration_async(question), _SECONDS_FOR_SETTINGS)
                current = answers[0] if answers and answers[0] is not None else current
            except (JsonRpcException, TimeoutError) as error:
                _log.warning("the editor did not give its settings: %r", error)
        preferences = Preferences.read(self._initial_settings, current)
        for problem in preferences.problems:
            self._complain(problem)
        return preferences

    async def config(self, uri: str) -> Config | None:
        """None while the project's settings are wrong. They are read each time, watched or not."""
        folder = path_of(self._folder_of(uri) or "")
        try:
            return configure(path_of(uri), Path(folder) if folder else None, await self._preferences_for(uri))
        except SourceError as error:
            self._complain(str(error))
            return None

    # Buffers

    def _did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        self.buffers.put_text_document(params.text_document)
        self._opened(params.text_document.uri)

    def _did_open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        self.buffers.put_notebook_document(params)
        self._opened(params.notebook_document.uri)

    def _opened(self, uri: str) -> None:
        self._open.setdefault(uri, _Open())
        self._refresh(uri)

    def _did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        for change in params.content_changes:
            self.buffers.update_text_document(params.text_document, change)
        self._refresh(self.buffers.owner_of(params.text_document.uri), debounced=True)

    def _did_change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        if uri := self.buffers.owner_of(params.notebook_document.uri):
            self.buffers.update_notebook_document(params)
            self._refresh(uri, debounced=True)

    def _did_save(self, params: types.DidSaveTextDocumentParams) -> None:
        saved = Path(path_of(params.text_document.uri) or "")
        mention = re.compile(rf"\b(?:from|import)\b.*\b(?:{re.escape(saved.stem)}|{re.escape(saved.parent.name)})\b")
        for uri, state in self._open.items():
            snapshot = self.buffers.snapshot(uri) if uri != params.text_document.uri else None
            if snapshot and any(mention.search(part.text) for part in snapshot.parts):
                self._engine.submit(state.analysis.doubt_all)
                self._refresh(uri)

    def _did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        self._closed(params.text_document.uri)
        self.buffers.remove_text_document(params.text_document.uri)

    def _did_close_notebook(self, params: types.DidCloseNotebookDocumentParams) -> None:
        self._closed(params.notebook_document.uri)
        self.buffers.remove_notebook_document(params)

    def _closed(self, uri: str) -> None:
        self._checks.cancel(uri)
        if state := self._open.pop(uri, None):
            if state.refreshing:
                state.refreshing.cancel()
            self._publish(state, None, {})

    # Diagnostics

    def _refresh(self, uri: str | None, *, debounced: bool = False) -> None:
        if uri and (state := self._open.get(uri)):
            if state.refreshing:
                state.refreshing.cancel()
            state.refreshing = self.spawn(self._diagnose(uri, state, debounced))

    async def _diagnose(self, uri: str, state: _Open, debounced: bool) -> None:
        if debounced:
            await asyncio.sleep((await self._preferences_for(uri)).debounce)
        config, snapshot = await self.config(uri), self.buffers.snapshot(uri)
        if config is None or snapshot is None:
            self._publish(state, snapshot, {})
            return
        advance = partial(state.analysis.advance, snapshot, config)
        self._publish(state, snapshot, await self._in_engine(advance))
        paused = not debounced
        while (index := state.analysis.index) and index.pending:
            if not (paused or index.edited):
                paused = await asyncio.sleep(_PAUSE, True)
            if (found := await self._in_engine(advance)) != state.published:
                self._publish(state, snapshot, found)

    def _publish(self, state: _Open, snapshot: Snapshot | None, found: dict[str, list[types.Diagnostic]]) -> None:
        versions = {part.uri: part.version for part in snapshot.parts} if snapshot else {}
        for uri in {**state.published, **versions}:
            diagnostics = found.get(uri, [])
            # Most cells of a notebook never have anything to show.
            if len(versions) == 1 or diagnostics or state.published.get(uri, True):
                params = types.PublishDiagnosticsParams(uri, diagnostics, versions.get(uri))
                self.text_document_publish_diagnostics(params)
        state.published = found

    # Requests

    async def _in_engine(self, work: Callable[[], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._engine, work)

    async def _with_view(self, uri: str, work: Callable[[View, Analysis], _T]) -> _T | None:
        owner = self.buffers.owner_of(uri) or uri
        state, snapshot = self._open.get(owner), self.buffers.snapshot(owner)
        if state is None or snapshot is None or (config := await self.config(owner)) is None:
            return None
        return await self._in_engine(lambda: work(state.analysis.view(snapshot, config), state.analysis))

    async def _hover(self, params: types.HoverParams) -> types.Hover | None:
        return await self._with_view(
            params.text_document.uri, lambda view, _: hover(view, params, markdown=self.client.shows_markdown)
        )

    async def _actions(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        opened = self.buffers.snapshots()

        def offered(view: View, analysis: Analysis) -> list[types.CodeAction]:
            return Menu(view, self.client, opened).at(params, analysis.index.marks if analysis.index else ())

        return await self._with_view(params.text_document.uri, offered) or []

    async def _resolve(self, action: types.CodeAction) -> types.CodeAction:
        if not isinstance(action.data, dict):
            return action
        uri, opened = str(action.data.get("uri")), self.buffers.snapshots()
        try:
            resolved = await self._with_view(uri, lambda view, _: Menu(view, self.client, opened).resolve(action))
            if resolved is None or self.buffers.snapshots() != opened:
                raise CannotApply(OUT_OF_DATE)
        except CannotApply as obstacle:
            self._say_why_not(str(obstacle))  # Editors drop this error without a word.
            raise JsonRpcContentModified(str(obstacle)) from None
        return resolved

    def _say_why_not(self, reason: str) -> None:
        self.say(f"nothing was changed: {reason}", types.MessageType.Warning)


def _is_a_fault(record: logging.LogRecord) -> bool:
    """pygls also logs what is routine: a cancellation that comes late, or an action that is out of date."""
    error = record.exc_info[1] if record.exc_info else None
    return record.levelno >= logging.ERROR and not isinstance(error, JsonRpcContentModified)


def _section(settings: object) -> object:
    return settings.get(SECTION, settings) if isinstance(settings, dict) else None


def _warm_up() -> None:
    """Load the rules and the formatter before the first keystroke, and hide them from the collector."""
    import black  # noqa: F401

    rules()
    gc.freeze()
    gc.set_threshold(20_000, 3, 3)
