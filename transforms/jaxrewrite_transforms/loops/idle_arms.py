"""A flag such as `verbose`, which the run left off, keeps the loop as it is, and need not hold up the rest."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jaxrewrite.api import Block, Site, callee_of, names, places_of, syntax


def split_on_a_flag(site: Site, loop: ast.For) -> Iterator[tuple[ast.If, ast.For]]:
    """For each such flag, an `if` with the loop as it is, and under `else` the loop without what the flag turns on."""
    around = places_of(site.scope.original).above(loop) if not syntax.is_generated(loop) else None
    if around is None or site.required or not site.scope.run:
        return
    tested = {syntax.path_of(node.test) for node in around if isinstance(node, ast.If)}
    for path, flag in _flags(site, loop).items():
        if path not in tested:
            quiet = syntax.changed(loop, body=_without(loop.body, path))
            yield ast.If(flag, syntax.as_generated([loop]), [quiet]), quiet


def _flags(site: Site, loop: ast.For) -> dict[str, ast.expr]:
    found: dict[str, ast.expr] = {}
    for node in names.walk_scope(loop.body):
        handed = [*node.args, *(item.value for item in node.keywords)] if isinstance(node, ast.Call) else []
        is_own = isinstance(node, ast.Call) and bool(callee_of(node.func, site.facts))
        for part in [_leading(node.test)] if isinstance(node, ast.If) else handed if is_own else []:
            path = syntax.path_of(part)
            seen = site.seen(path) if path and syntax.root_of(part) not in names.changes(loop) else []
            if path and seen and all(one.kind == "bool" and not one.scalar for one in seen):
                found.setdefault(path, part)
    return found


def _leading(test: ast.expr) -> ast.expr:
    return test.values[0] if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else test


def _without(block: Block, flag: str) -> Block:
    def choose(node: ast.AST) -> object:
        if isinstance(node, ast.If) and syntax.path_of(_leading(node.test)) == flag:
            return _without(node.orelse, flag) if node.orelse else ast.Pass()
        if isinstance(node, names.Function):
            return node
        return ast.Constant(False) if syntax.path_of(node) == flag else None

    new: Block = syntax.replace(block, choose)
    return [statement for statement in new if not isinstance(statement, ast.Pass)] or new
