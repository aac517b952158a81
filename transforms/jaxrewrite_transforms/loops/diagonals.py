"""A table whose cells depend only on cells above and to the left can be filled one anti-diagonal at a time."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from jaxrewrite.api import Block, Poly, Site, Update, assign, names, syntax, tidy
from jaxrewrite_transforms.shared.devices import Fast
from jaxrewrite_transforms.shared.iteration.spaces import (
    Axis,
    Unfit,
    nest_of,
    only_index,
    require,
    spelt_out,
    trying,
    updated,
)
from jaxrewrite_transforms.shared.iteration.steps import all_of
from jaxrewrite_transforms.shared.lowering.double_buffers import TAKING_TURNS

FORM = Fast.DIAGONALS.form
# Each diagonal has a lane for every row, so most lanes of a table that is far taller than wide are idle.
_MOST_ROWS_PER_COLUMN = 4
_KEEP_THE_SLOPE = ("minimum", "maximum", "min", "max", "array", "stack", "where")

# Clipping makes the lanes beyond a diagonal's ends repeat its end cells, so none needs a mask.
_IN_THE_TABLE = """
for diagonal in range(first, last):
    rows = jnp.clip(jnp.arange(top, bottom), lowest, highest)
    cells = []
    for i in rows:
        j = diagonal - i
        body
        cells.append(value)
    table = table.at[rows, diagonal - rows].set(jnp.stack(cells))
"""
# A lane that has not started holds the left edge. One that has finished is read by none that has not.
_LAST_TWO = """
top_edge, left_edge = table[above, beside:right], table[above:bottom, beside]
before, last = left_edge, left_edge.at[0].set(top_edge[1])
backwards
for diagonal in range(2, stop):
    windows
    cells = []
    for i in range(top, bottom):
        body
        cells.append(value)
    new = jnp.where(jnp.arange(1, len(left_edge)) < diagonal, jnp.stack(cells), left_edge[1:])
    before, last = last, jnp.append(top_edge[diagonal], new.astype(table.dtype))
corner = last[-1]
"""


@dataclass(frozen=True)
class _Nest:
    site: Site
    i: str
    j: str
    down: tuple[Poly, Poly]
    across: tuple[Poly, Poly]
    table: str
    body: Block
    value: ast.expr
    has_cells: ast.expr | None

    @property
    def code(self) -> list[ast.stmt | ast.expr]:
        return [*self.body, self.value]

    @property
    def reads(self) -> dict[ast.Subscript, list[int | None]]:
        """How far each read of the table looks up and to the left."""
        found = (
            n for n in names.walk(self.code) if isinstance(n, ast.Subscript) and syntax.path_of(n.value) == self.table
        )
        return {node: list(map(_lag, syntax.index_parts(node.slice), (self.i, self.j))) for node in found}


def swept(site: Site) -> Block | None:
    """The site's block, with its nest as a loop over anti-diagonals, if that form is wanted."""
    with trying(site):
        nest = _nest_at(site)
        require(_looks_back(nest))
        corners = _reads_of_the_corner(nest)
        is_lean = bool(corners) and _needs_two_diagonals(nest)
        site.require_pure([site.statement])
        if not (Fast.DIAGONALS.is_chosen(site) if is_lean and _was_seen_wide(nest) else site.prefers(FORM)):
            return None
        site.rank(site.facts.value(syntax.load(nest.table)))
        if not is_lean:
            return site.replacing(site.lower(tidy.guarded(nest.has_cells, _in_the_table(nest)), site.facts, site.live))
        corner = site.fresh("corner")
        sweep = [assign(corner, corners[0]), *tidy.guarded(nest.has_cells, _last_two(nest, corner))]
        following = syntax.replace(site.following, lambda node: syntax.load(corner) if node in corners else None)
        return [*site.before, *site.hinting(TAKING_TURNS).lower(sweep, site.facts, site.live | {corner}), *following]
    return None


