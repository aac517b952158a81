"""The cells that a kernel was given. They may have failed or been undone since, so they only suggest."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.summaries import at_entry
from jaxrewrite.ipython.cells import Cell
from jaxrewrite.language import names
from jaxrewrite.language.parsing import module_tree, split_lines
from jaxrewrite.language.syntax import integer
from jaxrewrite.project.program import Module
from jaxrewrite.runner.toplevel import Definition, bound_by, free_in

MOST_CELLS = 1000
_MOST_STATEMENTS = 60


class History:
    def __init__(self, shell: Any) -> None:
        manager = shell.history_manager
        self._raw: list[str] = list(manager.input_hist_raw)
        self._as_run: list[str] = list(manager.input_hist_parsed)
        self._numbers = range(len(self._raw))[: -MOST_CELLS - 1 : -1]
        self.cell = cache(lambda number: Cell.of(self._raw[number], number))

    @staticmethod
    def python_in(file: str) -> str:
        return "".join(linecache.getlines(file))

    def line_below_magic(self) -> int:
        """In the running cell, which may start with empty lines."""
        return Cell.of(self._raw[-1]).first_line + 1 if self._raw[-1].lstrip().startswith("%%jaxrewrite") else 2

    def cell_in(self, file: str) -> Cell | None:
        """The one whose code has this file name. Of a cell that is not in the history, IPython still has the Python."""
        text = self.python_in(file)
        same = (number for number in self._numbers if self._as_run[number].strip() == text.strip())
        return next(map(self.cell, same), None) or Cell.of(text) if text else None

    def mentioning(self, *words: str) -> Iterator[Cell]:
        """Latest first."""
        return (self.cell(number) for number in self._numbers if any(word in self._raw[number] for word in words))

    def statements_since(self, first: Cell | None) -> Iterator[ast.stmt]:
        """In order, with those of that cell."""
        numbers = (number for number in reversed(self._numbers) if number >= ((first and first.number) or 0))
        return (statement for number in numbers for statement in self.cell(number).statements)

    def facts_of(self, variables: Collection[str], imports: str) -> Facts:
        """What the statements that last set these would make of them, whatever the integers that they spell out."""
        wanted, chosen = set(variables), list[str]()
        earlier = (statement for number in self._numbers for statement in reversed(self.cell(number).statements))
        for statement in earlier if wanted else ():
            if (bound := bound_by(statement)) & wanted and not isinstance(statement, Definition | ast.Import):
                wanted = (wanted - bound) | free_in(statement)
                chosen += [] if isinstance(statement, ast.ImportFrom) else [_with_unknown_integers(statement)]
            if len(chosen) >= _MOST_STATEMENTS:
                break
        text = imports + "".join(f"{source}\n" for source in reversed(chosen))
        scope = Module(module_tree(text), split_lines(text)).scope
        return at_entry(scope).after(scope.body)


def _with_unknown_integers(statement: ast.stmt) -> str:
    """So that `n = 100` and `d = 100` are not taken to stay equal."""
    match statement:
        case ast.Assign([target], value):
            numbers = getattr(value, "elts", [value])
            if all(integer(one) is not None for one in numbers) and len(numbers) == len(names.binds(target)):
                return "\n".join(f"{name} = len(_jaxrewrite_{name}_)" for name in names.binds(target))
    return ast.unparse(statement)
