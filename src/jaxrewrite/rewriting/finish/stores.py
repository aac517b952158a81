"""Takes out the assignments that a rewrite has made needless: dead ones, copies and names that are read once."""

from __future__ import annotations

import ast

from jaxrewrite.analysis.effects import effects
from jaxrewrite.emit import tidy
from jaxrewrite.emit.templates import assign
from jaxrewrite.language.names import Function, always_binds, binds, changes, mentions, reads, walk
from jaxrewrite.language.syntax import (
    Block,
    assigned,
    changed,
    integer,
    is_generated,
    line_of,
    literal,
    load,
    path_of,
    replace,
    root_of,
    same,
    substitute,
    text,
)
from jaxrewrite.rewriting.finish.context import Context
from jaxrewrite.rewriting.site import Site


def without_dead_store(context: Context, site: Site) -> Block | None:
    statement = site.statement
    if not isinstance(statement, ast.Assign) or not all(
        isinstance(n, ast.Name | ast.Tuple) for n in walk(statement.targets)
    ):
        return None
    bound = set(binds(statement))
    # Other modules may import a global, and get its last value.
    dead = (bound if site.scope.parent else bound & (context.made | always_binds(site.following))) - site.live
    if dead - {"_"} and _is_captured_earlier(site, dead):
        return None
    if dead >= bound - {"_"} and dead and (statement not in context.written or _was_read(context, statement)):
        return None if any(effects([statement], site.facts, frozenset())) else site.replacing([])
    if (
        dead - {"_"}
        and is_generated(statement)
        and "_" not in site.live
        and isinstance(statement.targets[0], ast.Tuple)
    ):
        target = _blanked(statement.targets[0], dead)
        is_parameter = isinstance(statement.value, ast.Name)
        return None if is_parameter else site.replacing([changed(statement, targets=[target])])
    return None


def _blanked(target: ast.expr, dead: set[str]) -> ast.expr:
    if dead.issuperset(set(binds(target)) - {"_"}):
        return ast.Name("_", ast.Store())
    return (
        changed(target, elts=[_blanked(part, dead) for part in target.elts])
        if isinstance(target, ast.Tuple)
        else target
    )


def _is_captured_earlier(site: Site, names: set[str]) -> bool:
    """Whether a function that was defined before may read one of these when it is called."""
    functions = (node for node in walk(site.scope.body) if isinstance(node, Function) and not is_generated(node))
    return any(line_of(node) < (line_of(site.statement) or 1 << 30) and names & reads(node) for node in functions)


def _was_read(context: Context, statement: ast.stmt) -> bool:
    """What was dead before the rewrite is none of its business."""
    later = (n for n in context.written if isinstance(n, ast.Name) and n.lineno > statement.lineno)
    bound = set(binds(statement))
    return any(node.id in bound and isinstance(node.ctx, ast.Load) for node in later) or any(
        isinstance(node, ast.AugAssign) and path_of(node.target) in bound for node in context.written
    )


def without_start_of_zero(context: Context, site: Site) -> Block | None:
    """`total = 0` and then `total += jnp.sum(x)`."""
    pair = assigned(site.statement)
    match pair:
        case name, ast.BinOp(ast.Name(left), ast.Add() | ast.Sub() as op, term) if (
            site.statement not in context.written
        ):
            made = site.definition(name) if left == name and name not in reads(term) else None
            if not made or literal(made[1]) != 0:
                return None
            value = site.facts.value(term)
            keeps_type = value.sure_dtype == "float" or (integer(made[1]) == 0 and value.dtype in ("int", "float"))
            new = assign(name, term if isinstance(op, ast.Add) else ast.UnaryOp(ast.USub(), term))
            return (
                [s for s in site.replacing([new]) if s is not made[0]] if keeps_type and value.kind == "array" else None
            )
    return None


def without_copy(context: Context, site: Site) -> Block | None:
    """In `rows = ...; table = rows`, the result can take its name at once."""
    match site.statement:
        case ast.Assign([ast.Name(new)], ast.Name(old)) if new == old and site.statement not in context.written:
            return site.replacing([])
        case ast.Assign([ast.Name(new)], ast.Name(old)) if (
            site.statement not in context.written and old not in site.live
        ):
            pass
        case _:
            return None
    for position in reversed(range(site.index)):
        statement, between = site.before[position], site.before[position + 1 :]
        if old in binds(statement):
            is_free = (
                new not in mentions(between)
                and new not in binds(statement)
                and not _is_captured_earlier(site, {old, new})
            )
            if not (is_free and isinstance(statement, ast.Assign) and is_generated(statement)) or any(
                map(_defines, between)
            ):
                return None
            if new in site.with_captures(reads(between)) or old in site.with_captures(reads(between)) - reads(between):
                return None
            first = changed(statement, targets=substitute(statement.targets, {old: new}))
            return [*site.before[:position], first, *substitute(between, {old: new}), *site.following]
    return None


