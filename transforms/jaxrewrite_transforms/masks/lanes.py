"""Moves between a lane of the full array and a position among the selected entries."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import Poly, Predicate, quoted, syntax
from jaxrewrite_transforms.masks.selection import Axis, Dim, Lanes, Rest, Selection, Span
from jaxrewrite_transforms.masks.writer import ALL, DOTS, Writer


def count(out: Writer, lanes: Lanes) -> ast.expr:
    out.mask_uses += 1
    total = out.expr("mask.sum()", mask=lanes.mask)
    out.counts[out.key(total)] = lanes
    return total


def position(out: Writer, lanes: Lanes) -> ast.expr:
    """For each lane, its position among the selected entries."""
    out.mask_uses += 1
    if span := lanes.span:
        steps = Poly.parse(span.steps)
        return (Poly.parse(span.end) - 1 - steps if span.backwards else steps - Poly.parse(span.first)).node()
    running = "jnp.cumsum(mask).reshape(mask.shape) - 1" if lanes.thick else "jnp.cumsum(mask) - 1"
    return out.expr(running, mask=lanes.mask)


def lane_at(out: Writer, lanes: Lanes, where: ast.expr) -> ast.expr:
    """The lane of the selected entry at a position that is in range."""
    out.mask_uses += 1
    if span := lanes.span:
        offset = Poly.parse(where)
        return (Poly.parse(span.end) - 1 - offset if span.backwards else Poly.parse(span.first) + offset).node()
    if syntax.integer(where) == 0:
        return out.expr("jnp.argmax(mask)", mask=lanes.mask)
    return ast.Subscript(_order(out, lanes), where, ast.Load())


def _order(out: Writer, lanes: Lanes) -> ast.expr:
    return out.named(out.expr("jnp.flatnonzero(mask, size=mask.size)", mask=lanes.mask), "order")


def with_dim(dims: tuple[Dim, ...], index: int, *new: Dim) -> tuple[Dim, ...]:
    return (*dims[:index], *new, *dims[index + 1 :])


def along(dims: tuple[Dim, ...], index: int, part: ast.expr) -> list[ast.expr]:
    """An index that applies `part` to one of these axes."""
    if any(isinstance(dim, Rest) for dim in dims[:index]):
        return [DOTS, part, *[ALL] * (len(dims) - index - 1)]
    return [*[ALL] * index, part]


def thin(out: Writer, lanes: Lanes) -> Lanes:
    """The lanes, with a check that their mask has one axis."""
    if lanes.rank is None:
        out.check(out.expr("mask.ndim == 1", mask=lanes.mask))
        out.rely_on(Predicate.ASSERTED_RANK, lanes.mask, value=1)
    elif lanes.thick:
        out.refuse(f"{quoted(lanes.mask)} selects along several axes at once", "flatten the mask and the array")
    return replace(lanes, rank=1)


def flat_lanes(out: Writer, lanes: Lanes) -> Lanes:
    if not lanes.thick:
        return lanes
    name = f"flat_{lanes.mask.id}" if isinstance(lanes.mask, ast.Name) else "flat_mask"
    return Lanes(lanes.key, out.kept(out.expr("mask.ravel()", mask=lanes.mask), name), 1)


def flattened(out: Writer, selection: Selection) -> Selection:
    """With one axis for the lanes, so that the full array has the rank of the original's."""
    index = next((k for k, dim in enumerate(selection.dims) if isinstance(dim, Lanes) and dim.thick), None)
    if index is None:
        return selection
    out.mask_uses += 1
    dims, lanes = selection.dims, selection.lanes[0]
    if len(dims) == 1:
        full = out.expr("x.ravel()", x=selection.full)
    elif index == 0:
        array = out.named(selection.full, "values", "entries", "terms")
        rank = lanes.rank or out.expr("mask.ndim", mask=lanes.mask)
        template = "x.reshape(-1, x.shape[-1])" if dims[1:] == (Axis.PLAIN,) else "x.reshape(-1, *x.shape[rank:])"
        wish = f"flat_{array.id}" if isinstance(array, ast.Name) else "rows"
        full = out.named(out.expr(template, x=array, rank=rank), wish)
    else:
        return replace(selection, dims=with_dim(dims, index, thin(out, lanes)))
    return replace(selection, full=full, dims=with_dim(dims, index, flat_lanes(out, lanes)), variable="")


def onto(out: Writer, selection: Selection, index: int, target: Lanes, *, stretches: bool = False) -> Selection:
    """With the entries along one axis moved to other lanes, of which there are as many unless it `stretches` one."""
    source = selection.dims[index]
    assert isinstance(source, Lanes)
    if source.key == target.key and source.thick == target.thick:
        return replace(selection, dims=with_dim(selection.dims, index, target))
    selection = flattened(out, selection)
    dims = with_dim(selection.dims, index, target)
    if source.key == target.key and not target.thick:
        return replace(selection, dims=dims)
    if _coincide(out, source, target):
        return Selection(selection.full, dims, ramp=selection.ramp)
    if selection.ramp:
        return Selection(position(out, target), dims, ramp=True)
    source, where = flat_lanes(out, source), position(out, target)
    where = out.expr("jnp.minimum(k, n - 1)", k=where, n=count(out, source)) if stretches else where
    lanes = lane_at(out, source, where)
    return Selection(syntax.subscript(selection.full, along(dims, index, lanes)), dims)


