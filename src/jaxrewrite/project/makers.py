"""Backwards from an expression to those that may have made the very object, where `origins` also looks inside it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jaxrewrite.language.library import makes_an_iterator
from jaxrewrite.project.classes import members_named
from jaxrewrite.project.graph import callers_of, calls_at, origins_of
from jaxrewrite.project.mentions import modules_reading
from jaxrewrite.project.places import places_of
from jaxrewrite.project.program import Scope

Made = tuple[ast.expr, Scope]
_MOST_STEPS = 200


def makers(node: ast.expr, scope: Scope) -> list[Made]:
    """Through names, arguments, fields, choices and the results of the project's functions."""

    def find() -> list[Made]:
        found, pending = [], [(node, scope)]
        for made in pending:
            earlier = list(_sources(*made)) if len(pending) < _MOST_STEPS else []
            pending += [other for other in dict.fromkeys(earlier) if other not in pending]
            found += [] if earlier else [made]
        return found

    return scope.project.memo.get((node, scope, "makers"), find, [])


def _sources(node: ast.expr, scope: Scope) -> Iterator[Made]:
    project = scope.project
    if isinstance(node, ast.Name | ast.Attribute) and (dotted := scope.dotted(node)):
        home = project.resolve(scope.module, dotted)
        yield from _of_variable(home[0].scope, home[1]) if home else ()
        return
    match node:
        case ast.Name(name) if owner := scope.owner_of(name):
            yield from _of_variable(owner, name)
        case ast.Attribute(_, name):
            for module in modules_reading(scope.module, name):
                for places in map(places_of, module.users_of(name)):
                    values = (_assigned(target, places.parents) for target in places.attributes.get(name, ()))
                    yield from ((value, places.scope_of(value)) for value in values if value)
        case ast.IfExp(_, yes, no):
            yield from ((yes, scope), (no, scope))
        case ast.BoolOp(_, parts):
            yield from ((part, scope) for part in parts)
        case ast.Call():
            for callee in (call.callee for call in calls_at(node, scope) if not call.wrappers):
                returns = (part for part in callee.own_nodes if isinstance(part, ast.Return))
                yield from ((part.value, callee) for part in returns if part.value and not _yields(callee))


def _of_variable(owner: Scope, name: str) -> Iterator[Made]:
    owner = owner.original
    places = places_of(owner)
    if name in owner.parameters:
        yield from [(owner.defaults[name], owner.parent or owner)] if name in owner.defaults else ()
        yield from (call.arguments[name] for call in callers_of(owner) if name in call.arguments)
    for target in places.names.get(name, ()):
        if (value := _assigned(target, places.parents)) and (scope := places.scope_of(target)).owner_of(name) is owner:
            yield value, scope


def _assigned(target: ast.expr, parents: dict[ast.AST, ast.AST]) -> ast.expr | None:
    if not isinstance(getattr(target, "ctx", None), ast.Store):
        return None
    match parents[target]:
        case ast.Assign(_, value) | ast.AnnAssign(_, _, ast.expr() as value) | ast.NamedExpr(_, value):
            return value
        case ast.withitem(opened):
            return opened
        case ast.Tuple(parts) as whole if isinstance(values := _assigned(whole, parents), ast.Tuple):
            return values.elts[parts.index(target)] if len(values.elts) == len(parts) else None
    return None


def _yields(function: Scope) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in function.own_nodes)


def may_be_iterator(node: ast.expr, scope: Scope) -> bool:
    """Whether the project shows it to be something that is used up by being read."""

    def is_one(maker: ast.expr, where: Scope) -> bool:
        if not isinstance(maker, ast.Call):
            return isinstance(maker, ast.GeneratorExp)
        callees = (call.callee for call in calls_at(maker, where))
        owners = (callee.owner for callee in members_named(where.module, "__next__"))
        classes = {origin.what for origin in origins_of(maker, where) if origin.is_instance}
        is_own = any(map(_yields, callees)) or not classes.isdisjoint(owners)
        return is_own or makes_an_iterator(where.dotted(maker.func) or "")

    return any(is_one(*made) for made in makers(node, scope))
