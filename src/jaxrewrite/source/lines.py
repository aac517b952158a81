"""Lines as Python counts them: `str.splitlines` also breaks at form feeds and Unicode separators."""

from __future__ import annotations

import ast
import io
from collections.abc import Iterable
from typing import NamedTuple

from jaxrewrite.model import Edit


class Place(NamedTuple):
    """A line as its author sees it. In a notebook it counts within `cell`, and cells count from 1."""

    line: int
    cell: int | None = None

    def __str__(self) -> str:
        return str(self.line) if self.cell is None else f"cell {self.cell}:{self.line}"


def split_lines(text: str) -> list[str]:
    """The lines of `text`, each with its own line end."""
    return io.StringIO(text, newline="").readlines()


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """`text` after edits that do not overlap. Inserts at one line keep their order."""
    lines = split_lines(text)
    pieces: list[str] = []
    done = 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.stop)):
        pieces += [*lines[done : edit.start - 1], edit.text]
        done = edit.stop - 1
    return "".join([*pieces, *lines[done:]])


def first_line(node: ast.stmt | ast.expr) -> int:
    """Where it starts, with its decorators."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
