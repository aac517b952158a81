"""`jaxrewrite rewrite`."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

import click

from jaxrewrite.cli import options, verdicts
from jaxrewrite.cli.console import Console
from jaxrewrite.cli.inputs import Inputs
from jaxrewrite.cli.options import Shared, Sizes
from jaxrewrite.migrate.suite import machine_limits
from jaxrewrite.migrate.tree import Stopped, Tree
from jaxrewrite.model import SourceError
from jaxrewrite.pipeline.final_run import RUNS_TO_MEND, LastWord, has_failed
from jaxrewrite.pipeline.judging import Policy
from jaxrewrite.pipeline.outcomes import Result
from jaxrewrite.pipeline.rewriter import Job, Rewriter
from jaxrewrite.source import read_document, replace_file
from jaxrewrite.verify import Checker
from jaxrewrite.verify.recording import Conditions

_EXAMPLES = """\b
Examples:
  jaxrewrite rewrite model.py
  jaxrewrite rewrite model.py --run "pytest tests/test_model.py" --write
  jaxrewrite rewrite filters.py --tune --bench --size image=512x512
  jaxrewrite rewrite - < snippet.py

Exit status: 0; 1 if the command of --run failed and still does, or with --check if a file would change; 2 on an error.
"""


@click.command(epilog=_EXAMPLES)
@click.argument("paths", nargs=-1)
@click.option("--write", "-w", is_flag=True, help="Apply what agreed. For -, print the new source.")
@click.option("--check", "check_only", is_flag=True, help="Exit with 1 if --write would change a file.")
@options.function_option
@click.option("--bench", is_flag=True, help="Time each rewrite against its original.")
@options.checking_options
@options.choosing_options
@options.finding_options
@options.path_options
@click.pass_obj
def rewrite(
    console: Console,
    /,
    paths: tuple[str, ...],
    *,
    write: bool,
    check_only: bool,
    functions: tuple[str, ...],
    bench: bool,
    unchecked: bool,
    tune: bool,
    sizes: Sizes,
    **given: Any,
) -> int:
    """Print a checked diff that fixes slow or unjittable code.

    PATHS are modules, notebooks or directories, or - for standard input. The diff goes to stdout and the
    verdicts to stderr. Checking RUNS the old and the new code, in a child process.
    """
    if write and check_only:
        raise click.UsageError("--check writes nothing, so it cannot go with --write")
    shared = Shared(**given)
    if not (paths or shared.entries):
        raise click.UsageError("Missing argument 'PATHS...'.")
    inputs = Inputs(paths, shared, console)
    jobs = _jobs(inputs, shared, functions)
    if sizes and not (bench or tune or any(chosen.port for _, chosen in jobs)):
        raise click.UsageError("--size is the size to time at, so it needs --bench, --tune or --port")
    settings = options.project_settings([shared.stdin_filename or "." if path == "-" else path for path in paths])
    policy = Policy(unchecked=unchecked, tune=tune, bench=bench, sizes=sizes or None)

    results = []
    with Checker(shared.check_settings(settings)) as checker, console.working():
        rewriter = Rewriter(checker, policy, console.progress, spreads=inputs.stdin is None)
        if command := shared.command(settings):
            verdicts.announce_runs(console, checker, command, RUNS_TO_MEND)
            verdicts.say_recording(console, rewriter.record(command, jobs), rewriter.failed)
        with contextlib.closing(rewriter.rewrite(jobs)) as answers:
            for answer in answers:
                if isinstance(answer, SourceError):
                    inputs.report(answer)
                    continue
                results.append(answer)
                _deliver(answer, inputs, console, write=write, verbose=shared.verbose)
        word = _last_word(rewriter, results, inputs, console)
    results = word.applied_to(results, rewriter.recording) if word else results
    if write:
        # Only now: a check that imports a sibling module must find it as it was.
        results = _written(results, inputs, console)
    if results or not inputs.failed:
        verdicts.say_summary(console, results, written=write)
    verdicts.say_last_word(console, word, written=write)
    would_change = check_only and any(result.accepted for result in results)
    return 2 if inputs.failed else int(would_change or bool(word and word.fails))


def _last_word(rewriter: Rewriter, results: list[Result], inputs: Inputs, console: Console) -> LastWord | None:
    first = rewriter.failed or rewriter.recording
    if first is None or not has_failed(first) or inputs.stdin:
        return None
    tree = Tree(results, replace_file, inputs.errors)
    if not (sources := tree.sources(tree.rewrites)):
        return LastWord(first, is_changed=False)
    console.progress("running the command with the rewrites", 0, 0)
    conditions = Conditions(sources=sources, limits=machine_limits())
    return LastWord(rewriter.checker.record(first.command, {}, conditions=conditions), is_changed=True)


def _jobs(inputs: Inputs, shared: Shared, functions: tuple[str, ...]) -> list[Job]:
    documents = [inputs.stdin] if inputs.stdin else []
    for found in inputs.files:
        try:
            documents.append((read_document(found.path), found))
        except SourceError as error:
            inputs.report(error)
    jobs = []
    for document, found in documents:
        inputs.report_cells(document)
        chosen = shared.options(found.settings, quiet=not found.named and not functions, follow=found.named)
        jobs.append((document, replace(chosen, functions=functions)))
    options.require_functions(functions if jobs else (), [document for document, _ in jobs])
    return jobs


def _is_stdin(result: Result, inputs: Inputs) -> bool:
    return inputs.stdin is not None and result.document is inputs.stdin[0]


def _deliver(result: Result, inputs: Inputs, console: Console, *, write: bool, verbose: bool) -> None:
    states = ("accepted",) if write else ("accepted", "unchecked")
    shown = [outcome for outcome in (*result.outcomes, *result.shared) if outcome.state in states]
    if not (write and _is_stdin(result, inputs)):
        verdicts.show_patch(console, result, shown)
    verdicts.say_result(console, result, in_diff=shown, verbose=verbose)


def _written(results: list[Result], inputs: Inputs, console: Console) -> list[Result]:
    """Writes each change to all of its files or to none. Returns the results of the files that could be written."""
    on_disk = [result for result in results if not _is_stdin(result, inputs)]
    for result in (result for result in results if result not in on_disk):
        console.emit(result.content())
    tree = Tree(on_disk, replace_file, inputs.errors)
    try:
        tree.set(tree.rewrites)
    except Stopped as error:
        inputs.failed = True
        console.error(str(error))
    for problem in [problem for problem in tree.skipped.values() if problem not in inputs.errors]:
        inputs.report(problem, fatal=True)
    return [tree.settled(result) for result in results if result.document.path not in tree.skipped]
