"""The containers that code has made for itself, so that changing them is no effect."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.language.names import binds, walk, walk_scope
from jaxrewrite.language.syntax import assigned, path_of, root_of
from jaxrewrite.project.program import Scope


def fresh_containers(block: Sequence[ast.stmt], facts: Facts) -> frozenset[str]:
    """The names to which the block binds nothing but containers that it makes itself."""
    fresh: dict[str, bool] = {}
    for node in walk_scope(block):
        if isinstance(node, ast.Assign | ast.AnnAssign) and (pair := assigned(node)):
            is_stacked = pair[0] in fresh and (facts.qualified(getattr(pair[1], "func", pair[1])) or "").startswith(
                "jax.numpy."
            )
            fresh[pair[0]] = fresh.get(pair[0], True) and (is_stacked or _is_fresh(pair[1], facts))
        elif isinstance(node, ast.Assign | ast.For):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            values = getattr(getattr(node, "value", None), "elts", [])
            made = bool(values) and all(_is_fresh(value, facts) for value in values)
            for part in walk(targets):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    fresh[part.id] = fresh.get(part.id, True) and made
    return frozenset(name for name, is_fresh in fresh.items() if is_fresh)


def _is_fresh(node: ast.expr, facts: Facts) -> bool:
    if isinstance(node, ast.BinOp):
        return isinstance(node.left, ast.List)
    if isinstance(node, ast.Call):
        call = facts.call(node)
        is_new_array = (
            call and call.library == "numpy" and call.name in ("array", "arange", "zeros", "ones", "empty", "full")
        )
        return (
            bool(is_new_array)
            or facts.qualified(node.func) in ("dict", "list", "set")
            or getattr(node.func, "attr", "") == "copy"
        )
    return isinstance(node, ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp | ast.SetComp)


def holds_a_result(name: str, scope: Scope) -> bool:
    """Whether a variable only ever holds what a call in its function has returned, or a part of that."""
    given = [node.value for node in scope.own_nodes if isinstance(node, ast.Assign) and name in binds(node)]
    parts = (root_of(value) if path_of(value) else None for value in given if not isinstance(value, ast.Call))
    is_made = all(part and part != name and _is_only_called_for(part, scope) for part in parts)
    return bool(given) and name not in scope.parameters and is_made


def _is_only_called_for(name: str, scope: Scope) -> bool:
    given = [node.value for node in scope.own_nodes if isinstance(node, ast.Assign) and name in binds(node)]
    return bool(given) and name not in scope.parameters and all(isinstance(value, ast.Call) for value in given)
