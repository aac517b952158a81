"""The server's side of "Rewrite and check": progress, cancellation, and applying what agreed."""

from __future__ import annotations

import asyncio
import contextlib
import json
import pickle
import sys
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from jaxrewrite.lsp.analysis import Question
from jaxrewrite.lsp.config import Config
from jaxrewrite.lsp.connection import Connection, as_text
from jaxrewrite.lsp.job import Job, Report
from jaxrewrite.lsp.snapshots import Snapshot, path_of
from jaxrewrite.model import Edit

_Progress = Callable[[str, int, int], None]
# -P keeps the working directory, which may be the user's project, off the child's import path.
_COMMAND = (sys.executable, "-P", "-c", "from jaxrewrite.lsp.job import main; main()")
_LONGEST_LINE = 2**26
_SECONDS_TO_STOP = 10
_MOST_SHOWN = 3


class Checks:
    """At most one runs for each buffer."""

    def __init__(self, server: Connection, config_of: Callable[[str], Awaitable[Config | None]]) -> None:
        self._server, self._config_of = server, config_of
        self._running: dict[str, asyncio.Task[None]] = {}

    def start(self, uri: str, question: Question) -> None:
        server = self._server
        if not server.client.trusted:
            server.say("a check runs your code, so it needs a trusted workspace", types.MessageType.Warning)
        elif uri in self._running:
            server.say("a check of this file is already running")
        elif snapshot := server.buffers.snapshot(uri):
            self._running[uri] = server.spawn(self._check(snapshot, question))
            self._running[uri].add_done_callback(lambda _: self._running.pop(uri))
        else:
            server.say("nothing was checked: the file is no longer open", types.MessageType.Warning)

    def cancel(self, uri: str | None = None) -> None:
        """The check of one buffer, or all."""
        for owner, task in self._running.items():
            if uri in (None, owner) and not task.cancelling():
                task.cancel()

    async def _check(self, snapshot: Snapshot, question: Question) -> None:
        config = await self._config_of(snapshot.uri)
        if config is None or config.excluded:
            why = "this file is excluded" if config else "the project's settings are wrong"
            self._server.say(f"nothing was checked: {why}", types.MessageType.Warning)
            return
        options = replace(config.options, functions=question.functions, quiet=question.quiet)
        document = snapshot.document
        if path_of(snapshot.uri) is None:
            document = replace(document, path=str(config.check.root / "untitled.py"))
        try:
            async with self._progress(snapshot.uri) as progress:
                report = await _perform(Job(document, options, config.check, config.run), progress, self._server.say)
        except asyncio.CancelledError:
            self._server.say("the check was cancelled; nothing was changed")
            raise
        await self._conclude(snapshot, report)

    @contextlib.asynccontextmanager
    async def _progress(self, uri: str) -> AsyncIterator[_Progress]:
        bar, token = self._server.work_done_progress, str(uuid.uuid4())
        if self._server.client.shows_progress:
            with contextlib.suppress(JsonRpcException):
                await bar.create_async(token)
        if token not in bar.tokens:
            self._server.say("checking the rewrite")
            yield lambda doing, done, total: None
            return

        def report(doing: str, done: int, total: int) -> None:
            share = 100 * done // total if total > 1 else None
            bar.report(token, types.WorkDoneProgressReport(message=as_text(doing), percentage=share))

        bar.tokens[token].add_done_callback(lambda _: self.cancel(uri))
        bar.begin(token, types.WorkDoneProgressBegin("Rewrite and check", cancellable=True, percentage=0))
        try:
            yield report
        finally:
            bar.end(token, types.WorkDoneProgressEnd())

    async def _conclude(self, checked: Snapshot, report: Report) -> None:
        server, warning = self._server, types.MessageType.Warning
        for details in report.details:
            server.window_log_message(types.LogMessageParams(types.MessageType.Info, details))
        if report.failed:
            server.say(f"not rewritten. {_first_few(report.failed)}", warning)
        if not report.edits:
            if not report.failed:
                server.say("there is nothing to rewrite")
            return
        now = server.buffers.snapshot(checked.uri)
        if now is None or now.stamp != checked.stamp:
            server.say("the rewrite agreed, but the text changed meanwhile, so it was not applied", warning)
            return
        edit = now.workspace_edit([Edit(*edit) for edit in report.edits], versioned=server.client.versions_edits)
        try:
            answer = await server.workspace_apply_edit_async(types.ApplyWorkspaceEditParams(edit, "Rewrite and check"))
        except JsonRpcException as error:
            answer = types.ApplyWorkspaceEditResult(applied=False, failure_reason=error.message)
        if answer.applied:
            server.say(f"rewrote {_first_few(report.agreed)}")
        else:
            cause = f": {answer.failure_reason}" if answer.failure_reason else ""
            server.say(f"the rewrite agreed, but the editor did not apply it{cause}", warning)


def _first_few(summaries: list[str]) -> str:
    more = len(summaries) - _MOST_SHOWN
    return ".\n".join(summaries[:_MOST_SHOWN] + [f"The log has {more} more"] * (more > 0))


async def _perform(job: Job, progress: _Progress, say: Callable[[str], None]) -> Report:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*_COMMAND, stdin=pipe, stdout=pipe, limit=_LONGEST_LINE)
    assert process.stdin and process.stdout
    try:
        process.stdin.write(pickle.dumps(job))
        async for line in process.stdout:
            message = json.loads(line)
            if "report" in message:
                return Report(**message["report"])
            if "say" in message:
                say(message["say"])
            else:
                progress(*message["progress"])
        return Report(failed=["The check ended without a verdict; the server's log may say why"])
    finally:
        process.stdin.close()
        try:
            await asyncio.wait_for(process.wait(), _SECONDS_TO_STOP)
        except TimeoutError:
            process.kill()
