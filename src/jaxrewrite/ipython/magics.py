"""The magic itself."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand
from IPython.display import display

from jaxrewrite.ipython.account import Account, place_in
from jaxrewrite.ipython.cells import Cell
from jaxrewrite.ipython.failure import Failure, about_truth, failure_of, last_error
from jaxrewrite.ipython.history import History
from jaxrewrite.ipython.live import rewritten
from jaxrewrite.ipython.notebook import FILE, LiveNotebook
from jaxrewrite.ipython.view import Paragraph, View
from jaxrewrite.model import SourceError
from jaxrewrite.pipeline import wording
from jaxrewrite.source import load_settings
from jaxrewrite.source.lines import first_line
from jaxrewrite.verify import CheckerError

_FLAGS = ("--unsafe", "--port")
_FOR_ANY_CELL = "To rewrite a cell, start it with %%jaxrewrite."


def register(shell: Any) -> None:
    def jaxrewrite(line: str, cell: str | None = None) -> None:
        """Rewrite slow or unjittable JAX, checked on copies of your variables. None of them changes.

        %%jaxrewrite [--unsafe] [--port]   the cell, and the functions of earlier cells that it uses
        %jaxrewrite [--unsafe] [--port]    the cell that has just failed under jit
        """
        output = _Output(is_updatable=hasattr(shell, "kernel"))
        try:
            output.show(_run(shell, line.partition("#")[0].split(), cell, output))
            return
        except KeyboardInterrupt:
            message = "interrupted; the cell did not run, and no variable has changed"
        except SourceError as error:
            message = error.cause if error.path.endswith(FILE) else str(error)
        except CheckerError as error:
            message = str(error)
        output.clear()
        raise UsageError(wording.plain(message))

    shell.register_magic_function(no_var_expand(jaxrewrite), "line_cell")


class _Output:
    """In a browser, one area that shows what is being done and then the result."""

    def __init__(self, *, is_updatable: bool) -> None:
        self._is_updatable, self._handle = is_updatable, None

    def progress(self, doing: str, done: int = 0, total: int = 0) -> None:
        if self._is_updatable:
            self.show([("plain", f"jaxrewrite: {doing.replace('<module>', 'the cell')}...")])

    def show(self, paragraphs: list[Paragraph]) -> None:
        if self._handle:
            self._handle.update(View(paragraphs))
        else:
            self._handle = display(View(paragraphs), display_id=self._is_updatable or None)  # type: ignore[no-untyped-call]

    def clear(self) -> None:
        if self._handle:
            self.show([])


def _run(shell: Any, flags: list[str], body: str | None, output: _Output) -> list[Paragraph]:
    if unknown := [flag for flag in flags if flag not in _FLAGS]:
        raise UsageError(f"jaxrewrite takes {' and '.join(_FLAGS)}, and not {unknown[0]}")
    history = History(shell)
    failure = _last_failure(shell, history) if body is None else None
    if failure and failure.is_of_truth:
        home, line = failure.spot
        where = failure.elsewhere or place_in(home, home.first_line + line - 1)
        return [("bad", f"At {where}, {about_truth(Cell('') if failure.elsewhere else home, line)}")]
    cell = failure.rest if failure else _checked(Cell.of(body or "", first_line=history.line_below_magic()))
    options = replace(load_settings(os.path.abspath(FILE)).options(), **{flag[2:]: True for flag in flags})  # type: ignore[arg-type]
    output.progress("reading the code")
    with tempfile.TemporaryDirectory(prefix="jaxrewrite-") as folder:
        hidden = [name for name, value in shell.user_ns_hidden.items() if shell.user_ns.get(name) is value]
        notebook = LiveNotebook(shell.user_ns, hidden, history, cell, folder)
        answer = rewritten(notebook, Path(folder), options, output.progress)
    account = Account(notebook, answer)
    paragraphs = [*(account.findings() or [("plain", "Nothing to rewrite.")]), *account.caveats()]
    if failure and not (answer.is_refused or answer.stop or failure.elsewhere):
        paragraphs.append(
            ("plain", "The cell that failed no longer fails, on copies of your variables as they are now.")
        )
    if account.offer:
        shell.set_next_input(account.offer.text)
        paragraphs += [*account.about_the_offer(account.offer), *(_what_ran(failure) if failure else ())]
        return [*paragraphs, ("heading", "Nothing has run or changed yet. The new code is in the next cell.")]
    if not failure:
        return [*paragraphs, ("heading", "The cell did not run. To run it as it is, take out `%%jaxrewrite`.")]
    if failure.elsewhere:
        command = f"jaxrewrite rewrite {failure.elsewhere.rpartition(':')[0]}"
        paragraphs.append(("bad", f"It fails at {failure.elsewhere}, outside the notebook. Try `{command}`."))
    return [*paragraphs, ("heading", "There is no new code to offer, and the cell did not run again.")]


def _checked(cell: Cell) -> Cell:
    try:
        statements = cell.parsed()
    except SyntaxError as error:
        raise UsageError(f"line {cell.first_line + (error.lineno or 1) - 1}: syntax error: {error.msg}") from None
    if statements is None:
        raise UsageError(f"jaxrewrite reads Python, and not what is under {cell.source.split()[0]}")
    return cell


def _last_failure(shell: Any, history: History) -> Failure:
    if (error := last_error()) is None:
        raise UsageError(f"no cell has failed. {_FOR_ANY_CELL}")
    failure = failure_of(error, shell.user_ns, history)
    if failure is None or not (failure.is_of_tracing or failure.is_of_truth):
        where = f" in In [{failure.cell.number}]" if failure and failure.cell.number else ""
        raise UsageError(
            f"the last error, {type(error).__name__}{where}, did not come from JAX's tracing. {_FOR_ANY_CELL}"
        )
    return failure


def _what_ran(failure: Failure) -> Iterator[Paragraph]:
    where = place_in(failure.cell, failure.cell.first_line + first_line(failure.statement) - 1)
    if failure.rest != failure.cell:
        others = "The other statements" if failure.has_gone_on else "The statements above it"
        yield "plain", f"The new cell starts from {where}. {others} have run, and are not repeated."
    if hasattr(failure.statement, "body") and not failure.cell.header.startswith("%%timeit"):
        yield "bad", f"The block at {where} starts over, and what it changed before it failed stays changed."
