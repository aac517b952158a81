"""The size of a selection, and the functions that rearrange one."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import LibraryCall, Poly, quoted, syntax
from jaxrewrite_transforms.masks import elementwise, spans
from jaxrewrite_transforms.masks import lanes as moves
from jaxrewrite_transforms.masks.bounds import size_of
from jaxrewrite_transforms.masks.broadcasting import Operand, lined_up
from jaxrewrite_transforms.masks.indexing import slot_of
from jaxrewrite_transforms.masks.reductions import written_axes
from jaxrewrite_transforms.masks.selection import Axis, Dim, Lanes, Rest, Selection, Term, full_of
from jaxrewrite_transforms.masks.writer import ALL, DOTS, NEW_AXIS, Writer


def length(out: Writer, selection: Selection, axis: int) -> ast.expr:
    selection, index = moves.resolve_axis(out, selection, axis)
    if isinstance(dim := selection.dims[index], Lanes):
        return moves.count(out, dim)
    return out.expr("x.shape[k]", x=selection.full, k=moves.full_axes(out, selection, index, axis)[0])


def size(out: Writer, selection: Selection) -> ast.expr:
    if len(selection.dims) == 1:
        return moves.count(out, selection.lanes[0])
    full, mask = out.masked(selection)
    return out.expr("jnp.broadcast_to(mask, x.shape).sum()", mask=mask, x=full)


def transposed(out: Writer, selection: Selection) -> Selection:
    selection = moves.flattened(out, selection)
    return selection.rearranged(ast.Attribute(selection.full, "T", ast.Load()), selection.dims[::-1])


def raveled(out: Writer, selection: Selection) -> Selection:
    """All its entries along one axis, which is a selection by a mask of the full shape."""
    selection = moves.in_order(out, selection, selection.front) if not selection.lanes[0].thick else selection
    if len(selection.dims) == 1:
        return selection
    full, mask = out.masked(replace(selection, full=out.named(selection.full, "values", "entries")))
    whole = out.kept(out.expr("jnp.broadcast_to(mask, x.shape)", mask=mask, x=full), "everywhere")
    rank = out.site.rank(out.value(full))
    return selection.rearranged(full, (Lanes(f"all of {selection.dims}", whole, rank),))


def reshaped(out: Writer, selection: Selection, shape: list[ast.expr]) -> Operand:
    sizes = [syntax.integer(part) for part in shape]
    if sizes.count(-1) != 1 or not set(sizes) <= {1, -1}:
        out.refuse(f"{quoted(out.at)} regroups the selected entries")
    parts: list[Term] = [ALL if size == -1 else NEW_AXIS for size in sizes]
    return slot_of(out, raveled(out, selection), parts).result


def expanded(out: Writer, selection: Selection, axis: int) -> Selection:
    parts: list[Term] = [*[ALL] * axis, NEW_AXIS] if axis >= 0 else [DOTS, NEW_AXIS, *[ALL] * (-1 - axis)]
    return slot_of(out, selection, parts).result


def _axis(out: Writer, found: LibraryCall, position: int, default: int | None) -> int | None:
    node = found.argument(position, "axis")
    axes = written_axes(out, node) if node else [default] if default is not None else None
    if axes and len(axes) > 1:
        out.refuse(f"{quoted(out.at)} works along several axes")
    return axes[0] if axes else None


def _located(out: Writer, selection: Selection, axis: int | None) -> tuple[Selection, int]:
    if axis is None:
        return moves.flattened(out, raveled(out, selection)), 0
    return moves.resolve_axis(out, moves.flattened(out, selection), axis)


def flipped(out: Writer, found: LibraryCall, selection: Selection) -> Selection:
    axis = 0 if found.name == "flipud" else _axis(out, found, 1, None)
    if axis is None and selection.rest is not None:
        out.settle(selection.dims[selection.rest], 0, guessed=True)
    for each in range(len(selection.dims)) if axis is None else [axis]:
        selection, index = _located(out, selection, each)
        if isinstance(selection.dims[index], Lanes):
            selection = moves.reversed_along(out, selection, index)
        else:
            selection = selection.rearranged(out.expr("jnp.flip(x, k)", x=selection.full, k=each))
    return selection


def running(out: Writer, found: LibraryCall, selection: Selection) -> Selection:
    """`cumsum` and `cumprod`."""
    selection, index = _located(out, selection, _axis(out, found, 1, None))
    selection = out.filled(moves.in_order(out, selection, index), int(found.name == "cumprod"))
    return Selection(found.with_args([selection.full, *found.args[1:]]), selection.dims)


def _last_axis(out: Writer, found: LibraryCall, selection: Selection, position: int) -> tuple[Selection, int]:
    """A function that is given no axis is most likely used on a vector."""
    if not found.argument(position, "axis") and selection.floats and len(selection.dims) == 2:
        out.settle(selection.dims[1], 0, guessed=True)
    return _located(out, selection, _axis(out, found, position, -1))


def differences(out: Writer, found: LibraryCall, selection: Selection) -> Selection:
    if syntax.integer(found.argument(1, "n") or ast.Constant(1)) != 1 or {"prepend", "append"} & {
        k.arg for k in found.node.keywords
    }:
        out.refuse(f"the arguments of {quoted(out.at)} are too involved to follow")
    selection, index = _last_axis(out, found, selection, 2)
    if not isinstance(selection.dims[index], Lanes):
        return Selection(found.with_args([selection.full, *found.args[1:]]), selection.dims, finite=selection.finite)
    selection = moves.packed(out, moves.in_order(out, selection, index), index)
    lanes = selection.dims[index]
    assert isinstance(lanes, Lanes) and lanes.span
    mask = out.kept(out.expr("mask[:-1] & mask[1:]", mask=lanes.mask), "pairs", "in_pair")
    span = replace(
        lanes.span,
        steps=out.expr("x[:-1]", x=lanes.span.steps),
        end=(Poly.parse(lanes.span.end) - 1).node(),
        window="",
        tail="",
    )
    dims = moves.with_dim(selection.dims, index, Lanes(f"differences of {lanes.key}", mask, 1, span))
    return Selection(found.with_args([selection.full, *found.args[1:]]), dims)


def in_sorted_order(out: Writer, found: LibraryCall, selection: Selection) -> Selection:
    """`sort` and `argsort`. The dropped lanes are sorted to the end."""
    selection, index = _last_axis(out, found, selection, 1)
    lanes = selection.dims[index]
    if not isinstance(lanes, Lanes):
        return Selection(found.with_args([selection.full, *found.args[1:]]), selection.dims, finite=selection.finite)
    if len(selection.dims) > 1 or any(item.arg != "axis" for item in found.node.keywords):
        out.refuse(f"{quoted(out.at)} sorts more than a vector, or with options")
    selection = moves.in_order(out, selection, index)
    lanes, full = selection.lanes[0], out.named(selection.full, "values", "entries")
    order = out.named(out.expr("jnp.lexsort((x, ~mask))", x=full, mask=lanes.mask), "ranking", "order")
    source = full if found.name == "sort" else moves.position(out, lanes)
    return Selection(ast.Subscript(source, order, ast.Load()), (moves.prefix(out, lanes),))


def normalised(out: Writer, found: LibraryCall, selection: Selection) -> Selection:
    """`softmax` and `log_softmax`. With `where=` they are right whether or not the axis is the selected one."""
    if len(found.args) > 2 or syntax.keyword(found.node, "where"):
        out.refuse(f"the arguments of {quoted(out.at)} are too involved to follow")
    axis = _axis(out, found, 1, -1)
    if axis == -1 and isinstance(selection.dims[-1], Axis):
        selection = out.made_finite(selection)
        return Selection(found.with_args([selection.full, *found.args[1:]]), selection.dims, finite=selection.finite)
    selection = moves.flattened(out, selection)
    full, mask = out.masked(selection)
    node = found.with_args([full, *found.args[1:]])
    node.keywords = [*node.keywords, ast.keyword("where", mask)]
    zeros = found.name == "softmax"
    return Selection(node, selection.dims, 0 if zeros else None, finite=zeros)


def joined(out: Writer, found: LibraryCall, items: tuple[Term, ...]) -> Selection:
    """`stack`, `column_stack` and `concatenate`."""
    operands = [item for item in items if isinstance(item, Selection | ast.expr)]
    selections = [moves.flattened(out, item) for item in operands if isinstance(item, Selection)]
    if len(operands) < len(items):
        out.refuse(f"the arguments of {quoted(out.at)} are too involved to follow")
    axis = _axis(out, found, 1, 0) if found.name not in ("array", "asarray") else 0
    if found.name == "concatenate" and axis == 0 and all(s.front == 0 and len(s.lanes) == 1 for s in selections):
        return _end_to_end(out, found, operands)
    if len(selections) < len(items) or axis is None:
        out.refuse(f"{quoted(out.at)} joins a selection with an array of fixed size")
    if found.name == "column_stack":
        if any(s.front for s in selections):
            out.refuse(f"{quoted(out.at)} joins selections end to end")
        lanes = selections[0].lanes[0]
        columns = [moves.onto(out, s, 0, lanes).full for s in selections]
        return Selection(found.with_args([ast.List(columns, ast.Load())]), (lanes, Axis.PLAIN))
    lined, dims = lined_up(out, selections)
    node = found.with_args([ast.List([full_of(item) for item in lined], ast.Load()), *found.args[1:]])
    if found.name == "concatenate":
        result, index = moves.resolve_axis(out, Selection(node, dims), axis)
        if isinstance(result.dims[index], Lanes):
            out.refuse(f"{quoted(out.at)} joins selections end to end")
        return replace(result, dims=moves.with_dim(result.dims, index, Axis.PLAIN))
    layout = Selection(node, dims)
    if axis not in (0, -1):
        layout, _ = moves.resolve_axis(out, layout, axis - 1 if axis > 0 else axis + 1)
    index = axis if axis >= 0 else len(layout.dims) + 1 + axis
    return Selection(node, (*layout.dims[:index], Axis.PLAIN, *layout.dims[index:]))


def _end_to_end(out: Writer, found: LibraryCall, operands: list[Operand]) -> Selection:
    arrays, masks, tails = [], [], list[tuple[Dim, ...]]()
    for operand in operands:
        if isinstance(operand, Selection):
            operand = moves.in_order(out, operand, 0)
            arrays.append(operand.full)
            masks.append(operand.lanes[0].mask)
            tails.append(operand.dims[1:])
        else:
            arrays.append(out.named(operand, "extra"))
            masks.append(out.expr("jnp.ones(len(x), dtype=bool)", x=arrays[-1]))
    mask = out.expr("jnp.concatenate([masks])", masks=masks)
    lanes = Lanes(out.key(mask), out.kept(mask, "joined_mask"), 1)
    tail = min(tails, key=lambda dims: any(isinstance(dim, Rest) for dim in dims))
    return Selection(found.with_args([ast.List(arrays, ast.Load()), *found.args[1:]]), (lanes, *tail))


def arange(out: Writer, args: list[ast.expr]) -> Selection | None:
    """`arange` with a traced bound."""
    step = syntax.integer(args[2]) if len(args) == 3 else 1
    start, stop = (ast.Constant(0), args[0]) if len(args) == 1 else args[:2]
    if step not in (1, -1) or any(out.value(bound).dtype == "float" for bound in (start, stop)):
        return None
    total = stop if syntax.integer(start) == 0 and step == 1 else ((Poly.parse(stop) - Poly.parse(start)) * step).node()
    if not out.facts.traced(total):
        steps = Poly.parse(out.expr("jnp.arange(n)", n=total))
        raise Fixed((Poly.parse(start) + steps * step).node())
    lanes = spans.counted(out, total)
    if lanes is None:
        return None
    ramp = Selection(moves.position(out, lanes), (lanes,), ramp=True)
    if syntax.integer(start) == 0 and step == 1:
        return ramp
    return elementwise.binary(out, ast.BinOp(start, ast.Add() if step == 1 else ast.Sub(), ramp.full), start, ramp)


class Fixed(Exception):
    """An expression turned out to have a fixed size, and this is its new form."""

    def __init__(self, node: ast.expr) -> None:
        self.node = node


def constructed(out: Writer, found: LibraryCall) -> Selection | None:
    """`zeros`, `ones` or `full` with a traced length."""
    sizes = syntax.index_parts(found.args[0])
    dims: list[Dim] = []
    for k, written in enumerate(sizes):
        lanes = spans.counted(out, written) if out.facts.traced(written) else None
        if lanes is None and out.facts.traced(written):
            return None
        if lanes:
            lanes = moves.flat_lanes(out, lanes)
            sizes[k] = size_of(lanes.mask, 0)
        dims.append(lanes or Axis.PLAIN)
    return Selection(found.with_args([syntax.join_index(sizes), *found.args[1:]]), tuple(dims), finite=True)
