"""`jaxrewrite migrate`."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from jaxrewrite.cli import options, verdicts
from jaxrewrite.cli.check import surveyed_jobs
from jaxrewrite.cli.console import Console
from jaxrewrite.cli.inputs import Inputs
from jaxrewrite.cli.options import Shared, Sizes
from jaxrewrite.cli.report import RENDERERS, destinations, save
from jaxrewrite.migrate import remaining_time
from jaxrewrite.migrate.cache import state_folder
from jaxrewrite.migrate.commits import Grouping
from jaxrewrite.migrate.journal import Journal
from jaxrewrite.migrate.migration import Migration, in_shard
from jaxrewrite.migrate.report import Report
from jaxrewrite.migrate.saved_report import Issued
from jaxrewrite.pipeline.judging import Policy
from jaxrewrite.plurals import count
from jaxrewrite.project.files import real
from jaxrewrite.source import load_settings, shown_path

_EXAMPLES = """\b
Examples:
  jaxrewrite migrate --run "pytest -q" > rewrites.patch
  jaxrewrite migrate --run "pytest -q" --write --commit rule --report report.html
  jaxrewrite migrate --run "pytest -q" --shard 2/4 --report shard-2.json
  jaxrewrite migrate --undo

Exit status: 0; 1 if it had to stop, or if the command failed and still does; 2 on an error.
"""


def _shard(_: click.Context, __: click.Parameter, value: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", value)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"{value!r} is not I/N with I from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])


@click.command(epilog=_EXAMPLES)
@click.argument("repo", default=".", type=click.Path(exists=True, file_okay=False, resolve_path=True))
@click.option("--write", "-w", is_flag=True, help="Run the command with the rewrites, and write those that pass.")
@click.option("--commit", type=click.Choice(["file", "rule"]), help="With --write, one commit for each.")
@click.option(
    "--report", "reports", multiple=True, metavar="FILE", callback=destinations, help="A .md, .json or .html file."
)
@options.function_option
@click.option("--shard", default="1/1", metavar="I/N", callback=_shard, help="Only this part of the files.")
@click.option(
    "--budget", type=click.IntRange(1), metavar="SECONDS", help="For all checks together, costliest code first."
)
@click.option("--fresh", is_flag=True, help="Record and check again, instead of resuming.")
@click.option("--undo", is_flag=True, help="Put back the files that the last --write changed.")
@options.checking_options
@options.choosing_options
@options.finding_options
@click.pass_obj
def migrate(
    console: Console,
    /,
    repo: str,
    *,
    write: bool,
    commit: Grouping | None,
    reports: tuple[Path, ...],
    functions: tuple[str, ...],
    shard: tuple[int, int],
    budget: int | None,
    fresh: bool,
    undo: bool,
    unchecked: bool,
    tune: bool,
    sizes: Sizes,
    **given: Any,
) -> int:
    """Rewrite a repository, guarded by its tests, with a report.

    It RUNS the command, in a private version of REPO, and the old and new code. Without --write it prints a patch.
    """
    if commit and not write:
        raise click.UsageError("--commit needs --write")
    if undo and write:
        raise click.UsageError("--undo cannot go with --write")
    shared, root = Shared(**given), Path(repo)
    settings = load_settings(root)
    check_settings = shared.check_settings(settings)
    with contextlib.chdir(root), state_folder(root) as state:
        journal = Journal.latest(root, state)
        if undo:
            return _undo(console, journal)
        if journal and not journal.finished:
            console.say("The last migration was cut short while writing; starting again from its backups.")
            if _undo(console, journal):
                return 1
        inputs = Inputs(["."], shared, console)
        inputs.files = [found for found in inputs.files if in_shard(found.path, *shard)]
        jobs = surveyed_jobs(inputs, shared, console, functions)
        migration = Migration(
            root=root,
            state=state,
            settings=check_settings,
            policy=Policy(unchecked=unchecked, tune=tune, never_slower=True, sizes=sizes or None),
            command=shared.command(settings),
            others={
                real(found.path): shared.options(found.settings, quiet=True) for found in inputs.files if not functions
            },
            write=write,
            commit=commit,
            fresh=fresh,
            budget=budget or float("inf"),
            progress=console.progress,
            say=console.say,
            warn=console.warn,
        )
        if write and not migration.command:
            console.warn("without --run no test guards the rewrites, only the check on generated inputs")
        with console.working():
            migration.run(jobs)
        for error in migration.errors:
            inputs.report(error)
        report = Report.of(migration, len(inputs.files), shard, inputs.problems)
        reports = reports or tuple(state / f"report{suffix}" for suffix in RENDERERS)
        for path in reports:
            save(report, path)
        is_undoable = migration.written and any(result.accepted for result in migration.results)
        if is_undoable and (journal := Journal.latest(root, state)):
            Issued.of(report, reports).keep_in(journal.folder)
        # Only now, since a terminal that has been closed cannot be written to.
        _tell(console, migration, shared.verbose)
    console.say(f"Report: {', '.join(map(shown_path, reports))}")
    if is_undoable and not commit:
        console.say("`jaxrewrite migrate --undo` puts the files back.")
    if migration.comparison:
        console.say((f"{migration.comparison}.", "bold"))
    verdicts.say_last_word(console, migration.last_word, written=migration.written)
    has_failed = bool(migration.stopped or (migration.last_word and migration.last_word.fails))
    return 130 if migration.is_interrupted else 2 if inputs.failed else int(has_failed)


def _undo(console: Console, journal: Journal | None) -> int:
    issued = Issued.kept_in(journal.folder) if journal else None
    restored, problems = journal.restore() if journal else ([], [])
    for problem in problems:
        console.error(problem)
    console.say(f"Put back {count(len(restored), 'file')}." if journal else "There is no migration to undo.")
    if journal and issued and (paths := issued.untouched()):
        report = issued.report.undone(set(journal.paths) - {problem.path for problem in problems})
        for path in paths:
            save(report, path)
        if journal.folder.exists():  # Another `--undo` may get further.
            Issued.of(report, paths).keep_in(journal.folder)
        console.say(f"Report: {', '.join(map(shown_path, paths))}")
    return int(bool(problems))


def _tell(console: Console, migration: Migration, verbose: bool) -> None:
    for result in migration.results:
        if not migration.write:
            verdicts.show_patch(console, result, [one for one in (*result.outcomes, *result.shared) if one.accepted])
        # The report has the diffs of offers and the tables of times.
        brief = replace(result, outcomes=tuple(replace(one, timing=None) for one in result.outcomes))
        verdicts.say_result(console, brief, in_diff=brief.outcomes, verbose=verbose)
    if migration.stopped:
        unchanged = "" if migration.written else "; no rewrite was kept"
        console.error(f"stopped: {migration.stopped}{unchanged}")
    if migration.results or not migration.stopped:
        verdicts.say_summary(console, migration.results, written=migration.written)
    is_changed = any(result.accepted for result in migration.results)
    if (run := migration.final if is_changed else migration.baseline) and run.is_of_a_program:
        for line in remaining_time.described(run, is_changed=is_changed):
            console.say(line)
