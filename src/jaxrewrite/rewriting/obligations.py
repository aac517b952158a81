"""What every rewrite owes to the code around it, and to the function's callers, whichever rule made it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from jaxrewrite.analysis.escapes import scalar_uses
from jaxrewrite.analysis.inference.declarations import declared_or_used
from jaxrewrite.analysis.inference.recorded import contradiction, recorded
from jaxrewrite.analysis.obstacles import Blocked, quoted
from jaxrewrite.analysis.precision import after_rewriting
from jaxrewrite.analysis.result_uses import consequences, reads_of, returned_scalars
from jaxrewrite.analysis.summaries import breaking_call, inference_of
from jaxrewrite.analysis.values import UNKNOWN, Stage
from jaxrewrite.assumptions import Assumption, IfFalse, Predicate
from jaxrewrite.emit.templates import assign, call
from jaxrewrite.language.names import always_leaves, binds, live_before, reads
from jaxrewrite.language.syntax import Block, assigned, line_of, text
from jaxrewrite.project.callers import watching_handler
from jaxrewrite.project.destinations import Held
from jaxrewrite.project.graph import callers_of
from jaxrewrite.project.program import Scope
from jaxrewrite.project.roots import is_host_code, is_traced, roots_of
from jaxrewrite.project.run import described
from jaxrewrite.rewriting import assertions
from jaxrewrite.rewriting.session import Cost, Entry, Session, Settled
from jaxrewrite.rewriting.site import Rewrite, Site

MAX_EFFORT = 600
INTROSPECTION = frozenset({"locals", "eval", "exec", "vars"})


def meet(site: Site, rewrite: Rewrite, mark: int) -> Rewrite:
    """With the conversions that it needs. What the rule has noted stands in the ledger from `mark` on.

    Raises `Blocked` if they cannot be met.
    """
    session = site.session
    session.effort += 1
    if session.effort > MAX_EFFORT:
        raise Blocked(site.statement, "the function has too many nested sites to analyse", "split it up")
    if not isinstance(site.statement, ast.FunctionDef):
        rewrite = _to_the_function(site, rewrite)
    _require_unbroken(site, session.ledger[mark:])
    return rewrite if site.place.is_lowered else _secured(site, rewrite, mark)


def _secured(site: Site, rewrite: Rewrite, mark: int) -> Rewrite:
    """With an `assert` for each assumption that takes one here. One that could give another number makes it unsafe."""
    ledger, asserted = site.session.ledger, []
    for told in dict.fromkeys(entry for entry in ledger[mark:] if isinstance(entry, Assumption)):
        if Settled(told) in ledger[mark:] or told.if_false not in (IfFalse.GUARDED, IfFalse.DIFFERS):
            continue
        if told.if_false is IfFalse.GUARDED and assertions.can_assert_on_entry(told, site.session.scope):
            continue
        ledger.append(Settled(told))
        if told.if_false is IfFalse.GUARDED and _can_assert_before(site, rewrite, told):
            asserted.append(told)
        elif not site.fails_today:
            ledger.append(Cost(f"the same result unless {told.text}", unsafe=True, of_gradients=False))
    if not asserted:
        return rewrite
    is_new = (statement not in site.before for statement in rewrite.block)
    last = max((k for k, new in enumerate(is_new) if not new), default=-1)
    new = assertions.assertions(asserted, site.facts, site.session.aliases, rewrite.block[: last + 1])
    return replace(rewrite, block=[*rewrite.block[: last + 1], *new, *rewrite.block[last + 1 :]])


def _can_assert_before(site: Site, rewrite: Rewrite, told: Assumption) -> bool:
    """Whether its subjects have their values before the site, and still have them in the new code."""
    if isinstance(site.statement, ast.FunctionDef) or told.source != "rule":
        return False
    is_kept = {name for statement in rewrite.block if statement in site.before for name in binds(statement)}
    lost = set(binds(site.before)) - is_kept

    def is_there(name: str) -> bool:
        is_outer = site.scope.qualified(name) or site.scope.owner_of(name) not in (None, site.scope)
        return name not in lost and bool(site.facts.is_bound(name) or is_outer)

    return all(map(is_there, reads(assertions.subjects_of(told))))


def _to_the_function(site: Site, rewrite: Rewrite) -> Rewrite:
    if handler := site.place.handler or watching_handler(site.scope):
        reason = "an `except` clause may rely on an error that the rewrite would not raise"
        raise Blocked(handler, reason, "test for that case instead of catching it")
    if found := INTROSPECTION & site.scope.words and INTROSPECTION & reads(site.scope.body):
        raise Blocked(site.statement, f"the function calls `{min(found)}`, which can read any variable")
    kept = 0
    while kept < min(len(site.following), len(rewrite.block)) and site.block[-1 - kept] is rewrite.block[-1 - kept]:
        kept += 1
    old, new = site.block[: len(site.block) - kept], rewrite.block[: len(rewrite.block) - kept]
    replaced, rest = old[site.index :], site.block[len(old) :]
    if not site.required and not is_traced(site.scope):
        new = _converted_back(site, old, _with_wide_sums(site, replaced, new))
    for consequence in _in_32_bits(site, old, new, rest):
        if isinstance(consequence, Blocked):
            raise consequence
        site.session.ledger.append(consequence)
    scalars = _scalars_turned(site, old, new)
    for obstacle in _noticed(site, old, scalars):
        raise obstacle
    if not site.required and (first := line_of(replaced)):
        scope = site.scope.original
        last = max(getattr(statement, "end_lineno", 0) or first for statement in replaced)
        turned = [*reads_of(scope, scalars, first), *returned_scalars(scope, range(first, last + 1))]
        to_callers(site.session, scope, turned)
        site.session.ledger += _taken_from_the_recording(scope, replaced)
    return replace(rewrite, block=[*new, *rest])


def _noticed(site: Site, old: Block, scalars: Sequence[str]) -> Iterator[Blocked]:
    return scalar_uses(scalars, [*site.block[len(old) :], *site.place.later], site.start.after(old))


def _converted_back(site: Site, old: Block, new: Block) -> Block:
    """A count or a flag comes back exactly. A float would come back with 32 bits, and print otherwise."""
    was = site.start.after(old).bound
    exact = (name for name in _scalars_turned(site, old, new) if was[name].dtype in ("int", "bool"))
    noticed = [name for name in exact if any(_noticed(site, old, [name])) or _is_divided(site, old, name)]
    return [*new, *(assign(name, call(str(was[name].dtype), name)) for name in noticed if not always_leaves(new))]


def _is_divided(site: Site, old: Block, name: str) -> bool:
    """Whether Python makes a 64-bit float of it, in code that only reports."""
    later = site.start.after(old).visit(site.block[len(old) :] if is_host_code(site.scope) else [])
    quotients = ((n, facts) for n, facts in later if isinstance(n, ast.BinOp) and isinstance(n.op, ast.Div))
    return any(name in reads(node) and facts.value(node).kind == "number" for node, facts in quotients)


def _with_wide_sums(site: Site, replaced: Block, new: Block) -> Block:
    """`total += float(x)` adds in 64 bits, which shows where a caller gives the start. That addition stays so."""
    for node, facts in site.facts.visit(replaced) if callers_of(site.scope.original) else ():
        pair = assigned(node) if isinstance(node, ast.stmt) else None
        if not (pair and isinstance(total := pair[1], ast.BinOp) and text(total.left) == pair[0]):
            continue
        start, term = site.facts.bound.get(pair[0], UNKNOWN), facts.value(total.right)
        if start.stage == Stage.OPEN and term.traced and (term.kind, term.dtype) == ("number", "float"):
            new = _with_wide_sum(site, pair[0], new)
    return new


def _with_wide_sum(site: Site, name: str, new: Block) -> Block:
    stores = [statement for statement in new if name in binds(statement) and statement not in site.before]
    match [assigned(statement) for statement in stores]:
        case [(_, ast.BinOp(ast.Name(left), ast.Add() | ast.Sub() as op, term))] if left == name not in reads(term):
            added = ast.AugAssign(ast.Name(name, ast.Store()), op, call("float", term))
            return [added if statement is stores[0] else statement for statement in new]
    raise Blocked(site.statement, f"Python keeps `{name}` in 64 bits, and traced code would keep 32")


def _in_32_bits(site: Site, old: Block, new: Block, rest: Block) -> Iterator[Blocked | Assumption]:
    """It looks only at what the rewrite can affect, or each site would cost as much as the whole function."""
    same = next((k for k, (a, b) in enumerate(zip(old, new, strict=False)) if a is not b), 0)
    was, now = site.start.after(old).bound, site.start.after(new).bound
    is_felt = any(value.kind != "array" and value != now.get(name) for name, value in was.items() if name in site.live)
    after = rest if is_felt or not set(binds(old[site.index + 1 :])) <= site.live else []
    after = [*after, *site.place.later] if is_felt else after
    start = site.start.after(old[:same])
    return after_rewriting([*old[same:], *after], [*new[same:], *after], start, may_round=site.marked("ported"))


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
        if name in used and _is_array_only_as_recorded(scope, name):
            yield Assumption.that(Predicate.ARRAY, name, function=scope.name, source="recording")


def _is_array_only_as_recorded(scope: Scope, name: str) -> bool:
    """Whether nothing in the function itself shows that a parameter is the array that a recording saw."""
    is_seen = recorded(name, scope.run.entries, scope.name).kind == "array"
    if not is_seen or any(root.transform.traces for root in roots_of(scope)):
        return False
    return not any(path == name and value.numeric for path, value in declared_or_used(scope, inference_of(scope)))


def _require_unbroken(site: Site, entries: Sequence[Entry]) -> None:
    scope = site.session.scope
    for told in dict.fromkeys(entry for entry in entries if isinstance(entry, Assumption)):
        is_local = told.function == site.scope.name and told.subject not in binds(site.statement)
        if is_local and (
            seen := contradiction(told, site.scope.run.just_before(line_of(site.statement), told.subject))
        ):
            reason = f"it would assume that {told.text}, and the run has {described(seen)} there that breaks this"
            raise Blocked(site.statement, reason)
        if told.function == scope.name and _is_as_passed(site, told.subject) and (call := breaking_call(told, scope)):
            where = f"{call.caller.module.path}:{line_of(call.at)}"
            reason = f"it would assume that {told.text}, which {quoted(call.at)} at {where} breaks"
            raise Blocked(site.statement, reason)


def _is_as_passed(site: Site, name: str) -> bool:
    scope = site.session.scope
    return name in scope.parameters and name not in binds(scope.body)
