"""The last error in a kernel: which cell it stopped, where, and what is left of that cell to run."""

from __future__ import annotations

import ast
import os
import sys
import traceback
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

from jaxrewrite.ipython.cells import Cell
from jaxrewrite.ipython.history import History
from jaxrewrite.language import names
from jaxrewrite.runner.witness import has_no_truth_value, is_refusal
from jaxrewrite.source import split_lines
from jaxrewrite.source.lines import first_line


@dataclass(frozen=True)
class Failure:
    error: BaseException
    cell: Cell
    statement: ast.stmt
    """That of the cell which was running."""
    spot: tuple[Cell, int]
    """The innermost line of a cell on the way to the error, counted in its `source`."""
    elsewhere: str
    """The file and the line, if the error came from a module of the user's."""
    has_gone_on: bool = False
    """Whether the cell ran to its end, as it does where `%time` only prints the error."""

    @property
    def rest(self) -> Cell:
        """The other statements have run, and running them again could change what they computed."""
        rest = self.cell if self.is_at_the_start else self.cell.starting_at(self.statement)
        count = (self.statement.end_lineno or 0) - self.statement.lineno + 1
        return replace(rest, source="".join(split_lines(rest.source)[:count])) if self.has_gone_on else rest

    @property
    def is_at_the_start(self) -> bool:
        # `%%timeit` leaves no variable behind.
        return self.cell.header.startswith("%%timeit") or _start(self.statement) == _start(_as_run(self.cell)[0])

    @property
    def is_of_tracing(self) -> bool:
        return is_refusal(self.error)

    @property
    def is_of_truth(self) -> bool:
        return has_no_truth_value(self.error)


def last_error() -> BaseException | None:
    error: BaseException | None = getattr(sys, "last_value", None)
    return error


def failure_of(error: BaseException, namespace: dict[str, Any], history: History) -> Failure | None:
    """None if no cell of Python is on its traceback."""
    summaries = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    own = [(one, frame) for one, frame in zip(summaries, frames, strict=True) if frame.f_globals is namespace]
    if not own:
        return None
    # Before IPython 9, `%time` catches the error, so that its traceback starts below the cell.
    callers = (frame for frame, _ in traceback.walk_stack(own[0][1]) if frame.f_globals is namespace)
    top, cell = next(((f, c) for f in callers if (c := history.cell_in(f.f_code.co_filename))), (None, None))
    if cell is None or not cell.statements:
        return None
    is_caught = top is not own[0][1]
    # Under a cell magic the first frame is of the call of that, and the next of the code below it.
    (running, frame), *inner = own[1:] if cell.header and not is_caught and own[1:] else own
    has_gone_on = is_caught and not cell.header
    statement = _timed_statement(frame.f_code, cell) if has_gone_on else _statement_at(running, cell)
    homes = [(history.cell_in(one.filename), one.lineno or 1) for one, _ in inner]
    spots = [(cell, statement.lineno if has_gone_on else running.lineno or 1), *homes]
    below = summaries[frames.index(own[-1][1]) + 1 :]
    files = [f"{os.path.relpath(one.filename)}:{one.lineno}" for one in below if _is_the_users(one.filename)]
    spot = next((home, line) for home, line in reversed(spots) if home)
    return Failure(error, cell, statement, spot, files[-1] if files else "", has_gone_on)


def _timed_statement(code: CodeType, cell: Cell) -> ast.stmt:
    """The last one that holds a magic and all the names of the code."""
    lines = split_lines(cell.source)

    def fits(statement: ast.stmt) -> bool:
        text = "".join(lines[statement.lineno - 1 : statement.end_lineno])
        return "%time" in text and all(name in text for name in code.co_names)

    return max(reversed(_as_run(cell)), key=fits)


def _statement_at(frame: traceback.FrameSummary, cell: Cell) -> ast.stmt:
    """Counted by statements, since IPython joins the lines of a magic that is continued."""
    statements = _as_run(cell)
    ran = statements if cell.header else ast.parse(History.python_in(frame.filename)).body
    place = frame.lineno or 1, frame.colno or 0
    return statements[min(max(sum(_start(one) <= place for one in ran), 1), len(statements)) - 1]


def _as_run(cell: Cell) -> list[ast.stmt]:
    return cell.parsed(untimed=False) or []


def _start(statement: ast.stmt) -> tuple[int, int]:
    return first_line(statement), statement.col_offset


def _is_the_users(file: str) -> bool:
    return file.startswith(os.getcwd() + os.sep) and "-packages" not in file


def about_truth(cell: Cell, line: int) -> str:
    """What to write in place of a test of a whole array."""
    holders = [one for one in names.walk(cell.statements) if isinstance(one, ast.If | ast.IfExp | ast.While)]
    holder = next((one for one in holders if one.test.lineno <= line <= (one.test.end_lineno or 0)), None)
    test = ast.unparse(holder.test) if holder else "condition"
    cause = f"{f'`{test}`' if holder else 'a condition'} is an array of several entries, so Python cannot tell whether"
    cause += " it is true, with or without jit."
    if holder and any(isinstance(node, ast.BoolOp | ast.Not) for node in names.walk(holder.test)):
        test, cause = "condition", f"{cause} On arrays, `and`, `or` and `not` are spelt `&`, `|` and `~`."
    return (
        f"{cause} To choose entry by entry, write `jnp.where({test}, {', '.join(_arms(holder))})`."
        f" To ask about the whole array, write `jnp.any({test})` or `jnp.all({test})`."
    )


def _arms(holder: ast.AST | None) -> tuple[str, str]:
    match holder:
        case (
            ast.IfExp(_, first, second)
            | ast.If(_, [ast.Return(ast.expr() as first)], [ast.Return(ast.expr() as second)])
            | ast.If(_, [ast.Assign(_, first)], [ast.Assign(_, second)])
        ):
            return ast.unparse(first), ast.unparse(second)
    return "if_true", "if_false"
