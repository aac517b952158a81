"""`jaxrewrite verify`."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

from jaxrewrite.cli import comparison, options, verdicts
from jaxrewrite.cli.console import Console
from jaxrewrite.cli.options import Shared
from jaxrewrite.revision.comparison import Comparison
from jaxrewrite.revision.findings import Finding
from jaxrewrite.revision.git import read_revision
from jaxrewrite.revision.runs import HOW_OFTEN
from jaxrewrite.runner.mirror import is_within
from jaxrewrite.source import read_document
from jaxrewrite.verify import Checker

_EXAMPLES = """\b
Examples:
  jaxrewrite verify --against HEAD --run "python train.py --steps 20"
  jaxrewrite verify --against origin/main --run "pytest -q" --format json src/
  jaxrewrite verify model.py model_fast.py --function Encoder.step

Exit status: 0 agreed, 1 differed, 3 unchecked, 2 on an error.
"""
_STATUS = {"agreed": 0, "differed": 1, "unchecked": 3}


@click.command(epilog=_EXAMPLES)
@click.argument("paths", nargs=-1, metavar="OLD NEW | [PATH...]")
@click.option("--against", metavar="REV", help="Compare the working tree with this git revision.")
@click.option("--function", metavar="NAME", help="Only this function. Default: all that changed.")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", help="Of stdout.")
@options.checking_options
@click.pass_obj
def verify(
    console: Console, /, paths: tuple[str, ...], against: str | None, function: str | None, form: str, **given: Any
) -> int:
    """Compare two versions of your code, whoever wrote them.

    With --against: each function below PATH that differs from REV, and then the whole command of --run. Else the
    modules OLD and NEW. It RUNS both versions, on the calls that the command makes and on generated inputs.
    """
    shared = Shared(**given)
    if against is not None:
        return _STATUS[_against_revision(console, shared, against, paths, function, form)]
    if len(paths) != 2:
        raise click.UsageError("Give two modules, OLD and NEW, or a git revision, as in --against HEAD.")
    return _STATUS[_two_modules(console, shared, paths[0], paths[1], function, form)]


def _against_revision(
    console: Console, shared: Shared, name: str, paths: Sequence[str], function: str | None, form: str
) -> str:
    settings = options.project_settings([])
    revision = read_revision(settings.root, name)
    if not (command := shared.command(settings)):
        raise click.UsageError("Give a command that runs the changed code, as in --run 'python train.py'.")
    for path in paths:
        if not (os.path.exists(path) or any(is_within(file, [os.path.realpath(path)]) for file in revision.files)):
            raise click.UsageError(f"{path} is neither in the working tree nor in {name}.")
    compared = Comparison(revision, command, paths, function)
    if function and not compared.edits():
        raise click.BadParameter(f"no function named {function!r} differs from {name}", param_hint="--function")
    for warning in revision.left_out:
        console.warn(warning)
    findings = compared.nothing_found()
    if revision.files:
        with Checker(shared.check_settings(settings)) as checker, console.working():
            verdicts.announce_runs(console, checker, command, HOW_OFTEN)
            findings = compared.run(checker, console.progress)
    if form == "json":
        console.emit(comparison.as_json(findings))
    else:
        comparison.show(console, findings)
    return findings.status


def _two_modules(console: Console, shared: Shared, old: str, new: str, function: str | None, form: str) -> str:
    for path in (old, new):  # before the command runs, which may take long
        if (document := read_document(path)).notebook or document.script:
            raise click.UsageError(f"{path} is a notebook; verify compares modules")
    settings = options.project_settings([old])
    with Checker(shared.check_settings(settings)) as checker, console.working():
        recording = None
        if command := shared.command(settings):
            verdicts.announce_runs(console, checker, command, "once")
            console.progress(f"running {command}")
            recording = checker.record(command, {os.path.abspath(old): ()})
            verdicts.say_recording(console, recording)
        console.progress("comparing")
        verdict = checker.compare(os.path.abspath(old), os.path.abspath(new), function, recording)
    if form == "json":
        console.emit(
            json.dumps(asdict(Finding.of(verdict)) | {"function": verdict.function}, indent=1).encode() + b"\n"
        )
        return verdict.status
    where = f"{verdict.function}: " if verdict.function else ""
    console.show(where, (verdict.status, verdicts.COLOURS[verdict.status]), verdict.after_the_status)
    for line in verdict.details().splitlines():
        console.show(f"  {line}")
    return verdict.status
