"""What became of each change in a file."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from jaxrewrite.model import Candidate, Edit, FailingRoot, Finding, Refusal
from jaxrewrite.rewriting import line_edits
from jaxrewrite.source import Document, apply_edits, patch, readable_diff
from jaxrewrite.verify import Measurement, Verdict

State = Literal["accepted", "unchecked", "differed", "unsafe", "held", "undone"]


@dataclass(frozen=True)
class Attempt:
    candidate: Candidate
    verdict: Verdict
    slower: str = ""
    """Why it was turned down although it agreed."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The candidate chosen for one function. Only an `accepted` one is ever written."""

    state: State
    candidate: Candidate
    verdict: Verdict
    reason: str = ""
    """Why it was `held` back or `undone`."""
    left: tuple[Finding, ...] = ()
    """Sites in the same function that the candidate does not fix."""
    passed: tuple[Attempt, ...] = ()
    """Other candidates that were turned down: they differed, were unchecked, unsafe or slower."""
    rivals: tuple[Attempt, ...] = ()
    """Other forms that agreed, when tuning."""
    tuning: Measurement | None = None
    timing: Measurement | None = None
    """Under the labels `original` and `rewritten`."""
    repairs: bool = False
    """Whether the original fails under a `jit` above it."""
    is_untested: bool = False
    """Whether a migration's command never runs it."""
    awaits_command: bool = False
    """Whether it is accepted only until a migration's command has judged it."""
    has_fallback: bool = False
    """Whether a lesser form has agreed, and this one is put first for the command to judge."""

    @property
    def suits_the_command(self) -> bool:
        """Whether a run of the whole command can stand in for the check that it lacks."""
        candidate, is_notebook = self.candidate, any(p.path.endswith(".ipynb") for p in self.candidate.patches)
        # A port has to be timed alone, and of code that failed there is no output to compare with.
        is_barred = candidate.ported or candidate.recompiles or self.repairs or self.is_untested or is_notebook
        return self.state == "unchecked" and self.verdict.lacks in ("replay", "coverage", "time") and not is_barred

    @property
    def accepted(self) -> bool:
        return self.state == "accepted"

    @property
    def function(self) -> str:
        candidate = self.candidate
        if self.state == "differed" and self.verdict.function in candidate.functions:
            return self.verdict.function
        return candidate.functions[0] if candidate.functions else candidate.findings[0].function

    @property
    def line(self) -> int:
        """Of its first site, or of the first in the function that differed."""
        own = [finding for finding in self.candidate.findings if finding.path == self.candidate.path]
        blamed = [one for one in own if self.state == "differed" and one.function == self.verdict.function]
        return min(
            [finding.line for finding in blamed or own] or [edit.start for edit in self.candidate.edits], default=1
        )

    @property
    def rules(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(finding.rule for finding in self.candidate.findings))


@dataclass(frozen=True, kw_only=True)
class RootVerdict:
    """Whether a root gets through `jit` with the accepted changes."""

    root: FailingRoot
    status: Literal["runs", "fails", "unknown"]
    reason: str = ""
    is_changed: bool = False
    path: str = ""
    """Where it fails, with the line as the file is and as it would be written."""
    line_before: int = 0
    line_after: int = 0


@dataclass(frozen=True, kw_only=True)
class Result:
    """All that was done for one file. Nothing has been written."""

    document: Document
    outcomes: tuple[Outcome, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    advisories: tuple[Finding, ...] = ()
    """Findings that have no fix."""
    passed_over: tuple[Refusal, ...] = ()
    shared: tuple[Outcome, ...] = ()
    """The outcomes of other files' results that edit this file too."""
    roots: tuple[RootVerdict, ...] = ()
    """Of this file's functions under which something failed, and of its entries."""

    @property
    def accepted(self) -> tuple[Outcome, ...]:
        return tuple(outcome for outcome in self.outcomes if outcome.accepted)

    @property
    def edits(self) -> list[Edit]:
        """Those of the accepted outcomes, imports included."""
        return self._edits(None)

    @property
    def text(self) -> str:
        """The source after `edits`."""
        return apply_edits(self.document.text, self.edits)

    def content(self, outcomes: Iterable[Outcome] | None = None) -> bytes:
        """The file's bytes with `outcomes` applied; by default, the accepted ones."""
        return self.document.edited(self._edits(outcomes))

    def patch(self, outcomes: Iterable[Outcome] | None = None, name: str | None = None) -> bytes:
        """The same as a diff that `git apply` takes."""
        return patch(name or self.document.path, self.document.content, self.content(outcomes))

    def diff(self, outcomes: Iterable[Outcome] | None = None) -> str:
        """The same as hunks of code to read, also for a notebook."""
        return readable_diff(self.document.text, apply_edits(self.document.text, self._edits(outcomes)))

    def _edits(self, outcomes: Iterable[Outcome] | None) -> list[Edit]:
        chosen = [one for one in (*self.outcomes, *self.shared) if one.accepted] if outcomes is None else outcomes
        patches = [patch for one in chosen for patch in one.candidate.patches if patch.path == self.document.path]
        return line_edits(self.document.text, patches) if patches else []


def whole_diff(outcome: Outcome, results: Iterable[Result]) -> str:
    """The hunks of an outcome, each file's under its name if there are several."""
    paths = [patch.path for patch in outcome.candidate.patches]
    own = {result.document.path: result.diff([outcome]) for result in results if result.document.path in paths}
    return "".join(f"--- {path}\n" * (len(paths) > 1) + own[path] for path in paths if path in own)
