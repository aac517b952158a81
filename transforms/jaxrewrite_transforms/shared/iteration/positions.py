"""Splits small arrays of coordinates into tuples of scalars, which index faster and need no NumPy."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Facts, Site, callee_of, names, syntax

MAX_COORDINATES = 4


def with_scalar_positions(site: Site, loop: ast.For) -> tuple[Block, ast.stmt] | None:
    """`here = np.array([y, x])` becomes `here = (y, x)`, if the loop only adds such arrays up and takes them apart."""
    vectors: dict[str, int] = {}
    values: dict[ast.AST, ast.expr] = {}
    points = list(site.facts.visit([loop]))
    for node, facts in points:
        if isinstance(node, ast.Assign) and (pair := syntax.assigned(node)) and pair[0] not in site.live:
            parts = _coordinates(pair[1], vectors, facts)
            if parts and pair[0] not in vectors and pair[0] not in names.live_before([loop]):
                vectors[pair[0]], values[pair[1]] = len(parts), ast.Tuple(parts, ast.Load())
    new = syntax.replace(loop, values.get)
    stores = [node.id for node in names.walk(loop) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    if not values or not all(
        stores.count(name) == 1 and _only_taken_apart(name, [new], site.facts) for name in vectors
    ):
        return None
    return site.replacing([new]), new


def _coordinates(node: ast.expr, vectors: dict[str, int], facts: Facts) -> list[ast.expr] | None:
    if isinstance(node, ast.Name) and node.id in vectors:
        return [syntax.subscript(node, [ast.Constant(k)]) for k in range(vectors[node.id])]
    if (call := facts.call(node)) and call.name == "array" and len(call.args) == 1 and not call.node.keywords:
        items = list(getattr(call.args[0], "elts", ()))
        whole = all(facts.value(item).rank == 0 and facts.value(item).dtype == "int" for item in items)
        return items if whole and 1 < len(items) <= MAX_COORDINATES and call.library in ("numpy", "jax") else None
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Add | ast.Sub | ast.Mult):
        return None
    sides = [_coordinates(side, vectors, facts) for side in (node.left, node.right)]
    count = max(len(side or ()) for side in sides)
    for k, side in enumerate((node.left, node.right)):
        if (
            sides[k] is None
            and facts.value(side).rank == 0
            and (syntax.path_of(side) or syntax.literal(side) is not None)
        ):
            sides[k] = [side] * count
    left, right = sides
    if not left or not right or len(left) != len(right):
        return None
    return [ast.BinOp(a, node.op, b) for a, b in zip(left, right, strict=True)]


def _only_taken_apart(name: str, block: Block, facts: Facts, depth: int = 0) -> bool:
    parents = {child: node for node in names.walk(block) for child in names.children(node)}
    for node, parent in parents.items():
        if not (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)):
            continue
        if isinstance(parent, ast.Subscript) and parent.value is node and syntax.integer(parent.slice) is not None:
            continue
        callee = callee_of(parent.func, facts) if isinstance(parent, ast.Call) and not depth else None
        passed = (callee.arguments(parent) or {}) if callee and isinstance(parent, ast.Call) else {}
        parameter = next((own for own, argument in passed.items() if argument is node), None)
        if not callee or callee.decorators or not parameter or not _only_taken_apart(parameter, callee.body, facts, 1):
            return False
    return True
