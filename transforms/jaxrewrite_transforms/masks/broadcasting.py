"""Lines up the operands of an elementwise operation, and learns their ranks from the fact that they line up."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from jaxrewrite.api import Named, Poly, Predicate, Stage, names, quoted, syntax
from jaxrewrite_transforms.masks.bounds import definition
from jaxrewrite_transforms.masks.lanes import flattened, onto, position
from jaxrewrite_transforms.masks.selection import Axis, Dim, Lanes, Rest, Selection
from jaxrewrite_transforms.masks.writer import Writer

Operand = ast.expr | Selection


def lined_up(out: Writer, operands: Sequence[Operand], fixed: bool = False) -> tuple[list[Operand], tuple[Dim, ...]]:
    """The operands on common lanes, and the axes of their result. `fixed` keeps the lanes of the first."""
    result = list(operands)
    order = [k for k, operand in enumerate(result) if isinstance(operand, Selection)]
    chosen = {k: operand for k in order if isinstance(operand := result[k], Selection)}
    if not fixed:
        order.sort(key=lambda k: (chosen[k].ramp, any(map(_runs_backwards, chosen[k].lanes))))
        layouts = {(s.front, len(s.lanes), s.lanes[0].thick, s.lanes[0].key) for s in chosen.values()}
        # Broadcasting counts axes, so a mask that stands for several cannot meet an operand that adds some.
        ranks = {len(s.dims) for s in chosen.values() if s.rest is None}
        extra = [len(_unit_axes(out, operand) or ()) for operand in result if isinstance(operand, ast.expr)]
        if len(layouts) > 1 or len(ranks) > 1 or any(rank > len(chosen[order[0]].dims) for rank in extra):
            chosen = {k: flattened(out, selection) for k, selection in chosen.items()}
    dims = chosen[order[0]].dims
    for k in order[1:]:
        chosen[k], dims = _joined(out, dims, chosen[k], fixed)
    for k, operand in enumerate(result):
        if isinstance(operand, Selection):
            result[k] = chosen[k]
        else:
            result[k], dims = with_plain(out, dims, operand)
    return result, dims


def _runs_backwards(lanes: Lanes) -> bool:
    return bool(lanes.span and lanes.span.backwards)


def _joined(out: Writer, dims: tuple[Dim, ...], other: Selection, fixed: bool) -> tuple[Selection, tuple[Dim, ...]]:
    first = Selection(other.full, dims)
    if first.floats != other.floats:
        loose, firm = (first, other) if first.floats else (other, first)
        assert loose.rest is not None
        if firm.rest is None:
            missing = len(firm.dims) - len(loose.dims) + 1
        else:
            missing = len(firm.dims) - firm.front - (len(loose.dims) - 1 - loose.front)
        # Without an axis of length 1, any other rank would set the selected axis against an ordinary one.
        guessed = Axis.ONE in firm.dims + loose.dims and firm.front == loose.front
        out.settle(loose.dims[loose.rest], max(missing, 0), guessed=guessed)
    pairs = _from_left(out, first, other) if first.floats else _from_right(out, first, other)
    merged: list[Dim] = []
    for mine, index in pairs:
        theirs = None if index is None else other.dims[index]
        if isinstance(mine, Lanes) and isinstance(theirs, Lanes) and index is not None:
            may_stretch = mine.key != theirs.key and not (mine.span or theirs.span)
            if may_stretch and not fixed:
                out.site.rely_on(Predicate.EQUAL_COUNTS, out.at)
            other = onto(out, other, index, mine, stretches=may_stretch and fixed)
        elif Axis.PLAIN in (mine, theirs) and (isinstance(mine, Lanes) or isinstance(theirs, Lanes)):
            out.refuse(f"{quoted(out.at)} sets a selected axis against an ordinary one")
        candidates = [dim for dim in (mine, theirs) if dim is not None]
        merged.append(min(candidates, key=lambda dim: (not isinstance(dim, Lanes), dim is Axis.ONE)))
    if sum(isinstance(dim, Lanes) for dim in merged) > 1 and any(getattr(d, "thick", False) for d in merged):
        out.refuse(f"{quoted(out.at)} pairs the entries of a mask with several axes", "flatten the mask first")
    return other, tuple(merged)


def _from_left(out: Writer, first: Selection, other: Selection) -> list[tuple[Dim | None, int | None]]:
    """Two arrays of unknown rank whose leading axes are selected must have one rank."""
    assert first.rest is not None and other.rest is not None
    if first.rest != other.rest:
        short, long = sorted((first, other), key=lambda selection: selection.rest or 0)
        extra = long.dims[short.rest : long.rest]
        if Axis.ONE in extra or any(isinstance(dim, Lanes) for dim in extra):
            out.settle(long.dims[long.rest or 0], 0, guessed=True)
    shared = min(first.rest, other.rest)
    if any(isinstance(dim, Lanes) for dim in first.dims[shared:] + other.dims[shared:]):
        out.refuse(f"it is not clear which axes of {quoted(out.at)} are the selected ones")
    tail = max(first.dims[shared:], other.dims[shared:], key=len)
    plain = [Axis.PLAIN if dim is Axis.ONE and first.dims != other.dims else dim for dim in tail]
    return [*((first.dims[k], k) for k in range(shared)), *((dim, None) for dim in plain)]


def _from_right(out: Writer, first: Selection, other: Selection) -> list[tuple[Dim | None, int | None]]:
    mine, start = first.dims[0 if first.rest is None else first.rest + 1 :], (
        0 if other.rest is None else other.rest + 1
    )
    theirs = range(start, len(other.dims))
    pairs: list[tuple[Dim | None, int | None]] = [
        (mine[-k] if k <= len(mine) else None, theirs[-k] if k <= len(theirs) else None)
        for k in range(max(len(mine), len(theirs)), 0, -1)
    ]
    rests = [dim for dim in first.dims + other.dims if isinstance(dim, Rest)]
    return [(rests[0], None), *pairs] if rests else pairs


def with_plain(out: Writer, dims: tuple[Dim, ...], operand: ast.expr) -> tuple[Operand, tuple[Dim, ...]]:
    """An ordinary operand either is the same for every selected entry, or has an entry for each."""
    value, layout = out.value(operand), Selection(operand, dims)
    last = max(k for k, dim in enumerate(dims) if isinstance(dim, Lanes))
    lanes, after = dims[last], len(dims) - last - 1
    assert isinstance(lanes, Lanes)
    ones = _unit_axes(out, operand)
    if value.ragged and value.rank != 0:
        out.refuse(f"the shape of {quoted(operand)} depends on the data too, and it had to stay as it is")
    if value.rank == 0 or value.kind in ("none", "str") or (value.stage == Stage.STATIC and value.kind == "unknown"):
        return operand, dims
    if layout.floats:
        assert layout.rest is not None
        if ones and True in ones[1:]:
            # `centres[:, None]` is there to make room for the selected axis.
            out.settle(dims[layout.rest], len(ones) - ones.index(True, 1) - after, guessed=True)
        if (value.rank is None or value.rank > after - 1) and not (lanes.span and lanes.span.window):
            _assume_shared(out, operand, scalar=False)
        return operand, _without_ones(dims, last)
    if ones is None:
        if not (lanes.span and lanes.span.window):
            _assume_shared(out, operand, scalar=not after)
        return operand, _without_ones(dims, last)
    out.site.rank(value)
    padded = (Axis.PLAIN,) * (len(ones) - len(dims)) + dims if layout.rest is None else dims
    padded = tuple(
        Axis.PLAIN if dim is Axis.ONE and k <= len(ones) and not ones[-k] else dim
        for k, dim in zip(range(len(padded), 0, -1), padded, strict=True)
    )
    if len(ones) > after + 1 and lanes.thick:
        out.refuse(f"{quoted(operand)} adds axes before those of {quoted(lanes.mask)}", "flatten the mask first")
    overlaps = [k for k in range(1, min(len(ones), len(dims)) + 1) if isinstance(dims[-k], Lanes) and not ones[-k]]
    for k in overlaps:
        dim = dims[-k]
        assert isinstance(dim, Lanes)
        if not (dim.span and dim.span.window):
            operand = spread(out, operand, len(ones), k, dim)
    return (Selection(operand, padded) if overlaps else operand), padded


def spread(out: Writer, operand: ast.expr, rank: int, from_end: int, lanes: Lanes) -> ast.expr:
    """An array with an entry for each selected lane, as one with an entry for every lane."""
    where = position(out, lanes)
    if rank == 1:
        # `resize` also takes a scalar, and an empty array, which cannot be indexed.
        return out.expr("jnp.resize(x, mask.size)[where]", x=operand, mask=lanes.mask, where=where)
    array = operand if out.value(operand).kind == "array" else out.expr("jnp.asarray(x)", x=operand)
    return out.expr('jnp.take(x, where, axis=k, mode="clip")', x=array, where=where, k=rank - from_end)


def _without_ones(dims: tuple[Dim, ...], last: int) -> tuple[Dim, ...]:
    return tuple(Axis.PLAIN if dim is Axis.ONE and k > last else dim for k, dim in enumerate(dims))


def _assume_shared(out: Writer, operand: ast.expr, scalar: bool) -> None:
    """Print that what an operand of unknown rank is made from does not vary with the selected entries."""
    for node in names.walk(operand, (ast.Call, ast.Attribute, ast.Subscript)):
        if isinstance(node, ast.Call) and out.value(node).rank is None and not syntax.is_generated(node):
            out.site.rely_on(Predicate.SAME_FOR_EACH_ENTRY, node)
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and syntax.path_of(node):
            if out.value(node).rank is None and out.value(node).stage != Stage.STATIC:
                if scalar:
                    out.rely_on(Predicate.SCALAR_OPERAND, node, value=0)
                else:
                    out.rely_on(Predicate.SAME_FOR_EACH_ENTRY, node)


def _unit_axes(out: Writer, operand: ast.expr) -> list[bool] | None:
    """For each axis, whether its length is 1. An array indexed with `None` is taken to have the axes that show."""
    node = definition(operand, out.history)
    if (sizes := out.value(operand).sizes()) is not None:
        ones = [size == Poly.of(1) for size in sizes]
        found = out.facts.call(node)
        if ones and found and syntax.is_constant(syntax.keyword(found.node, "keepdims"), True):
            if (axis := syntax.integer(syntax.keyword(found.node, "axis"))) is not None:
                ones[axis % len(ones)] = True
        return ones
    if isinstance(node, ast.Subscript):
        parts = [part for part in syntax.index_parts(node.slice) if not syntax.is_constant(part, ...)]
        ones = [out.value(part).kind == "none" for part in parts]
        if any(ones) and all(one or isinstance(part, ast.Slice) for one, part in zip(ones, parts, strict=True)):
            dots = len(parts) < len(syntax.index_parts(node.slice))
            return [False, *ones] if dots else [*ones, False] if ones == [True] else ones
    if isinstance(node, ast.BinOp | ast.UnaryOp):
        sides = [_unit_axes(out, part) for part in names.children(node) if isinstance(part, ast.expr)]
        return max((side for side in sides if side and any(side)), key=len, default=None)
    return None


def as_entries(out: Writer, target: Selection, value: ast.expr) -> Operand:
    """The value of an update, as a selection if it seems to hold an entry for each selected lane."""
    path = syntax.path_of(value) or ""
    if out.value(value).rank is not None or not path or len(target.lanes) > 1 or target.front:
        return value
    lanes = target.lanes[0]
    if len(target.dims) == 1 and Named.ENTRIES.fits(path):
        return Selection(spread(out, value, 1, 1, lanes), target.dims)
    if (lanes.span and lanes.span.window) or Named.ENTRIES.fits(path) == out.site.prefers("entries"):
        return value
    out.check(out.expr("jnp.ndim(x) == 2", x=value))
    out.rely_on(Predicate.ONE_FOR_EACH_ENTRY, value)
    return Selection(spread(out, value, 2, 2, lanes), target.dims)
