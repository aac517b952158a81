"""Writes the half-integer power of a squared distance, in the inner loop of a nest, with a square root."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Facts, names, syntax
from jaxrewrite_transforms.shared.devices import Fast
from jaxrewrite_transforms.shared.iteration.summary import Loop

_HALVES = (1.5, 2.5, 3.5)


def with_roots(loop: Loop, body: Block) -> Block:
    """Only where it divides. At zero the derivative of the root is infinite, and then so is that of the quotient."""
    divisors = [
        node.right
        for node in names.walk(body)
        if isinstance(getattr(node, "op", None), ast.Div) and isinstance(node, ast.BinOp)
    ]
    definitions = [pair for statement in body for pair in syntax.definitions_in(statement)]
    once = {name: value for name, value in definitions if sum(name == other for other, _ in definitions) == 1}
    roots = {}
    for node, facts in loop.inside.visit(body) if loop.site.place.loops else ():
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow) and (power := syntax.literal(node.right)):
            divides = power < 0 or node in divisors
            if divides and abs(power) in _HALVES and _holds_squares(node.left, once, facts) and facts.traced(node.left):
                roots[node] = loop.site.expr("jnp.sqrt(x) ** k", x=node.left, k=int(2 * power))
    new: Block = syntax.replace(body, roots.get) if roots and Fast.ROOTS_FOR_POWERS.is_chosen(loop.site) else body
    return new


def _holds_squares(node: ast.expr, once: dict[str, ast.expr], facts: Facts) -> bool:
    """Whether it is a sum that has squares among its terms."""
    match node:
        case ast.Name(name) if name in once:
            return _holds_squares(once[name], {key: value for key, value in once.items() if key != name}, facts)
        case ast.BinOp(left, ast.Add(), right):
            return _holds_squares(left, once, facts) or _holds_squares(right, once, facts)
        case ast.BinOp(left, ast.Mult() | ast.MatMult(), right):
            return syntax.same(left, right)
        case ast.BinOp(_, ast.Pow(), power):
            return syntax.literal(power) == 2
    call = facts.call(node)
    if call and call.name == "dot" and len(call.args) == 2:
        return syntax.same(*call.args)
    return (
        bool(call and call.args)
        and call is not None
        and (call.name == "square" or (call.name == "sum" and _holds_squares(call.args[0], once, facts)))
    )
