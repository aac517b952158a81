"""What the magics show: HTML in a browser, and text in a terminal."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, Literal

from jaxrewrite.pipeline import wording
from jaxrewrite.source import split_lines

Tone = Literal["heading", "good", "bad", "plain", "diff", "table"]
Paragraph = tuple[Tone, str]
_STYLES = {
    "heading": "font-weight:bold;margin-top:.6em",
    "good": "color:var(--jp-success-color1,#1a7f37)",
    "bad": "color:var(--jp-warn-color0,#b35900)",
}
_DIFF_COLOURS = {"+": "rgba(46,160,67,.18)", "-": "rgba(248,81,73,.18)"}
_GUTTER = 4
_CONTEXT = 3


@dataclass(frozen=True)
class View:
    paragraphs: Sequence[Paragraph]

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        texts = (text if tone in ("diff", "table") else wording.plain(text) for tone, text in self.paragraphs)
        printer.text("\n".join(text.rstrip("\n") for text in texts))

    def _repr_html_(self) -> str:
        # The classes keep MathJax from reading the user's dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(_html(*one) for one in self.paragraphs)}</div>'


def _html(tone: Tone, text: str) -> str:
    if tone not in ("diff", "table"):
        return f'<div style="{_STYLES.get(tone, "")}">{wording.as_html(text)}</div>'
    colours = _DIFF_COLOURS if tone == "diff" else {}
    rows = (
        f'<span style="display:block;background-color:{colours.get(row[_GUTTER + 1 :][:1], "transparent")}">'
        f"{escape(row)}</span>"
        for row in split_lines(text)
    )
    return f'<pre style="margin:.4em 0">{"".join(rows)}</pre>'


def numbered_diff(old: str, new: str, first_line: int, *, is_whole: bool) -> str:
    """Old lines have the numbers that the user sees beside them."""
    before, after = (split_lines(text.rstrip("\n") + "\n" if text else "") for text in (old, new))

    def rows(group: Sequence[tuple[str, int, int, int, int]]) -> Iterator[str]:
        for tag, start, stop, new_start, new_stop in group:
            sign = " " if tag == "equal" else "-"
            yield from (f"{first_line + k:>{_GUTTER}} {sign}{before[k]}" for k in range(start, stop))
            yield from (f"{'':>{_GUTTER}} +{line}" for line in after[new_start:new_stop] if tag != "equal")

    matcher = difflib.SequenceMatcher(None, before, after, False)
    groups = matcher.get_grouped_opcodes(len(before) if is_whole else _CONTEXT)
    return f"{'...':>{_GUTTER}}\n".join("".join(rows(group)) for group in groups)