def _nest_at(site: Site) -> _Nest:
    """With its counters moved so that each step writes `table[i, j]`, whichever of the two loops is outermost."""
    require(site.scope.parent and not site.place.loops and len(updated(site)) == 1)
    axes, block = nest_of(site, 2)
    body, update = _with_one_store(site, block)
    table, parts, own = syntax.text(update.array), syntax.index_parts(update.index), names.binds(body)
    require(update.method == "set" and not update.keywords and site.facts.value(update.array).rank == len(parts) == 2)
    require(table not in own and site.live.union(names.live_before([*body, ast.Return(update.value)])).isdisjoint(own))
    down, across = axes if axes[0].offset_of(parts[0]) is not None else axes[::-1]
    spans, moved = [], {}
    for axis, part in zip((down, across), parts, strict=True):
        shift, first = axis.offset_of(part), axis.start.constant
        if shift is None or first is None or first + shift < 0 or axis.reverse or axes[0].counter in axis.depends_on:
            raise Unfit
        spans.append((axis.start + shift, axis.stop + shift))
        moved[axis.counter] = Poly.of(axis.counter) - shift

    def choose(node: ast.AST) -> ast.expr | None:
        if isinstance(node, ast.Name | ast.BinOp) and any(axis.offset_of(node) is not None for axis in axes):
            new = Poly.parse(node).substitute(moved)
            return node if new == Poly.parse(node) else new.node()
        return None

    *body, value = syntax.replace([*body, update.value], choose)
    has_cells = all_of(*(axis.has_steps(site.facts) for axis in axes))
    return _Nest(site, down.counter, across.counter, spans[0], spans[1], table, body, value, has_cells)


def _with_one_store(site: Site, block: Block, cell: str = "") -> tuple[Block, Update]:
    """The statements before the store that ends it. Where each arm of an `if` ends in one, they set a variable."""
    *body, last = block
    require(all(isinstance(node, ast.Assign | ast.If) for node in names.walk(body) if isinstance(node, ast.stmt)))
    if update := Update.in_place(last):
        return [*body, *([assign(cell, update.value)] if cell else [])], update
    if not isinstance(last, ast.If) or not last.orelse:
        raise Unfit
    cell = cell or site.fresh("cell")
    (first, update), (second, other) = (_with_one_store(site, arm, cell) for arm in (last.body, last.orelse))
    update, other = (replace(one, value=syntax.load(cell)) for one in (update, other))
    require(syntax.same(update.node(), other.node()))
    return [*body, syntax.changed(last, body=first, orelse=second)], update


def _lag(index: ast.expr, counter: str) -> int | None:
    return None if isinstance(index, ast.Slice) else (Poly.of(counter) - Poly.parse(index)).constant


def _looks_back(nest: _Nest) -> bool:
    """Whether the counters only ever index, and the table is read only at earlier cells that do not wrap around."""
    reads, axes = nest.reads, [Axis(nest.i, *nest.down), Axis(nest.j, *nest.across)]
    indexed = {node.value for node in reads if len(syntax.index_parts(node.slice)) == 2}
    uses = (node for node in names.walk(nest.code) if isinstance(node, ast.Name) and node.id == nest.table)
    if not only_index(nest.code, axes) or not indexed.issuperset(uses):
        return False
    pairs = [pair for lags in reads.values() for pair in zip(lags, (nest.down[0], nest.across[0]), strict=True)]
    return any(map(any, reads.values())) and all(lag is not None and 0 <= lag <= start.offset for lag, start in pairs)


def _reads_of_the_corner(nest: _Nest) -> list[ast.expr]:
    """All later reads of the table, if each is of its last cell."""
    site, ends = nest.site, (nest.down[1], nest.across[1])
    sizes = site.facts.value(syntax.load(nest.table)).sizes() or ()
    if list(sizes) != [site.facts.poly(end) for end in ends] or not all(sizes) or nest.table in site.place.live:
        return []
    needed = names.reads([end.node() for end in ends]) | {nest.table}
    if not needed.isdisjoint(names.binds(site.following)) or nest.table not in names.reads(site.following):
        return []
    found: list[ast.expr] = []
    for node in names.walk(site.following, names.Function):
        if (
            isinstance(node, ast.Subscript)
            and syntax.path_of((read := spelt_out(node, {}, site.facts)).value) == nest.table
        ):
            parts = syntax.index_parts(read.slice)
            positions = [None if isinstance(part, ast.Slice) else Poly.parse(part) for part in parts]
            found += [node] * (positions in ([Poly.of(-1)] * 2, [end - 1 for end in ends]))
    rest = syntax.replace(site.following, lambda node: ast.Constant(0) if node in found else None)
    return [] if nest.table in site.with_captures(names.reads(rest)) else found


def _needs_two_diagonals(nest: _Nest) -> bool:
    """Whether it reads only the three neighbours, and in ways that leave the gradient of an idle lane at zero."""
    if min(nest.down[0].offset, nest.across[0].offset) < 1 or any(
        lags not in ([1, 0], [0, 1], [1, 1]) for lags in nest.reads.values()
    ):
        return False
    facts, derived = nest.site.facts, {nest.table}
    if facts.value(syntax.load(nest.table)).sure_dtype in ("int", "bool"):
        return True
    for code in nest.code:
        derived.update(names.binds(code) if isinstance(code, ast.If) and derived & names.reads(code) else ())
        for node in names.walk(code):
            if isinstance(node, ast.BinOp | ast.Call) and derived & names.reads(node):
                call = facts.call(node)
                is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
                is_scaled = (
                    isinstance(node, ast.BinOp)
                    and isinstance(node.op, ast.Mult)
                    and any(map(syntax.literal, (node.left, node.right)))
                )
                if not (is_sum or is_scaled or (call and call.name in _KEEP_THE_SLOPE)):
                    return False
        derived.update(names.binds(code) if derived & names.reads(code) else ())
    return True


