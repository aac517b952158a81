"""Hands a pure body to the other rules, and makes sure that they leave no long loop behind."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Blocked, Facts, Site, names, syntax, tidy
from jaxrewrite_transforms.port.code import facts_at
from jaxrewrite_transforms.shared.jitting.hazards import is_short_loop


def lowered_body(site: Site, body: Block, facts: Facts) -> Block:
    site.require_pure(body, facts)
    body = site.lower(body, facts, ())
    for node, here in facts_at(body, facts).items():
        is_table = isinstance(node, ast.comprehension) and syntax.is_generated(node.iter)
        if isinstance(node, ast.For | ast.While | ast.comprehension) and not is_table and not is_short_loop(node, here):
            raise _why_left(site, node, here, body)
    return _without_scratch(body, facts)


def _why_left(site: Site, loop: ast.For | ast.While | ast.comprehension, facts: Facts, body: Block) -> Blocked:
    """A Python loop over JAX arrays is far slower than NumPy, so it is no port at all."""
    if isinstance(loop, ast.stmt):
        block = next(b for b in _blocks(body) if loop in b)
        rest = block[block.index(loop) :]
        try:
            site.inside(rest, facts, names.reads(body) if block is not body else ()).delegate(rest, loop)
        except Blocked as obstacle:
            at = loop if not obstacle.line else ast.Pass(lineno=obstacle.line)
            return Blocked(at, f"a loop would stay in Python: {obstacle.reason}", obstacle.advice)
    return Blocked(getattr(loop, "iter", loop), "a loop would stay in Python, where JAX is slower than NumPy")


def _blocks(body: Block) -> list[Block]:
    return [body, *(b for node in names.walk(body) if isinstance(node, ast.stmt) for b in syntax.blocks_of(node))]


def _without_scratch(body: Block, facts: Facts) -> Block:
    """Without the arrays that were allocated only to be overwritten."""
    needed = tidy.drop_dead(body, ())
    allocations = ("zeros", "zeros_like", "ones", "full")
    return [
        statement
        for statement in body
        if statement in needed
        or not ((call := facts.call(getattr(statement, "value", statement))) and call.name in allocations)
    ]
