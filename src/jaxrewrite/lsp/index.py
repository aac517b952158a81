"""What to underline in one buffer, kept up to date a few functions at a time.

An edit makes its own function *edited*, and all that it could affect *doubtful*. The edited are analysed at
once; in a long file, without the functions that are far from them. The doubtful are analysed in the whole
text when typing pauses, so the result ends up as that of `check`. Rewrites never come from here.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxrewrite.lsp.mentions import Mentions
from jaxrewrite.lsp.outline import MODULE, Outline
from jaxrewrite.model import Finding, Options, Refusal, SourceError
from jaxrewrite.rewriting import propose

_EDITED_AT_ONCE = 12
_DOUBTFUL_AT_ONCE = 6
_MOST_BATCHES = 50
"""Each batch of the doubtful reads the whole file again, and a keystroke waits for the running one."""
_LINES_WORTH_OMITTING = 300


@dataclass(frozen=True)
class Mark:
    rule: str
    line: int
    column: int
    message: str
    fixable: bool = False
    refused: bool = False
    traced_from: tuple[str, int] | None = None

    @classmethod
    def of(cls, site: Finding | Refusal) -> Mark:
        if isinstance(site, Finding):
            return cls(site.rule, site.line, site.column, site.message, site.fixable, traced_from=site.traced_from)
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
        self._mentions = Mentions()
        self._near: set[str] = set()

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
        citing = {name for name, marks in self._by_unit.items() if moved and self._cites_a_line(marks)}
        self._mentions = Mentions(new, {name: old[name] for name in changed & old.keys()})
        doubtful = self.doubtful | citing | self._mentions.affected_by(changed)
        self.doubtful = doubtful & (new.keys() - self.edited)
        self._gather()

    def _cites_a_line(self, marks: Sequence[tuple[int, Mark]]) -> bool:
        """The reason why a site has no fix may, and so does the link to its `jit`."""
        return any(not mark.fixable or (mark.traced_from and mark.traced_from[0] == self.path) for _, mark in marks)

    def doubt_all(self) -> None:
        self.doubtful = self._outline.units.keys() - self.edited

    def advance(self) -> None:
        """Analyse one batch: of the edited functions if there are any, else of the doubtful."""
        if not self.pending:
            return
        units, text = self._outline.units, self._outline.text
        if self.edited:
            names = tuple(name for name in units if name in self.edited)[:_EDITED_AT_ONCE]
            self.edited.difference_update(names)
            self._near = self._mentions.near(names)
            far = units.keys() - self._near - {MODULE}
            if sum(len(units[name].lines) for name in far) >= _LINES_WORTH_OMITTING:
                text = self._outline.without(far)
                self.doubtful.update(names)
        else:
            waiting = sorted(filter(self.doubtful.__contains__, units), key=lambda name: name not in self._near)
            names = tuple(waiting[: max(_DOUBTFUL_AT_ONCE, len(units) // _MOST_BATCHES)])
            self.doubtful.difference_update(names)
        try:
            marks = self._marks_in(text, names)
        except SourceError:
            self.edited, self.doubtful = set(), set()
            return
        for name in names:
            lines = units[name].lines
            self._by_unit[name] = [(lines.index(mark.line), mark) for mark in marks if mark.line in lines]
        self._gather()

    def _marks_in(self, text: str, names: tuple[str, ...]) -> list[Mark]:
        options = replace(self.options, functions=names)
        proposal = propose(text, options, path=self.path)
        marks = list(map(Mark.of, proposal.findings))
        if self.refusals and options.quiet:  # The quiet filter passes over most refusals.
            proposal = propose(text, replace(options, quiet=False), path=self.path)
        return [*marks, *map(Mark.of, proposal.refusals if self.refusals else ())]

    def _gather(self) -> None:
        placed = (
            replace(mark, line=self._outline.units[name].lines[index])
            for name, marks in self._by_unit.items()
            for index, mark in marks
        )
        self.marks = sorted(placed, key=lambda mark: (mark.line, mark.rule))


def _carried(marks: Sequence[Mark], old: Sequence[str], new: Sequence[str]) -> list[Mark]:
    head = _shared_length(old, new)
    tail = _shared_length(old[head:][::-1], new[head:][::-1])
    moved = [replace(mark, line=mark.line + len(new) - len(old)) for mark in marks if mark.line > len(old) - tail]
    return [*(mark for mark in marks if mark.line <= head), *moved]


def _shared_length(old: Sequence[str], new: Sequence[str]) -> int:
    shorter = min(len(old), len(new))
    return next((index for index in range(shorter) if old[index] != new[index]), shorter)
