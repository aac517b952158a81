"""Rewrites a kernel's history, checked on copies of its values. The copies are used in another process."""

from __future__ import annotations

import contextlib
import os
import pickle
import shlex
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from jaxrewrite.ipython.history import History
from jaxrewrite.model import Options, SourceError
from jaxrewrite.pipeline.judging import Policy, Progress
from jaxrewrite.pipeline.outcomes import Result
from jaxrewrite.pipeline.rewriter import Rewriter
from jaxrewrite.runner import boot, replay
from jaxrewrite.runner.records import jax_settings
from jaxrewrite.runner.toplevel import Definition
from jaxrewrite.verify import Checker, CheckSettings

REPLAY_SECONDS = 30
"""A cell may be here because it takes hours, and its first calls are all that is needed."""


def rewritten(
    history: History, namespace: Mapping[str, object], options: Options, progress: Progress
) -> tuple[Result, list[str]]:
    """With what kept live values from the check, in sentences. Raises `SourceError` and `CheckerError`."""
    jobs = [(history.document, options)]
    settings = CheckSettings(python=sys.executable, run_time_limit=REPLAY_SECONDS)
    with tempfile.TemporaryDirectory(prefix="jaxrewrite-") as folder, Checker(settings) as checker:
        checker.isolation.is_needed = False  # The replay runs under the guard, like a check.
        rewriter = Rewriter(checker, Policy(bench=True), progress)
        plan, warnings = _plan(history, namespace)
        if plan.statements:
            Path(folder, "plan").write_bytes(pickle.dumps(tuple(plan)))
            progress("running it on copies of your variables", 0, 0)
            command = shlex.join([sys.executable, boot.__file__, "--replay", folder])
            recording = checker.record(command, rewriter.targets(jobs))
            rewriter.adopt(recording, jobs)
            if recording.status and not rewriter.failed:
                last = "".join(recording.output.strip().splitlines()[-1:])
                warnings.append(f"On copies of your variables the code stopped early: {last}")
        with contextlib.closing(rewriter.rewrite(jobs)) as answers:
            answer = next(answers)
    if isinstance(answer, SourceError):
        raise answer
    return answer, warnings


def _plan(history: History, namespace: Mapping[str, object]) -> tuple[replay.Plan, list[str]]:
    text, definitions, statements = history.replayed
    defined = {node.name for node in definitions if isinstance(node, Definition)}
    values, warnings = dict[str, bytes](), list[str]()
    for name in sorted((history.needed_by(statements) & namespace.keys()) - defined):
        try:
            is_imported = isinstance(namespace[name], ModuleType) or name in ("get_ipython", "display")
            values |= {} if is_imported else {name: replay.dumped(namespace[name], namespace, defined)}
        except Exception as error:
            warnings.append(f"`{name}` cannot be copied for the check: {error}")
    plan = replay.Plan(
        path=os.path.realpath(history.document.path),
        text=text,
        definitions=tuple(node.lineno for node in definitions),
        statements=tuple(node.lineno for node in statements),
        values=values,
        jax_settings=jax_settings(),
        search_path=[os.path.abspath(entry) for entry in sys.path],
    )
    return plan, warnings
