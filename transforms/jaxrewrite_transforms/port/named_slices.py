"""Writes `inner = slice(1, -1)` and `np.s_[1:-1]` out in the subscripts that use them."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Facts, names, syntax, value_paths


def without_named_slices(block: Block, facts: Facts) -> Block:
    result, pending = [], list(block)
    while pending:
        statement = pending.pop(0)
        pair = syntax.assigned(statement)
        if pair and (index := _as_index(pair[1], facts)) and _can_replace(pair[0], index, pending, facts):
            pending = syntax.substitute(pending, {pair[0]: index})
            continue
        fields = [name for name in syntax.BLOCK_FIELDS if getattr(statement, name, None)]
        inner = {name: without_named_slices(getattr(statement, name), facts) for name in fields}
        result.append(syntax.changed(statement, **inner))
    return result


def _can_replace(name: str, index: ast.expr, following: Block, facts: Facts) -> bool:
    subscripts = [node for node in names.walk(following) if isinstance(node, ast.Subscript)]
    places = [node.slice for node in subscripts]
    places += [part for place in places for part in syntax.index_parts(place) if isinstance(index, ast.Slice)]
    written = {syntax.root_of(node) for node in subscripts if isinstance(node.ctx, ast.Store)}
    elements = [node.value for node in names.walk(index) if isinstance(node, ast.Subscript)]
    read = {path for node in (index, *elements) for path in value_paths(node, facts)}
    steady = names.reads(index).isdisjoint(names.binds(following)) and written.isdisjoint(read)
    uses = [node for node in facts.scope.nodes if syntax.path_of(node) == name]
    return steady and sum(use not in places for use in uses) == 1


def _as_index(node: ast.expr, facts: Facts) -> ast.expr | None:
    if isinstance(node, ast.Subscript) and facts.qualified(node.value) in ("numpy.s_", "jax.numpy.s_"):
        return node.slice
    if isinstance(node, ast.Tuple) and node.elts:
        parts: list[ast.expr] = [p for item in node.elts if isinstance(p := _as_index(item, facts), ast.Slice)]
        return ast.Tuple(parts, ast.Load()) if len(parts) == len(node.elts) else None
    if not isinstance(node, ast.Call) or facts.qualified(node.func) != "slice":
        return None
    bounds = [None if syntax.is_constant(bound, None) else bound for bound in node.args]
    return ast.Slice(*([None, *bounds] if len(bounds) == 1 else bounds))
