"""A cell as the user wrote it, and the Python in it, line for line."""

from __future__ import annotations

import ast
import difflib
import re
import textwrap
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

from jaxrewrite.source import split_lines
from jaxrewrite.source.lines import first_line
from jaxrewrite.source.magics import mask

SILENCE = "# jaxrewrite: ignore"
_CLEANUPS: list[Any] = TransformerManager().cleanup_transforms  # type: ignore[no-untyped-call]
_HEADER = re.compile(r"%%(time|timeit|capture|prun)\b")
_TIMED = re.compile(
    r"(?P<indent>[ \t]*)(?P<target>[\w, ]+= *)?"
    r"(?P<magic>%(?:time|timeit|prun)(?: +-[nrpl] *\d+| +-[sv] +\w+| +-[qotc]+| +--[\w-]+)* +)(?P<code>\S.*)"
)


@dataclass(frozen=True)
class Cell:
    source: str
    """Without the indentation and the prompts that IPython drops, and without `header`."""
    header: str = ""
    """The line of a cell magic that runs the rest as Python."""
    first_line: int = 1
    """The number that the user sees beside the first line of `source`."""
    number: int | None = None
    """As in `In [3]`."""

    @classmethod
    def of(cls, raw: str, number: int | None = None, first_line: int = 1) -> Cell:
        lines = written = [line.rstrip("\r\n") + "\n" for line in split_lines(raw)]
        for cleanup in _CLEANUPS:
            lines = cleanup(lines)
        first_line += len(written) - len(lines)
        if lines and _HEADER.match(lines[0]):
            return replace(cls.of("".join(lines[1:]), number, first_line + 1), header=lines[0])
        return cls("".join(lines), "", first_line, number)

    @cached_property
    def python(self) -> str:
        """With what `%time` and its kin run in their place. Other magics stay."""
        return "".join(map(_untimed, split_lines(self.source)))

    def parsed(self, *, untimed: bool = True) -> list[ast.stmt] | None:
        """None if it is in another language. Raises `SyntaxError`."""
        masked = mask(split_lines(self.python if untimed else self.source))
        return ast.parse("".join(masked.lines)).body if masked and not masked.skipped else None

    @cached_property
    def statements(self) -> list[ast.stmt]:
        """Empty if it is not Python."""
        try:
            return self.parsed() or []
        except SyntaxError:
            return []

    def part(self, statement: ast.stmt) -> Cell:
        """One of its statements, at any depth, with the comment that ends its last line."""
        lines, first = split_lines(self.python), first_line(statement)
        own = lines[first - 1 : statement.end_lineno]
        before, after = own[0].encode()[: statement.col_offset], own[-1].encode()[statement.end_col_offset :]
        if not hasattr(statement, "body") and (before.strip() or after.lstrip().startswith(b";")):
            own = [f"{ast.get_source_segment(self.python, statement)}\n"]
        source = textwrap.dedent("".join(own)) if own[0][0].isspace() else "".join(own)
        return Cell(source, "", self.first_line + first - 1, self.number)

    def starting_at(self, statement: ast.stmt) -> Cell:
        first, *rest = split_lines(self.source)[first_line(statement) - 1 :]
        first = first if _TIMED.match(first) else first.encode()[statement.col_offset :].decode()
        return replace(self, source="".join([first, *rest]), first_line=self.first_line + first_line(statement) - 1)

    def with_python(self, python: str) -> str:
        """The source after a rewrite of `self.python`. A line that was timed still is."""
        old, new, written = split_lines(self.python), split_lines(python), split_lines(self.source)
        pieces = []
        for tag, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            timed = next(filter(None, map(_TIMED.match, written[start:stop])), None)
            code = "".join(written[start:stop] if tag == "equal" else new[new_start:new_stop])
            pieces.append(_timing_the_end(code, timed["magic"]) if timed and tag == "replace" else code)
        return "".join(pieces)


def _untimed(line: str) -> str:
    if not (timed := _TIMED.match(line)):
        return line
    indent, target, code = timed["indent"], timed["target"] or "", timed["code"]
    # In a block it prints on every pass, which no rewrite may lose. With a target it could not be put back.
    return f"{indent}{'print(); ' * bool(indent)}{target}{code}{f'  {SILENCE}' * bool(indent or target)}\n"


def _timing_the_end(code: str, magic: str) -> str:
    """A line magic takes one simple statement, on one line."""
    last = next(reversed(Cell(code).statements), None)
    if last is None or hasattr(last, "body"):
        return code
    lines = split_lines(code)
    own = lines[last.lineno - 1] if last.lineno == last.end_lineno else f"{ast.unparse(last)}\n"
    return "".join([*lines[: last.lineno - 1], magic + own, *lines[last.end_lineno :]])
