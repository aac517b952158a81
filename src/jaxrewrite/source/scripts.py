"""Notebooks that are saved as `.py`, seen line for line as the plain module that their cells make up."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxrewrite.model import Edit, SourceError
from jaxrewrite.source.lines import first_line, split_lines
from jaxrewrite.source.magics import mask

_MAGIC_LINE = re.compile(r"(?:^|\r)(?:[ \t]*![\w./]|%[a-z]|[ \t]+%(?:pip|cd|time|timeit|matplotlib)\b)", re.MULTILINE)
_MARIMO_APP = re.compile(r"(?:^|\r)(\w+) = (?:marimo|mo)\.App\(", re.MULTILINE)


@dataclass(frozen=True)
class Script:
    path: str
    source: str
    text: str
    hidden: frozenset[int]
    """The lines of `text` that stand in for what is no part of the user's Python."""
    cells: tuple[tuple[range, str], ...] = ()
    """The lines of each cell of marimo, with the indentation that `text` lacks."""

    @staticmethod
    def of(source: str, path: str) -> Script | None:
        """None for an ordinary module."""
        if "marimo" in source and (app := _MARIMO_APP.search(source)):
            return _marimo(source, path, app[1])
        return _export(source, path) if _MAGIC_LINE.search(source) else None

    def edits_to_source(self, edits: Sequence[Edit]) -> list[Edit]:
        moved = []
        for edit in edits:
            if not self.hidden.isdisjoint(range(edit.start, edit.stop)):
                raise SourceError(self.path, "the rewrite would cross a magic or the end of a cell", edit.start)
            if self.cells and edit.start == edit.stop and self._indent(edit.start) is None:
                # marimo drops what stands outside its cells, so a new import joins the first cell that changes.
                inside = (one.start for one in edits for lines, _ in self.cells if one.start in lines)
                line = next(inside, edit.start)
                first = next((lines.start for lines, _ in self.cells if line in lines), line)
                edit = Edit(first, first, edit.text.lstrip("\r\n"))
            indent = self._indent(edit.start) or ""
            rows = (indent * bool(row.strip()) + row for row in split_lines(edit.text))
            moved.append(Edit(edit.start, edit.stop, "".join(rows)))
        return moved

    def _indent(self, line: int) -> str | None:
        return next((indent for lines, indent in self.cells if line in lines), None)


def _ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _export(source: str, path: str) -> Script | None:
    """Colab leaves shell commands in the file as they are."""
    lines = split_lines(source)
    try:
        masked = mask([line.rstrip("\r\n") + "\n" for line in lines])
    except SyntaxError as error:
        if any(line.startswith("!") for line in lines[: (error.lineno or 1) - 1]):
            raise SourceError(path, f"syntax error: {error.msg}", error.lineno) from None
        return None
    if not masked or masked.skipped or not masked.hidden:
        return None
    text = "".join(new.rstrip("\n") + _ending(old) for old, new in zip(lines, masked.lines, strict=True))
    return Script(path, source, text, frozenset(index + 1 for index in masked.hidden))


def _marimo(source: str, path: str, app: str) -> Script | None:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None
    lines = split_lines(source)
    stand_ins: dict[int, str] = {}
    cells = []
    for statement in tree.body:
        marks = [one for one in getattr(statement, "decorator_list", ()) if _member(one, app)]
        is_setup = isinstance(statement, ast.With) and _member(statement.items[0].context_expr, app) == "setup"
        if is_setup or any(_member(mark, app) == "cell" for mark in marks):
            assert isinstance(statement, ast.With | ast.FunctionDef | ast.AsyncFunctionDef)
            if cell := _cell(statement, lines, stand_ins):
                cells.append(cell)
        elif marks:
            stand_ins |= {number: "" for mark in marks for number in _lines(mark)}
        elif {app, "marimo"} & set(_words(statement)):
            stand_ins |= dict.fromkeys(_lines(statement), "")
    for numbers, indent in cells:
        for number in (number for number in numbers if number <= len(lines)):
            lines[number - 1] = lines[number - 1].removeprefix(indent)
    for number, stand_in in stand_ins.items():
        lines[number - 1] = stand_in + _ending(lines[number - 1])
    return Script(path, source, "".join(lines), frozenset(stand_ins), tuple(cells))


def _cell(
    cell: ast.With | ast.FunctionDef | ast.AsyncFunctionDef, lines: list[str], stand_ins: dict[int, str]
) -> tuple[range, str] | None:
    first, last = cell.body[0], cell.body[-1]
    start = _lines(first).start
    indent = lines[start - 1][: len(lines[start - 1]) - len(lines[start - 1].lstrip())]
    if not indent or start == cell.lineno:
        return None
    while not lines[start - 2].strip() or lines[start - 2].lstrip().startswith("#"):
        start -= 1
    # A statement between cells, which no edit spans.
    stand_ins |= dict.fromkeys(range(_lines(cell).start, start), "") | {_lines(cell).start: "pass"}
    if isinstance(last, ast.Return):
        # Other cells, and programs that import the notebook, read what it returns.
        stand_ins |= dict.fromkeys(_lines(last), "") | {last.lineno: ast.unparse(last.value) if last.value else "pass"}
    return range(start, _lines(last).stop + (not isinstance(last, ast.Return))), indent


def _member(node: ast.expr, app: str) -> str:
    match node.func if isinstance(node, ast.Call) else node:
        case ast.Attribute(ast.Name(owner), name) if owner == app:
            return name
    return ""


def _words(statement: ast.stmt) -> Iterator[str]:
    return (getattr(node, "id", None) or getattr(node, "name", "") for node in ast.walk(statement))


def _lines(node: ast.stmt | ast.expr) -> range:
    first = first_line(node)
    return range(first, (node.end_lineno or first) + 1)
