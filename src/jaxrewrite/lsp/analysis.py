"""All that the server asks the engine about one buffer. The engine's caches allow one thread only."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from lsprotocol import types

from jaxrewrite.lsp.config import Config
from jaxrewrite.lsp.index import Index, Mark
from jaxrewrite.lsp.outline import Outline, Outliner
from jaxrewrite.lsp.snapshots import Snapshot
from jaxrewrite.model import Candidate, Change, Edit, Finding, Proposal, Refusal, SourceError
from jaxrewrite.rewriting import line_edits, propose

SOURCE = "jaxrewrite"
_MOST_CANDIDATES = 16
_MOST_PROPOSALS = 4
_Site = TypeVar("_Site", Finding, Refusal)


def touched(sites: Sequence[_Site], lines: range) -> list[_Site]:
    return [site for site in sites if lines and site.line < lines.stop and lines.start <= site.end_line]


@dataclass(frozen=True)
class Question:
    """Which functions to work on (none means all), and whether to pass over what `check` would."""

    functions: tuple[str, ...]
    quiet: bool


@dataclass
class View:
    """One text under one configuration. Answers are kept until either changes."""

    snapshot: Snapshot
    config: Config
    outline: Outline
    _proposals: dict[Question, tuple[Proposal, dict[Change, list[Candidate]]]] = field(default_factory=dict)
    _everything: list[Edit] | None = None

    @property
    def rewritable(self) -> bool:
        """Code that does not parse might hold the very use that forbids a rewrite."""
        return self.outline.complete and not self.config.excluded

    def proposal(self, question: Question) -> Proposal:
        if question not in self._proposals:
            if len(self._proposals) >= _MOST_PROPOSALS:
                del self._proposals[next(iter(self._proposals))]
            options = replace(self.config.options, functions=question.functions, quiet=question.quiet)
            try:
                proposal = propose(self.outline.text, options, path=self.snapshot.document.path)
            except SourceError:
                proposal = Proposal()
            self._proposals[question] = proposal, {}
        return self._proposals[question][0]

    def question_at(self, lines: range, *, insist: bool) -> Question | None:
        """The one that finds what is underlined there; failing that, if the user insists, what is not."""
        names = self.outline.names_in(lines)
        if not names or self.config.excluded:
            return None
        usual = Question(names, self.config.options.quiet)
        if self.config.underlined and touched(self.proposal(usual).findings, lines):
            return usual
        return Question(names, quiet=False) if insist else None

    def is_underlined(self, question: Question) -> bool:
        return self.config.underlined and question.quiet == self.config.options.quiet

    def candidates(self, question: Question, change: Change) -> list[Candidate]:
        self.proposal(question)
        built = self._proposals[question][1]
        if change not in built:
            forms = (candidate for candidate in change.candidates() if not candidate.is_fallback)
            built[change] = list(filter(self._fits, itertools.islice(forms, _MOST_CANDIDATES)))
        return built[change]

    def allows(self, candidate: Candidate) -> bool:
        return self.config.options.unsafe or not candidate.unsafe

    def edits(self, candidates: Sequence[Candidate]) -> list[Edit]:
        return line_edits(self.snapshot.document.text, candidates)

    def everything(self) -> list[Edit]:
        """The edits that rewrite all that is underlined, each function in its best form."""
        if self._everything is None:
            changes = self.proposal(Question((), self.config.options.quiet)).changes
            usable = (filter(self._fits, filter(self.allows, change.candidates())) for change in changes)
            self._everything = self.edits([best for forms in usable for best in itertools.islice(forms, 1)])
        return self._everything

    def diagnostic(self, mark: Mark) -> tuple[str, types.Diagnostic]:
        """With the URI of its file or cell."""
        part, span = self.snapshot.underline(mark.line, mark.column)
        levels = types.DiagnosticSeverity
        severity = levels.Hint if mark.refused else levels.Warning if mark.fixable else levels.Information
        diagnostic = types.Diagnostic(span, mark.message, severity, code=mark.rule, source=SOURCE)
        if mark.traced_from and (root := self._location(*mark.traced_from)):
            diagnostic.related_information = [types.DiagnosticRelatedInformation(root, "It is traced from here")]
        return part.uri, diagnostic

    def _location(self, path: str, line: int) -> types.Location | None:
        if path == self.snapshot.document.path:
            part, span = self.snapshot.underline(min(line, len(self.snapshot.lines)), 0)
            return types.Location(part.uri, span)
        start = types.Position(line - 1, 0)
        is_module = not path.lower().endswith(".ipynb")
        return types.Location(Path(path).absolute().as_uri(), types.Range(start, start)) if is_module else None

    def _fits(self, candidate: Candidate) -> bool:
        if (document := self.snapshot.document).notebook or document.script:
            try:
                document.edited(self.edits([candidate]))
            except SourceError:
                return False
        return True


class Analysis:
    """Follows one buffer from its opening to its closing."""

    def __init__(self) -> None:
        self._outliner = Outliner()
        self._view: View | None = None
        self.index: Index | None = None

    def view(self, snapshot: Snapshot, config: Config) -> View:
        if self._view is None or (self._view.snapshot, self._view.config) != (snapshot, config):
            self._view = View(snapshot, config, self._outliner.outline(snapshot.lines))
            if config.excluded or not config.underlined:
                self.index = None
            else:
                wanted = config.options, config.show_refusals
                if self.index is None or (self.index.options, self.index.refusals) != wanted:
                    self.index = Index(snapshot.document.path, config.options, refusals=config.show_refusals)
                self.index.follow(snapshot.lines, self._view.outline)
        return self._view

    def doubt_all(self) -> None:
        """A module that the buffer may import has changed."""
        self._view = None
        if self.index:
            self.index.doubt_all()

    def advance(self, snapshot: Snapshot, config: Config) -> dict[str, list[types.Diagnostic]]:
        """Analyse one batch of functions, and give the diagnostics of every file or cell as they stand."""
        view = self.view(snapshot, config)
        found: dict[str, list[types.Diagnostic]] = {part.uri: [] for part in snapshot.parts}
        if self.index:
            self.index.advance()
            for uri, diagnostic in map(view.diagnostic, self.index.marks):
                found[uri].append(diagnostic)
        return found
