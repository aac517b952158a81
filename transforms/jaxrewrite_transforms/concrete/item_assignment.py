"""`x[i] = v` on a JAX array becomes `x = x.at[i].set(v)`, where nothing else counts on `x` itself changing."""

from __future__ import annotations

import ast

from jaxrewrite.api import (
    Blocked,
    Rewrite,
    Rule,
    Scope,
    Site,
    Update,
    assign,
    is_immutable_store,
    is_jitted,
    is_traced,
    names,
    places_of,
    plain_calls_of,
    quoted,
    syntax,
)

_METHODS = {ast.Add: "add", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"}
_RETURN_IT = "return the new array, and have the caller keep it"


def rewrite_item_assignment(site: Site) -> Rewrite | None:
    statement = site.statement
    slots = _slots(statement)
    if not any(_is_jax_store(site, slot) for slot in slots):
        return None
    message = f"a JAX array cannot be assigned to, as {quoted(slots[0])} does; use `.at[]`"
    match statement:
        case ast.Assign([ast.Tuple(targets)], value):
            held = [site.fresh(f"new_{syntax.root_of(target)}") for target in targets]
            unpacked = ast.Tuple([syntax.load(name) for name in held], ast.Load())
            stores = [assign(target, name) for target, name in zip(targets, held, strict=True)]
            block = site.replacing([ast.copy_location(assign(unpacked, value), statement), *stores])
            return Rewrite(block, message, gain=4)
        case ast.Assign([ast.Subscript() as slot], value):
            update = _update(slot, "set", value)
        case ast.AugAssign(ast.Subscript() as slot, ast.Sub(), value):
            update = _update(slot, "subtract", value)
        case ast.AugAssign(ast.Subscript() as slot, op, value) if type(op) in _METHODS:
            update = _update(slot, _METHODS[type(op)], value)
        case ast.AugAssign(ast.Subscript() as slot, op, value):
            update = _update(slot, "set", ast.BinOp(syntax.changed(slot, ctx=ast.Load()), op, value))
        case _:
            return None
    update = _merged(update, site)
    _require_unshared(site, update.array)
    if update.method != "set" and any(site.facts.value(part).rank for part in syntax.index_parts(update.index)):
        site.note(f"where {quoted(update.index)} repeats a position, JAX applies every update, and NumPy only one")
    return Rewrite(site.replacing([ast.copy_location(assign(update.array, update.node()), statement)]), message, gain=4)


def _slots(statement: ast.AST) -> list[ast.Subscript]:
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    return [part for target in targets for part in getattr(target, "elts", [target]) if isinstance(part, ast.Subscript)]


def _is_jax_store(site: Site, slot: ast.Subscript) -> bool:
    """Outside traced code, an array that was computed with JAX arrays may still be NumPy's."""
    if not is_immutable_store(slot, site.facts) or site.marked("ported") or site.options.port:
        return False
    if is_traced(site.scope) or site.required:
        return True
    name = syntax.root_of(slot)
    statements = (node for node in site.scope.own_nodes if isinstance(node, ast.stmt))
    made = [value for node in statements for bound, value in syntax.definitions_in(node) if bound == name]
    calls = [site.facts.call(value) for value in made if not Update.of(value)]
    return bool(made) and all(call and call.qualified.startswith(("jax.numpy.", "jax.random.")) for call in calls)


def _update(slot: ast.Subscript, method: str, value: ast.expr) -> Update:
    return Update(slot.value, slot.slice, method, value)


def _merged(update: Update, site: Site) -> Update:
    """`x[i][j] = v` changes `x` itself."""
    while isinstance(inner := update.array, ast.Subscript) and site.facts.value(inner.value).kind == "array":
        outer = syntax.index_parts(inner.slice)
        if all(site.facts.value(part).rank == 0 and not isinstance(part, ast.Slice) for part in outer):
            index = syntax.join_index([*outer, *syntax.index_parts(update.index)])
            update = Update(inner.value, index, update.method, update.value)
        else:
            update = Update(inner.value, inner.slice, "set", update.node())
    return update


def _require_unshared(site: Site, array: ast.expr) -> None:
    scope, name = site.scope, syntax.root_of(array)
    if name is None or scope.owner_of(name) is not scope:
        raise Blocked(array, f"{quoted(array)} belongs to another scope, which would not see the change", _RETURN_IT)
    if not isinstance(array, ast.Name):
        if is_traced(scope) and (name == scope.receiver or isinstance(array, ast.Attribute)):
            raise Blocked(array, f"storing a traced value in {quoted(array)} would leak it out of jit", _RETURN_IT)
        return
    for other in _aliases(scope, name, site.statement):
        if other in site.live:
            reason = f"`{other}` is read later, and may be meant to change with `{name}`"
            raise Blocked(array, reason, f"update `{other}` itself with `.at[]`")
        if other in scope.parameters:
            _require_callers_keep_the_result(site, other, name)
    if name in scope.parameters and name not in names.binds([s for s in scope.body if _is_above(s, site.statement)]):
        _require_callers_keep_the_result(site, name, name)


def _is_above(statement: ast.stmt, other: ast.stmt) -> bool:
    return (getattr(statement, "end_lineno", 0) or 0) < syntax.line_of(other)


def _aliases(scope: Scope, name: str, store: ast.stmt) -> list[str]:
    """The variables that in NumPy would share its memory."""
    statements = (node for node in scope.own_nodes if isinstance(node, ast.stmt) and _is_above(node, store))
    pairs = [
        (bound, syntax.root_of(value), value) for node in statements for bound, value in syntax.definitions_in(node)
    ]
    sources = [source for bound, source, value in pairs if bound == name and not isinstance(value, ast.Attribute)]
    copies = [bound for bound, source, value in pairs if source == name and isinstance(value, ast.Name)]
    return [other for other in (*sources, *copies) if other and other != name]


def _require_callers_keep_the_result(site: Site, parameter: str, name: str) -> None:
    if name not in site.live:
        raise Blocked(site.statement, f"its only effect is on the caller's `{parameter}`", _RETURN_IT)
    for call in plain_calls_of(site.scope):
        argument, caller = call.arguments.get(parameter, (None, None))
        if isinstance(argument, ast.Name) and caller and not is_jitted(site.scope) and not call.wrappers:
            above = list(places_of(caller).above(call.at))
            statement = next(node for node in above if isinstance(node, ast.stmt))
            later = [node for node in caller.body if _is_above(statement, node)]
            is_rebound = argument.id in names.binds(statement)
            if isinstance(statement, ast.Expr) or (not is_rebound and argument.id in names.live_before(later)):
                where = f"{caller.module.path}:{syntax.line_of(call.at)}"
                raise Blocked(
                    site.statement, f"the caller at {where} may count on `{argument.id}` changing", _RETURN_IT
                )


RULE = Rule(
    name="concrete-item-assignment",
    summary="`x[i] = v` and `x[i] += v` on a JAX array become `.at[]`.",
    explanation="A JAX array cannot be changed, with or without jit. The variable gets a new array instead, so the "
    "rule refuses where another name for the array, or a caller, seems to count on seeing the change.",
    example="""
        import jax.numpy as jnp


        def pinned(rod, temperature):
            heat = jnp.zeros_like(rod)
            heat[0] = temperature
            return heat + rod
        """,
    statements=(ast.Assign, ast.AugAssign),
    apply=rewrite_item_assignment,
    trigger=lambda node: isinstance(node, ast.Assign | ast.AugAssign) and bool(_slots(node)),
    sign=r"\] *[-+*/|&^%]{0,2}=(?!=)",
    priority=5,
    prepares=True,
)