def _coincide(out: Writer, source: Lanes, target: Lanes) -> bool:
    mine, theirs = source.span, target.span
    if not mine or not theirs or mine.backwards != theirs.backwards:
        return False
    if mine.window or theirs.window:
        return mine.window == theirs.window
    if mine.tail and mine.tail == theirs.tail and not out.site.prefers("general"):
        out.rely_on(Predicate.EQUAL_TAILS, out.at)
        return True
    return False


def packed(out: Writer, selection: Selection, index: int) -> Selection:
    """With the selected entries next to each other along one axis."""
    selection = flattened(out, selection)
    lanes = selection.dims[index]
    assert isinstance(lanes, Lanes)
    if lanes.span:
        return selection
    full = syntax.subscript(selection.full, along(selection.dims, index, _order(out, lanes)))
    return Selection(full, with_dim(selection.dims, index, prefix(out, lanes)))


def prefix(out: Writer, lanes: Lanes) -> Lanes:
    """As many lanes, from the first one on."""
    steps = out.kept(out.expr("jnp.arange(mask.size)", mask=lanes.mask), "positions")
    total = out.kept(count(out, lanes), "count", "n_selected")
    mask = out.kept(out.expr("steps < total", steps=steps, total=total), "filled", "in_use")
    return Lanes(f"packed {lanes.key}", mask, 1, Span(steps, ast.Constant(0), total))


def reversed_along(out: Writer, selection: Selection, index: int) -> Selection:
    selection = flattened(out, selection)
    lanes = selection.dims[index]
    assert isinstance(lanes, Lanes)
    out.mask_uses += 1
    backwards = ast.Slice(None, None, Poly.of(-1).node())
    if lanes.span and not lanes.span.window:
        turned = replace(
            lanes, key=f"reversed {lanes.key}", span=replace(lanes.span, backwards=not lanes.span.backwards)
        )
        return selection.rearranged(selection.full, with_dim(selection.dims, index, turned))
    mask = out.kept(ast.Subscript(lanes.mask, backwards, ast.Load()), "reversed_mask")
    full = syntax.subscript(selection.full, along(selection.dims, index, backwards))
    return selection.rearranged(full, with_dim(selection.dims, index, Lanes(f"reversed {lanes.key}", mask, 1)))


def in_order(out: Writer, selection: Selection, index: int) -> Selection:
    """With one axis for the lanes, along which the entries stand in their own order."""
    selection = flattened(out, selection)
    lanes = selection.dims[index]
    if isinstance(lanes, Lanes) and lanes.span and lanes.span.backwards:
        forwards = replace(lanes, key=f"forwards {lanes.key}", span=replace(lanes.span, backwards=False))
        return onto(out, selection, index, forwards)
    return selection


def resolve_axis(out: Writer, selection: Selection, axis: int, sure: bool = False) -> tuple[Selection, int]:
    """Where an axis of the original's array is among the dims, once it has been split off the unknown ones.

    `sure` says that it cannot be the lanes that lie beyond the unknown axes.
    """
    dims = list(selection.dims if axis >= 0 else selection.dims[::-1])
    steps = axis if axis >= 0 else -1 - axis
    for index in range(steps + 1):
        if index >= len(dims):
            out.refuse(f"it is not clear which axis of {quoted(out.at)} is the selected one")
        if isinstance(rest := dims[index], Rest):
            if dims[index + 1 : index + 2] and isinstance(dims[index + 1], Axis):
                dims[index : index + 2] = [Axis.PLAIN, rest]
            elif index + 1 < len(dims) and not sure:
                out.settle(rest, 1, more=True, guessed=True)
            else:
                dims[index : index + 1] = [Axis.PLAIN, replace(rest, taken=rest.taken + 1)]
    result = replace(selection, dims=tuple(dims if axis >= 0 else dims[::-1]))
    return result, steps if axis >= 0 else len(dims) - 1 - steps


def full_axes(out: Writer, selection: Selection, index: int, written: int) -> list[ast.expr]:
    """The axes of the full array that stand for one of the original's, which the code calls `written`."""
    dim, thick = selection.dims[index], next((lanes for lanes in selection.lanes if lanes.thick), None)
    if thick is None:
        return [Poly.of(written).node()]
    rank = thick.ndim
    if dim is not thick:
        if index > selection.front and (selection.rest or 0) < index:
            return [Poly.of(index - len(selection.dims)).node()]
        passes = (index > selection.front) == (written >= 0)
        return [((rank - 1) * (1 if written >= 0 else -1) * passes + written).node()]
    first = Poly.of(written) if written >= 0 else -rank + written + 1
    if thick.rank:
        return [(first + k).node() for k in range(thick.rank)]
    bounds = [rank] if first == Poly() else [first, first + rank]
    return [ast.Starred(out.expr("range(bounds)", bounds=bounds), ast.Load())]


def axis_argument(out: Writer, axes: list[ast.expr]) -> ast.expr:
    if len(axes) > 1:
        return ast.Tuple(axes, ast.Load())
    return out.expr("tuple(axes)", axes=axes[0].value) if isinstance(axes[0], ast.Starred) else axes[0]
