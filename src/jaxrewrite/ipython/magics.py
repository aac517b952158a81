"""The magic itself."""

from __future__ import annotations

import ast
import linecache
import os
import sys
import traceback
from dataclasses import replace
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

from jaxrewrite.ipython.history import History
from jaxrewrite.ipython.live import rewritten
from jaxrewrite.ipython.view import View, view_of
from jaxrewrite.model import SourceError
from jaxrewrite.runner.witness import is_refusal
from jaxrewrite.source import load_settings
from jaxrewrite.verify import CheckerError

_FLAGS = ("--unsafe", "--port")


def register(shell: Any) -> None:
    def jaxrewrite(line: str, cell: str | None = None) -> None:
        """Rewrite slow or unjittable JAX, checked on copies of your variables. None of them changes.

        %%jaxrewrite [--unsafe] [--port]   the cell, and the functions of earlier cells that it uses
        %jaxrewrite [--unsafe] [--port]    the statement that has just failed under jit
        """
        try:
            _run(shell, line.split(), cell)
        except (SourceError, CheckerError) as error:
            raise UsageError(str(error)) from None

    shell.register_magic_function(jaxrewrite, "line_cell")


def _run(shell: Any, flags: list[str], cell: str | None) -> None:
    if unknown := [flag for flag in flags if flag not in _FLAGS]:
        raise UsageError(f"jaxrewrite takes {' and '.join(_FLAGS)}, and not {unknown[0]}")
    path = os.path.abspath("kernel.ipynb")
    options = replace(load_settings(path).options(), **{flag.removeprefix("--"): True for flag in flags})  # type: ignore[arg-type]
    history = History(path, shell.history_manager.input_hist_raw, cell or _failed_statement(shell), shell.user_ns)
    in_browser = hasattr(shell, "kernel")
    shown = display(View([("plain", "Reading the code...")]), display_id=True) if in_browser else None  # type: ignore[no-untyped-call]

    def progress(doing: str, done: int, total: int) -> None:
        if shown:
            shown.update(View([("plain", f"{doing[:1].upper()}{doing[1:]}...")]))

    result, warnings = rewritten(history, shell.user_ns, options, progress)
    (shown.update if shown else display)(view_of(result, warnings))
    if result.accepted:
        shell.set_next_input(history.offer(result.content()))


def _failed_statement(shell: Any) -> str:
    error = getattr(sys, "last_value", None)
    frames = traceback.walk_tb(error.__traceback__) if error and is_refusal(error) else ()
    for frame, line in frames:
        if frame.f_globals is shell.user_global_ns and frame.f_code.co_name == "<module>":
            source = "".join(linecache.getlines(frame.f_code.co_filename))
            for statement in ast.parse(source).body:
                if statement.lineno <= line <= (statement.end_lineno or 0):
                    return ast.get_source_segment(source, statement) or ""
    raise UsageError("the last error did not come from JAX's tracing; to rewrite a cell, start it with %%jaxrewrite")
