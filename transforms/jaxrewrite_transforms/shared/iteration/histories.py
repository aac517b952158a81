"""Lists and arrays that a loop reads back as it grows them, or grows only now and then."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Blocked, Poly, Site, assign, names, syntax
from jaxrewrite_transforms.shared.iteration.steps import iteration_of


def recent_items_in_variables(site: Site, loop: ast.For) -> tuple[Block, ast.stmt] | None:
    """`items[-1]`, read from a list that the loop appends to, is a carry."""
    for position, statement in enumerate(loop.body):
        found = syntax.appended(statement)
        seeds = site.facts.value(syntax.load(found[0])).items if found and found[1] == "append" else None
        if not found or seeds is None:
            continue
        name = found[0]
        lags = {}
        for k, other in enumerate(loop.body):
            for node in names.walk(other):
                if (
                    isinstance(node, ast.Subscript)
                    and syntax.path_of(node.value) == name
                    and isinstance(node.ctx, ast.Load)
                ):
                    lags[node] = _lag(site, loop, node.slice, len(seeds) + (k > position))
        if not lags:
            continue
        # Each step can read the item that it has just added, with nothing carried.
        at_once = set(lags.values()) == {1} and lags.keys() <= set(names.walk(loop.body[position + 1 :]))
        if (
            not all(lag and lag <= len(seeds) + at_once for lag in lags.values())
            or sum(bool((a := syntax.appended(s)) and a[0] == name) for s in names.walk(loop.body)) > 1
        ):
            raise Blocked(
                next(iter(lags)), f"it reads `{name}` while that is still growing", "fill an array of fixed size"
            )
        recent = [
            site.fresh(wish, f"{name}_back")
            for wish in ("latest", "previous", "earlier", "earliest")[: max(filter(None, lags.values()))]
        ]
        if max(filter(None, lags.values())) > len(recent):
            return None
        shift = [
            (
                assign(
                    ast.Tuple([syntax.load(n) for n in recent]),
                    ast.Tuple([found[2], *map(syntax.load, recent[:-1])], ast.Load()),
                )
                if len(recent) > 1
                else assign(recent[0], found[2])
            )
        ]
        body = [
            *loop.body[:position],
            *shift,
            *site.code("items.append(item)", items=name, item=recent[0]),
            *loop.body[position + 1 :],
        ]
        body = syntax.replace(body, {node: syntax.load(recent[(lag or 1) - 1]) for node, lag in lags.items()}.get)
        starts = [assign(variable, site.expr("items[k]", items=name, k=-1 - k)) for k, variable in enumerate(recent)]
        new = syntax.changed(loop, body=body)
        return site.replacing([new] if at_once else [*starts, new]), new
    return None


def _lag(site: Site, loop: ast.For, index: ast.expr, length_at_first_step: int) -> int | None:
    """How far from the end of the list an index is."""
    if (constant := syntax.integer(index)) is not None:
        return -constant if constant < 0 else None
    steps = iteration_of(site.aside(), loop)
    if not steps.index or steps.reverse or steps.step != Poly.of(1) or isinstance(index, ast.Slice):
        return None
    lag = (Poly.of(steps.index) - steps.start + length_at_first_step - Poly.parse(index)).constant
    return lag if lag and lag > 0 else None
