"""Steps that give a nest the indices and the order of loops that the forms expect."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Poly, Site, Update, names, syntax
from jaxrewrite_transforms.shared.iteration.spaces import Axis, require, spelt_out, trying


def with_joined_indices(site: Site, loop: ast.For) -> tuple[Block, ast.stmt] | None:
    """`x[i][j]` is then a window of `x`, as `x[i, j]` is."""
    if not any(
        isinstance(getattr(n, "value", None), ast.Subscript) for n in names.walk(loop) if isinstance(n, ast.Subscript)
    ):
        return None
    reads = ((node, facts) for node, facts in site.facts.visit([loop]) if isinstance(node, ast.Subscript))
    joined = {node: new for node, facts in reads if (new := spelt_out(node, {}, facts)) is not node}
    new = syntax.replace(loop, joined.get)
    return (site.replacing([new]), new) if joined else None


def in_order_of_the_axes(site: Site, loop: ast.For) -> tuple[Block, ast.stmt] | None:
    """Two loops change places where the inner one walks the earlier axis of the array that they fill or add to.

    No step may read what another has written. Each entry then gets its updates in the order that it did.
    """
    match loop:
        case ast.For(ast.Name(outer), _, [ast.For(ast.Name(inner), _, body, []) as second], []):
            innermost = body
        case _:
            return None
    while len(innermost) == 1 and isinstance(innermost[0], ast.For):
        innermost = innermost[0].body
    *steps, last = innermost
    update, own = Update.in_place(last), set(names.binds(loop))
    if not update or not all(isinstance(step, ast.Assign) for step in steps):
        return None
    array, parts = syntax.text(update.array), syntax.index_parts(update.index)
    loops = [node for node in names.walk(loop) if isinstance(node, ast.For)]
    with trying(site.aside()):
        require(all((found := site.facts.call(one.iter)) and found.qualified == "range" for one in loops))
        require(own.isdisjoint(names.reads([one.iter for one in loops])) and own & site.live == {array})
        require(array not in names.reads([*steps, update.value, update.index]))
        require(own & names.live_before([loop]) == {array} and {outer, inner}.isdisjoint(names.binds(body)))
        inside = site.facts.inside(loop).inside(second)
        axes = [Axis(counter, Poly(), Poly()) for counter in (inner, outer)]
        places = [next((k for k, part in enumerate(parts) if one.offset_of(part) is not None), None) for one in axes]
        is_summed = update.method == "add" and outer not in names.reads(update.index)
        require(places[0] is not None and (is_summed or places[0] < (places[1] or 0)))
        require(all(inside.proves(Poly.parse(parts[place])) for place in places if place is not None))
        site.aside().require_pure([loop])
        first = syntax.changed(second, target=loop.target, iter=loop.iter)
        new = syntax.changed(loop, target=second.target, iter=second.iter, body=[first])
        return site.replacing([new]), new
    return None
