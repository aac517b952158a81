"""Takes `del` and `:=` out of a loop's body, where they only name a step's own values."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Site, assign, names, syntax

_Deferring = names.Function | names.Comprehension


def plainly_bound(site: Site, loop: ast.For) -> tuple[Block, ast.stmt] | None:
    kept = site.live | names.live_before(loop.body)
    new = syntax.changed(loop, body=_plain(loop.body, kept))
    return None if new is loop else (site.replacing([new]), new)


def _plain(block: Block, kept: frozenset[str]) -> Block:
    """`kept` names what has to go on being deleted, since other code would notice."""
    result: Block = []
    for statement in block:
        if isinstance(statement, ast.Delete):
            if all(isinstance(target, ast.Name) and target.id not in kept for target in statement.targets):
                continue
        while not isinstance(statement, ast.While | names.Definition) and (named := _first_named(statement)):
            result.append(assign(named.target.id, named.value))
            statement = syntax.replace(statement, {named: syntax.load(named.target.id)}.get)
        if isinstance(statement, ast.If | ast.For | ast.While | ast.With):
            inner = {name: _plain(own, kept) for name in syntax.BLOCK_FIELDS if (own := getattr(statement, name, None))}
            statement = syntax.changed(statement, **inner)
        result.append(statement)
    return result or [ast.Pass()]


def _first_named(statement: ast.stmt) -> ast.NamedExpr | None:
    """The first `:=` to run, if it always does and its name is not read before it."""
    header = syntax.header_of(statement)
    stored = [] if isinstance(statement, ast.AugAssign) else getattr(statement, "targets", [])
    pending, read = [part for part in header if part not in stored][::-1], set[str]()
    while pending:
        node = pending.pop()
        if isinstance(node, ast.NamedExpr) and not any(isinstance(n, ast.NamedExpr) for n in names.walk(node.value)):
            return None if node.target.id in read else node
        if isinstance(node, ast.Name | _Deferring):
            read.update(names.mentions(node) if not isinstance(getattr(node, "ctx", None), ast.Store) else ())
            continue
        parts = [part for child in names.children(node) for part in _expressions(child)]
        is_lazy = isinstance(node, ast.IfExp | ast.BoolOp) or (isinstance(node, ast.Compare) and len(node.ops) > 1)
        read.update(names.mentions(parts[1:]) if is_lazy and not _has_named(parts[0]) else ())
        pending += (parts[:1] if is_lazy else parts)[::-1]
    return None


def _expressions(node: ast.AST) -> list[ast.expr]:
    return [node.value] if isinstance(node, ast.keyword) else [node] if isinstance(node, ast.expr) else []


def _has_named(node: ast.expr) -> bool:
    return any(isinstance(part, ast.NamedExpr) for part in names.walk(node))
