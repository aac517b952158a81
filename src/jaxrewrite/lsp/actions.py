"""The code actions at a selection, and their edits."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lsprotocol import types

from jaxrewrite.lsp import spanning
from jaxrewrite.lsp.analysis import Question, View, touched
from jaxrewrite.lsp.client import Client
from jaxrewrite.lsp.index import Mark
from jaxrewrite.lsp.outline import MODULE
from jaxrewrite.lsp.snapshots import Snapshot
from jaxrewrite.lsp.spanning import CannotApply
from jaxrewrite.model import Candidate, Change, Edit, Finding

QUICK_FIX = "quickfix"
REFACTOR = "refactor.rewrite"
FIX_ALL = "source.fixAll.jaxrewrite"
CHECK_ALL = "source.checkAll.jaxrewrite"
KINDS = (QUICK_FIX, REFACTOR, FIX_ALL, CHECK_ALL)
CHECK_COMMAND = "jaxrewrite.rewriteAndCheck"
EXPLAIN_COMMAND = "jaxrewrite.sayWhyNot"
OUT_OF_DATE = "the text or the settings changed after this action was offered; ask for it again"

_MOST_CHANGES = 5
_IGNORE = "# jaxrewrite: ignore"
_NARROW_IGNORE = re.compile(r"#\s*jaxrewrite:\s*ignore\[[^\]]*\]")


@dataclass(frozen=True)
class Menu:
    view: View
    client: Client
    opened: Sequence[Snapshot]
    """All the editor's files and notebooks."""

    def at(self, params: types.CodeActionParams, marks: Sequence[Mark]) -> list[types.CodeAction]:
        """`marks` is all that is underlined in the buffer."""
        view, only = self.view, params.context.only
        automatic = params.context.trigger_kind == types.CodeActionTriggerKind.Automatic
        kinds = {k for k in KINDS if not only or any(f"{k}.".startswith(f"{asked}.") for asked in only)}
        # Whoever turned on `source.fixAll` at save for a linter did not ask for unchecked rewrites.
        if only and automatic and FIX_ALL not in only:
            kinds -= {FIX_ALL, CHECK_ALL}
        lines = view.snapshot.lines_in(params.text_document.uri, params.range)
        local = bool(kinds & {QUICK_FIX, REFACTOR})
        if automatic:  # It follows every move of the cursor, and again any change of the underlines.
            own = {line for name in view.outline.names_in(lines) for line in view.outline.units[name].lines}
            local = local and any(mark.line in own for mark in marks)
        question = view.question_at(lines, insist=not automatic) if local else None
        actions = list(self._local(question, lines)) if question else []
        if view.rewritable and view.config.underlined and (only or any(mark.fixable for mark in marks)):
            actions += self._whole_file() if only or actions or not automatic else ()
        wanted = [action for action in actions if action.kind in kinds]
        for action in (action for action in wanted if action.data and not self.client.resolves_edits):
            try:
                self.resolve(action)
            except CannotApply as obstacle:
                action.command = types.Command(action.title, EXPLAIN_COMMAND, arguments=[str(obstacle)])
        return wanted

    def resolve(self, action: types.CodeAction) -> types.CodeAction:
        """Fill in an action's edit, or raise `CannotApply`."""
        data: Any = action.data
        if data.get("stamp") != self._stamp:
            raise CannotApply(OUT_OF_DATE)
        if "line" in data:
            versioned = self.client.versions_edits
            action.edit = spanning.edit_of_all_files(self.view, data["line"], self.opened, versioned=versioned)
            return action
        if "change" in data:
            question = Question(tuple(data["functions"]), data["quiet"])
            try:
                change = self.view.proposal(question).changes[data["change"]]
                candidate = self.view.candidates(question, change)[data["candidate"]]
            except IndexError:  # A module that it imports has changed.
                raise CannotApply(OUT_OF_DATE) from None
            if candidate.form != data["form"] or not self.view.allows(candidate):
                raise CannotApply(OUT_OF_DATE)
            edits = self.view.edits([candidate])
        else:
            edits = self.view.everything()
        action.edit = self.view.snapshot.workspace_edit(edits, versioned=self.client.versions_edits)
        return action

    @property
    def _stamp(self) -> str:
        return f"{self.view.snapshot.stamp}:{hash(self.view.config.options)}"

    def _local(self, question: Question, lines: range) -> Iterator[types.CodeAction]:
        proposal = self.view.proposal(question)
        here = [(n, change) for n, change in enumerate(proposal.changes) if touched(change.findings, lines)]
        for number, change in here[:_MOST_CHANGES] if self.view.rewritable else ():
            yield from self._rewrites(question, number, change, touched(change.findings, lines))
        reached = (
            one for one in touched(proposal.findings, lines) if spanning.is_traced_from_elsewhere(self.view, one)
        )
        if self.view.rewritable and (first := next((one for one in reached if one.fixable), None)):
            title = "Fix all that fails under its jit, in every file (unchecked)"
            yield types.CodeAction(title, QUICK_FIX, data=self._data(question, line=first.line))
        if self.view.is_underlined(question):
            by_line = {finding.line: finding for finding in touched(proposal.findings, lines)}
            for finding in list(by_line.values())[:_MOST_CHANGES]:
                yield self._ignore(finding, "this line" if len(by_line) == 1 else None)

    def _rewrites(
        self, question: Question, number: int, change: Change, findings: Sequence[Finding]
    ) -> Iterator[types.CodeAction]:
        view, lines = self.view, {finding.line for finding in findings}
        fixing = [
            (index, candidate)
            for index, candidate in enumerate(view.candidates(question, change))
            if any(finding.line in lines for finding in candidate.findings)
        ]
        best = next((candidate for _, candidate in fixing if view.allows(candidate)), None)
        main_kind = QUICK_FIX if view.is_underlined(question) else REFACTOR
        diagnostics = [view.diagnostic(Mark.of(finding))[1] for finding in findings]
        titles = set()
        for index, candidate in fixing:
            action = types.CodeAction(self._title(candidate, change), REFACTOR)
            if action.title in titles or not (view.allows(candidate) or self.client.shows_disabled):
                continue
            titles.add(action.title)
            if view.allows(candidate):
                action.data = self._data(question, change=number, candidate=index, form=candidate.form)
            else:
                action.disabled = types.CodeActionDisabled("Unsafe rewrites need the `unsafe` setting")
            if candidate is best and main_kind == QUICK_FIX:
                action.kind, action.is_preferred, action.diagnostics = QUICK_FIX, True, diagnostics
            yield action
            if candidate is best and self.client.trusted:
                functions = tuple(dict.fromkeys(finding.function for finding in change.findings))
                title = f"Rewrite and check {_name(change)}"
                check = self._check(title, main_kind, Question(functions, question.quiet))
                check.diagnostics = action.diagnostics
                yield check

    def _title(self, candidate: Candidate, change: Change) -> str:
        own = sorted({finding.line for finding in candidate.findings})
        subject = _name(change)
        if len(own) < len({finding.line for finding in change.findings}):
            shown = ", ".join(str(self.view.snapshot.document.place(line).line) for line in own)
            subject = f"only line{'s' * (len(own) > 1)} {shown}"
        form = {"general": " in the general form", "rewrite": ""}.get(candidate.form, f" with {candidate.form}")
        cost = f"; gives up {candidate.gives_up}" if candidate.gives_up else ""
        return f"Rewrite {subject}{form} (unchecked{cost})"

    def _ignore(self, finding: Finding, where: str | None) -> types.CodeAction:
        snapshot = self.view.snapshot
        edit = _ignoring(snapshot.lines[finding.line - 1], finding.line)
        return types.CodeAction(
            f"Ignore {where or f'line {snapshot.document.place(finding.line).line}'} (jaxrewrite)",
            QUICK_FIX,
            diagnostics=[self.view.diagnostic(Mark.of(finding))[1]],
            edit=snapshot.workspace_edit([edit], versioned=self.client.versions_edits),
        )

    def _whole_file(self) -> Iterator[types.CodeAction]:
        question = Question((), self.view.config.options.quiet)
        noun = "notebook" if self.view.snapshot.is_notebook else "file"
        yield types.CodeAction(f"Rewrite all in this {noun} (unchecked)", FIX_ALL, data=self._data(question))
        if self.client.trusted:
            yield self._check(f"Rewrite and check all in this {noun}", CHECK_ALL, question)

    def _check(self, title: str, kind: str, question: Question) -> types.CodeAction:
        return types.CodeAction(
            title, kind, command=types.Command(title, CHECK_COMMAND, arguments=[self._data(question)])
        )

    def _data(self, question: Question, **choice: int | str) -> dict[str, Any]:
        asked = {"functions": list(question.functions), "quiet": question.quiet}
        return {"uri": self.view.snapshot.uri, "stamp": self._stamp, **asked, **choice}


def _name(change: Change) -> str:
    name = change.findings[0].function
    return "the top-level code" if name == MODULE else name


def _ignoring(text: str, line: int) -> Edit:
    """It names no rule: with one rule ignored, the next would take the same statement up."""
    code = text.rstrip("\r\n")
    ending = text[len(code) :]
    if _NARROW_IGNORE.search(code):
        return Edit(line, line + 1, _NARROW_IGNORE.sub(_IGNORE, code) + ending)
    if code.endswith("\\") or '"""' in code or "'''" in code:
        indent = code[: len(code) - len(code.lstrip())]
        return Edit(line, line, indent + _IGNORE + (ending or "\n"))
    return Edit(line, line + 1, f"{code.rstrip()}  {_IGNORE}{ending}")
