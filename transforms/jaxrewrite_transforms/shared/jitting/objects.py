"""Functions and objects as static arguments. `jit` knows each by its identity, and keeps what it first read in it."""

from __future__ import annotations

import ast

from jaxrewrite.api import Blocked, Facts, Predicate, Scope, library, names, quoted, syntax
from jaxrewrite_transforms.shared.jitting.region import Region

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
    heat, root = region.site.heat, region.paths.get(name, name).partition(".")[0].partition("[")[0]
    is_passed = root in region.scope.parameters and root not in names.binds(region.scope.body)
    if name in region.varying or (heat.has_many_objects if is_passed else heat.calls > _FEW_CALLS):
        raise Blocked(region.block, f"`{name}` is a new object too often, and each would compile again")
    function = region.facts.value(syntax.load(name)).definition
    if isinstance(function, Scope) and function.parent and function.parent.parent:
        assert isinstance(function.node, names.Function)
        rebound = (n for n in names.captures(function.node) if _bindings(region.scope, n) > 1 or n in region.varying)
        if stale := next(rebound, None):
            raise Blocked(function.node, f"`{name}` reads `{stale}`, which changes, and jit would keep its first value")
    region.site.rely_on(Predicate.STATIC_OBJECT, region.paths.get(name, name))


def _bindings(scope: Scope, name: str) -> int:
    stores = (n for n in scope.own_nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store) and n.id == name)
    return sum(1 for _ in stores) + (name in scope.parameters)


def require_constant_fields(region: Region, frozen: set[str]) -> None:
    """`frozen` names the static inputs that hold code. Any object may be behind one, or behind a global."""
    for node, facts in region.points:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and not facts.qualified(node):
            is_own = facts.scope.top is region.scope.top and syntax.root_of(node) in region.inputs
            if (is_own and syntax.root_of(node) not in frozen) or facts.value(node.value).numeric:
                continue
            if is_stored_later(node.attr, facts):
                reason = f"{quoted(node)} is changed elsewhere, and jit would keep its first value"
                raise Blocked(node, reason, "pass it as an argument")


def is_stored_later(attribute: str, facts: Facts) -> bool:
    """Whether anything but a constructor sets, or changes in place, an attribute of this name."""
    module = facts.scope.module
    for other in module.project.reading(module, attribute):
        for user in (user for user in other.users_of(attribute) if user.word not in _CONSTRUCTORS):
            for node in user.nodes:
                is_store = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
                mutates = isinstance(node, ast.Attribute) and node.attr in library.MUTATORS - {"update"}
                holder = node.value if isinstance(node, ast.Subscript) or mutates else node  # type: ignore[attr-defined]
                if (is_store or mutates) and isinstance(holder, ast.Attribute) and holder.attr == attribute:
                    return True
    return False


_CONSTRUCTORS = ("__init__", "__post_init__", "setup")


def is_known_code(region: Region, subject: str) -> bool:
    """Whether all that a called expression can be is in the project, or in a library of pure functions."""
    calls = ((n, facts) for n, facts in region.points if isinstance(n, ast.Call) and syntax.text(n.func) == subject)
    for call, facts in calls:
        function = region.source_of(call.func) if facts.scope.top is region.scope.top else call.func
        origins = facts.scope.project.origins.of(function, facts.scope)
        is_pure = (facts.scope.project.origins.function_in(o) or o.dotted.startswith(_PURE) for o in origins)
        if not origins or not all(is_pure):
            return False
    return True


_PURE = ("optax.", "jax.", "flax.linen.", "flax.training.", "equinox.")
