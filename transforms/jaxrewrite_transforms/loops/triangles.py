"""Two loops over a triangle, which fill both of its sides or a list, are one loop over `jnp.triu_indices`."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import Block, Poly, Site, Update, assign, call, names, syntax, tidy
from jaxrewrite_transforms.shared.iteration.spaces import Axis, Triangle, Unfit, nest_of, only_index, require, trying
from jaxrewrite_transforms.shared.iteration.steps import all_of
from jaxrewrite_transforms.shared.lowering.memory import GATHERS_ROWS

FORM = "triu_indices"


def flattened(site: Site) -> Block | None:
    """The site's block with its nest as one loop over the pairs, in the same order."""
    with trying(site):
        axes, body = nest_of(site, 2)
        triangle = Triangle.of(axes)
        if not triangle or not triangle.is_one_sided or any(axis.reverse for axis in axes) or site.place.loops:
            raise Unfit
        require(only_index(body, axes))
        counters = [axis.counter for axis in axes]
        is_listed = syntax.appended(body[-1]) is not None
        if not is_listed:
            _require_independent(site, body, counters)
            if _is_elementwise(site, axes, body):
                require(not site.prefers("general"))
                pairs = site.code("i, j = indices", i=counters[0], j=counters[1], indices=_indices(site, triangle))
                return site.replacing([*pairs, *body])
        rows, columns = site.fresh("rows", f"all_{counters[0]}"), site.fresh("cols", f"all_{counters[1]}")
        before, body, after = (
            ([], body, [])
            if is_listed
            else _with_stores_after(site, body, dict(zip(counters, (rows, columns), strict=True)))
        )
        block = site.code(
            """
            rows, columns = indices
            before
            for i, j in zip(rows, columns, strict=True):
                body
            after
            """,
            rows=rows,
            columns=columns,
            indices=_indices(site, triangle),
            i=counters[0],
            j=counters[1],
            before=before,
            body=body,
            after=after,
        )
        require(not site.prefers("general"))
        site = site.hinting(GATHERS_ROWS)
        if is_listed:
            return site.delegate(site.replacing(block), block[-1]).block
        has_pairs = all_of(triangle.outer.has_steps(site.facts), triangle.hull.has_steps(site.facts))
        return site.replacing(site.lower(tidy.guarded(has_pairs, block), site.facts, site.live))
    return None


def _indices(site: Site, triangle: Triangle) -> ast.expr:
    outer, inner, shift = triangle.outer, triangle.inner, triangle.shift
    if triangle.is_lower:
        require(inner.start == Poly() and outer.start.constant in range(2 - shift) and site.facts.proves(outer.stop))
        return call(site.expr("jnp.tril_indices"), outer.stop, [shift - 1] * (shift != 1))
    size, rows = site.facts.poly(inner.stop), site.facts.poly(outer.stop)
    require(outer.start == Poly() and size and rows and site.facts.proves(inner.stop))
    require(size and rows and (size - rows).constant in range(shift + 1))
    return call(site.expr("jnp.triu_indices"), inner.stop, [shift] * bool(shift))


def _stores(body: Block) -> list[Update]:
    return [update for statement in body if (update := Update.in_place(statement))]


def _require_independent(site: Site, body: Block, counters: list[str]) -> None:
    """It ends in stores to `[i, j]` and `[j, i]` of arrays that it does not read."""
    stores = _stores(body)
    steps = body[: len(body) - len(stores)]
    require(not _stores(steps) and len({syntax.text(store.index) for store in stores}) == 2)
    require(site.live.union(names.live_before(body)).isdisjoint(names.binds(steps)))
    read = names.reads([*steps, *(store.value for store in stores)])
    for store in stores:
        require(store.method in ("set", "add") and not store.keywords and syntax.text(store.array) not in read)
        require(sorted(map(syntax.text, syntax.index_parts(store.index))) == sorted(counters))
        require(site.rank(site.facts.value(store.array)) == 2)


def _is_elementwise(site: Site, axes: list[Axis], body: Block) -> bool:
    """Whether it runs as it stands with arrays for its counters. Past an end, a gather would drop a gradient."""
    facts, varying = site.facts, {*(axis.counter for axis in axes), *names.binds(body)}
    for axis in axes:
        facts = axis.entered(facts)

    def holds(node: ast.expr) -> bool:
        found, value = facts.call(node), facts.value(node)
        if varying.isdisjoint(names.reads(node)):
            return (syntax.path_of(node) is not None or syntax.literal(node) is not None) and site.rank(value) == 0
        if isinstance(node, ast.Subscript):
            array, parts = facts.value(node.value), syntax.index_parts(node.slice)
            if array.kind != "array" or not varying.isdisjoint(names.reads(node.value)) or site.rank(value) != 0:
                return False
            places = [(facts.poly(part), array.size(k)) for k, part in enumerate(parts)]
            return all(
                at and size and facts.ranges.proves(at) and facts.ranges.proves(size - 1 - at) for at, size in places
            )
        if isinstance(node, ast.BinOp | ast.UnaryOp) and not isinstance(node.op, ast.MatMult | ast.Not):
            return all(holds(part) for part in names.children(node) if isinstance(part, ast.expr))
        is_plain = found and found.op.role == "elementwise" and found.library == "jax" and not found.node.keywords
        return isinstance(node, ast.Name) or bool(found and is_plain and all(map(holds, found.args)))

    values = [(Update.in_place(one) or one).value if isinstance(one, ast.Assign) else None for one in body]
    return all(value and holds(value) for value in values)


def _with_stores_after(site: Site, body: Block, arrays: dict[str, str]) -> tuple[Block, Block, Block]:
    """The lists for what the steps store, the body that appends to them, and the scatters."""
    lists: dict[str, str] = {}
    before, steps, after = Block(), [one for one in body if not Update.in_place(one)], Block()
    for store in _stores(body):
        if (key := syntax.text(store.value)) not in lists:
            lists[key] = site.fresh(*[f"{key}_values"] * key.isidentifier(), "values", "mirrored")
            before += site.code("values = []", values=lists[key])
            steps += site.code("values.append(x)", values=lists[key], x=store.value)
            after += site.code("values = jnp.stack(values)", values=lists[key])
        scatter = replace(store, index=syntax.substitute(store.index, arrays), value=syntax.load(lists[key]))
        after.append(assign(store.array, scatter.node()))
    return before, steps, after
