"""`jit` keeps the globals that it saw on the first call, so it may read only those that never change."""

from __future__ import annotations

import ast
from collections.abc import Collection

from jaxrewrite.api import MUTATORS, Blocked, Facts, Module, Predicate, Scope, library, names, quoted, syntax
from jaxrewrite_transforms.shared.jitting.region import Region

PASS_IT = "pass it as an argument"
LIBRARIES = (*library.PURE_MODULES, "scipy")


def require_constant_globals(region: Region) -> None:
    own = {
        *region.inputs,
        *names.binds(region.block),
        *(n.id for n in names.walk(region.block) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)),
    }
    for node, facts in region.points:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and _is_global(node.id, facts, own):
            _check_name(region, node, facts)
        elif isinstance(node, ast.Attribute) and (dotted := facts.qualified(node)):
            _check_import(region, node, dotted, facts)


def _is_global(name: str, facts: Facts, inputs: Collection[str]) -> bool:
    scope: Scope | None = facts.scope
    while scope and scope.parent:
        if name in scope.locals and name not in scope.imports:
            return False
        scope = scope.parent
    return name not in facts.bound or (facts.scope.unit.parent is None and name not in inputs)


def _check_name(region: Region, node: ast.Name, facts: Facts) -> None:
    module, name = facts.scope.module, node.id
    if dotted := facts.qualified(node):
        # A module is judged by the attribute that is read from it.
        if not any(isinstance(other, ast.Attribute) and other.value is node for other, _ in region.points):
            _check_import(region, node, dotted, facts)
        return
    _check_global(region, node, module, name)


def _check_global(region: Region, node: ast.expr, module: Module, name: str) -> None:
    facts = module.scope.entry()
    if name in module.rebound or _is_changed(name, facts) or _is_set_from_outside(module, name):
        raise Blocked(node, f"the global `{name}` changes, and jit would keep its first value", PASS_IT)
    value = module.value_of(name)
    if value.kind == "callable":
        return
    is_plain = value.kind in ("number", "str", "tuple", "array", "none")
    # With no project around it, only its capitals say that no other file sets it.
    if not (name.isupper() or region.is_hot or (is_plain and (_is_script(facts) or module.project.files.root))):
        reason = f"other code may change the global `{name}`, and jit would keep its first value"
        raise Blocked(node, reason, f"{PASS_IT}, or spell it in capitals if it is a constant")
    if not (is_plain or region.is_hot) and value.kind not in ("numpy", "list", "dict"):
        raise Blocked(node, f"`{name}` may hold state, and jit would keep its first value", PASS_IT)
    region.site.rely_on(Predicate.CONSTANT_ELSEWHERE, name)


def _is_set_from_outside(module: Module, name: str) -> bool:
    """By `settings.rate = 2` or `TABLE[0] = 1` in a file that imports it."""
    for node, scope in module.project.destinations.reads_of_variable(module.scope, name):
        parent = scope.project.places(scope).parents[node]
        is_holder = isinstance(parent, ast.Subscript | ast.Attribute) and parent.value is node
        is_changed = is_holder and (
            isinstance(getattr(parent, "ctx", None), ast.Store) or getattr(parent, "attr", "") in MUTATORS - {"update"}
        )
        if scope.module is not module and (isinstance(getattr(node, "ctx", None), ast.Store) or is_changed):
            return True
    return False


def _check_import(region: Region, node: ast.expr, dotted: str, facts: Facts) -> None:
    if "." not in dotted or dotted.partition(".")[0] in LIBRARIES or facts.scope.callee(node, facts):
        return
    if home := facts.scope.project.resolve(facts.scope.module, dotted):
        return _check_global(region, node, *home)
    if region.is_hot and dotted.startswith(("optax.", "flax.linen.", "equinox.")):
        return
    if not dotted.rpartition(".")[2].isupper() or _is_changed(syntax.root_of(node) or "", facts):
        raise Blocked(node, f"{quoted(node)} may change, and jit would keep its first value", PASS_IT)
    region.site.rely_on(Predicate.CONSTANT, node)


def _is_script(facts: Facts) -> bool:
    """Whether the file runs its own work, so that no other file is likely to set its globals."""
    body = facts.scope.module.tree.body
    return any(
        isinstance(statement, ast.For | ast.While)
        or (isinstance(statement, ast.If) and "__name__" in names.reads(statement.test))
        or (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call))
        for statement in body
    )


def _is_changed(name: str, facts: Facts) -> bool:
    """Whether the file changes the object, or hands it to code that could."""
    module = facts.scope.module
    mutable = module.value_of(name).kind in ("list", "dict", "numpy")
    for node in names.walk(module.tree):
        handed: list[ast.expr] = []
        match node:
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                if syntax.root_of(node) == name:
                    return True
            case ast.Call(ast.Attribute(base, method)) if method in MUTATORS and syntax.root_of(base) == name:
                # `optimiser.update(grads, state)` changes nothing.
                if module.value_of(name).kind != "array" and (method != "update" or mutable):
                    return True
            case ast.Call(function, args, keywords):
                dotted = module.scope.entry().qualified(function) or ""
                if dotted == "globals":
                    return True
                writes = dotted in ("setattr", "numpy.copyto", "numpy.put", "numpy.fill_diagonal")
                if writes and args and syntax.root_of(args[0]) == name:
                    return True
                reads_only = dotted and ("." not in dotted or dotted.partition(".")[0] in LIBRARIES)
                handed = [item.value for item in keywords if item.arg == "out" or not reads_only]
                handed += [] if reads_only else args
            case ast.Assign(_, value) | ast.Return(ast.expr() as value):
                handed = [value]
        if mutable and any(isinstance(part, ast.Name) and part.id == name for part in handed):
            return True
    return False
