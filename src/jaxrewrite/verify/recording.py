"""Run the user's command and keep what its functions were called with."""

from __future__ import annotations

import functools
import json
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jaxrewrite.model import Costs, Observations
from jaxrewrite.runner import boot
from jaxrewrite.runner.draws import Draw
from jaxrewrite.runner.messages import Refused, Stack
from jaxrewrite.runner.recorder import ROOT_VARIABLE
from jaxrewrite.source import read_document
from jaxrewrite.verify import processes
from jaxrewrite.verify.costs import Ledger
from jaxrewrite.verify.isolation import Isolation, Sources
from jaxrewrite.verify.recording_reader import MOST_SAMPLES, Contents, Function, RecordedCall, read
from jaxrewrite.verify.results import CheckSettings
from jaxrewrite.verify.running import Limits, follow
from jaxrewrite.verify.written_files import Written, keep

_FORMAT = 1
_SITECUSTOMIZE = """\
def _record():
    import importlib.machinery, importlib.util, os, runpy, sys

    for module, arguments in (("steering", ()), ("recorder", ({directory!r},))):
        try:
            runpy.run_path({boot!r})["load"](module).install(*arguments)
        except Exception:
            pass
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


_record()
"""


@dataclass(frozen=True, kw_only=True)
class Recording:
    """The calls seen while a command ran. They live in `directory`."""

    directory: Path
    command: str
    status: int | None
    """The command's exit status, or None if it overran and was stopped."""
    output: str
    """The end of what it printed."""
    seconds: float
    root: Path = Path()
    printed: str = ""
    """The start of its standard output. This and the fields below are not kept on disk."""
    written: Mapping[str, Written] = field(default_factory=dict)
    """The files that it wrote, if those were asked for."""
    overrun: str = ""
    """Why it was stopped, in words that follow "it"."""
    peak_megabytes: float = 0.0
    """Of all its processes together."""
    sources: Sources = field(default_factory=dict)
    """Those that it saw in place of the user's."""

    @classmethod
    def load(cls, directory: Path) -> Recording | None:
        """A recording kept earlier, or None if there is no complete one in this format."""
        try:
            stored = json.loads((directory / "recording.json").read_text(encoding="utf-8"))
            if stored.pop("format") != _FORMAT:
                return None
            return cls(directory=directory, root=Path(stored.pop("root")), **stored)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def observations(self, path: str | Path) -> Observations:
        """What the engine may know of a file's functions."""
        real = real_path(path, self.root)
        watched, costs = self._files.get(real, {}), self.ledger.costs.get(real, {})
        # A kernel runs each cell under a file name of its own, so no time is laid to a notebook's lines.
        unmeasured = Costs(self.ledger.in_jax) if self.ledger.cpu_seconds and not _is_notebook(real) else None
        return {
            name: seen.observed(costs.get(name, unmeasured), self._contents.platform, self._contents.has_numpy_1)
            for name, seen in (dict.fromkeys(costs, Function()) | watched).items()
        }

    @functools.cached_property
    def ledger(self) -> Ledger:
        return Ledger(self._contents.profiles, self.sources)

    @property
    def paths(self) -> list[str]:
        """The files in which something was seen."""
        return list(self._files)

    def calls(self, path: str | Path, function: str, statement: int | None = None) -> list[RecordedCall]:
        seen = self._files.get(real_path(path, self.root), {}).get(function)
        return seen.calls.get(statement, [])[:MOST_SAMPLES] if seen else []

    def states(self, path: str | Path, function: str, line: int) -> list[RecordedCall]:
        """What there was before the statement at a line."""
        seen = self._files.get(real_path(path, self.root), {}).get(function)
        return seen.at_lines.get(line, []) if seen else []

    def callers(self, path: str | Path, function: str) -> set[Stack]:
        """The ways by which it was called, if the run was told to note them."""
        seen = self._files.get(real_path(path, self.root), {}).get(function)
        return seen.callers if seen else set()

    @property
    def draws(self) -> list[Draw]:
        """If the run was told to hold them."""
        return self._contents.draws

    @property
    def failures(self) -> list[Refused]:
        """Where JAX refused the program's code, even if the program caught the error."""
        return self._contents.failures

    @property
    def tests(self) -> Mapping[str, bool]:
        """Whether each test that pytest ran has passed."""
        return self._contents.tests

    @property
    def imported(self) -> set[str]:
        """The real paths of the project's modules that it loaded."""
        return self._contents.imported

    @property
    def ran(self) -> Mapping[str, set[int]]:
        """Of the marked lines, by real path."""
        return self._contents.ran

    @property
    def runs_a_copy(self) -> bool:
        return bool(self._contents.copies)

    @property
    def blindness(self) -> str:
        """Why the command cannot have run the files in question, with what to do. Empty if it can."""
        for path, installed in self._contents.copies.items():
            return (
                f"it imports the installed copy {installed} in place of {os.path.relpath(path, self.root)}; "
                "install the project with `pip install -e .`"
            )
        if self.status == 0 and not (self.imported or self._files or self.ledger.cpu_seconds):
            return (
                "no Python that it started could be watched, as happens under tox and nox; "
                "run the tests themselves, in an environment with `pip install -e .`"
            )
        return ""

    @property
    def _files(self) -> dict[str, dict[str, Function]]:
        return self._contents.files

    @functools.cached_property
    def _contents(self) -> Contents:
        return read(self.directory)


