"""The inner loops of a filter, whose counters shift a window over the outer loops' positions.

They are fastest outermost, each step adding one shifted slice of the whole array. So they stay in Python while the
outer loops become slices, and are rolled into a scan afterwards.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jaxrewrite.api import Block, Poly, Site, assign, names, syntax

KEEP = "keeps taps"
"""A hint that a loop over taps is to stay in Python for now."""


def _indices(block: Block) -> Iterator[ast.expr]:
    for node in names.walk(block):
        if isinstance(node, ast.Subscript) and not syntax.is_at(node):
            yield from syntax.index_parts(node.slice)


def is_tap_loop(loop: ast.For, outer: frozenset[str]) -> bool:
    """Whether it only accumulates, and adds its counter to one of `outer` in an index."""
    own = set(names.binds(loop.target))
    stores = any(getattr(node, "attr", "") in ("at", "append") for node in names.walk(loop.body))
    sums = [names.reads(part) for part in _indices(loop.body) if isinstance(part, ast.BinOp)]
    shifts = any(used & own and used & outer for used in sums)
    return (shifts or bool(shifted_window(loop))) and not stores and names.reads(loop.iter).isdisjoint(outer)


def has_tap_loop(loop: ast.For) -> bool:
    loops = [node for node in names.walk_scope([loop]) if isinstance(node, ast.For)]
    counters = frozenset(names.binds([node.target for node in loops]))
    return any(is_tap_loop(inner, counters.difference(names.binds(inner))) for inner in loops[1:])


def shifted_window(loop: ast.For) -> ast.Subscript | None:
    """A whole-array slice, made from an outer loop, that this loop's counter moves."""
    own = set(names.binds(loop.target))
    for node in names.walk(loop.body):
        cuts = syntax.index_parts(node.slice) if isinstance(node, ast.Subscript) else []
        moving = [c for c in cuts if isinstance(c, ast.Slice) and syntax.is_generated(c) and own & names.reads(c)]
        if moving and isinstance(node, ast.Subscript) and syntax.is_generated(node):
            return node
    return None


def with_full_starts(site: Site, loop: ast.For) -> tuple[Block, ast.stmt] | None:
    """A total that starts as a number gets the window's shape, so that no step has to run on its own."""
    window = shifted_window(loop)
    cuts = [cut for cut in syntax.index_parts(window.slice) if isinstance(cut, ast.Slice)] if window else []
    if not window or site.facts.value(window.value).rank != len(cuts) or site.prefers("general"):
        return None
    sizes = [Poly.parse(cut.upper) - Poly.parse(cut.lower) for cut in cuts if cut.lower and cut.upper and not cut.step]
    if len(sizes) < len(cuts) or any(names.reads(size.node()).intersection(names.binds(loop)) for size in sizes):
        return None
    starts = {}
    for name in names.live_before(loop.body).intersection(names.binds(loop.body)):
        made = site.definition(name)
        fed = any(window in names.walk(s) for s in names.walk(loop.body) if _is_plain(s) and name in names.binds([s]))
        if made and fed and site.facts.value(made[1]).kind == "number":
            # Without a dtype it is weakly typed, as the number was.
            starts[made[0]] = assign(name, site.expr("jnp.full((shape,), x)", shape=sizes, x=made[1]))
    return ([starts.get(statement, statement) for statement in site.block], loop) if starts else None


def _is_plain(node: ast.AST) -> bool:
    return isinstance(node, ast.Assign | ast.AugAssign)
