"""`jaxrewrite verify`."""

from __future__ import annotations

import os
from typing import Any

import click

from jaxrewrite.cli import options, verdicts
from jaxrewrite.cli.console import Console
from jaxrewrite.cli.options import Shared
from jaxrewrite.source import read_document
from jaxrewrite.verify import Checker

_EXAMPLES = """\b
Examples:
  jaxrewrite verify model.py model_fast.py
  jaxrewrite verify model.py model_fast.py --function Encoder.step --run "pytest -q"

Exit status: 0 agreed, 1 differed, 3 unchecked, 2 on an error.
"""
_STATUS = {"agreed": 0, "differed": 1, "unchecked": 3}


@click.command(epilog=_EXAMPLES)
@click.argument("old")
@click.argument("new")
@click.option("--function", metavar="NAME", help="Only this function. Default: all that changed.")
@options.checking_options
@click.pass_obj
def verify(console: Console, /, old: str, new: str, function: str | None, **given: Any) -> int:
    """Compare two versions of a module, whoever wrote them.

    It RUNS both, in a child process, on generated inputs and on the calls that --run makes to OLD.
    """
    shared = Shared(**given)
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
    where = f"{verdict.function}: " if verdict.function else ""
    rest = str(verdict).removeprefix(verdict.status)
    console.show(where, (verdict.status, verdicts.COLOURS[verdict.status]), rest)
    for line in verdict.details().splitlines():
        console.show(f"  {line}")
    return _STATUS[verdict.status]
