"""Makes sure that each array is written through one name only, so that a write can become an assignment."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass

from jaxrewrite.api import Block, Blocked, Facts, Scope, Site, assign, names, pack, syntax
from jaxrewrite_transforms.port.aliases import CALLER, Conflict, Sharing
from jaxrewrite_transforms.port.code import each_statement, sources, stored
from jaxrewrite_transforms.port.parameters import Parameters
from jaxrewrite_transforms.port.results import Interface
from jaxrewrite_transforms.port.views import without_view

MAX_VIEWS = 40
COPY_IT = "take a `.copy()` if the two are meant to be apart, or annotate a number as `float`"


@dataclass(frozen=True)
class Separated:
    body: Block
    written: Mapping[str, ast.expr]
    """For each parameter that is written to, what holds the caller's array at the end."""
    presumed: tuple[str, ...]
    """The parameters whose rank had to be guessed, to tell an element, which is a copy, from a view."""


def separated(
    site: Site, scope: Scope, body: Block, parameters: Parameters, callees: Mapping[str, Interface], guessed: list[str]
) -> Separated:
    # A parameter that is changed with `+=` and is not known to be an array has been taken for a number.
    changed = {syntax.path_of(target) for node in names.walk_scope(body) if (target := stored(node))}
    presumed = guessed + [name for name in parameters.ranks if name in changed and name not in parameters.arrays]

    def run(guessed: list[str]) -> Sharing:
        return _without_conflicts(site, body, parameters.facts(scope, guessed), callees)

    def conflict_with(guessed: list[str]) -> Conflict | None:
        mark = len(site.session.ledger)
        try:
            run(guessed)
        except Conflict as conflict:
            return conflict
        finally:
            del site.session.ledger[mark:]
        return None

    guesses: list[str] = []
    while conflict := conflict_with(presumed + guesses):
        owner = conflict.other.removeprefix(CALLER)
        involved = sources({conflict.written, owner}, body)
        new = [name for name in parameters.ranks if name in involved and name not in presumed + guesses]
        # `x = start; x += step` is as often written for an array as for a number.
        if not new or (conflict.other != owner and parameters.is_doubtful(owner, body)):
            raise _refusal(conflict)
        # What is not indexed at all is taken for a scalar only as a last resort.
        guesses += [name for name in new if parameters.ranks[name]] or new
    for name in list(guesses):
        if len(guesses) > 1 and not conflict_with(presumed + [other for other in guesses if other != name]):
            guesses.remove(name)
    sharing = run(presumed + guesses)
    return Separated(*_final_contents(site, sharing.body, sharing), (*presumed, *guesses))


def _without_conflicts(site: Site, body: Block, facts: Facts, callees: Mapping[str, Interface]) -> Sharing:
    """Raises the first `Conflict` that spelling out a view does not remove."""
    for _ in range(MAX_VIEWS):
        sharing = Sharing(body, facts, callees, _rotating(body))
        try:
            sharing.run()
        except Conflict as conflict:
            pair = (conflict.written, conflict.other.removeprefix(CALLER))
            attempts = (without_view(site, body, facts, name) for name in pair)
            if (simpler := next((new for new in attempts if new is not None), None)) is None:
                raise
            body = simpler
        else:
            return sharing
    raise Blocked(body, "it has too many views to follow", "split it up")


def _refusal(conflict: Conflict) -> Blocked:
    name, other = conflict.written, conflict.other
    if other == name:
        return Blocked(conflict.statement, f"`{name}` is passed twice to a function that writes to it", COPY_IT)
    whose = f"the caller's `{other[1:]}`" if other.startswith(CALLER) else f"`{other}`, which is read later"
    return Blocked(conflict.statement, f"it writes to `{name}`, which may share memory with {whose}", COPY_IT)


def _swapped(statement: ast.AST) -> list[tuple[str, str]]:
    """The pairs of `a, b = b, a`, or of a longer rotation."""
    pairs = syntax.definitions_in(statement) if isinstance(statement, ast.Assign) else []
    moves = [(name, syntax.path_of(value) or "") for name, value in pairs]
    complete = len(moves) > 1 and len(moves) == len(names.binds(statement))
    return moves if complete and sorted(name for name, _ in moves) == sorted(old for _, old in moves) else []


def _rebinding(body: Block) -> list[ast.stmt]:
    kinds = (ast.Assign, ast.AnnAssign)
    loops = [assign(node.target, node.iter) for node in names.walk_scope(body) if isinstance(node, ast.For)]
    return [node for node in names.walk_scope(body) if isinstance(node, kinds) and names.binds(node)] + loops


def _rotating(body: Block) -> list[str]:
    return list(dict.fromkeys(name for node in _rebinding(body) for name, _ in _swapped(node)))


def _final_contents(site: Site, body: Block, sharing: Sharing) -> tuple[Block, dict[str, ast.expr]]:
    scope = sharing.entry.scope
    for name, statement in sharing.written.items():
        if name not in scope.parameters:
            raise Blocked(statement, f"it writes to `{name}`, which is not its own", "pass it as an argument")
    written = [name for name in scope.parameters if name in sharing.written]
    ring = list(sharing.rotating) if not set(written).isdisjoint(sharing.rotating) else []
    first_swap = next((k for k, s in enumerate(body) if any(map(_swapped, names.walk_scope(s)))), 0)
    for node in _rebinding(body):
        for name in () if _swapped(node) else names.binds(node):
            sets_up = name not in scope.parameters and node in body[:first_swap]
            if name in (*written, *ring) and not sets_up:
                reason = f"the caller's `{name}` is written to, and here the name is given another array"
                raise Blocked(node, reason, f"start with `{name} = {name}.copy()` if the caller's may stay as it is")
    if not ring:
        return body, {name: syntax.load(name) for name in written}
    # Which name ends up with the caller's buffer depends on the number of swaps, so a tag travels with each.
    tags = {name: site.fresh(f"{name}_buffer") for name in ring}

    def tagged(statement: ast.stmt) -> Block:
        if isinstance(statement, ast.Return) and statement not in body[first_swap:]:
            raise Blocked(
                statement, "it swaps two of its caller's arrays at each step, and may return early with them swapped"
            )
        moves = _swapped(statement)
        follow = assign(pack([tags[new] for new, _ in moves]), pack([tags[old] for _, old in moves]))
        return [statement, follow] if moves else [statement]

    def holder(name: str) -> ast.expr:
        result: ast.expr = syntax.load(ring[-1])
        for other in reversed(ring[:-1]):
            template = "jnp.where(tag == number, mine, rest)"
            result = site.expr(template, tag=tags[other], number=ring.index(name), mine=other, rest=result)
        return result

    start = assign(pack(list(tags.values())), pack(range(len(ring))))
    rest = each_statement(body, tagged)
    return [*rest[:first_swap], start, *rest[first_swap:]], {
        name: holder(name) if name in ring else syntax.load(name) for name in written
    }
