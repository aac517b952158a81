"""A report as one HTML page that needs no network and no script."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources

from jaxrewrite.migrate.report import LABELS, Report, Rewrite, Run
from jaxrewrite.pipeline import wording
from jaxrewrite.verify.costs import Line

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_WORTH_A_CHART = 0.05
_UNFOLDED = ("written", "proposed", "undone")
_LINE_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}


def render(report: Report) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    # Checkboxes filter the rewrites through CSS alone.
    style += "".join(f"body:has(#show-{name}:not(:checked)) details.{name} {{ display: none; }}\n" for name in LABELS)
    filters = [
        f'<label class="chip {status}"><input type="checkbox" id="show-{status}" checked> '
        f"{LABELS[status]} <b>{sites}</b></label>"
        for status, sites in report.tally.items()
    ]
    body = [
        f"<h1>jaxrewrite on {escape(report.project)}</h1>",
        f'<p id="summary">{escape(report.summary)}</p>',
        *(f'<p class="warning">{_prose(warning)}</p>' for warning in report.warnings),
        *(_run(run) for run in report.runs if run.command and run.baseline),
    ]
    if report.rewrites:
        body += ["<h2>Rewrites</h2>", f'<div class="filters">{"".join(filters)}</div>']
        body += map(_rewrite, report.rewrites)
    if report.refusals:
        rows = [
            (_code(left.where), escape(left.rule), _prose(left.cause), _prose(left.advice)) for left in report.refusals
        ]
        body += ["<h2>Left alone</h2>", _table(("Site", "Rule", "Why", "What would help"), rows, "refusals")]
    if report.problems:
        body += ["<h2>Files with problems</h2>", _list(report.problems)]
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>jaxrewrite on {escape(report.project)}</title>",
            f"<style>\n{style}</style>\n</head>\n<body>\n<main>",
            *body,
            f"<footer>jaxrewrite {escape(report.jaxrewrite)}</footer>\n</main>\n</body>\n</html>\n",
        ]
    )


def _run(run: Run) -> str:
    shard = f"Shard {run.shard[0]}/{run.shard[1]}: " if run.shard[1] > 1 else ""
    final = f" With the rewrites: <b>{escape(run.final)}</b>." if run.final else ""
    before = f"Before: <b>{escape(run.baseline or '')}</b>."
    more = "".join(f"<br>{_prose(line)}" for line in (run.comparison, *run.roots) if line)
    return f'<p class="run">{shard}{_code(run.command or "")}<br>{before}{final}{more}</p>{_chart(run)}'


def _chart(run: Run) -> str:
    """Bars on one scale, for the costliest lines before and after."""
    longest = max((line.seconds for line in (*run.lines_before, *run.lines_after)), default=0.0)

    def bars(title: str, lines: Sequence[Line]) -> str:
        rows = [
            (
                _code(f"{line.path}:{line.line}"),
                escape(line.function),
                escape(line.kind),
                f'<span class="bar {escape(line.kind)}" style="width: {line.seconds / longest:.1%}"></span>',
                f"{line.seconds:.2f} s",
            )
            for line in lines
        ]
        return f"<h3>{title}</h3>" + _table(("Line", "Function", "Kind", "", "Time"), rows, "chart") if rows else ""

    if longest < _WORTH_A_CHART:
        return ""
    return "<h2>Where the time goes</h2>" + bars("Before", run.lines_before) + bars("After", run.lines_after)


def _rewrite(one: Rewrite) -> str:
    lines = one.diff.removesuffix("\n").split("\n")
    diff = "".join(f'<span class="{_LINE_CLASSES.get(line[:1], "same")}">{escape(line)}\n</span>' for line in lines)
    what = f"{', '.join(one.rules)}, as {one.form}" + (f" · {one.gain}" if one.after or one.in_command else "")
    parts = [
        f'<details class="{one.status}"{" open" * (one.status in _UNFOLDED)}>',
        f'<summary><span class="chip {one.status}">{LABELS[one.status]}</span>',
        f'<b>{escape(one.function)}</b> {_code(one.where)}<span class="what">{escape(what)}</span></summary>',
        _list([one.reason, one.verdict, *(f"assumes {text}" for text in one.assumptions), *one.notes]),
        f'<pre class="diff" tabindex="0"><code>{diff}</code></pre>',
    ]
    if one.details:
        parts.append(f'<pre class="details" tabindex="0">{escape(one.details)}</pre>')
    if one.before and one.after:
        rows = [tuple(map(escape, row)) for row in wording.bench_rows(one.before, one.after)]
        parts.append(f"<p>Timed on {escape(one.device)} with {_code(one.after.inputs or 'no arguments')}.</p>")
        parts.append(_table(("", "Before", "After", ""), rows, "times"))
        parts += [f"<p>{_prose(line)}</p>" for line in wording.bench_remarks(one.before, one.after, ported=one.ported)]
    return "\n".join([*parts, "</details>"])


def _table(names: Sequence[str], rows: Iterable[Sequence[str]], kind: str) -> str:
    head = "".join(f'<th scope="col">{name}</th>' for name in names)
    body = "\n".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    table = f'<table class="{kind}"><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table>'
    return f'<div class="scroll">{table}</div>'


def _list(items: Iterable[str]) -> str:
    return "<ul>" + "".join(f"<li>{_prose(item)}</li>" for item in items if item) + "</ul>"


def _code(text: str) -> str:
    return f"<code>{escape(text)}</code>"


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))
