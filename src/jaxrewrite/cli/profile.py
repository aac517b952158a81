"""`jaxrewrite profile`."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from jaxrewrite.cli import options, verdicts
from jaxrewrite.cli.check import surveyed_jobs
from jaxrewrite.cli.console import Console
from jaxrewrite.cli.inputs import Inputs
from jaxrewrite.cli.options import Shared
from jaxrewrite.migrate import baselines
from jaxrewrite.migrate.suite import run_suite
from jaxrewrite.pipeline.remedies import Remedies
from jaxrewrite.pipeline.rewriter import RUNS_TO_RECORD, Rewriter
from jaxrewrite.profiling import page, rows
from jaxrewrite.profiling.spots import Spot, spots_in
from jaxrewrite.profiling.tree import Tree
from jaxrewrite.project.files import real
from jaxrewrite.source import Settings
from jaxrewrite.verify import Checker, Recording
from jaxrewrite.verify.recording import Conditions

_EXAMPLES = """\b
Examples:
  jaxrewrite profile --run "python train.py --steps 100"
  jaxrewrite profile --run "python train.py" --format html > profile.html

Exit status: 0; 1 if the command failed; 2 on an error.
"""
_FORMS = ("text", "html", "json", "json-tree")
_WIDEST_ROW, _LEAST_CODE = 78, 24


@click.command(epilog=_EXAMPLES)
@click.option("--run", metavar="CMD", help="The command. Default: `run` in the project's settings.")
@click.option("--format", "form", type=click.Choice(_FORMS), default="text", help="Of stdout.")
@click.option("--python", metavar="EXE", help="Runs your code. Default: the project's virtual environment.")
@click.option("--run-timeout", type=click.IntRange(1), metavar="SECONDS", help="After which it is stopped.")
@click.pass_obj
def profile(console: Console, /, form: str, **given: Any) -> int:
    """Show where a command's time goes, why, and what would mend it.

    It RUNS the command. What that prints goes to stderr, and the profile to stdout.
    """
    shared, settings = Shared(**given), options.project_settings([])
    if not (command := shared.command(settings)):
        raise click.UsageError("Give the command to profile, as in --run 'python train.py'.")
    if form == "html" and sys.stdout.isatty():
        raise click.UsageError("Send the page to a file, as in --format html > profile.html.")
    recording, remedies = _watch(console, command, shared, settings)
    tree = Tree(recording.ledger, recording.seconds)
    spots = spots_in(tree, remedies)
    if form == "text":
        _show_tree(console, tree)
        _show_spots(console, spots)
    elif form == "html":
        console.emit(page.render(shared.run or command, tree, spots).encode("utf-8", "backslashreplace"))
    else:
        data = rows.lines_as_data(tree, remedies) if form == "json" else rows.tree_as_data(tree, spots)
        console.emit(json.dumps(data, indent=1).encode() + b"\n")
    _sum_up(console, recording, is_fixable=any(spot.remedy.rules for spot in spots))
    return int(recording.status != 0)


def _watch(console: Console, command: str, shared: Shared, settings: Settings) -> tuple[Recording, Remedies]:
    """By the first steps of `migrate`, so that the two agree, and this run can be that one's first."""
    with Checker(shared.check_settings(settings)) as checker:
        verdicts.announce_runs(console, checker, command, RUNS_TO_RECORD)
        project, inputs = baselines.state_of_project(command, checker.settings), Inputs(["."], shared, console)
        jobs = surveyed_jobs(inputs, shared, console)
        rewriter = Rewriter(checker, progress=console.progress, spreads=True)
        targets = rewriter.targets(jobs)
        conditions = Conditions(keeps_files_in=checker.scratch_folder(), is_before_checks=False)
        run, recording = run_suite(checker, command, targets, conditions, echo=_pass_on)
        baselines.hand_over(project, targets, run, recording)
        chosen = {
            real(one.path): replace(shared.options(one.settings, quiet=True), explains=True) for one in inputs.files
        }
        jobs = [(document, chosen[real(document.path)]) for document, _ in jobs]
        rewriter.options_for, rewriter.recording = chosen.get, recording
        with console.working():
            if recording.status == 0:
                rewriter.adopt(recording, jobs)
            console.progress("looking for rewrites")
            return recording, Remedies(rewriter.proposed(jobs), recording.ledger, allows_unsafe=settings.unsafe)


def _pass_on(chunk: bytes) -> None:
    sys.stderr.buffer.write(chunk)
    sys.stderr.buffer.flush()


def _show_tree(console: Console, tree: Tree) -> None:
    console.show((f"{tree.root.seconds:7.2f} s 100%  the whole run", "bold"))
    for seconds, branches, node, remark in rows.rows_of(tree):
        name, code = (node.statement.where, node.statement.code) if node.statement else (node.heading, "")
        room = max(_WIDEST_ROW - len(branches + name) - 2, _LEAST_CODE)
        code = code if len(code) <= room else code[: room - 3] + "..."
        rest = [f"  {code:<{room}}  ", (remark, "yellow")] if remark else [f"  {code}".rstrip()]
        cost = f"{seconds:7.2f} s {seconds / tree.root.seconds:4.0%}  "
        console.show(cost, (branches, "dim"), (name, "bold" if code else ""), *rest)


def _show_spots(console: Console, spots: Sequence[Spot]) -> None:
    for spot in spots:
        console.show("")
        console.show((spot.statement.where, "bold"), f" in {spot.statement.function}: {spot.seconds:.2f} s")
        for label, text in rows.about(spot):
            console.show("  ", (f"{label}:", "green" if label == "fix" else "dim"), f" {text}")


def _sum_up(console: Console, recording: Recording, *, is_fixable: bool) -> None:
    if recording.status != 0:
        ending = (
            f"{recording.overrun} and was stopped" if recording.overrun else f"exited with status {recording.status}"
        )
        console.warn(f"the command {ending}; the profile goes as far as it got")
    if not recording.ledger.cpu_seconds:
        console.say("No Python process of the command was seen to import JAX.")
        return
    spent = f"Of {recording.seconds:.1f} s, {recording.ledger.in_jax:.1f} s went on eager operations and on compiling."
    console.say(spent, " `jaxrewrite migrate --write` with the same --run checks each fix and applies it." * is_fixable)
