"""What to underline in one buffer, kept up to date a few functions at a time.

An edit makes its own function *edited*, to be analysed at once, and all that it could affect *doubtful*, to
be analysed when typing pauses. Only underlines are kept here: rewrites are made afresh from the whole text.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from jaxrewrite.engine import propose
from jaxrewrite.lsp.outline import MODULE, Outline, Unit
from jaxrewrite.model import Finding, Options, Refusal, SourceError

_CITED_LINE = re.compile(r"\blines? \d")
"""A message that cites a line is out of date once that line moves."""
_SMALLEST_BATCH = 8
_MOST_BATCHES = 16
"""Each batch reads the whole file again, and a keystroke waits for the batch that is running."""


@dataclass(frozen=True)
class Mark:
    rule: str
    line: int
    column: int
    message: str
    fixable: bool = False
    refused: bool = False

    @classmethod
    def of(cls, site: Finding | Refusal) -> Mark:
        if isinstance(site, Finding):
            return cls(site.rule, site.line, site.column, site.message, site.fixable)
        return cls(site.rule, site.line, site.column, f"cannot be rewritten: {site.reason}", refused=True)


class Index:
    def __init__(self, path: str, options: Options, *, refusals: bool) -> None:
        self.path, self.options, self.refusals = path, options, refusals
        self.marks: list[Mark] = []
        self.edited: set[str] = set()
        self.doubtful: set[str] = set()
        self._outline = Outline({}, "", complete=False)
        self._lines: Sequence[str] = ()
        self._by_unit: dict[str, list[tuple[int, Mark]]] = {}
        """Each mark with its index among the unit's lines, which holds wherever the unit moves."""
        self._half_typed = False

    @property
    def pending(self) -> bool:
        return bool(self.edited or self.doubtful) and not self._half_typed

    def follow(self, lines: Sequence[str], outline: Outline) -> None:
        """Take in a new text. While it does not parse, the marks stay with their lines."""
        earlier, self._lines = self._lines, lines
        self._half_typed = self._outline.complete and not outline.complete
        if self._half_typed:
            self.marks = _carried(self.marks, earlier, lines)
            return
        old, new = self._outline.units, outline.units
        self._outline = outline
        same = {name for name in old.keys() & new.keys() if old[name].text == new[name].text}
        changed = (old.keys() | new.keys()) - same
        self._by_unit = {name: marks for name, marks in self._by_unit.items() if name in same}
        self.edited = (self.edited | changed) & new.keys()
        moved = any(old[name].lines != new[name].lines for name in same)
        citing = {
            name
            for name, marks in self._by_unit.items()
            if moved and any(_CITED_LINE.search(mark.message) for _, mark in marks)
        }
        self.doubtful = (self.doubtful | citing | _affected(changed, old, new)) & (new.keys() - self.edited)
        self._gather()

    def doubt_all(self) -> None:
        self.doubtful = self._outline.units.keys() - self.edited

    def advance(self) -> None:
        """Analyse one batch: of the edited functions if there are any, else of the doubtful."""
        if not self.pending:
            return
        units, waiting = self._outline.units, self.edited or self.doubtful
        size = max(_SMALLEST_BATCH, len(units) // _MOST_BATCHES)
        names = tuple(name for name in units if name in waiting)[:size]
        waiting.difference_update(names)
        try:
            marks = self._marks_in(names)
        except SourceError:
            waiting.clear()
            return
        for name in names:
            lines = units[name].lines
            self._by_unit[name] = [(lines.index(mark.line), mark) for mark in marks if mark.line in lines]
        self._gather()

    def _marks_in(self, names: tuple[str, ...]) -> list[Mark]:
        options = replace(self.options, functions=names)
        proposal = propose(self._outline.text, options, path=self.path)
        marks = list(map(Mark.of, proposal.findings))
        if self.refusals and options.quiet:  # The quiet filter passes over most refusals.
            proposal = propose(self._outline.text, replace(options, quiet=False), path=self.path)
        return [*marks, *map(Mark.of, proposal.refusals if self.refusals else ())]

    def _gather(self) -> None:
        placed = (
            replace(mark, line=self._outline.units[name].lines[index])
            for name, marks in self._by_unit.items()
            for index, mark in marks
        )
        self.marks = sorted(placed, key=lambda mark: (mark.line, mark.rule))


def _affected(changed: set[str], old: Mapping[str, Unit], new: Mapping[str, Unit]) -> set[str]:
    """All that a chain of mentions joins to a changed unit, as facts flow from callers and from callees."""
    if not changed:
        return set()
    names = old.keys() | new.keys()
    links: dict[str, set[str]] = defaultdict(set)
    by_word: dict[str, set[str]] = defaultdict(set)
    for name in names:
        by_word[name.rpartition(".")[2]].add(name)
    wanted = frozenset(by_word)
    for name in names:
        words = frozenset[str]().union(*(units[name].words for units in (old, new) if name in units))
        mentioned = {other for word in words & wanted for other in by_word[word]}
        for other in mentioned | ({MODULE} if "." in name or "global" in words else set()):
            links[name].add(other)
            links[other].add(name)
    reached, frontier = set(changed), list(changed)
    while frontier:
        found = links[frontier.pop()] - reached
        reached |= found
        frontier += found
    # Any function may read what the module defines, and that keeps the module's variables alive.
    return names if MODULE in reached else reached | {MODULE}


def _carried(marks: Sequence[Mark], old: Sequence[str], new: Sequence[str]) -> list[Mark]:
    head = _shared_length(old, new)
    tail = _shared_length(old[head:][::-1], new[head:][::-1])
    moved = [
        replace(mark, line=mark.line + len(new) - len(old)) for mark in marks if mark.line > len(old) - tail
    ]
    return [*(mark for mark in marks if mark.line <= head), *moved]


def _shared_length(old: Sequence[str], new: Sequence[str]) -> int:
    shorter = min(len(old), len(new))
    return next((index for index in range(shorter) if old[index] != new[index]), shorter)
