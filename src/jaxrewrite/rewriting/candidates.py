"""Groups the functions whose rewrites need each other, and builds each group's candidates, best first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from jaxrewrite.analysis.result_uses import Conversion
from jaxrewrite.analysis.summaries import at_entry
from jaxrewrite.analysis.values import Value
from jaxrewrite.assumptions import Assumption
from jaxrewrite.model import Candidate, FailingRoot, Finding, Parameter, Patch, Sites
from jaxrewrite.project.graph import callers_of
from jaxrewrite.project.hot_spots import compiled_by
from jaxrewrite.project.program import Scope
from jaxrewrite.rewriting.attempts import Attempt, attempt, converting, edits_of, is_debugging, tidied
from jaxrewrite.rewriting.session import Cost, Mark, Note

Kept = TypeVar("Kept")
MAX_SUBSETS = 4
UNSIMPLIFIED = "unsimplified"


def groups(attempts: Sequence[Attempt], roots: Mapping[Scope, Sequence[FailingRoot]]) -> list[list[Attempt]]:
    """The attempts that change something. Those that need one function changed, or fail under one root, go together."""
    found: list[tuple[set[object], list[Attempt]]] = []
    for done in attempts:
        if done.differs:
            ties: set[object] = {
                done.scope,
                *done.companions,
                *((r.path, r.function) for r in roots.get(done.scope, ())),
            }
            ties.update(compiled_by(done.scope) if done.scope.observed else ())
            members = [done]
            for other in [group for group in found if group[0] & ties]:
                found.remove(other)
                ties, members = ties | other[0], other[1] + members
            found.append((ties, members))
    return [members for _, members in found]


def with_companions(attempts: Sequence[Attempt], form: str = "", skipped: Sites = frozenset()) -> list[Attempt]:
    """These attempts, callers first, with each callee that they need rewritten and each caller that has to convert."""
    done = {one.scope: one for one in attempts}
    asked: dict[Scope, dict[str, Value]] = {}
    pending = [(one, demand) for one in attempts for demand in one.demands]
    while pending:
        asker, demand = pending.pop(0)
        callee = demand.callee
        if callee not in asked or demand.given.keys() - asked[callee].keys():
            asked[callee] = asked.get(callee, {}) | dict(demand.given)
            done.pop(callee, None)
            done[callee] = attempt(asker.workspace, asker.file_of(callee.module), callee, form, asked[callee])
            pending += [(done[callee], further) for further in done[callee].demands]
    if not all(done[callee].differs or done[callee].demands for callee in asked):
        return []
    wanted: dict[Scope, dict[Conversion, Attempt]] = defaultdict(dict)
    for one in done.values():
        for conversion in one.conversions if one.differs else ():
            wanted[conversion.caller.unit][conversion] = one
    for caller, conversions in wanted.items():
        asker = next(iter(conversions.values()))
        workspace, file = asker.workspace, asker.file_of(caller.module)
        if caller in done and done[caller].differs:
            done[caller] = attempt(workspace, file, caller, form, asked.get(caller), skipped, conversions=conversions)
        else:
            done[caller] = converting(workspace, file, caller, conversions)
    return list(done.values())


def findings_of(attempts: Sequence[Attempt]) -> tuple[Finding, ...]:
    found = {(finding.place, finding.rule): finding for done in attempts for finding, _ in done.session.fixed}
    return tuple(found[key] for key in sorted(found))


def candidates(first: Sequence[Attempt], only: Sites | None = None) -> Iterator[Candidate]:
    """Without `only`, the forms of a small change are followed by its parts, for a menu to offer."""
    seen, unsafe = set(), []
    for form, attempts in _simplified_first(first, only):
        candidate = _candidate(first, attempts, form)
        if candidate and candidate.patches not in seen:
            seen.add(candidate.patches)
            if candidate.unsafe and not first[0].file.options.unsafe:
                unsafe.append(candidate)
            else:
                yield candidate
    yield from unsafe


def _simplified_first(first: Sequence[Attempt], only: Sites | None) -> Iterator[tuple[str, Sequence[Attempt]]]:
    """Once each form of all the sites has been offered, the first comes again as the rules left it."""
    left_out = frozenset() if only is None else _places(first) - only
    start = _again(first, "", left_out) if left_out else first
    plain = with_companions(start, "", left_out)
    fallbacks: Iterator[tuple[str, Sequence[Attempt]]]
    fallbacks = ((UNSIMPLIFIED, [tidied(done, only_names=True) for done in one]) for one in [plain])
    for form, skipped, attempts in _variants(start, left_out, with_parts=only is None):
        whole = with_companions(attempts, form, skipped)
        if _places(attempts) < _places(start):
            yield from fallbacks
        yield form, list(map(tidied, whole))
    yield from fallbacks


def _places(attempts: Sequence[Attempt]) -> Sites:
    return frozenset(finding.place for finding in findings_of(attempts))


def _again(attempts: Sequence[Attempt], form: str, skipped: Sites) -> Sequence[Attempt]:
    return [attempt(done.workspace, done.file, done.scope, form, skipped=skipped) for done in attempts]


def _variants(
    first: Sequence[Attempt], left_out: Sites, *, with_parts: bool
) -> Iterator[tuple[str, Sites, Sequence[Attempt]]]:
    def again(form: str = "", skipped: Sites = frozenset()) -> tuple[str, Sites, Sequence[Attempt]]:
        return form, skipped | left_out, _again(first, form, skipped | left_out)

    yield "", left_out, first
    places = [finding.place for finding in findings_of(first)]
    marks = (mark.name for mark in _entries(with_companions(first), Mark))
    forms = [name.removeprefix("form:") for name in marks if name.startswith("form:")]
    # The general form assumes least, so it is the likeliest to agree where the first choice did not.
    partial = []
    for variant in map(again, sorted(forms, key=lambda form: form != "general")):
        if (fixed := _places(variant[2])) >= set(places):
            yield variant
        elif fixed:
            partial.append(variant)
    yield from partial
    risky = frozenset(finding.place for finding in findings_of(first) if finding.unsafe)
    if risky and len(risky) < len(places):
        yield again(skipped=risky)
    if with_parts and 1 < len(places) <= MAX_SUBSETS:
        subsets = [{place} for place in places] + [set(places) - {place} for place in places if len(places) > 2]
        yield from (again(skipped=frozenset(skipped)) for skipped in subsets)


def _entries(attempts: Sequence[Attempt], kind: type[Kept]) -> tuple[Kept, ...]:
    return tuple(dict.fromkeys(entry for done in attempts for entry in done.session.ledger if isinstance(entry, kind)))


def _patch(attempts: Sequence[Attempt]) -> Patch | None:
    """Of attempts in one file. None if they cannot be written there."""
    try:
        built = [edits_of(done) for done in attempts]
    except ValueError:
        if is_debugging():
            raise
        return None
    file = attempts[0].file
    edits = sorted((edit for own, _ in built for edit in own), key=lambda edit: (edit.start, edit.stop))
    if not edits or any(file.directives.protect(edit.start, edit.stop) for edit in edits):
        return None
    imports = sorted({wanted for _, imports in built for wanted in imports})
    rewritten = tuple(done.scope.name for done in attempts if not done.is_incidental)
    only_converting = tuple(done.scope.name for done in attempts if done.only_converts)
    restaged = tuple(done.scope.name for done in attempts if done.is_incidental and not done.only_converts)
    return Patch(file.module.path, tuple(edits), tuple(imports), rewritten, only_converting, restaged)


def _candidate(first: Sequence[Attempt], attempts: Sequence[Attempt], form: str) -> Candidate | None:
    attempts = [done for done in attempts if done.differs]
    by_file: dict[str, list[Attempt]] = defaultdict(list)
    for done in attempts:
        by_file[done.file.module.path].append(done)
    patches = {path: patch for path, own in by_file.items() if (patch := _patch(own))}
    if not patches or len(patches) < len(by_file):
        return None
    home = findings_of(first)[0].path
    own = patches.get(home, Patch(home, ()))
    marks, costs = {mark.name for mark in _entries(attempts, Mark)}, _entries(attempts, Cost)
    forms = dict.fromkeys(name for done in attempts for _, name in done.session.fixed if name)
    # A callee that is rewritten on demand reports no sites of its own, so those of its first attempt stand in.
    demanded = {demand.callee for done in attempts for demand in done.demands}
    reporting = [*attempts, *(done for done in first if done.scope in demanded)]
    told = (replace(one, path=path) for path, those in by_file.items() for one in _entries(those, Assumption))
    return Candidate(
        form=form or ", ".join(forms) or "rewrite",
        path=home,
        edits=own.edits,
        imports=own.imports,
        patches=tuple(patches.values()),
        findings=findings_of(reporting),
        functions=tuple(done.scope.name for done in attempts if not done.only_converts),
        assumptions=tuple(told),
        notes=tuple(note.text for note in _entries(attempts, Note)),
        gives_up="; ".join(cost.text for cost in costs),
        keeps_gradients=not any(cost.of_gradients for cost in costs),
        unsafe=any(cost.unsafe for cost in costs),
        ported="ported" in marks,
        parameters=tuple(one for done in attempts for one in _parameters(done.scope)),
        is_fallback=form == UNSIMPLIFIED,
        recompiles=any(done.recompiles for done in attempts if done.scope not in demanded),
    )


def _parameters(scope: Scope) -> Iterator[Parameter]:
    for name, value in at_entry(scope).bound.items() if scope.parent and callers_of(scope) else ():
        if name in scope.parameters and value.kind == "array":
            yield Parameter(scope.name, name, value.rank, value.dtype)