def real_path(path: str | Path, root: Path) -> str:
    """A relative path starts from the working directory if the file is there, else from the project."""
    return os.path.realpath(path if os.path.exists(path) else root / path)


def _is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """What sets one run of the command apart from another."""

    sources: Sources = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    """They hold beside the time limit of the settings."""
    keeps_files_in: Path | None = None
    """A folder for the files that it writes, if those are wanted."""
    marked: Mapping[str, Iterable[int]] = field(default_factory=dict)
    """By real path, the lines of the statements that report whether they ran."""
    is_before_checks: bool = True
    """Whether a worker should start meanwhile."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Of the environment, by which the recorder is told what else to do."""


def record(
    command: str,
    targets: Mapping[str, Iterable[str]],
    directory: Path,
    settings: CheckSettings,
    isolation: Isolation,
    conditions: Conditions,
    cancelled: threading.Event,
    variables: Mapping[str, str],
    echo: Callable[[bytes], None] | None = None,
) -> Recording:
    directory, root = directory.absolute(), os.path.realpath(settings.root)
    directory.mkdir(parents=True, exist_ok=True)
    for stale in (*directory.glob("*.calls"), directory / "recording.json"):
        stale.unlink(missing_ok=True)
    limits = replace(conditions.limits, seconds=min(conditions.limits.seconds, settings.run_time_limit))
    with isolation.run() as run:
        # `directory` may lie in the project, where nothing that the command writes is kept.
        calls = run.view.scratch / "calls"
        environment = _watching(targets, calls, settings) | {ROOT_VARIABLE: root, **variables, **conditions.variables}
        marked = {path: sorted(lines) for path, lines in conditions.marked.items()}
        (calls / "marked.json").write_text(json.dumps(marked), encoding="utf-8")
        with run.started(command, environment, conditions.sources) as process:
            ending = follow(process, limits, cancelled, echo)
        for file in calls.glob("*.calls"):
            shutil.move(file, directory / file.name)
        written = keep(run.view.written(), root, conditions.keeps_files_in) if conditions.keeps_files_in else {}
        output, printed = map(run.view.as_the_user_knows_it, (ending.output, ending.printed))
    stored: dict[str, Any] = {"command": command, "status": ending.status, "output": output, "seconds": ending.seconds}
    if not cancelled.is_set():
        complete = {"format": _FORMAT, "root": str(settings.root.absolute()), **stored}
        (directory / "recording.json").write_text(json.dumps(complete), encoding="utf-8")
    return Recording(
        directory=directory,
        root=settings.root.absolute(),
        printed=printed,
        written=written,
        overrun=ending.overrun,
        peak_megabytes=ending.peak_megabytes,
        sources=conditions.sources,
        **stored,
    )


def _watching(targets: Mapping[str, Iterable[str]], directory: Path, settings: CheckSettings) -> dict[str, str]:
    """An environment in which every Python records into `directory`."""
    hook = directory / "hook"
    hook.mkdir(parents=True)
    watched = {real_path(path, settings.root): list(functions) for path, functions in targets.items()}
    (directory / "targets.json").write_text(json.dumps(watched), encoding="utf-8")
    notebooks = {path: read_document(path).text for path in watched if _is_notebook(path) and os.path.exists(path)}
    (directory / "notebooks.json").write_text(json.dumps(notebooks), encoding="utf-8")
    (hook / "sitecustomize.py").write_text(
        _SITECUSTOMIZE.format(boot=boot.__file__, directory=str(directory)), encoding="utf-8"
    )
    environment = processes.runner_environment()
    for variable, first in (("PYTHONPATH", hook), ("PATH", os.path.dirname(processes.interpreter(settings)))):
        environment[variable] = os.pathsep.join(filter(None, (str(first), environment.get(variable))))
    return environment
