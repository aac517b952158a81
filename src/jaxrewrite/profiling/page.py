"""A profile as one HTML page that needs no network: a flame graph, which Plotly draws, beside the source."""

from __future__ import annotations

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from html import escape
from importlib import resources
from typing import Any

from jaxrewrite.pipeline.wording import as_html
from jaxrewrite.profiling import rows
from jaxrewrite.profiling.spots import Spot
from jaxrewrite.profiling.tree import Node, Statement, Tree
from jaxrewrite.source import shown_path
from jaxrewrite.verify.causes import CAUSES
from jaxrewrite.verify.costs import Place, main_cause

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"
_LEAST_SHARE = 0.002
_LINES_AROUND = 40
_CHARACTERS_ACROSS, _LEAST_CHARACTERS = 90, 13
"""Plotly hides a label that does not fit its box."""
_COLOURS = {
    "eager": "#f2a65a",
    "compile": "#8db7e8",
    "recompile": "#ee8585",
    "compiled code": "#8fcf9b",
    "the rest": "#c9ced4",
}


def render(command: str, tree: Tree, spots: list[Spot]) -> str:
    from plotly.offline import get_plotlyjs  # Only a page needs it, and it is slow to import.

    files = {path: number for number, path in enumerate(sorted(tree.ledger.files))}
    boxes = list(_boxes(tree.root, "0", "", tree.root.seconds, files))
    assets = {name: resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js")}
    shared_style = resources.files("jaxrewrite.migrate").joinpath("page.css").read_text("utf-8")
    legend = "".join(f'<span><i style="background: {colour}"></i>{name}</span>' for name, colour in _COLOURS.items())
    data = json.dumps(boxes).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>Profile of {escape(command)}</title>
<style>{shared_style}{assets["page.css"]}</style>
</head>
<body>
<main>
<h1>Profile of <code>{escape(command)}</code>: {tree.root.seconds:.1f} s</h1>
<div class="panes">
<div>
<p class="legend">{legend}</p>
<div id="graph" role="img" aria-label="Flame graph. The source beside it has the same times."></div>
<p class="hint">A box is as wide as its time. Click one to zoom in and to see its line.</p>
{"".join(_spot(spot, files) for spot in spots)}
</div>
<div id="source" tabindex="0">{"".join(_sources(tree, files))}</div>
</div>
</main>
<script type="application/json" id="boxes">{data}</script>
<script>{get_plotlyjs()}</script>
<script>{assets["page.js"]}</script>
</body>
</html>
"""


def _anchor(statement: Statement, files: dict[str, int]) -> str:
    return f"line-{files[statement.path]}-{statement.line}"


def _boxes(node: Node, name: str, parent: str, total: float, files: dict[str, int]) -> Iterator[dict[str, Any]]:
    """Plotly reads its texts as HTML."""
    cause, statement = CAUSES[node.kind], node.statement
    title = f"{statement.where} in {statement.function}" if statement else node.heading or "the whole run"
    why = main_cause(node.spent)[1] if statement else ""
    room = max(int(_CHARACTERS_ACROSS * node.seconds / total), _LEAST_CHARACTERS)
    words = [statement.where, statement.code] if statement else textwrap.wrap(title, room)[:2]
    hover = [title, *([statement.code, why or cause.label] if statement else []), f"{node.seconds:.2f} s"]
    children = [child for child in node.children if child.seconds >= total * _LEAST_SHARE]
    yield {
        "id": name,
        "parent": parent,
        "label": "<br>".join(escape(one if len(one) <= room else f"{one[: room - 1]}…", quote=False) for one in words),
        "hover": "<br>".join(escape(line[:100], quote=False) for line in hover),
        "remainder": max(node.seconds - sum(child.seconds for child in children), 0.0),
        "colour": _COLOURS[cause.loss or ("compiled code" if node.kind == "compiled" else "the rest")],
        "anchor": _anchor(statement, files) if statement else "",
    }
    for number, child in enumerate(children):
        yield from _boxes(child, f"{name}.{number}", name, total, files)


def _spot(spot: Spot, files: dict[str, int]) -> str:
    link = f'<a href="#{_anchor(spot.statement, files)}">{escape(spot.statement.where)}</a>'
    items = "".join(f"<li><b>{label}:</b> {as_html(text)}</li>" for label, text in rows.about(spot))
    fix = f"<details><summary>The fix, not yet checked</summary>{_diff(spot.remedy.diff)}</details>"
    heading = f"<h2>{link} in {escape(spot.statement.function)}: {spot.seconds:.2f} s</h2>"
    return f'<section class="spot">{heading}<ul>{items}</ul>{fix * bool(spot.remedy.diff)}</section>'


def _diff(hunks: str) -> str:
    kinds = {"+": "added", "-": "removed", "@": "hunk"}
    lines = (f'<span class="{kinds.get(line[:1], "same")}">{escape(line)}\n</span>' for line in hunks.split("\n")[:-1])
    return f'<pre class="diff"><code>{"".join(lines)}</code></pre>'


def _sources(tree: Tree, files: dict[str, int]) -> Iterator[str]:
    """Only the neighbourhoods of the lines that took time, since a page may be passed on."""
    seconds = defaultdict[Place, float](float)
    pending: list[tuple[Node, frozenset[Place]]] = [(tree.root, frozenset())]
    for node, above in pending:
        place = (node.statement.path, node.statement.line) if node.statement else None
        if place and place not in above:
            seconds[place] += node.seconds
        pending += [(child, above | {place} if place else above) for child in node.below.values()]
    for path, number in files.items():
        costly = [
            line for (file, line), own in seconds.items() if file == path and own >= tree.root.seconds * _LEAST_SHARE
        ]
        shown = {line + offset for line in costly for offset in range(-_LINES_AROUND, _LINES_AROUND + 1)}
        cells = []
        for line, text in enumerate(tree.ledger.files[path].lines, 1):
            own = seconds.get((path, line), 0.0)
            time = f"{own:.2f} s" * (own >= rows.LEAST_SECONDS)
            if line in shown:
                bar = f'<td class="time" style="--share: {own / tree.root.seconds:.1%}">{time}</td>'
                code = f"<td><code>{escape(text.rstrip())}</code></td>"
                cells.append(f'<tr id="line-{number}-{line}">{bar}<td class="number">{line}</td>{code}</tr>')
            elif line - 1 in shown:
                cells.append('<tr><td></td><td class="number">…</td><td></td></tr>')
        yield f"<h2>{escape(shown_path(path))}</h2><table>{''.join(cells)}</table>" * bool(cells)
