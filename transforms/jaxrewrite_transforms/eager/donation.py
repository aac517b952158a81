"""A large array that a step updates with `.at[]` is copied at each step, unless the step may take its memory."""

from __future__ import annotations

import ast
import math

from jaxrewrite.api import (
    METADATA,
    Predicate,
    Scope,
    Update,
    callers_of,
    calls_at,
    is_differentiated,
    is_traced,
    knows_all_calls,
    modules_naming,
    names,
    places_of,
    reads_of_variable,
    syntax,
)
from jaxrewrite_transforms.eager.step_function import Helper

_LARGE = 100_000
"""Elements. Copying fewer costs no more than the call."""
_FRESH = ("zeros", "ones", "full", "empty", "zeros_like", "ones_like", "full_like", "empty_like")


def donated(helper: Helper) -> list[str]:
    """The inputs that the call overwrites, and whose old value nothing else can hold."""
    region, scope = helper.region, helper.region.scope.original
    updated = {syntax.path_of(update.array) for node in names.walk(region.block) if (update := Update.of(node))}
    overwritten = {syntax.path_of(target) for target in helper.targets} if helper.targets else updated
    if is_traced(scope) or is_differentiated(scope):
        return []
    found = []
    for name in (name for name in region.inputs if name in updated & overwritten and name not in region.paths):
        sizes = [math.prod(seen.shape) for seen in region.recorded(name) if seen.kind == "jax"]
        if sizes and min(sizes) >= _LARGE and _is_owned(name, scope, 0) and not region.site.prefers("copying"):
            found.append(name)
            if name in scope.parameters:
                region.site.rely_on(Predicate.GIVEN_UP, name)
    return found


def _is_owned(name: str, scope: Scope, depth: int) -> bool:
    """Whether the variable is always the only way to its array."""
    if scope.home_of(name).original is not scope:
        return False
    if scope.parent is None and len(list(modules_naming(scope.module, name))) > 1:
        return False
    places = places_of(scope)
    mentions = places.names.get(name, ())
    others = (node for node, user in reads_of_variable(scope, name) if user is not scope)
    if any(others) or not all(_keeps_it_alone(node, scope) for node in mentions):
        return False
    return name not in scope.parameters or (depth < 3 and _is_handed_over(name, scope, depth))


def _is_handed_over(name: str, function: Scope, depth: int) -> bool:
    """Whether each call is `x = function(x)`, with an `x` that its caller owns."""
    for call in callers_of(function):
        given = call.arguments.get(name, (None,))[0]
        user = places_of(call.caller).parents.get(call.at)
        if call.wrappers or not (isinstance(given, ast.Name) and isinstance(user, ast.Assign)):
            return False
        if list(map(syntax.path_of, user.targets)) != [given.id] or not _is_owned(given.id, call.caller, depth + 1):
            return False
    return knows_all_calls(function)


def _keeps_it_alone(node: ast.Name, scope: Scope) -> bool:
    parents = places_of(scope).parents
    user = parents[node]
    if isinstance(node.ctx, ast.Store):
        return isinstance(user, ast.Assign) and len(user.targets) == 1 and _is_new(user.value, node.id, scope)
    match user:
        case ast.Attribute(_, word):
            return word in METADATA or word in ("at", "sum", "mean", "max", "min", "std")
        case ast.Subscript(base, index) if base is node:
            # A slice of everything may be the very same array.
            return any(
                not isinstance(part, ast.Slice | ast.Constant) or syntax.integer(part) is not None
                for part in syntax.index_parts(index)
            )
        case ast.Return():
            return True
        case ast.Call():
            statement = parents[user]
            is_renewed = isinstance(statement, ast.Assign) and list(map(syntax.path_of, statement.targets)) == [node.id]
            return is_renewed or scope.dotted(user.func) == "len" or _is_after_all_stores(node, scope)
    return _is_after_all_stores(node, scope)


def _is_after_all_stores(node: ast.Name, scope: Scope) -> bool:
    """Then no step takes the array from whoever gets it here. A parameter may come back in the next call."""
    places = places_of(scope)
    is_repeated = any(isinstance(above, ast.For | ast.While) for above in places.above(node))
    is_last = all(other.lineno < node.lineno for other in places.names[node.id] if isinstance(other.ctx, ast.Store))
    return is_last and not is_repeated and node.id not in scope.parameters


def _is_new(value: ast.expr, name: str, scope: Scope) -> bool:
    """A new array, an update of the old one, or what a function makes of it that keeps no other way to either."""
    if update := Update.of(value):
        return syntax.path_of(update.array) == name or _is_new(update.array, name, scope)
    if not isinstance(value, ast.Call):
        return False
    if dotted := scope.dotted(value.func):
        if dotted.startswith("jax.numpy."):
            return dotted.rpartition(".")[2] in _FRESH
    calls = calls_at(value, scope)
    given = [
        (call.callee, word)
        for call in calls
        for word, (arg, _) in call.arguments.items()
        if syntax.path_of(arg) == name
    ]
    return len(calls) == len(given) == 1 and not calls[0].wrappers and _returns_its_own(*given[0])


def _returns_its_own(function: Scope, name: str) -> bool:
    places = places_of(function)
    results = [node.value for node in function.own_nodes if isinstance(node, ast.Return)]
    is_returned = all(one and (syntax.path_of(one) == name or Update.of(one)) for one in results)
    is_passed_on = any(isinstance(places.parents[node], ast.Call) for node in places.names[name])
    return is_returned and not is_passed_on and all(_keeps_it_alone(node, function) for node in places.names[name])
