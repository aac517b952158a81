"""A table whose cells depend only on cells above and to the left can be filled one anti-diagonal at a time."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Facts, Poly, Site, Update, names, syntax, tidy
from jaxrewrite_transforms.shared.iteration.steps import all_of, iteration_of

FORM = "anti-diagonals"
# Clipping makes the lanes beyond a diagonal's ends repeat its end cells, so none needs a mask.
_SWEEP = """
for diagonal in range(first, last):
    rows = jnp.clip(jnp.arange(top, bottom), lowest, highest)
    cells = []
    for i in rows:
        j = diagonal - i
        body
        cells.append(value)
    table = table.at[rows, diagonal - rows].set(jnp.stack(cells))
"""


def swept(site: Site) -> Block | None:
    """The site's nest as a loop over anti-diagonals around a loop of independent steps, if that form is wanted."""
    match site.statement:
        case ast.For(ast.Name(i), _, [ast.For(ast.Name(j), _, [*body, last], []) as inner], []) as outer:
            update = Update.in_place(last)
        case _:
            return None
    if not update or update.method != "set" or update.keywords or not all(isinstance(s, ast.Assign) for s in body):
        return None
    table, own = syntax.text(update.array), names.binds(outer)
    if (
        list(map(syntax.path_of, syntax.index_parts(update.index))) != [i, j]
        or site.place.loops
        or not site.scope.parent
    ):
        return None
    if not names.reads([outer.iter, inner.iter]).isdisjoint(own) or not {i, j, table}.isdisjoint(names.binds(body)):
        return None
    if {table} != site.live.union(names.live_before(inner.body) - {i, j}).intersection(own):
        return None
    down, across = _span(outer.iter, site.facts), _span(inner.iter, site.facts)
    if not down or not across or site.facts.value(update.array).rank != 2:
        return None
    if not _looks_back([*body, update.value], table, {i: down[0], j: across[0]}) or not site.prefers(FORM):
        return None
    site.rank(site.facts.value(update.array))
    site.require_pure([outer])
    diagonal = site.fresh("diagonal")
    sweep = site.code(
        _SWEEP,
        top=down[0],
        bottom=down[1],
        lowest=Poly.of(diagonal) - across[1] + 1,
        highest=Poly.of(diagonal) - across[0],
        first=down[0] + across[0],
        last=down[1] + across[1] - 1,
        diagonal=diagonal,
        rows=site.fresh("rows", "cell_rows"),
        cells=site.fresh("cells"),
        i=i,
        j=j,
        table=table,
        body=body,
        value=update.value,
    )
    return tidy.guarded(all_of(*(iteration_of(site, loop).has_steps(site.facts) for loop in (outer, inner))), sweep)


def _span(iterable: ast.expr, facts: Facts) -> tuple[Poly, Poly] | None:
    call = facts.call(iterable)
    if not call or call.qualified != "range" or len(call.args) not in (1, 2) or facts.traced(iterable):
        return None
    start = syntax.integer(call.args[0]) if len(call.args) == 2 else 0
    return None if start is None or start < 0 else (Poly.of(start), Poly.parse(call.args[-1]))


def _looks_back(code: list[ast.stmt | ast.expr], table: str, starts: dict[str, Poly]) -> bool:
    """Whether the counters only ever index, and the table is read only at earlier cells that do not wrap around."""
    lags = []
    indexing: set[ast.AST] = set()
    for node in names.walk(code):
        if isinstance(node, ast.Subscript):
            parts = syntax.index_parts(node.slice)
            shifted = [part for part in parts if any(_lag(part, counter) is not None for counter in starts)]
            indexing.update(names.walk(shifted))
            if syntax.path_of(node.value) == table and len(parts) == 2:
                lags.append([_lag(part, counter) for part, counter in zip(parts, starts, strict=True)])
                indexing.add(node.value)
    if any(isinstance(n, ast.Name) and n.id in (table, *starts) and n not in indexing for n in names.walk(code)):
        return False
    pairs = [pair for read in lags for pair in zip(read, starts.values(), strict=True)]
    return any(map(any, lags)) and all(lag is not None and 0 <= lag <= start.offset for lag, start in pairs)


def _lag(index: ast.expr, counter: str) -> int | None:
    return None if isinstance(index, ast.Slice) else (Poly.of(counter) - Poly.parse(index)).constant
