"""`jit` rebuilds each dict that goes in or comes out with its keys sorted. No code may notice that."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence

from jaxrewrite.api import (
    Blocked,
    Held,
    Predicate,
    Scope,
    calls_at,
    names,
    origins_of,
    places_of,
    quoted,
    reads_of_attribute,
    syntax,
    uses_of,
)
from jaxrewrite_transforms.shared.jitting.accesses import EACH, accesses
from jaxrewrite_transforms.shared.jitting.region import Region

_ORDERED_USES = ("list", "tuple", "enumerate", "zip", "iter", "next", "sum", "reversed", "map")
_ORDERLESS = ("sum", "any", "all", "sorted", "set", "len")
_VIEWS = ("items", "keys", "values")


def require_unordered_inputs(region: Region, traced: Sequence[str]) -> None:
    parents = {child: node for node, _ in region.points for child in names.children(node)}
    # A step refills these in place, and so they keep their order.
    kept = {
        (one.scope, syntax.path_of(one.node.value)) for slot in region.slots if not slot.field for one in slot.stores
    }
    for node, facts in region.points:
        walked: list[ast.expr] = []
        match node:
            case ast.Call(ast.Attribute(base, view)) if view in _VIEWS:
                walked = [base]
            case ast.Call(function, args) if facts.qualified(function) in _ORDERED_USES:
                walked = [arg for arg in args if facts.value(arg).kind == "dict"]
            case ast.For(_, source) | ast.comprehension(_, source) if facts.value(source).kind == "dict":
                node, walked = source, [source] if syntax.path_of(source) else []
        for part in (part for part in walked if (facts.scope.original, syntax.path_of(part)) not in kept):
            is_given = not names.reads(part).isdisjoint({*traced, *facts.scope.parameters})
            if facts.value(part).stage > 0 and is_given and not _goes_in_any_order(node, parents, facts.scope):
                reason = f"jit rebuilds {quoted(part)} with its keys sorted, which changes their order"
                raise Blocked(node, reason, "pass a list or a tuple")


def _goes_in_any_order(items: ast.AST, parents: Mapping[ast.AST, ast.AST], scope: Scope) -> bool:
    """Whether they are only added up, or each is stored under its own key."""
    user = parents.get(items)
    if isinstance(user, ast.For):
        key = next(iter(names.binds(user.target)), "")
        return all(_stores_under(key, statement, scope) for statement in user.body)
    if isinstance(user, ast.comprehension):
        made = parents.get(user)
        if isinstance(made, ast.DictComp):
            return syntax.path_of(made.key) in names.binds(user.target)[:1] and not _has_draws(made, scope)
        user = parents.get(made) if made else None
    return isinstance(user, ast.Call) and syntax.path_of(user.func) in _ORDERLESS and len(user.args) == 1


def _stores_under(key: str, statement: ast.stmt, scope: Scope) -> bool:
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    if not isinstance(statement, ast.Assign | ast.AugAssign) or _has_draws(statement, scope):
        return False
    tables = {syntax.text(one.value) for one in targets if isinstance(one, ast.Subscript)}
    items = (node for node in names.walk(statement) if isinstance(node, ast.Subscript))
    is_keyed = all(syntax.path_of(one.slice) == key for one in items if syntax.text(one.value) in tables)
    return is_keyed and all(isinstance(one, ast.Subscript) for one in targets)


def _has_draws(code: ast.AST, scope: Scope) -> bool:
    """A function may take the next key from a stream, so that the order of the calls counts."""
    calls = [node for node in names.walk(code) if isinstance(node, ast.Call)]
    is_bare = any(not (call.args or call.keywords) and getattr(call.func, "attr", "") not in _VIEWS for call in calls)
    return is_bare or any(one.is_store for one in accesses(calls, scope.original))


def require_unordered_result(region: Region, result: ast.expr) -> None:
    keys = [getattr(key, "value", None) for key in getattr(result, "keys", [None])]
    if all(isinstance(key, str) for key in keys) and keys == sorted(map(str, keys)):
        return
    _require_unordered(region, syntax.path_of(region.source_of(result)), result)


def _require_unordered(region: Region, spelt: str | None, at: names.Code) -> None:
    scope = region.scope.original
    if spelt and _was_sorted(spelt, scope):
        region.site.rely_on(Predicate.KEY_ORDER_UNUSED)
        return
    for held, user in uses_of(_holders(region, spelt), _onward):
        parents = places_of(held.scope).parents
        if not _is_keyed(held, user, parents):
            raise Blocked(at, f"jit returns a dict with its keys sorted, and {quoted(user)} may notice")
    region.site.rely_on(Predicate.KEY_ORDER_UNUSED)


def require_unordered_state(region: Region, targets: Sequence[ast.expr]) -> None:
    """For the variables and attributes that a step sets, where only the run shows that they hold dicts."""
    run = region.scope.original.run
    paths = [path for target in targets if (path := syntax.path_of(target))]
    paths = [path for path in paths if any(seen.kind == "dict" for _, seen in run.parts_left(path))]
    for slot in (slot for slot in region.slots if slot.is_set and slot.kind == "arrays" and slot.has_dicts):
        paths.append(slot.path.replace(EACH, "[0]"))
    for path in paths:
        _require_unordered(region, path, region.block)


def _was_sorted(path: str, scope: Scope) -> bool:
    """As all is that comes from `jax.grad`, from `jax.tree.map` or from an optimiser."""
    parts = scope.run.parts_left(path)
    keys: dict[str, list[str]] = {}
    for part in dict(parts):
        holder, bracket, key = part.rpartition("[")
        keys.setdefault(holder, []).extend([key] if bracket and key.startswith("'") and key.endswith("']") else [])
    return bool(parts) and all(own == sorted(own) for own in keys.values())


def _holders(region: Region, spelt: str | None) -> Iterator[Held]:
    """Where the function reads what the jitted code has returned."""
    scope = region.scope.original
    places, ending = places_of(scope), region.block[-1]
    if syntax.is_generated(ending):
        words = [spelt] if spelt else names.binds(scope.body)
        nodes = (node for node in scope.nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
        yield from (Held(node, places.scope_of(node)) for node in nodes if node.id in words)
        if spelt and "." in spelt:
            reads = reads_of_attribute(scope.module, spelt.rpartition(".")[2])
            yield from (Held(*read) for read in reads)
    else:
        yield from (Held(node.value, scope) for node in scope.own_nodes if isinstance(node, ast.Return) and node.value)


def _onward(held: Held, user: ast.AST) -> Iterator[Held]:
    """A dict that is built from it, key by key, has its order."""
    parents = places_of(held.scope).parents
    above = user
    for _ in range(4):
        if isinstance(above, ast.DictComp):
            yield held.at(above)
        above = parents.get(above, above)


def _is_keyed(held: Held, user: ast.AST, parents: Mapping[ast.AST, ast.AST]) -> bool:
    call = parents.get(user) if isinstance(user, ast.keyword) else user
    if isinstance(user, ast.Attribute):
        return user.attr not in _VIEWS or _goes_in_any_order(parents[user], parents, held.scope)
    if isinstance(user, ast.For | ast.comprehension):
        return bool(held.inside) or _goes_in_any_order(held.node, parents, held.scope)
    if isinstance(call, ast.Call):
        dotted = held.scope.dotted(call.func) or ""
        is_transformed = isinstance(call.func, ast.Call) or bool(calls_at(call, held.scope))
        libraries = [one.dotted for one in origins_of(call.func, held.scope)]
        takes_trees = bool(libraries) and all(one.startswith(("jax.", "optax.", "flax.")) for one in libraries)
        return is_transformed or takes_trees or dotted in ("len", "zip")
    return not isinstance(user, ast.FormattedValue | ast.Starred)
