"""`jaxrewrite check`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from jaxrewrite.cli import findings
from jaxrewrite.cli.console import Console
from jaxrewrite.cli.inputs import Inputs
from jaxrewrite.cli.options import Shared, finding_options, path_options, require_functions
from jaxrewrite.model import INTERNAL_ERROR, Options, SourceError
from jaxrewrite.pipeline.survey import Survey, survey_document, survey_files
from jaxrewrite.plurals import count
from jaxrewrite.source import Document

_EXAMPLES = """\b
Examples:
  jaxrewrite check .
  jaxrewrite check src --select loop- --verbose
  jaxrewrite check . --format sarif > jaxrewrite.sarif

Exit status: 0 without findings, 1 with findings, 2 on an error.
"""
_BAR_AFTER_SECONDS = 0.5


@click.command(epilog=_EXAMPLES)
@click.argument("paths", nargs=-1)
@click.option("--format", "form", type=click.Choice(["text", *findings.FORMATS]), default="text", help="Of stdout.")
@finding_options
@path_options
@click.pass_obj
def check(console: Console, /, paths: tuple[str, ...], form: str, **given: Any) -> int:
    """List slow or unjittable code, likeliest gain first.

    PATHS are modules, notebooks or directories, or - for standard input. None of your code is run.
    """
    shared = Shared(**given)
    inputs = Inputs(paths or (() if shared.entries else (".",)), shared, console)
    files = [(found.path, shared.options(found.settings, quiet=True, follow=found.named)) for found in inputs.files]
    surveys = survey_all(files, shared, inputs, console)
    if inputs.stdin:
        document, found = inputs.stdin
        surveys.append(survey_document(document, shared.options(found.settings, quiet=True)))
    for survey in surveys:
        if survey.document:
            inputs.report_cells(survey.document)

    sites = findings.ranked(surveys)
    if form == "text":
        for site in sites:
            findings.show(console, site)
    else:
        console.emit(findings.FORMATS[form](sites).encode("utf-8", "backslashreplace"))
    for survey in surveys:
        if survey.document:
            refusals = [one for one in survey.proposal.refusals if shared.verbose or one.rule == INTERNAL_ERROR]
            findings.say_refusals(console, survey.document, refusals, "left alone")
            if shared.verbose:
                findings.say_refusals(console, survey.document, survey.proposal.passed_over, "passed over")
    unsafe = sum(site.finding.unsafe for site in sites if not shared.unsafe)
    fixable = sum(site.finding.fixable for site in sites) - unsafe
    counts = [f"{fixable:,}"] * bool(fixable) + [f"{unsafe:,} with --unsafe"] * bool(unsafe)
    advice = f"; `jaxrewrite rewrite` can fix {', and '.join(counts)}" if counts else ""
    if surveys or not inputs.failed:
        console.say(f"{count(len(sites), 'finding')} in {count(len(surveys), 'file')}{advice}.")
    return 2 if inputs.failed else int(bool(sites))


def survey_all(
    files: Sequence[tuple[str, Options]], shared: Shared, inputs: Inputs, console: Console, *, watch: bool = False
) -> list[Survey]:
    surveys = []
    start = time.monotonic()
    with console.working():
        for done, survey in enumerate(survey_files(files, shared.processes, watch=watch), 1):
            if done < len(files) and time.monotonic() - start > _BAR_AFTER_SECONDS:
                console.progress("reading", done, len(files))
            if isinstance(survey, SourceError):
                inputs.report(survey)
            else:
                surveys.append(survey)
    # A file that was not asked for may be reached from several that were.
    fullest = {one.path: one for one in sorted(surveys, key=lambda one: len(one.proposal.findings))}
    return [survey for survey in surveys if fullest[survey.path] is survey]


def surveyed_jobs(
    inputs: Inputs, shared: Shared, console: Console, functions: tuple[str, ...] = ()
) -> list[tuple[Document, Options]]:
    """The files in which there is something to record, check or report."""
    chosen = {
        found.path: replace(shared.options(found.settings, quiet=not functions), functions=functions)
        for found in inputs.files
    }
    jobs = []
    for survey in survey_all(list(chosen.items()), shared, inputs, console, watch=True):
        if survey.document and survey.path in chosen:
            inputs.report_cells(survey.document)
            jobs.append((survey.document, chosen[survey.path]))
    require_functions(functions, [document for document, _ in jobs])
    return jobs