def _defines(statement: ast.stmt) -> bool:
    return any(isinstance(node, Function) for node in walk(statement))


def without_stand_in(context: Context, site: Site) -> Block | None:
    """`x = state["x"]`, plain statements that update `x`, and `state["x"] = x` can work on the entry itself."""
    match site.statement:
        case ast.Assign([ast.Attribute() | ast.Subscript() as place], ast.Name(name)) if (
            name in context.made and name not in site.live and path_of(place)
        ):
            users = [k for k, statement in enumerate(site.before) if name in mentions(statement)]
        case _:
            return None
    span = site.before[users[0] :] if users else []
    simple = all(isinstance(s, ast.Assign | ast.AugAssign) and not _defines(s) for s in span if name in mentions(s))
    others = [
        node for s in span[1:] for node in walk(s) if path_of(node) == path_of(place) or _is_whole(node, s, place)
    ]
    writes = [s for s in span if name in binds(s)]
    if not span or not simple or others or not all(map(assigned, writes)) or site.place.handler:
        return None
    is_loaded = (pair := assigned(span[0])) is not None and same(pair[1], place)
    if (name in reads(span[0]) or (path_of(place) in map(path_of, walk(span[0])) and not is_loaded)) or any(
        isinstance(s, ast.AugAssign) and site.facts.value(load(name)).kind not in ("array", "number", "unknown")
        for s in span
    ):
        return None
    new = replace(span[is_loaded:], lambda n: changed(place, ctx=n.ctx) if path_of(n) == name else None)
    return [*site.before[: users[0]], *new, *site.following]


def _is_whole(node: ast.AST, statement: ast.stmt, place: ast.expr) -> bool:
    """Whether it hands on the object that holds the place, or calls a method of it."""
    if (
        isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and path_of(node.func.value) == root_of(place)
    ):
        return True
    parts = [
        getattr(other, "value", None) for other in walk(statement) if path_of(other) and not isinstance(other, ast.Name)
    ]
    return isinstance(node, ast.Name) and node.id == root_of(place) and node not in parts


def without_single_use(context: Context, site: Site) -> Block | None:
    statement, following = site.statement, site.following
    if statement in context.written or not following or not isinstance(statement, ast.Assign):
        return None
    returned = following[0].value if isinstance(following[0], ast.Return) else None
    is_ours = following[0] not in context.written or is_generated(statement) or is_generated(statement.value)
    if returned and is_ours and len(statement.targets) == 1 and same(statement.targets[0], returned):
        is_local = all(isinstance(node, ast.Name | ast.Tuple) for node in walk(returned))
        if (
            is_local
            and site.place.live.isdisjoint(binds(statement))
            and not _is_captured_earlier(site, set(binds(statement)))
        ):
            return [*site.before, _at(statement, ast.Return(statement.value)), *following[1:]]
    pair = assigned(statement)
    user = next((s for s in following if pair and pair[0] in reads(s)), None)
    if not pair or not user or not (pair[0] in context.made or _is_short_lived(context, statement, user)):
        return None
    if any(effects([statement], site.facts, frozenset())) or not changes(statement).isdisjoint(
        site.with_captures(reads(following)) - reads(following)
    ):
        return None
    if not site.with_captures(reads(statement)).isdisjoint(changes(following[: following.index(user)])):
        return None
    width = site.options.line_length - 4 * (site.scope.name.count(".") + 2)
    block = tidy.inline([statement, *following], [pair[0]], site.place.live, width)
    return [*site.before, *block] if len(block) <= len(following) else None


def _is_short_lived(context: Context, statement: ast.stmt, user: ast.stmt) -> bool:
    """Whether a rule has set one of the user's variables, only for its own next statement to read."""
    pair = assigned(statement)
    is_copy = pair is not None and isinstance(pair[1], ast.Name)
    return is_generated(statement) and user not in context.written and (is_copy or "moveaxis" in text(user))


def _at(old: ast.stmt, new: ast.stmt) -> ast.stmt:
    return new if is_generated(old) else ast.copy_location(new, old)
