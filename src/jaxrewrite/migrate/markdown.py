"""A report as Markdown that fits a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from jaxrewrite.migrate.report import LABELS, Report, Rewrite
from jaxrewrite.pipeline import wording

MAX_CHARACTERS = 60_000
"""GitHub takes 65,536 in a pull request's description."""
_MARKUP = re.compile(r"[\\`*_\[\]<>|#@&~$!]|:(?=[/\w+-]+:|//)|(?<=www)\.")


def render(report: Report) -> str:
    blocks, size = [], 0
    for block in _blocks(report):
        size += len(block)
        if size > MAX_CHARACTERS:
            blocks.append("\nThe rest does not fit in a pull request. The HTML and JSON reports have it all.\n")
            break
        blocks.append(block)
    return "".join(blocks)


def _blocks(report: Report) -> Iterator[str]:
    """Pieces after any of which the text may end."""
    yield f"## jaxrewrite on {_text(report.project)}\n\n**{_text(report.headline)}.** {report.summary}\n"
    for warning in report.warnings:
        yield f"\n**{_text(warning)}**\n"
    for run in report.runs:
        if run.command and run.baseline:
            shard = f"Shard {run.shard[0]}/{run.shard[1]}: " if run.shard[1] > 1 else ""
            final = f"; with the rewrites, {_text(run.final)}" if run.final else ""
            yield f"\n{shard}{_code(run.command)}: before, {_text(run.baseline)}{final}.\n"
            yield from (f"\n{_prose(line)}\n" for line in (run.figures, *run.roots) if line)
    if report.rewrites:
        yield "\n" + _header("Site", "Function", "Form", "Result", "Measured gain")
    for one in report.rewrites:
        yield _row([_code(one.where), _code(one.function), _text(one.form), LABELS[one.status], _text(one.gain)])
    yield from map(_rewrite, report.rewrites)
    if report.refusals:
        yield "\n### Left alone\n\n" + _header("Site", "Rule", "Why", "What would help")
    for left in report.refusals:
        yield _row([_code(left.where), _text(left.rule), _prose(left.cause), _prose(left.advice)])
    if report.problems:
        yield "\n### Files with problems\n\n"
    for problem in report.problems:
        yield f"- {_text(problem)}\n"


def _rewrite(one: Rewrite) -> str:
    facts = [one.reason, one.verdict, *(f"assumes {text}" for text in one.assumptions), *one.notes]
    parts = [
        f"\n### {LABELS[one.status]}: {_code(one.function)} at {_code(one.where)}\n",
        "".join(f"- {_prose(fact)}\n" for fact in facts if fact),
        ("<details><summary>Diff and measurements</summary>\n" if one.after else "<details><summary>Diff</summary>\n"),
        _fenced(one.diff, "diff"),
    ]
    if one.details:
        parts.append(_fenced(one.details, "text"))
    if one.before and one.after:
        rows = "".join(_row(map(_text, row)) for row in wording.bench_rows(one.before, one.after))
        parts.append(f"Timed on {_text(one.device)} with {_code(one.after.inputs or 'no arguments')}.\n")
        parts.append(_header("", "Before", "After", "") + rows)
        parts += [f"{_prose(line)}\n" for line in wording.bench_remarks(one.before, one.after, ported=one.ported)]
    return "\n".join([*parts, "</details>\n"])


def _header(*names: str) -> str:
    return _row(names) + "|" + "---|" * len(names) + "\n"


def _row(cells: Iterable[str]) -> str:
    # A table is cut into cells before anything else is read, so even code needs its bars escaped.
    return "| " + " | ".join(re.sub(r"(?<!\\)\|", r"\\|", cell) for cell in cells) + " |\n"


def _text(text: str) -> str:
    return _MARKUP.sub(lambda match: "\\" + match[0], " ".join(text.split()))


def _prose(text: str) -> str:
    """Our messages quote the user's code in backticks."""
    pieces = re.split(r"`([^`]+)`", " ".join(text.split()))
    return "".join(
        _code(piece) if index % 2 else _MARKUP.sub(lambda match: "\\" + match[0], piece)
        for index, piece in enumerate(pieces)
    )


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = " ".join(text.split())
    ticks, pad = _ticks(text, 1), " " * ("`" in text)
    return f"{ticks}{pad}{text}{pad}{ticks}"


def _fenced(text: str, language: str) -> str:
    fence = _ticks(text, 3)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}\n"
