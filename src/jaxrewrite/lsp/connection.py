"""The link to the editor: its buffers, what it can do, messages to its user, and the tasks that serve it."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

from lsprotocol import types
from pygls.lsp.server import LanguageServer

import jaxrewrite
from jaxrewrite.lsp.buffers import Buffers
from jaxrewrite.lsp.client import Client

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class Connection(LanguageServer):
    def __init__(self) -> None:
        cells = types.NotebookDocumentFilterWithNotebook("*", cells=[types.NotebookCellLanguage("python")])
        sync = types.NotebookDocumentSyncOptions([cells])
        super().__init__("jaxrewrite", jaxrewrite.__version__, notebook_document_sync=sync)
        self.buffers = Buffers(None)
        self.client = Client()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._complaints: set[str] = set()

    def say(self, message: str, level: types.MessageType = types.MessageType.Info) -> None:
        self.window_show_message(types.ShowMessageParams(level, f"jaxrewrite: {as_text(message)}"))

    def _complain(self, message: str) -> None:
        """Once, not at every keystroke."""
        if message not in self._complaints:
            self._complaints.add(message)
            self.say(message, types.MessageType.Error)

    def spawn(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        def finished(task: asyncio.Task[_T]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                _log.error("internal error", exc_info=error)
                self._complain(f"internal error ({type(error).__name__}); the server's log has the details")

        task = asyncio.create_task(work)
        task.add_done_callback(finished)
        self._tasks.add(task)
        return task


def as_text(message: str) -> str:
    """VS Code turns `[label](target)` in a notification into a link, even to a command."""
    return message.replace("](", "] (")
