"""Why the code under the pointer is slow, what it would become, or why it cannot be rewritten."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from lsprotocol import types

from jaxrewrite.lsp.analysis import Question, View
from jaxrewrite.model import Candidate, Finding, Refusal
from jaxrewrite.rewriting import rules

_MOST_LINES = 30


@dataclass(frozen=True)
class _Code:
    text: str


_Blocks = Iterator[str | _Code]


def hover(view: View, params: types.HoverParams, *, markdown: bool) -> types.Hover | None:
    lines = view.snapshot.lines_in(params.text_document.uri, types.Range(params.position, params.position))
    question = view.question_at(lines, insist=True)
    if question is None:
        return None
    proposal = view.proposal(question)
    findings = [finding for finding in proposal.findings if finding.line in lines]
    refusals = [one for one in proposal.refusals if one.line in lines or one.blocking_line in lines]
    passed = [one for one in proposal.passed_over if one.line in lines and not (findings or refusals)]
    blocks = [block for finding in findings for block in _finding(view, question, finding)]
    blocks += [block for one in refusals for block in _refusal(view, one, "cannot be rewritten")]
    blocks += [block for one in passed for block in _refusal(view, one, "is left as it is")]
    if not blocks:
        return None
    kind = types.MarkupKind.Markdown if markdown else types.MarkupKind.PlainText
    text = "\n\n".join(map(_markdown if markdown else _plain, dict.fromkeys(blocks)))
    row = view.snapshot.lines[lines.start - 1]
    span = view.snapshot.underline(lines.start, len(row) - len(row.lstrip()))[1]
    return types.Hover(types.MarkupContent(kind, text), span)


def _finding(view: View, question: Question, finding: Finding) -> _Blocks:
    yield f"jaxrewrite `{finding.rule}`: {finding.message}"
    if rule := rules().get(finding.rule):
        yield f"{rule.summary} `jaxrewrite explain {rule.name}` has more."
    change = next((one for one in view.proposal(question).changes if finding in one.findings), None)
    if change is None:
        yield "It has no automatic fix."
    elif not view.rewritable:
        yield "It can be rewritten once the whole file parses."
    else:
        candidates = view.candidates(question, change)
        fixing = [one for one in candidates if any(own.line == finding.line for own in one.findings)]
        yield from (_preview(view, fixing[0]) if fixing else ["Its rewrite would touch lines that have to stay."])


def _preview(view: View, candidate: Candidate) -> _Blocks:
    if not view.allows(candidate):
        yield f"Its rewrite gives up {candidate.gives_up}, so it needs the `unsafe` setting:"
    else:
        yield f"The rewrite, unchecked{f', gives up {candidate.gives_up}' if candidate.gives_up else ''}:"
    rows: list[str] = []
    for previous, edit in zip((None, *candidate.edits), candidate.edits, strict=False):
        rows += ["..."] * bool(rows and previous and previous.stop < edit.start and edit.text)
        rows += edit.text.splitlines()
    margin = min((len(row) - len(row.lstrip()) for row in rows if row.strip() not in ("", "...")), default=0)
    shown = [row if row == "..." else row[margin:] for row in rows[:_MOST_LINES]]
    yield _Code("\n".join(shown + ["..."] * (len(rows) > _MOST_LINES)))
    yield from (f"Assumes: {assumption.text}" for assumption in candidate.assumptions)
    yield from (f"Note: {note}" for note in candidate.notes)
    if candidate.recompiles:
        yield "Note: call it under `jax.jit`. Outside `jit` it compiles its loop on every call."


def _refusal(view: View, refusal: Refusal, verdict: str) -> _Blocks:
    place = view.snapshot.document.place
    blocked = refusal.blocking_line not in (0, refusal.line)
    blocker = f" (line {place(refusal.blocking_line).line})" if blocked else ""
    yield f"jaxrewrite `{refusal.rule}`: line {place(refusal.line).line} {verdict}: {refusal.reason}{blocker}"
    if refusal.advice:
        yield f"Advice: {refusal.advice}"


def _plain(block: str | _Code) -> str:
    return block if isinstance(block, str) else block.text


def _markdown(block: str | _Code) -> str:
    """Messages quote the user's code, so all is either inside a code span or escaped."""
    if isinstance(block, _Code):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
        return f"{fence}python\n{block.text}\n{fence}"
    pieces = re.split(r"(?<!`)(`[^`]+`)(?!`)", " ".join(block.split()))
    pieces[::2] = [re.sub(r"[\\`*_\[\]<>#|~&$]", r"\\\g<0>", prose) for prose in pieces[::2]]
    return "".join(pieces)
