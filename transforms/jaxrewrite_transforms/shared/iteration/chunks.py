"""Loops over chunks of an array, of which the last may be short. The whole ones can be scanned."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Poly, Predicate, Site, assign, call, names, syntax

Normalised = tuple[Block, ast.stmt]


def clamped_tail_apart(site: Site, loop: ast.For) -> Normalised | None:
    """`hi = min((b + 1) * size, n)`, or the same with an `if`. The steps at which that bites stay in Python."""
    found = site.facts.call(loop.iter)
    if not found or found.qualified != "range" or len(found.args) != 1 or not isinstance(loop.target, ast.Name):
        return None
    index, changing = loop.target.id, set(names.binds(loop))
    known: dict[str, ast.expr] = {}
    for position, statement in enumerate(loop.body):
        pair = syntax.assigned(statement)
        if not pair or not isinstance(statement, ast.Assign):
            return None
        name, value = pair[0], syntax.substitute(pair[1], known)
        clamp = _clamp(name, value, loop.body[position + 1 :])
        if not clamp:
            if not isinstance(value, ast.BinOp) or names.reads(value) & changing != {index}:
                return None
            known[name] = value
            continue
        end, limit, rest = clamp
        size = Poly.parse(syntax.substitute(end, {index: ast.Constant(0)}))
        fixed = [size.node(), limit, loop.iter]
        if Poly.parse(end) != size * (Poly.of(index) + 1) or names.reads(fixed) & changing:
            return None
        known[name] = end
        if any(map(site.facts.traced, fixed)) or not {*known, index}.isdisjoint({*names.binds(rest), *site.live}):
            return None
        return _split(site, loop, _with_bounds(rest, known), size, limit)
    return None


def _clamp(name: str, value: ast.expr, following: Block) -> tuple[ast.expr, ast.expr, Block] | None:
    """The end before it is clamped, its limit, and the rest of the body."""
    match value, following:
        case ast.Call(ast.Name("min"), [first, second], []), _:
            is_first = isinstance(first, ast.BinOp)
            return (first, second, following) if is_first else (second, first, following)
        case _, [ast.If(ast.Compare(ast.Name(tested), [ast.Gt() | ast.GtE()], [limit]), [cut], []), *rest]:
            if tested == name and syntax.text(cut) == f"{name} = {syntax.text(limit)}":
                return value, limit, rest
    return None


def _with_bounds(body: Block, known: dict[str, ast.expr]) -> Block:
    """`hi - lo` is then plainly the size."""

    def choose(node: ast.AST) -> ast.expr | None:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub) and names.reads(node) <= known.keys():
            return Poly.parse(syntax.substitute(node, known)).node() if names.reads(node) else None
        return None

    result: Block = syntax.substitute(syntax.replace(body, choose), known)
    return result


def _split(site: Site, loop: ast.For, body: Block, size: Poly, limit: ast.expr) -> Normalised:
    assert isinstance(loop.iter, ast.Call)
    if not site.facts.proves(size - 1):
        site.rely_on(Predicate.POSITIVE, size.node())
    count, whole = loop.iter.args[0], site.fresh("whole_chunks")
    counted = assign(whole, site.expr("min(count, limit // size)", count=count, limit=limit, size=size.node()))
    head = syntax.changed(loop, iter=call("range", whole), body=body)
    tail = ast.For(loop.target, call("range", whole, count), loop.body, [])
    return site.replacing([counted, head, tail]), head
