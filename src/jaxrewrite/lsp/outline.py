"""Which lines belong to which function. After an edit, only the top-level block that it touched is parsed."""

from __future__ import annotations

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from jaxrewrite.language.parsing import module_tree, parse
from jaxrewrite.language.syntax import blocks_of
from jaxrewrite.model import SourceError
from jaxrewrite.source import split_lines
from jaxrewrite.source.lines import first_line

MODULE = "<module>"
_BLOCK_START = re.compile(r"@|(?:def|class|async)\s")
_Spans = Sequence[tuple[str, int, int]]
"""Qualified names, each with its first and last line."""


@dataclass(frozen=True)
class Unit:
    """What the engine analyses at once: the functions of one qualified name, or all that is outside any."""

    lines: Sequence[int]
    text: str
    words: frozenset[str]


@dataclass(frozen=True)
class Outline:
    units: Mapping[str, Unit]
    text: str
    """With blank lines for the blocks that do not parse."""
    complete: bool
    """Whether every block parses."""

    def names_in(self, lines: range) -> tuple[str, ...]:
        return tuple(name for name, unit in self.units.items() if any(line in lines for line in unit.lines))

    def without(self, names: Iterable[str]) -> str:
        """The text with `pass` and blank lines in place of these functions."""
        lines = split_lines(self.text)
        for own in (self.units[name].lines for name in names):
            for previous, line in zip((-1, *own), own, strict=False):
                text = lines[line - 1]
                start = text[: len(text) - len(text.lstrip())] + "pass" if previous != line - 1 else " "
                lines[line - 1] = start + "\n"
        return "".join(lines)


class Outliner:
    def __init__(self) -> None:
        self._blocks: dict[str, _Spans | None] = {}
        self._words: dict[str, frozenset[str]] = {}

    def outline(self, lines: Sequence[str]) -> Outline:
        starts = list(_block_starts(lines))
        bounds = list(zip(starts, [*starts[1:], len(lines)], strict=True))
        texts = ["".join(lines[start:stop]) for start, stop in bounds]
        self._blocks = {text: self._blocks[text] if text in self._blocks else _spans(text) for text in texts}
        complete = None not in self._blocks.values()
        # A string may hold a line that looks like the start of a block.
        if not complete and (whole := _plain_parse("".join(lines))):
            return Outline(self._units(lines, _functions(whole.body)), "".join(lines), True)
        spans: list[tuple[str, int, int]] = []
        usable = list(lines)
        for (start, stop), text in zip(bounds, texts, strict=True):
            if (own := self._blocks[text]) is None:
                usable[start:stop] = [" \n"] * (stop - start)
            else:
                spans += [(name, start + first, start + last) for name, first, last in own]
        return Outline(self._units(usable, spans), "".join(usable), complete)

    def _units(self, lines: Sequence[str], spans: Iterable[tuple[str, int, int]]) -> dict[str, Unit]:
        owned: dict[str, list[int]] = defaultdict(list)
        for name, first, last in spans:
            owned[name] += range(first, last + 1)
        inside = {line for own in owned.values() for line in own}
        owned[MODULE] = [line for line, text in enumerate(lines, 1) if line not in inside and text.strip()]
        texts = {name: "".join([lines[line - 1] for line in own]) for name, own in owned.items()}
        self._words = {text: self._words.get(text) or frozenset(re.findall(r"\w+", text)) for text in texts.values()}
        return {name: Unit(owned[name], text, self._words[text]) for name, text in texts.items()}


def _block_starts(lines: Sequence[str]) -> Iterator[int]:
    yield 0
    decorated = False
    for index, line in enumerate(lines):
        if _BLOCK_START.match(line):
            if index and not decorated:
                yield index
            decorated = line.startswith("@")


def _spans(text: str) -> _Spans | None:
    try:
        return list(_functions(parse(text, "").body))
    except SourceError:
        return None


def _plain_parse(text: str) -> ast.Module | None:
    """The engine's own parser tries again with libcst, which is too slow for each half-typed line."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return module_tree(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _functions(block: Sequence[ast.stmt], prefix: str = "") -> Iterator[tuple[str, int, int]]:
    for statement in block:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            first = first_line(statement)
            yield prefix + statement.name, first, statement.end_lineno or first
        elif isinstance(statement, ast.ClassDef):
            yield from _functions(statement.body, f"{prefix}{statement.name}.")
        elif isinstance(statement, ast.If | ast.Try | ast.With):
            for inner in blocks_of(statement):
                yield from _functions(inner, prefix)
