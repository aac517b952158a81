"""The terminal: results on stdout, talk and progress on stderr. Users' text is never read as markup."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, TextIO

import click

if TYPE_CHECKING:
    from rich.progress import Progress

Part = str | tuple[str, str]
"""Text, or text and its style: a colour, `bold` or `dim`."""

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_PLAIN_PROGRESS_SECONDS = 15.0


class Console:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._bar: Progress | None = None
        self._spoke = time.monotonic()

    def show(self, *parts: Part) -> None:
        """One line of the result."""
        self._write(sys.stdout, parts)

    def say(self, *parts: Part) -> None:
        """One line about the work."""
        self._write(sys.stderr, parts)

    def error(self, message: object) -> None:
        self.say(("error", "red"), f": {message}")

    def warn(self, message: object) -> None:
        self.say(("warning", "yellow"), f": {message}")

    def emit(self, content: bytes) -> None:
        """Bytes of the result, exactly."""
        with self._paused():
            sys.stdout.flush()
            sys.stdout.buffer.write(content)
            sys.stdout.buffer.flush()

    def diff(self, hunks: str, stream: TextIO, indent: str = "") -> None:
        with self._paused():
            for line in hunks.removesuffix("\n").split("\n"):
                self._write(stream, (indent, (line, _DIFF_STYLES.get(line[:1], ""))))

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """While this lasts, `progress` draws a bar on a terminal. It is gone afterwards."""
        try:
            yield
        finally:
            with self._lock:
                if self._bar:
                    self._bar.stop()
                self._bar = None

    def progress(self, doing: str, done: int = 0, total: int = 0) -> None:
        """Say what is being done: in a log, only after a silence."""
        with self._lock:
            if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
                if time.monotonic() - self._spoke > _PLAIN_PROGRESS_SECONDS:
                    self.say(f"... {doing}", f" ({done}/{total})" if total else "")
                return
            self._bar = self._bar or _new_bar()
            tally = f"{done}/{total}" if total else ""
            description = _escaped(" ".join(doing.split()))[:60]
            task = self._bar.task_ids[0]
            self._bar.update(task, description=description, completed=done, total=total or 1, tally=tally)

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        with self._lock:
            bar, self._bar = self._bar, None
            if bar:
                bar.stop()
            try:
                yield
            finally:
                self._bar = bar
            if bar:
                bar.start()

    def _write(self, stream: TextIO, parts: tuple[Part, ...]) -> None:
        coloured = _wants_colour(stream)
        pairs = [(part, "") if isinstance(part, str) else part for part in parts]
        line = "".join(_styled(_escaped(text), style if coloured else "") for text, style in pairs)
        encoding = stream.encoding or "utf-8"
        with self._paused():
            stream.write(line.encode(encoding, "backslashreplace").decode(encoding) + "\n")
            stream.flush()
            self._spoke = time.monotonic()


def _wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (stream.isatty() and os.environ.get("TERM") != "dumb")


def _styled(text: str, style: str) -> str:
    if style in ("bold", "dim"):
        return click.style(text, bold=style == "bold" or None, dim=style == "dim" or None)
    return click.style(text, fg=style) if style else text


def _escaped(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _new_bar() -> Progress:
    from rich import console, progress

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(20),
        progress.TextColumn("{task.fields[tally]}"),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", tally="")
    bar.start()
    return bar
