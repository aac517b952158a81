"""The ranks that the place of a result shows, where no recording does."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import Block, Facts, Poly, Site, Update, Value, names, syntax

_MOST_STATEMENTS = 8


def with_forced_ranks(site: Site, facts: Facts, loop: ast.For) -> Facts:
    """A nest that stores an elementwise value in a scalar's place fails unless each `x[i]` in it is a scalar."""
    # NumPy also takes an array of one entry for a scalar.
    if site.marked("ported"):
        return facts
    body, counters, here = Block([loop]), set[str](), facts
    while len(body) == 1 and isinstance(inner := body[0], ast.For):
        found = facts.call(inner.iter)
        if not found or found.qualified != "range":
            return facts
        body, counters, here = inner.body, counters.union(names.binds(inner.target)), here.inside(inner)
    update = Update.in_place(body[-1])
    if len(counters) < 2 or not update or not all(map(syntax.assigned, body)) or here.value(update.slot).sure_rank != 0:
        return facts
    ranks: dict[str, Value] = {}

    def visit(node: ast.expr, before: Block) -> None:
        found = facts.call(node)
        match node:
            case ast.Subscript(ast.Name(name), index) if name in facts.bound and name not in names.binds(loop):
                parts = syntax.index_parts(index)
                if all(not isinstance(p, ast.Slice) and Poly.parse(p).atoms <= counters for p in parts):
                    ranks[name] = replace(facts.bound[name], shape=(None,) * len(parts))
            case ast.Name(name) if name in names.binds(before):
                last = max(k for k, statement in enumerate(before) if name in names.binds(statement))
                visit(syntax.definitions_in(before[last])[0][1], before[:last])
            case ast.Name(name) if name in facts.bound and name not in names.binds(loop):
                ranks[name] = replace(facts.bound[name], shape=())
            case ast.BinOp(left, op, right) if not isinstance(op, ast.MatMult):
                visit(left, before)
                visit(right, before)
            case ast.UnaryOp(_, operand):
                visit(operand, before)
            case _ if found and found.op.role == "elementwise":
                for operand in found.args:
                    visit(operand, before)

    if len(body) <= _MOST_STATEMENTS:
        visit(update.value, body[:-1])
    is_open = [
        name for name, value in ranks.items() if facts.bound[name].rank is None and value.kind in ("array", "unknown")
    ]
    return replace(facts, bound={**facts.bound, **{name: ranks[name] for name in is_open}}) if is_open else facts
