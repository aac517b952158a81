"""`jit` keeps what it read on the first call, so all that is no argument has to be something that never changes."""

from __future__ import annotations

import ast
from collections.abc import Collection

from jaxrewrite.api import (
    Blocked,
    Facts,
    Module,
    Predicate,
    Scope,
    callee_of,
    library,
    names,
    outer_value,
    quoted,
    syntax,
    variable_may_change,
)
from jaxrewrite_transforms.shared.jitting.region import Region

PASS_IT = "pass it as an argument"
_OF_CONSTANTS = ("jax", "numpy", "math", "cmath", "scipy", "optax", "flax", "equinox", "einops", "chex", "numpyro")
"""What these hold besides functions, such as `pi` or a dtype, stays as it is."""


def require_constant_globals(region: Region, tried: Collection[str] = ()) -> None:
    """`tried` names the functions of libraries that a trial trace has cleared."""
    own = {
        *region.inputs,
        *names.binds(region.block),
        *(n.id for n in names.walk(region.block) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)),
    }
    entered = {facts.scope.original.node for _, facts in region.points}
    owners = {node.value for node, _ in region.points if isinstance(node, ast.Attribute)}
    libraries = {
        facts.qualified(n) for n, facts in region.points if isinstance(n, ast.expr) and syntax.path_of(n) in tried
    }
    for node, facts in region.points:
        if isinstance(node, ast.Name | ast.Attribute) and facts.qualified(node) in libraries - {None}:
            continue
        if isinstance(node, ast.Name | ast.Attribute) and (dotted := facts.qualified(node)):
            # A module is judged by the attribute that is read from it.
            if node not in owners or facts.scope.project.resolve(facts.scope.module, dotted):
                _check_import(region, node, dotted, facts)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            owner = facts.scope.owner_of(node.id)
            if _is_global(node.id, facts, own):
                _check_global(region, node, facts.scope.module, node.id)
            elif owner and owner.parent and owner.original.node not in entered and not syntax.is_generated(owner.node):
                _check_captured(node, owner.original)


def _is_global(name: str, facts: Facts, inputs: Collection[str]) -> bool:
    scope: Scope | None = facts.scope
    while scope and scope.parent:
        if name in scope.locals and name not in scope.imports:
            return False
        scope = scope.parent
    return name not in facts.bound or (facts.scope.unit.parent is None and name not in inputs)


def _check_captured(node: ast.Name, owner: Scope) -> None:
    if variable_may_change(owner, node.id):
        raise Blocked(node, f"`{node.id}` of `{owner.name}` may change, and jit would keep its first value", PASS_IT)


def _check_global(region: Region, node: ast.expr, module: Module, name: str) -> None:
    if name in module.scope.locals and variable_may_change(module.scope, name):
        raise Blocked(node, f"the global `{name}` changes, and jit would keep its first value", PASS_IT)
    value = outer_value(module.scope, name)
    if value.kind == "callable" or syntax.is_generated(node):
        return
    is_plain = value.kind in ("number", "str", "tuple", "array", "none")
    # With no project around it, nothing shows that no other file sets it.
    if not (region.is_hot or module.project.files.root or _is_script(module) or (name.isupper() and is_plain)):
        raise Blocked(node, f"other code may change the global `{name}`, and jit would keep its first value", PASS_IT)
    if not (is_plain or region.is_hot or name.isupper()):
        raise Blocked(node, f"`{name}` may hold state, and jit would keep its first value", PASS_IT)
    region.site.rely_on(Predicate.CONSTANT_ELSEWHERE, name)


def is_constant_of_a_library(dotted: str) -> bool:
    return "." not in dotted or dotted.partition(".")[0] in _OF_CONSTANTS or library.is_pure(dotted)


def _check_import(region: Region, node: ast.expr, dotted: str, facts: Facts) -> None:
    if is_constant_of_a_library(dotted):
        return
    project, module = facts.scope.project, facts.scope.module
    parts = dotted.split(".")
    homes = (project.resolve(module, ".".join(parts[:end])) for end in range(len(parts), 1, -1))
    if home := next(filter(None, homes), None):
        _check_global(region, node, *home)
    elif not callee_of(node, facts):
        raise Blocked(node, f"{quoted(node)} may change, and jit would keep its first value", PASS_IT)


def _is_script(module: Module) -> bool:
    """Whether the file runs its own work, so that no other file is likely to set its globals."""
    return any(
        isinstance(statement, ast.For | ast.While)
        or (isinstance(statement, ast.If) and "__name__" in names.reads(statement.test))
        or (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call))
        for statement in module.tree.body
    )
