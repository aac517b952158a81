"""A result as IPython shows it: HTML in a browser, and text in a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Any, Literal

from jaxrewrite.pipeline import timing, wording
from jaxrewrite.pipeline.outcomes import Outcome, Result
from jaxrewrite.source import split_lines

Tone = Literal["heading", "good", "bad", "plain", "diff", "table"]
_STYLES = {
    "heading": "font-weight:bold;margin-top:.6em",
    "good": "color:var(--jp-success-color1,#1a7f37)",
    "bad": "color:var(--jp-warn-color0,#b35900)",
}
_DIFF_COLOURS = {"+": "rgba(46,160,67,.18)", "-": "rgba(248,81,73,.18)"}


@dataclass(frozen=True)
class View:
    parts: Sequence[tuple[Tone, str]]

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text("\n".join(text.rstrip("\n") for _, text in self.parts))

    def _repr_html_(self) -> str:
        # The classes keep MathJax from reading the user's dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(_html(*part) for part in self.parts)}</div>'


def _html(tone: Tone, text: str) -> str:
    if tone not in ("diff", "table"):
        return f'<div style="{_STYLES.get(tone, "")}">{escape(text)}</div>'
    colours = _DIFF_COLOURS if tone == "diff" else {}
    rows = (
        f'<span style="display:block;background-color:{colours.get(row[:1], "transparent")}">{escape(row)}</span>'
        for row in split_lines(text)
    )
    return f'<pre style="margin:.4em 0">{"".join(rows)}</pre>'


def view_of(result: Result, warnings: Sequence[str]) -> View:
    """Lines are quoted, since their numbers are those of a notebook that the user never saw."""
    lines = split_lines(result.document.text)
    parts: list[tuple[Tone, str]] = [part for outcome in result.outcomes for part in _outcome(result, outcome)]
    left = {one.line: "; ".join(filter(None, (one.reason, one.advice))) for one in result.refusals}
    left |= {one.line: one.message for one in result.advisories}
    left |= {site.line: wording.why_left(outcome, site) for outcome in result.outcomes for site in outcome.left}
    for line, why in sorted(left.items()):
        parts += [("heading", f"Left alone: {lines[line - 1].strip()}"), ("plain", why)]
    for verdict in result.roots:
        sentence = wording.about_root(replace(verdict, path=""), written=False)
        parts.append(("good" if verdict.status == "runs" else "bad", sentence))
    parts = parts or [("plain", "Nothing to rewrite.")]
    parts += [("bad", warning) for warning in warnings]
    if result.accepted:
        parts.append(("heading", "The new code is in the next cell. Nothing changes until you run it."))
    return View(parts)


def _outcome(result: Result, outcome: Outcome) -> Iterator[tuple[Tone, str]]:
    where = "the cell" if outcome.function == "<module>" else outcome.function
    yield "heading", f"{', '.join(outcome.rules)} in {where}"
    yield "diff", "".join(row for row in split_lines(result.diff([outcome])) if not _is_ours(row))
    yield "good" if outcome.accepted else "bad", wording.headline(outcome)
    if outcome.state != "differed":
        yield from (("plain", f"assumes {assumption}") for assumption in wording.brief_assumptions(outcome))
    yield from (("plain", f"note: {note}") for note in wording.notes(replace(outcome, left=()), result.document))
    if details := outcome.verdict.details():
        yield "table", details
    if both := timing.pair(outcome.timing):
        rows = [("", "before", "after", ""), *wording.bench_rows(*both)]
        yield "table", "".join(f"{name:<12}{old:>12}{new:>12}  {gain}\n" for name, old, new, gain in rows)
        yield from (("plain", remark) for remark in wording.bench_remarks(*both, ported=outcome.candidate.ported))


def _is_ours(row: str) -> bool:
    """Hunk headers, and what only holds the history together."""
    return row.startswith("@@") or row.rstrip() in (" pass", " # jaxrewrite: ignore")
