"""Applies candidates to a file's text, with their imports, in the file's own line ends."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterable, Sequence

from jaxrewrite.emit.aliases import import_line
from jaxrewrite.language.parsing import parse, split_lines
from jaxrewrite.model import Candidate, Edit, Import, Patch

STANDARD = ("functools", "math")


def line_edits(text: str, candidates: Iterable[Candidate | Patch]) -> list[Edit]:
    """Sorted edits that do not overlap, for candidates of different changes."""
    chosen, lines = list(candidates), split_lines(text)
    edits = sorted((edit for candidate in chosen for edit in candidate.edits), key=lambda edit: (edit.start, edit.stop))
    imports = sorted({wanted for candidate in chosen for wanted in candidate.imports}, key=_import_order)
    if imports and edits:
        edits = [*_import_edits(parse(text, "<string>"), lines, imports, edits[0].start), *edits]
    merged: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.stop)):
        if merged and merged[-1].start == merged[-1].stop == edit.start:
            edit = Edit(edit.start, edit.stop, merged.pop().text + edit.text)
        merged.append(edit)
    return [_with_line_ends(edit, lines) for edit in merged]


def apply(text: str, candidates: Iterable[Candidate | Patch]) -> str:
    lines = split_lines(text)
    for edit in reversed(line_edits(text, candidates)):
        lines[edit.start - 1 : edit.stop - 1] = [edit.text]
    return "".join(lines)


def _import_order(wanted: Import) -> tuple[bool, bool, str]:
    return wanted.module not in STANDARD, bool(wanted.name), wanted.module


def _import_edits(tree: ast.Module, lines: Sequence[str], imports: list[Import], limit: int) -> list[Edit]:
    """Each import goes where a sorter would put it, among the imports above line `limit`."""
    existing = [
        statement
        for statement in tree.body
        if isinstance(statement, ast.Import | ast.ImportFrom)
        and (statement.end_lineno or 0) < limit
        and ";" not in lines[statement.lineno - 1]
        and getattr(statement, "module", "") != "__future__"
    ]
    if not existing:
        line = _after_preamble(tree, lines)
        following = next((s for s in tree.body if s.lineno >= line), None)
        wanted_gap = 2 if isinstance(following, ast.FunctionDef | ast.ClassDef) else 1
        gap = next((k for k, row in enumerate(lines[line - 1 :]) if row.strip()), 0)
        added = "".join(import_line(wanted) + "\n" for wanted in imports)
        return [Edit(line, line, "\n" * (line > 1) + added + "\n" * max(wanted_gap - gap, 0))]
    return [_among(existing, wanted, lines) for wanted in imports]


def _among(existing: Sequence[ast.Import | ast.ImportFrom], wanted: Import, lines: Sequence[str]) -> Edit:
    def module(statement: ast.Import | ast.ImportFrom) -> str:
        return statement.names[0].name if isinstance(statement, ast.Import) else statement.module or "~"

    line, source = existing[0].lineno, import_line(wanted) + "\n"
    if wanted.module in STANDARD:
        standard = [s for s in existing if module(s).partition(".")[0] in sys.stdlib_module_names]
        place = bool(wanted.name), wanted.module
        if earlier := [s for s in standard if (isinstance(s, ast.ImportFrom), module(s)) < place]:
            line = (earlier[-1].end_lineno or 0) + 1
            return Edit(line, line, source)
        return Edit(line, line, source + "\n" * module(existing[0]).startswith(("jax", "numpy", "flax", "torch")))
    peers = [s for s in existing if module(s).partition(".")[0] in ("jax", "numpy")] or existing[-1:]
    # A file that sets XLA's flags before it imports jax must keep doing so.
    with_jax = [s for s in peers if module(s).startswith("jax")]
    peers = [s for s in peers if not with_jax or s.lineno >= with_jax[0].lineno - 1]
    later = next((s for s in peers if isinstance(s, ast.ImportFrom) or module(s) > wanted.module), None)
    line = later.lineno if later and module(later).startswith(("jax", "numpy")) else (peers[-1].end_lineno or 0) + 1
    return Edit(line, line, source)


def _after_preamble(tree: ast.Module, lines: Sequence[str]) -> int:
    """The first line after the shebang, coding cookie, docstring and `__future__` imports."""
    end = max((k + 1 for k, row in enumerate(lines[:2]) if re.match(r"#!|#.*coding[:=]", row)), default=0)
    for position, statement in enumerate(tree.body):
        is_docstring = position == 0 and ast.get_docstring(tree) is not None
        if is_docstring or getattr(statement, "module", "") == "__future__":
            end = statement.end_lineno or end
    return end + 1


def _with_line_ends(edit: Edit, lines: Sequence[str]) -> Edit:
    nearby = [*lines[edit.start - 1 : edit.start], *lines[max(edit.start - 2, 0) : edit.start - 1], "\n"]
    ending = next(found[0] for row in nearby if (found := re.search(r"\r\n$|[\r\n]$", row)))
    text = edit.text.replace("\n", ending)
    if lines and edit.stop > len(lines) and not lines[-1].endswith(("\r", "\n")):
        text = text.removesuffix(ending) if edit.start < edit.stop else ending + text.removesuffix(ending)
    return Edit(edit.start, edit.stop, text)
