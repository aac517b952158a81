"""Functions and objects as static arguments. `jit` knows each by its identity, and keeps what it first read in it."""

from __future__ import annotations

import ast

from jaxrewrite.api import (
    ARRAY_ATTRIBUTES,
    Blocked,
    Predicate,
    Scope,
    Update,
    ancestry,
    attribute_may_change,
    function_in,
    names,
    origins_of,
    quoted,
    syntax,
)
from jaxrewrite_transforms.shared.jitting.region import Region
from jaxrewrite_transforms.shared.jitting.state import place_of

_FEW_CALLS = 3


def holds_code(region: Region, name: str) -> bool:
    """Whether an input is a function, an object that is no pytree, or a tuple of functions, as an optimiser is."""
    whole, parts = region.paths.get(name, name), list(region.recorded_parts(name))
    own = [seen for path, seen in parts if path == whole]
    if not own:
        return region.facts.value(syntax.load(name)).kind == "callable"
    if all(seen.kind == "tuple" for seen in own):
        inner = [seen for path, seen in parts if path != whole]
        return bool(inner) and all(seen.kind == "callable" for seen in inner)
    return all(seen.kind in ("callable", "object") and seen.role == "static" for seen in own)


def require_lasting(region: Region, name: str) -> None:
    """It has to be one and the same on most calls, and nothing that the region reads in it may change."""
    require_immutable(region, name)
    if why := _why_it_is_new(region, name):
        raise Blocked(region.block, f"`{region.paths.get(name, name)}` {why}, and each would compile again")
    function = region.facts.value(syntax.load(name)).definition
    if isinstance(function, Scope) and function.parent and function.parent.parent:
        assert isinstance(function.node, names.Function)
        rebound = (
            n for n in names.captures(function.node) if _bindings(function.home_of(n), n) > 1 or n in region.varying
        )
        if stale := next(rebound, None):
            raise Blocked(function.node, f"`{name}` reads `{stale}`, which changes, and jit would keep its first value")
    region.site.rely_on(Predicate.STATIC_OBJECT, region.paths.get(name, name))


def _why_it_is_new(region: Region, name: str) -> str:
    heat, scope = region.site.heat, region.scope
    source = region.source_of(syntax.load(name))
    values = [
        value for s in scope.own_nodes if isinstance(s, ast.stmt) for n, value in syntax.definitions_in(s) if n == name
    ]
    root = syntax.root_of(values[0] if len(values) == 1 and syntax.path_of(values[0]) else source) or name
    if name in region.varying:
        return "may be another object at each step"
    home = scope.home_of(root) if scope is not scope.top else scope
    if root in names.binds(home.body) and (home.parent or home is scope):
        calls = home.run.eager_calls
        return f"is made anew in each of {calls} calls" if calls > _FEW_CALLS else ""
    count = home.run.objects_in(root)
    return f"was at least {count} different objects in the run" if heat.has_many_objects(root) else ""


def is_held(region: Region, subject: str) -> bool:
    """Whether something that the region calls is in a variable, and so may be another next time, or hold state."""
    calls = ((n, facts) for n, facts in region.points if isinstance(n, ast.Call) and syntax.text(n.func) == subject)
    return any(not facts.qualified(call.func) for call, facts in calls)


def require_immutable(region: Region, name: str) -> None:
    """A plain function, or an object that cannot be changed. jit is given what it reads of anything else."""
    source, scope = region.source_of(syntax.load(name)), region.scope
    parts = region.recorded_parts(name)
    origins = origins_of(source, scope) if name != scope.receiver else ()
    classes = [one.what for one in origins if one.is_instance and isinstance(one.what, ast.ClassDef)]
    classes += [scope.owner] if name == scope.receiver and scope.owner else []
    methods = [one for one in origins if isinstance(one.what, Scope) and one.what.receiver and not one.wrappers]
    is_mutable = any(not _is_frozen(cls, scope) for cls in classes)
    is_mutable |= any(not _is_frozen(one.what.owner, scope) for one in methods if isinstance(one.what, Scope))
    # Flax keeps its own books in a module that is frozen.
    seen = [one for path, one in parts if not (classes and "._state" in path)]
    is_mutable |= any(one.kind in ("list", "dict", "numpy") for one in seen)
    is_mutable |= any(one.kind == "object" and not classes and not one.made_by.startswith(_PURE) for one in seen[:1])
    if is_mutable:
        reason = f"`{syntax.text(source)}` holds state that can change, and as a static argument jit would not see that"
        raise Blocked(region.block, reason, "move the arithmetic into a function that is given the values it reads")


def _is_frozen(cls: ast.ClassDef | None, scope: Scope) -> bool:
    bases = ancestry(scope.module, cls)
    is_declared = cls is not None and any("frozen=True" in syntax.text(one) for one in cls.decorator_list)
    return is_declared or any(base.endswith("NamedTuple") or base.startswith(_FROZEN_BASES) for base in bases)


_FROZEN_BASES = ("flax.linen.", "flax.struct.", "equinox.Module")


def _bindings(scope: Scope, name: str) -> int:
    stores = (
        n
        for n in (scope.nodes if scope.parent else ())
        if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store) and n.id == name
    )
    return sum(1 for _ in stores) + (name in scope.parameters)


def require_constant_fields(region: Region, frozen: set[str]) -> None:
    """`frozen` names the static inputs that hold code. Any object may be behind one, or behind a global."""
    called = {node.func for node, facts in region.points if isinstance(node, ast.Call) and Update.of(node)}
    for node, facts in region.points:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and not facts.qualified(node):
            is_own = facts.scope.top is region.scope.top and syntax.root_of(node) in region.inputs
            if (is_own and syntax.root_of(node) not in frozen) or facts.value(node.value).numeric:
                continue
            if node.attr in ARRAY_ATTRIBUTES or syntax.is_generated(node) or node in called:
                continue
            if place_of(node, facts.scope) in region.given:
                continue
            if attribute_may_change(facts.scope.module, node.attr):
                reason = f"{quoted(node)} is changed elsewhere, and jit would keep its first value"
                raise Blocked(node, reason, "pass it as an argument")


def is_known_code(region: Region, subject: str) -> bool:
    """Whether all that a called expression can be is in the project, or in a library of pure functions."""
    calls = ((n, facts) for n, facts in region.points if isinstance(n, ast.Call) and syntax.text(n.func) == subject)
    for call, facts in calls:
        function = region.source_of(call.func) if facts.scope.top is region.scope.top else call.func
        every = origins_of(function, facts.scope)
        origins = [one for one in every if not (isinstance(one.what, ast.Constant) and one.what.value is None)]
        is_pure = (function_in(o) or o.dotted.startswith(_PURE) for o in origins)
        if not origins or not all(is_pure):
            return False
    return True


_PURE = ("optax.", "jax.", "flax.linen.", "flax.training.", "equinox.")
