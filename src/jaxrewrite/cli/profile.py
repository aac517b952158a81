"""`jaxrewrite profile`."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

from jaxrewrite.cli import options, verdicts
from jaxrewrite.cli.check import surveyed_jobs
from jaxrewrite.cli.console import Console
from jaxrewrite.cli.inputs import Inputs
from jaxrewrite.cli.options import Shared
from jaxrewrite.migrate import baselines
from jaxrewrite.migrate.suite import run_suite
from jaxrewrite.pipeline.remedies import rules_for
from jaxrewrite.pipeline.rewriter import Rewriter
from jaxrewrite.verify import Checker, Recording
from jaxrewrite.verify.costs import Line
from jaxrewrite.verify.recording import Conditions

_EXAMPLES = """\b
Examples:
  jaxrewrite profile --run "python train.py --steps 100"
  jaxrewrite profile --run "python train.py" --format json > profile.json

Exit status: 0; 1 if the command failed; 2 on an error.
"""
_SHOWN, _LEAST_SECONDS = 15, 0.005


@click.command(epilog=_EXAMPLES)
@click.option("--run", metavar="CMD", help="The command. Default: `run` in the project's settings.")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", help="Of stdout.")
@click.option("--python", metavar="EXE", help="Runs your code. Default: the project's virtual environment.")
@click.option("--run-timeout", type=click.IntRange(1), metavar="SECONDS", help="After which it is stopped.")
@click.pass_obj
def profile(console: Console, /, form: str, **given: Any) -> int:
    """Show where a command's time goes in JAX, by line: eager dispatch, compiling and compiling again.

    It RUNS the command once. What that prints goes to stderr, and the profile to stdout.
    """
    shared, settings = Shared(**given), options.project_settings([])
    if not (command := shared.command(settings)):
        raise click.UsageError("Give the command to profile, as in --run 'python train.py'.")
    with Checker(shared.check_settings(settings)) as checker:
        verdicts.announce_runs(console, checker, command, "once")
        # It watches what `migrate` would, so that this run can be that one's first.
        project = baselines.state_of_project(command, checker.settings)
        targets = Rewriter(checker, spreads=True).targets(
            surveyed_jobs(Inputs(["."], shared, console), shared, console)
        )
        conditions = Conditions(keeps_files_in=checker.scratch_folder(), is_before_checks=False)
        run, recording = run_suite(checker, command, targets, conditions, echo=_pass_on)
        baselines.hand_over(project, targets, run, recording)
        lines = [line for line in recording.ledger.lines() if line.seconds >= _LEAST_SECONDS]
        rules = rules_for(lines, recording, shared.options(settings, quiet=True))
    if form == "json":
        rows = [asdict(line) | {"rules": own} for line, own in zip(lines, rules, strict=True)]
        console.emit(json.dumps(rows, indent=1).encode() + b"\n")
    else:
        _show(console, lines[:_SHOWN], rules)
    _sum_up(console, recording, is_fixable=any(rules))
    return int(recording.status != 0)


def _pass_on(chunk: bytes) -> None:
    sys.stderr.buffer.write(chunk)
    sys.stderr.buffer.flush()


def _show(console: Console, lines: Sequence[Line], rules: Sequence[list[str]]) -> None:
    places = [f"{line.path}:{line.line} in {line.function}" for line in lines]
    for line, place, own in zip(lines, places, rules, strict=False):
        remedy = (f"rewrite: {', '.join(own)}", "green") if own else ("no rewrite", "dim")
        cost = f"{line.seconds:7.2f} s  {line.kind:<9}  "
        console.show(cost, (place.ljust(max(map(len, places))), "bold"), "  ", remedy)
        if line.cause:
            console.show(f"{'':22}because {line.cause}")


def _sum_up(console: Console, recording: Recording, *, is_fixable: bool) -> None:
    if recording.status != 0:
        console.warn(
            "the command "
            + ("ran out of time" if recording.status is None else f"exited with status {recording.status}")
        )
    if not recording.ledger.cpu_seconds:
        console.say("No Python process of the command imported JAX and ended normally, so there is nothing to show.")
        return
    spent = f"Of {recording.seconds:.1f} s, {recording.ledger.in_jax:.1f} s went on eager operations and on compiling."
    console.say(spent, " `jaxrewrite migrate --write` with the same --run tries the rewrites." * is_fixable)