def _was_seen_wide(nest: _Nest) -> bool:
    shapes = [seen.shape for seen in nest.site.seen(nest.table)]
    return bool(shapes) and all(len(shape) == 2 and shape[0] <= _MOST_ROWS_PER_COLUMN * shape[1] for shape in shapes)


def _in_the_table(nest: _Nest) -> Block:
    site, (top, bottom), (left, right) = nest.site, nest.down, nest.across
    diagonal = site.fresh("diagonal")
    return site.code(
        _IN_THE_TABLE,
        top=top,
        bottom=bottom,
        lowest=Poly.of(diagonal) - right + 1,
        highest=Poly.of(diagonal) - left,
        first=top + left,
        last=bottom + right - 1,
        diagonal=diagonal,
        rows=site.fresh("rows", "cell_rows"),
        cells=site.fresh("cells"),
        i=nest.i,
        j=nest.j,
        table=nest.table,
        body=nest.body,
        value=nest.value,
    )


def _last_two(nest: _Nest, corner: str) -> Block:
    site, (top, bottom), (left, right) = nest.site, nest.down, nest.across
    own = {wish: site.fresh(wish) for wish in ("top_edge", "left_edge", "before", "last", "diagonal", "cells", "new")}
    rows, columns, lane, diagonal = bottom - top, right - left, Poly.of(nest.i) - top + 1, Poly.of(own["diagonal"])
    new: dict[ast.AST, ast.expr] = {
        node: site.expr("x[k]", x=own["before" if up and back else "last"], k=lane - (up or 0))
        for node, (up, back) in nest.reads.items()
    }
    backwards: Block = []
    windows: Block = []
    made: dict[str, str] = {}
    for node in names.walk(nest.code):
        if isinstance(node, ast.Subscript) and (lag := _lag_of_a_sequence(nest, node)) is not None:
            if syntax.text(node) not in made:
                word = str(syntax.root_of(node.value))
                whole, made[syntax.text(node)] = site.fresh(f"{word}_backwards"), site.fresh(f"{word}_{nest.j}")
                backwards += site.code(
                    "whole = x[jnp.clip(jnp.arange(start, stop, -1), low, high)]",
                    whole=whole,
                    x=node.value,
                    start=right + rows - 2 - lag,
                    stop=left - rows - lag,
                    low=left - lag,
                    high=right - 1 - lag,
                )
                windows += site.code(
                    "part = lax.dynamic_slice_in_dim(whole, start, rows)",
                    part=made[syntax.text(node)],
                    whole=whole,
                    start=rows + columns - diagonal,
                    rows=rows,
                )
            new[node] = site.expr("x[k]", x=made[syntax.text(node)], k=lane - 1)
    *body, value = syntax.replace(nest.code, new.get)
    if nest.j in names.reads([*body, value]):
        column = diagonal - lane + left - 1
        body = [
            *site.code("j = jnp.clip(column, left, last)", j=nest.j, column=column, left=left, last=right - 1),
            *body,
        ]
    return site.code(
        _LAST_TWO,
        **own,
        table=nest.table,
        corner=corner,
        above=top - 1,
        beside=left - 1,
        top=top,
        bottom=bottom,
        right=right,
        stop=rows + columns + 1,
        backwards=backwards,
        windows=windows,
        i=nest.i,
        body=body,
        value=value,
    )


def _lag_of_a_sequence(nest: _Nest, node: ast.Subscript) -> int | None:
    """For `b[j - 1]`, where `b` is the same at every cell, and the read is sure to be inside it."""
    lag, facts = _lag(node.slice, nest.j) if not isinstance(node.slice, ast.Tuple) else None, nest.site.facts
    if lag is None or not syntax.path_of(node.value) or syntax.root_of(node.value) in names.binds(nest.site.statement):
        return None
    array, (left, right) = facts.value(node.value), nest.across
    size, end = array.size(), facts.poly(right - lag)
    is_inside = size and end and facts.ranges.proves(size - end) and left.offset >= lag
    return lag if is_inside and array.kind == "array" else None
