"""Rewrites a notebook that was made from a kernel. Its code runs in other processes, on copies of the values."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from jaxrewrite.ipython.notebook import LiveNotebook
from jaxrewrite.model import Options, SourceError
from jaxrewrite.pipeline.judging import Policy, Progress
from jaxrewrite.pipeline.outcomes import Result
from jaxrewrite.pipeline.rewriter import Rewriter
from jaxrewrite.runner import boot, replay
from jaxrewrite.runner.records import jax_settings
from jaxrewrite.verify import Checker, CheckSettings

REPLAY_SECONDS = 30
"""A cell may be here because it takes hours, and its first calls are all that is needed."""


class Answer(NamedTuple):
    result: Result
    stop: replay.Stop | None = None
    """Where the code failed on the copies, even without jit."""
    is_refused: bool = False
    """Whether JAX refused to trace it."""


def rewritten(notebook: LiveNotebook, folder: Path, options: Options, progress: Progress) -> Answer:
    """Raises `SourceError` and `CheckerError`."""
    jobs = [(notebook.document, options)]
    with Checker(CheckSettings(python=sys.executable, run_time_limit=REPLAY_SECONDS)) as checker:
        checker.isolation.is_needed = False  # The replay runs under the guard, like a check.
        rewriter = Rewriter(checker, Policy(bench=True), progress)
        (folder / replay.PLAN).write_text(json.dumps(_plan(notebook)), "utf-8")
        progress("running it on copies of your variables", 0, 0)
        command = shlex.join([sys.executable, boot.__file__, "--replay", str(folder)])
        rewriter.adopt(checker.record(command, rewriter.targets(jobs)), jobs)
        with contextlib.closing(rewriter.rewrite(jobs)) as answers:
            result = next(answers)
    if isinstance(result, SourceError):
        raise result
    has_stopped = rewriter.recording and rewriter.recording.status and (folder / replay.STOP).exists()
    stop = replay.Stop(*json.loads((folder / replay.STOP).read_bytes())) if has_stopped else None
    return Answer(result, stop, rewriter.failed is not None)


def _plan(notebook: LiveNotebook) -> replay.Plan:
    document = notebook.document
    assert document.notebook
    steps = [
        (cell.first, cell.first + len(cell.masked.lines) - 1, notebook.pieces[cell.number - 1].role in ("own", "use"))
        for cell in document.notebook.cells
    ]
    search_path = [os.path.abspath(entry) for entry in sys.path]
    return replay.Plan(os.path.realpath(document.path), document.text, steps, jax_settings(), search_path)
