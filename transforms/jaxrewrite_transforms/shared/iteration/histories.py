"""Lists and arrays that a loop reads back as it grows them, or grows only now and then."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Blocked, Poly, Predicate, Site, assign, names, syntax
from jaxrewrite_transforms.shared.iteration.lists import grown
from jaxrewrite_transforms.shared.iteration.steps import iteration_of
from jaxrewrite_transforms.shared.predication.safe_inputs import is_singular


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


def recent_rows_in_a_window(site: Site, loop: ast.For) -> tuple[Block, ast.stmt] | None:
    """`tokens[-2:]`, read from an array that the loop makes longer, is a carry of two rows."""
    for statement in loop.body:
        found, pair = grown(statement, site.facts), syntax.assigned(statement)
        if not found or not pair or sum(found[0] in names.binds(other) for other in loop.body) > 1:
            continue
        name, part = found[0], found[2]
        others = [part, *(other for other in loop.body if other is not statement)]
        uses = [node for node in names.walk(others) if isinstance(node, ast.Name) and node.id == name]
        reaches = {
            n.value: _reach(n.slice) for n in names.walk(others) if isinstance(n, ast.Subscript) and n.value in uses
        }
        if not uses or len(reaches) < len(uses) or None in reaches.values():
            continue
        width, window, new = max(filter(None, reaches.values())), site.fresh(f"recent_{name}"), site.fresh("newest")
        site.rely_on(Predicate.ENOUGH_ROWS, name, value=width)
        longer = syntax.replace(pair[1], {part: syntax.load(new)}.get)
        steps = [
            assign(new, part),
            assign(window, site.expr("x[-k:]", x=syntax.substitute(longer, {name: syntax.load(window)}), k=width)),
            assign(name, longer),
        ]
        body = syntax.replace(
            syntax.replace(loop.body, {statement: steps}.get), dict.fromkeys(uses, syntax.load(window)).get
        )
        changed = syntax.changed(loop, body=body)
        return site.replacing([assign(window, site.expr("x[-k:]", x=name, k=width)), changed]), changed
    return None


def _reach(index: ast.expr) -> int | None:
    """How many of the last rows an index needs."""
    first = next(iter(syntax.index_parts(index)), None)
    if isinstance(first, ast.Slice):
        first = None if first.upper or first.step else first.lower
    back = syntax.integer(first)
    return -back if back and back < 0 else None


def kept_at_every_step(site: Site, loop: ast.For) -> tuple[Block, ast.stmt] | None:
    """`if step % k == 0: items.append(x)` keeps `x` at each step, and the later code takes every `k`th."""
    for statement in loop.body:
        match statement:
            case ast.If(ast.Compare(ast.BinOp(counted, ast.Mod(), period), [ast.Eq()], [remainder]), arm, []):
                added = [found for inner in arm if (found := syntax.appended(inner)) and found[1] == "append"]
            case _:
                continue
        lists = [found[0] for found in added]
        if len(set(lists)) < len(arm) or syntax.integer(remainder) != 0 or not _are_only_read_later(site, loop, lists):
            continue
        steps, inside = iteration_of(site.aside(), loop), site.facts.in_step(loop, traced=True)
        ahead = (Poly.parse(counted) - Poly.of(steps.index or "_") + steps.start).constant
        if ahead not in (0, 1) or steps.reverse or steps.step != Poly.of(1) or site.facts.traced(period):
            continue
        if not names.reads(period).isdisjoint(names.binds([loop, *site.following])) or site.place.loops:
            continue
        if any(is_singular(found[2], inside.after(loop.body[: loop.body.index(statement)])) for found in added):
            site.relies_on_finite_gradient(lists[0])
        if not site.facts.proves(Poly.parse(period)):
            site.rely_on(Predicate.STATIC_INTEGER, period)
            site.rely_on(Predicate.POSITIVE, period)
        if ahead:
            site.rely_on(Predicate.ENOUGH_STEPS, lists[0])
        site.note(f"`{lists[0]}` takes memory for every step, not only for those that are kept")
        first = (Poly.parse(period) - 1).node() if ahead else None
        picks = {name: ast.Subscript(syntax.load(name), ast.Slice(first, None, period), ast.Load()) for name in lists}
        new = syntax.replace(loop, {statement: arm}.get)
        return [*site.before, new, *syntax.substitute(site.following, picks)], new
    return None


def _are_only_read_later(site: Site, loop: ast.For, lists: list[str]) -> bool:
    """Whether each starts empty, is mentioned once in the loop, and after it is only handed to array functions."""
    for name in lists:
        if (
            site.facts.value(syntax.load(name)).items != ()
            or name in site.place.live
            or name in names.binds(site.following)
        ):
            return False
        calls = filter(None, map(site.facts.call, names.walk(site.following)))
        handed = {arg for call in calls if call.library == "jax" or call.qualified == "len" for arg in call.args}
        mentions = [n for n in names.walk([loop, *site.following]) if isinstance(n, ast.Name) and n.id == name]
        if not handed.issuperset(mentions[1:]):
            return False
    return True
