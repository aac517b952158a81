"""From the paths on a command line to files, and the account of those that could not be used."""

from __future__ import annotations

import difflib
import os
import sys
from collections.abc import Sequence

import click

from jaxrewrite.cli.console import Console
from jaxrewrite.cli.options import Shared, unknown_rule
from jaxrewrite.language.parsing import parse
from jaxrewrite.model import SourceError
from jaxrewrite.pipeline.survey import InternalError
from jaxrewrite.project.program import Module
from jaxrewrite.source import Document, Found, discover, load, load_settings, read_document, shown_path, split_lines

STDIN = "<stdin>"


class Inputs:
    """The files to work on. Tests are among them only if they were named."""

    def __init__(self, paths: Sequence[str], shared: Shared, console: Console) -> None:
        self._console = console
        self.files: list[Found] = []
        self.stdin: tuple[Document, Found] | None = None
        self.failed = False
        """Whether the exit status should be 2: a file that was asked for by name could not be handled."""
        self.problems: list[str] = []
        self.errors: list[SourceError] = []
        self._named: set[str] = set()
        tests = []
        on_disk = [path for path in paths if path != "-"]
        entry_files = [_file_of(entry) for entry in shared.entries]
        for found in discover(on_disk, exclude=shared.exclude, force_exclude=shared.force_exclude):
            if isinstance(found, SourceError):
                self.report(found)
            elif found.named or not found.is_test:
                self.files.append(found)
            else:
                tests.append(found.path)
        listed = {os.path.realpath(found.path) for found in self.files}
        for file in dict.fromkeys(file for file in entry_files if os.path.realpath(file) not in listed):
            self.files.append(Found(shown_path(file), load_settings(file), named=False))
        if tests and shared.verbose:
            more = f" and {len(tests) - 1} more" if len(tests) > 1 else ""
            console.say(f"{tests[0]}{more}: passed over: tests are read only when named")
        self._named.update(found.path for found in self.files if found.named)
        if "-" in paths:
            name = shared.stdin_filename or STDIN
            self.stdin = load(sys.stdin.buffer.read(), name), Found(name, load_settings(name), named=True)
            self._named.add(name)
        for settings in {found.settings for found in self.files}:
            if problem := unknown_rule(settings.select + settings.ignore):
                raise SourceError(str(settings.root / "pyproject.toml"), problem)

    def report(self, error: SourceError, *, fatal: bool = False) -> None:
        fatal = fatal or isinstance(error, InternalError) or error.path in self._named
        self.failed |= fatal
        self.problems.append(str(error))
        self.errors.append(error)
        (self._console.error if fatal else self._console.warn)(error)

    def report_cells(self, document: Document) -> None:
        for place, cause in document.notebook.unparsed if document.notebook else ():
            self.problems.append(f"{document.path}:{place}: {cause}; the cell was left out")
            self._console.warn(self.problems[-1])


def _file_of(entry: str) -> str:
    """Of `FILE:FUNCTION`, which has to name a function."""
    file, _, name = entry.rpartition(":")
    if not (file and name):
        raise click.BadParameter(f"{entry!r} is not FILE:FUNCTION, such as model.py:loss", param_hint="--entry")
    text = read_document(file).text
    functions = Module(parse(text, file), split_lines(text), file).by_name
    if name not in functions:
        close = difflib.get_close_matches(name, functions, 1, 0.4)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise click.BadParameter(f"{file} has no top-level function or method {name!r}{hint}", param_hint="--entry")
    return file
