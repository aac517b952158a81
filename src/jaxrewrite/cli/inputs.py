"""From the paths on a command line to files, and the account of those that could not be used."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from jaxrewrite.cli.console import Console
from jaxrewrite.cli.options import Shared, unknown_rule
from jaxrewrite.model import SourceError
from jaxrewrite.pipeline.survey import InternalError
from jaxrewrite.source import Document, Found, discover, load, load_settings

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
        for found in discover(on_disk, exclude=shared.exclude, force_exclude=shared.force_exclude):
            if isinstance(found, SourceError):
                self.report(found)
            elif found.named or not found.is_test:
                self.files.append(found)
            else:
                tests.append(found.path)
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
