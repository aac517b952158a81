"""Groups the functions whose rewrites need each other, and builds each group's candidates, best first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from jaxrewrite.analysis.scope import Scope
from jaxrewrite.analysis.values import Value
from jaxrewrite.assumptions import Assumption
from jaxrewrite.engine.attempts import Attempt, File, attempt, edits_of, is_debugging
from jaxrewrite.model import Candidate, Finding
from jaxrewrite.rewriting.session import Cost, Mark, Note

Kept = TypeVar("Kept")
MAX_SUBSETS = 4


def groups(attempts: Sequence[Attempt]) -> list[list[Attempt]]:
    """The attempts that change something, with those that share a callee put together."""
    found: list[tuple[set[Scope], list[Attempt]]] = []
    for done in attempts:
        if done.differs:
            scopes, members = {done.scope, *(demand.callee for demand in done.demands)}, [done]
            for other in [group for group in found if group[0] & scopes]:
                found.remove(other)
                scopes, members = scopes | other[0], other[1] + members
            found.append((scopes, members))
    return [members for _, members in found]


def with_callees(file: File, attempts: Sequence[Attempt], form: str = "") -> list[Attempt]:
    """These attempts, callers first, with each callee that they need rewritten for all that they pass it."""
    done = {one.scope: one for one in attempts}
    asked: dict[Scope, dict[str, Value]] = {}
    pending = [demand for one in attempts for demand in one.demands]
    while pending:
        demand = pending.pop(0)
        if demand.callee not in asked or demand.given.keys() - asked[demand.callee].keys():
            asked[demand.callee] = asked.get(demand.callee, {}) | dict(demand.given)
            done.pop(demand.callee, None)
            done[demand.callee] = attempt(file, demand.callee, form, asked[demand.callee])
            pending += done[demand.callee].demands
    return list(done.values()) if all(done[callee].differs for callee in asked) else []


def findings_of(attempts: Sequence[Attempt]) -> tuple[Finding, ...]:
    found = {(finding.line, finding.rule): finding for done in attempts for finding, _ in done.session.fixed}
    return tuple(found[key] for key in sorted(found))


def candidates(file: File, first: Sequence[Attempt]) -> Iterator[Candidate]:
    seen, unsafe = set(), []
    for form, attempts in _variants(file, first):
        candidate = _candidate(file, first, with_callees(file, attempts, form), form)
        if candidate and candidate.edits not in seen:
            seen.add(candidate.edits)
            if candidate.unsafe and not file.options.unsafe:
                unsafe.append(candidate)
            else:
                yield candidate
    yield from unsafe


def _variants(file: File, first: Sequence[Attempt]) -> Iterator[tuple[str, Sequence[Attempt]]]:
    yield "", first
    lines = [finding.line for finding in findings_of(first)]
    marks = (mark.name for mark in _entries(with_callees(file, first), Mark))
    forms = [name.removeprefix("form:") for name in marks if name.startswith("form:")]
    # The general form assumes least, so it is the likeliest to agree where the first choice did not.
    partial = []
    for form in sorted(forms, key=lambda form: form != "general"):
        attempts = [attempt(file, done.scope, form) for done in first]
        if {finding.line for finding in findings_of(attempts)} >= set(lines):
            yield form, attempts
        elif findings_of(attempts):
            partial.append((form, attempts))
    yield from partial
    if 1 < len(lines) <= MAX_SUBSETS:
        subsets = [{line} for line in lines] + [set(lines) - {line} for line in lines if len(lines) > 2]
        for skipped in subsets:
            yield "", [attempt(file, done.scope, skipped=frozenset(skipped)) for done in first]


def _entries(attempts: Sequence[Attempt], kind: type[Kept]) -> tuple[Kept, ...]:
    return tuple(dict.fromkeys(entry for done in attempts for entry in done.session.ledger if isinstance(entry, kind)))


def _candidate(file: File, first: Sequence[Attempt], attempts: Sequence[Attempt], form: str) -> Candidate | None:
    attempts = [done for done in attempts if done.differs]
    try:
        built = [edits_of(file, done) for done in attempts]
    except ValueError:
        if is_debugging():
            raise
        return None
    edits = sorted((edit for own, _ in built for edit in own), key=lambda edit: (edit.start, edit.stop))
    if not edits or any(file.directives.protect(edit.start, edit.stop) for edit in edits):
        return None
    marks, costs = {mark.name for mark in _entries(attempts, Mark)}, _entries(attempts, Cost)
    forms = dict.fromkeys(name for done in attempts for _, name in done.session.fixed if name)
    # A callee that is rewritten on demand reports no sites of its own, so those of its first attempt stand in.
    demanded = {demand.callee for done in attempts for demand in done.demands}
    reporting = [*attempts, *(done for done in first if done.scope in demanded)]
    candidate = Candidate(
        form=form or ", ".join(forms) or "rewrite",
        edits=tuple(edits),
        imports=tuple(sorted({wanted for _, imports in built for wanted in imports})),
        findings=findings_of(reporting),
        functions=tuple(done.scope.name for done in attempts),
        assumptions=_entries(attempts, Assumption),
        notes=tuple(note.text for note in _entries(attempts, Note)),
        gives_up="; ".join(cost.text for cost in costs),
        unsafe=any(cost.unsafe for cost in costs),
        ported="ported" in marks,
    )
    return replace(candidate, recompiles=any(_recompiles(done) for done in attempts))


def _recompiles(done: Attempt) -> bool:
    marks = {entry.name for entry in done.session.ledger if isinstance(entry, Mark)}
    return "recompiles" in marks and "jitted" not in marks and not done.scope.is_jitted
