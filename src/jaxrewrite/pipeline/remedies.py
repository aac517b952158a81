"""For time in a profile, the rewrite that `migrate` would try, or why it has none. No rewrite is checked here."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxrewrite.model import Candidate, Change, Finding, Refusal
from jaxrewrite.pipeline.rewriter import Proposals
from jaxrewrite.rewriting import apply
from jaxrewrite.runner.messages import Spent
from jaxrewrite.source import readable_diff
from jaxrewrite.verify.causes import CAUSES
from jaxrewrite.verify.costs import Ledger, Place


@dataclass(frozen=True)
class Remedy:
    rules: tuple[str, ...] = ()
    """Empty if there is no rewrite."""
    reason: str = "no rule matches this code"
    """Why there is none, or what the rewrite gives up."""
    advice: str = ""
    lines: frozenset[Place] = frozenset()
    """Those that it speaks of."""
    diff: str = ""


class Remedies:
    def __init__(self, proposals: Proposals, ledger: Ledger, *, allows_unsafe: bool) -> None:
        self._proposals, self._allows_unsafe = proposals, allows_unsafe
        self._ends_of_functions = {
            (path, node.lineno): node.end_lineno or node.lineno
            for path, file in ledger.files.items()
            for node in ast.walk(ast.Module(file.body, []))
            if isinstance(node, ast.FunctionDef)
        }
        self._fixes: dict[Place, Remedy] = {}
        self._reasons: dict[Place, Remedy] = {}
        for change in proposals.changes:
            if any(os.path.realpath(path) in ledger.files for path in change.paths):
                self._fixes |= self._of_change(change)
        for path in proposals.documents:
            proposal = proposals.of(path)
            remarks = [finding for finding in proposal.findings if not finding.fixable]
            # Of the sites that hold a line, the innermost has the last word, and a refusal over mere disinterest.
            for sites in (proposal.passed_over, remarks, proposal.refusals):
                self._note_reasons(path, sites)

    def _note_reasons(self, path: str, sites: Sequence[Finding | Refusal]) -> None:
        for site in sorted(sites, key=lambda site: site.line):
            lines = self._lines_of(path, site)
            self._reasons |= dict.fromkeys(lines, _left_alone(site, frozenset(lines)))

    def of(self, spent: Spent) -> Remedy:
        """That of the outermost line that is rewritten, which takes in what it calls. Else the nearest reason."""
        # No rewrite of its callers makes a function quicker to compile.
        stack = spent.stack[len(spent.stack) - spent.traced :] if spent.kind == "compile" else spent.stack
        fix = next((self._fixes[place] for place in stack if place in self._fixes), None)
        if not CAUSES[spent.kind].loss:
            tried = (
                f"; `migrate` tries {', '.join(fix.rules)} here, which helps only if the calls are short" if fix else ""
            )
            return Remedy(reason=f"a rewrite saves dispatching and compiling, and this is neither{tried}")
        if fix:
            return fix
        reasons = (self._reasons[place] for place in reversed(stack) if place in self._reasons)
        # What a rule says of a loop around it is no answer to a cost that comes once.
        return Remedy() if spent.kind == "first use" else next(reasons, Remedy())

    def _of_change(self, change: Change) -> dict[Place, Remedy]:
        candidates = change.candidates()
        if (first := next(candidates, None)) is None:
            return {}
        if first.unsafe and not self._allows_unsafe:
            first = next((one for one in candidates if not one.unsafe), first)
        findings = first.findings or change.findings
        lines = {place for finding in findings for place in self._lines_of(finding.path, finding)}
        for patch in first.patches:
            path = os.path.realpath(patch.path)
            lines |= {(path, line) for edit in patch.edits for line in range(edit.start, edit.stop)}
        remedy = Remedy(
            rules=tuple(dict.fromkeys(finding.rule for finding in findings)),
            reason=f"it takes --unsafe, as it gives up {first.gives_up}" * (first.unsafe and not self._allows_unsafe),
            lines=frozenset(lines),
            diff="".join(self._diffs(first)),
        )
        return dict.fromkeys(lines, remedy)

    def _lines_of(self, path: str, site: Finding | Refusal) -> list[Place]:
        """A site at a `def` is the whole function."""
        real = os.path.realpath(path)
        end = self._ends_of_functions.get((real, site.line), site.end_line)
        return [(real, line) for line in range(site.line, end + 1)]

    def _diffs(self, candidate: Candidate) -> Iterator[str]:
        for patch in candidate.patches:
            text = self._proposals.documents[patch.path].text
            yield f"--- {patch.path}\n{readable_diff(text, apply(text, [patch]))}"


def _left_alone(site: Finding | Refusal, lines: frozenset[Place]) -> Remedy:
    if isinstance(site, Finding):
        return Remedy(reason=site.message, lines=lines)
    blocker = f" (line {site.blocking_line})" * (site.blocking_line not in (0, site.line))
    return Remedy(reason=site.reason + blocker, advice=site.advice, lines=lines)
