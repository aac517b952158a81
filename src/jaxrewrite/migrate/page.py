"""A report as one HTML page that needs no network and no script."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from importlib import resources

from jaxrewrite.migrate import glossary
from jaxrewrite.migrate.report import LABELS, Report, Rewrite, Run
from jaxrewrite.pipeline import wording
from jaxrewrite.pipeline.wording import as_html
from jaxrewrite.rewriting.registry import installed_rules
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.verify.costs import Line

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_WORTH_A_CHART, _WORTH_A_BAR = 0.05, 0.005
_UNFOLDED = ("written", "proposed", "undone")
_LINE_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}


def render(report: Report) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    # Checkboxes filter the rewrites through CSS alone.
    style += "".join(f"body:has(#show-{name}:not(:checked)) details.{name} {{ display: none; }}\n" for name in LABELS)
    body = [
        f'<p class="project">jaxrewrite on {escape(report.project)}</p>',
        f"<h1>{escape(report.headline)}</h1>",
        *(f'<p class="warning">{as_html(warning)}</p>' for warning in report.warnings),
        *(_run(run) for run in report.runs if run.command and run.baseline),
        f'<p id="summary">{escape(report.summary)}</p>{_term(glossary.SITE)}',
        *map(_chart, report.runs),
        *(_rewrites(report) if report.rewrites else ()),
    ]
    if report.refusals:
        rows = [
            (f"{_code(left.where)}{_term(left.rule)}", as_html(left.cause), as_html(left.advice))
            for left in report.refusals
        ]
        body += ["<h2>Left alone</h2>", _term(glossary.LEFT_ALONE)]
        body.append(_table(("Site", "Why", "What would help"), rows, "refusals"))
    if report.problems:
        body += ["<h2>Files with problems</h2>", _list(report.problems)]
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>{escape(report.headline)} · jaxrewrite on {escape(report.project)}</title>",
            f"<style>\n{style}</style>\n</head>\n<body>\n<main>",
            *body,
            f"<footer>jaxrewrite {escape(report.jaxrewrite)}</footer>\n</main>\n</body>\n</html>\n",
        ]
    )


def _run(run: Run) -> str:
    facts = {
        f"Shard {run.shard[0]}/{run.shard[1]}" if run.shard[1] > 1 else "Command": _code(run.command or ""),
        "Before": escape(run.baseline or ""),
        "With the rewrites": escape(run.final or ""),
        "Measured": as_html(run.figures),
        "Under jit": "<br>".join(map(as_html, run.roots)),
    }
    return _facts(facts, "run")


def _chart(run: Run) -> str:
    """Bars on one scale, for the costliest lines before and after."""
    every = (*run.lines_before, *run.lines_after)
    longest = max((line.seconds for line in every), default=0.0)

    def bars(title: str, lines: Sequence[Line]) -> str:
        rows = (
            f'<li><span class="place">{_code(f"{line.path}:{line.line}")} {_function(line.function)}</span>'
            f'<span><span class="bar {escape(line.kind)}" style="width: {line.seconds / longest:.1%}"></span></span>'
            f'<span class="time">{line.seconds:.2f} s <span class="term">{escape(line.kind)}</span></span></li>'
            for line in lines
            if line.seconds >= _WORTH_A_BAR
        )
        return f'<h3>{title}</h3><ol class="chart">{shown}</ol>' if (shown := "".join(rows)) else ""

    if longest < _WORTH_A_CHART:
        return ""
    legend = "".join(
        f'<li><span class="bar {kind}"></span> <b>{kind}</b>: {as_html(meaning)}</li>'
        for kind, meaning in glossary.KINDS.items()
        if any(line.kind == kind for line in every)
    )
    charts = bars("Before", run.lines_before) + bars("With the rewrites", run.lines_after)
    return f'<h2>Where the time goes</h2><ul class="legend term">{legend}</ul>{charts}'


def _rewrites(report: Report) -> Iterator[str]:
    yield '<h2>Rewrites</h2><ul class="legend filters">'
    for status, sites in report.tally.items():
        box = f'<input type="checkbox" id="show-{status}" checked>'
        meaning = _term(glossary.STATUSES[status])
        yield f'<li><label class="chip {status}">{box} {LABELS[status]} <b>{sites}</b></label> {meaning}</li>'
    yield "</ul>"
    summaries = {rule.name: rule.summary for rule in installed_rules()}
    yield from (_rewrite(one, summaries, is_first=not index) for index, one in enumerate(report.rewrites))


def _rewrite(one: Rewrite, summaries: Mapping[str, str], *, is_first: bool) -> str:
    gain = f'<span class="gain">{escape(one.gain)}</span>' if one.after or one.in_command else ""
    facts = {
        "Why not": as_html(one.reason),
        "Change": "".join(f"<div>{escape(rule)} {_term(summaries.get(rule, ''))}</div>" for rule in one.rules),
        "Form": escape(one.form),
        "Check": as_html(one.verdict) + _term(glossary.CHECK) * is_first,
        "Assumes": _list(one.assumptions) + _term(glossary.ASSUMPTIONS) if one.assumptions else "",
        "Notes": _list(one.notes) if one.notes else "",
    }
    parts = [
        f'<details class="{one.status}"{" open" * (is_first or one.status in _UNFOLDED)}>',
        f'<summary><span class="chip {one.status}">{LABELS[one.status]}</span>',
        f"<b>{_function(one.function)}</b> {_code(one.where)}{gain}</summary>",
        f'<pre class="diff" tabindex="0"><code>{"".join(_diff_rows(one.diff))}</code></pre>',
        _facts(facts, "facts"),
    ]
    if one.details:
        parts.append(f'<pre class="details" tabindex="0">{escape(one.details)}</pre>')
    if one.before and one.after:
        rows = [
            (escape(name) + _term(glossary.MEASURES[name]), *map(escape, figures))
            for name, *figures in wording.bench_rows(one.before, one.after)
        ]
        parts.append(f"<p>Timed on {escape(one.device)} with {_code(one.after.inputs or 'no arguments')}.</p>")
        parts.append(_table(("", "Before", "After", ""), rows, "times"))
        parts += [f"<p>{as_html(line)}</p>" for line in wording.bench_remarks(one.before, one.after, ported=one.ported)]
    return "\n".join([*parts, "</details>"])


def _diff_rows(diff: str) -> Iterator[str]:
    lines = diff.removesuffix("\n").split("\n")
    for line, following in itertools.zip_longest(lines, lines[1:], fillvalue=""):
        names_a_file = line.startswith("--- ") and following.startswith("@@")
        yield f'<span class="{"hunk" if names_a_file else _LINE_CLASSES.get(line[:1], "same")}">{escape(line)}\n</span>'


def _facts(facts: Mapping[str, str], kind: str) -> str:
    return f'<dl class="{kind}">' + "".join(f"<dt>{k}</dt><dd>{v}</dd>" for k, v in facts.items() if v) + "</dl>"


def _table(names: Sequence[str], rows: Iterable[Sequence[str]], kind: str) -> str:
    """Each cell has the name of its column, for a screen on which the columns stand below each other."""
    head = "".join(f'<th scope="col">{name}</th>' for name in names)
    cells = ("".join(f'<td data-name="{n}">{cell}</td>' for n, cell in zip(names, row, strict=True)) for row in rows)
    body = "\n".join(f"<tr>{row}</tr>" for row in cells)
    return f'<table class="{kind}"><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table>'


def _list(items: Iterable[str]) -> str:
    return "<ul>" + "".join(f"<li>{as_html(item)}</li>" for item in items) + "</ul>"


def _term(meaning: str) -> str:
    return f'<span class="term">{as_html(meaning)}</span>'


def _function(name: str) -> str:
    return "top-level code" if name == MODULE else escape(name)


def _code(text: str) -> str:
    return f"<code>{escape(text)}</code>"
