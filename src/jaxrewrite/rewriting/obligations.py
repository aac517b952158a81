"""What every rewrite owes to the code around it, and to the function's callers, whichever rule made it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence

from jaxrewrite.analysis.escapes import scalar_uses
from jaxrewrite.analysis.evidence import is_array_only_as_recorded
from jaxrewrite.analysis.names import binds, live_before, reads
from jaxrewrite.analysis.obstacles import Blocked, quoted
from jaxrewrite.analysis.precision import after_rewriting
from jaxrewrite.analysis.scope import Scope
from jaxrewrite.analysis.syntax import Block, line_of
from jaxrewrite.analysis.values import UNKNOWN
from jaxrewrite.assumptions import Assumption, Predicate
from jaxrewrite.project.destinations import Held
from jaxrewrite.project.results import consequences, reads_of, returned_scalars
from jaxrewrite.rewriting.rule import Rewrite
from jaxrewrite.rewriting.session import Entry, Session
from jaxrewrite.rewriting.site import Site

MAX_EFFORT = 600
INTROSPECTION = frozenset({"locals", "eval", "exec", "vars"})


def meet(site: Site, rewrite: Rewrite, mark: int) -> None:
    """Raises `Blocked` if it cannot. What the rule has noted stands in the ledger from `mark` on."""
    session = site.session
    session.effort += 1
    if session.effort > MAX_EFFORT:
        raise Blocked(site.statement, "the function has too many nested sites to analyse", "split it up")
    if not isinstance(site.statement, ast.FunctionDef):
        _to_the_function(site, rewrite)
    _require_unbroken(site, session.ledger[mark:])


def _to_the_function(site: Site, rewrite: Rewrite) -> None:
    if handler := site.place.handler or site.scope.watching_handler:
        reason = "an `except` clause may rely on an error that the rewrite would not raise"
        raise Blocked(handler, reason, "test for that case instead of catching it")
    if found := INTROSPECTION & site.scope.words and INTROSPECTION & reads(site.scope.body):
        raise Blocked(site.statement, f"the function calls `{min(found)}`, which can read any variable")
    for consequence in after_rewriting(site.block, rewrite.block, site.start) if not site.options.port else ():
        if isinstance(consequence, Blocked):
            raise consequence
        site.session.ledger.append(consequence)
    kept = 0
    while kept < min(len(site.following), len(rewrite.block)) and site.block[-1 - kept] is rewrite.block[-1 - kept]:
        kept += 1
    old, new = site.block[: len(site.block) - kept], rewrite.block[: len(rewrite.block) - kept]
    replaced = old[site.index :]
    scalars = _scalars_turned(site, old, new)
    for obstacle in scalar_uses(scalars, [*site.block[len(old) :], *site.place.later], site.start.after(old)):
        raise obstacle
    if site.required or not (first := line_of(replaced)):
        return
    scope = site.scope.original
    last = max(getattr(statement, "end_lineno", 0) or first for statement in replaced)
    turned = [*reads_of(scope, scalars, first), *returned_scalars(scope, range(first, last + 1))]
    to_callers(site.session, scope, turned)
    site.session.ledger += _taken_from_the_recording(scope, replaced)


def _scalars_turned(site: Site, old: Block, new: Block) -> list[str]:
    """The variables that held Python scalars, now hold arrays, and are read later."""
    was, now = site.start.after(old), site.start.after(new)
    live = live_before(site.block[len(old) :], site.place.live)
    return [
        name
        for name in binds(old[site.index :])
        if name in live and was.bound.get(name, UNKNOWN).kind == "number" != now.bound.get(name, UNKNOWN).kind
    ]


def to_callers(session: Session, scope: Scope, scalars: Iterable[Held], exempt: Collection[Scope] = ()) -> None:
    """Note where callers have to convert these scalars back. Raises `Blocked` if one would notice and cannot."""
    for found in consequences(scope, scalars, exempt):
        if isinstance(found, Blocked):
            raise found
        session.ledger.append(found)


def _taken_from_the_recording(scope: Scope, replaced: Block) -> Iterator[Assumption]:
    """A recording shows some calls and not all, so what rests on it alone is still an assumption."""
    used = reads(replaced)
    for name in scope.parameters if scope.observed else ():
        if name in used and is_array_only_as_recorded(scope, name):
            yield Assumption.that(Predicate.ARRAY, name, function=scope.name, source="recording")


def _require_unbroken(site: Site, entries: Sequence[Entry]) -> None:
    scope = site.session.scope
    for told in entries:
        is_of_argument = (
            isinstance(told, Assumption) and told.function == scope.name and _is_as_passed(site, told.subject)
        )
        if isinstance(told, Assumption) and is_of_argument and (call := scope.project.breaking_call(told, scope)):
            where = f"{call.caller.module.path}:{line_of(call.at)}"
            reason = f"it would assume that {told.text}, which {quoted(call.at)} at {where} breaks"
            raise Blocked(site.statement, reason)


def _is_as_passed(site: Site, name: str) -> bool:
    scope = site.session.scope
    return name in scope.parameters and name not in binds(scope.body)
