"""Calls of library functions that make a selection or are given one."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from jaxrewrite.api import OPS, LibraryCall, Op, call, quoted, syntax
from jaxrewrite_transforms.masks import elementwise, products, reductions, shapes
from jaxrewrite_transforms.masks import lanes as moves
from jaxrewrite_transforms.masks.broadcasting import Operand, lined_up
from jaxrewrite_transforms.masks.indexing import coordinate, lanes_of, slot_of
from jaxrewrite_transforms.masks.selection import (
    Axis,
    Coordinates,
    Escapes,
    Lanes,
    Selection,
    Term,
    full_of,
    is_plain,
    or_plain,
)
from jaxrewrite_transforms.masks.updates import sent_to
from jaxrewrite_transforms.masks.writer import ALL, Writer

COPIES = frozenset({"array", "asarray", "copy", "astype"})
LOOKUPS = {"isin": 0, "interp": 0, "digitize": 0, "searchsorted": 1, "polyval": 1}
"""Each is elementwise in this argument."""
ALONG_ONE_AXIS: dict[str, Callable[[Writer, LibraryCall, Selection], Selection]] = {
    "flip": shapes.flipped,
    "flipud": shapes.flipped,
    "cumsum": shapes.running,
    "cumprod": shapes.running,
    "diff": shapes.differences,
    "sort": shapes.in_sorted_order,
    "argsort": shapes.in_sorted_order,
    "softmax": shapes.normalised,
    "log_softmax": shapes.normalised,
}
ENTRYWISE_LOSSES = frozenset(
    {"l2_loss", "squared_error", "huber_loss", "log_cosh", "sigmoid_binary_cross_entropy"}
)
ROW_LOSSES = frozenset({"softmax_cross_entropy", "softmax_cross_entropy_with_integer_labels"})
DENSITIES = frozenset({"pdf", "logpdf", "cdf", "logcdf", "pmf", "logpmf"})
SIZED = "pass `size=` and `fill_value=`, or work with a mask"


def source(out: Writer, found: LibraryCall) -> Term | None:
    """What a call with ordinary arguments gives, if that is of a size that the data decides."""
    if found.library not in ("jax", "method") or not found.args or syntax.keyword(found.node, "size"):
        return None
    first, name = found.args[0], found.name
    if name in ("nonzero", "flatnonzero", "argwhere", "extract", "compress") or (
        name == "where" and len(found.args) == 1
    ):
        if found.library == "method" and out.value(first).kind == "numpy":
            return None
        out.sources.append(out.at)
        is_bool = out.value(first).dtype == "bool" and out.value(first).kind in ("array", "unknown")
        mask = (
            first
            if is_bool
            else out.expr("jnp.not_equal(x, 0)" if out.value(first).kind != "array" else "x != 0", x=first)
        )
        return _located(out, found, lanes_of(out, mask))
    if found.op.data_shaped and not syntax.keyword(found.node, "length"):
        raise Escapes(found.node, f"the shape of {quoted(found.node)} depends on the data", SIZED)
    if found.library == "jax" and any(map(out.facts.traced, found.concrete_arguments())):
        made = None
        if name == "arange" and not found.node.keywords:
            made = shapes.arange(out, list(found.args))
        elif found.op.role == "constructor":
            made = shapes.constructed(out, found)
        out.sources += [out.at] if made else []
        return made
    return None


def _located(out: Writer, found: LibraryCall, lanes: Lanes) -> Term:
    match found.name:
        case "flatnonzero":
            return coordinate(out, moves.flat_lanes(out, lanes), 0)
        case "argwhere":
            return Selection(
                out.expr("jnp.stack(jnp.indices(mask.shape), axis=-1)", mask=lanes.mask), (lanes, Axis.PLAIN)
            )
        case "extract" | "compress":
            axes = reductions.written_axes(out, found.argument(2, "axis"))
            array = found.args[1] if axes else out.expr("jnp.ravel(x)", x=found.args[1])
            out.assume(
                "length", array, f"{quoted(lanes.mask)} has an entry for each of {quoted(found.args[1])}"
            )
            if axes and axes[0] < 0:
                out.refuse(f"{quoted(out.at)} counts its axis from the end")
            return slot_of(out, array, [*[ALL] * (axes or [0])[0], moves.flat_lanes(out, lanes).mask]).result
    return Coordinates(lanes)


def library_call(out: Writer, found: LibraryCall, args: list[Term], options: dict[str, Term]) -> Term:
    """`found` has the arguments that are ordinary as they now are."""
    name, first = found.name, args[0] if args else None
    if found.library in ("numpy", "math", "torch"):
        out.refuse(f"{quoted(found.node.func)} runs on the host", "use its twin in jax.numpy")
    if (
        isinstance(first, tuple)
        and found.library == "jax"
        and name in ("stack", "concatenate", "column_stack", "array", "asarray")
    ):
        return shapes.joined(out, found, first)
    operands = [arg for arg in args if isinstance(arg, Selection | ast.expr)]
    if len(operands) == len(args) and (result := _special(out, found, operands, options)) is not None:
        return result
    if len(operands) == len(args) and all(map(is_plain, options.values())):
        if (result := _general(out, found, operands)) is not None:
            return result
    raise Escapes(
        found.node,
        f"{quoted(found.node.func)} is given a selection, and its result depends on which entries are there",
        "give it the whole array and a mask or weights",
    )


def _special(out: Writer, found: LibraryCall, args: list[Operand], options: dict[str, Term]) -> Term | None:
    """The functions that may take a second selection by keyword."""
    position = {"average": 2, "bincount": 1, "histogram": 3}.get(found.name)
    first = args[0] if args else None
    if found.library != "jax" or position is None or not isinstance(first, Selection):
        return None
    weights = args[position] if len(args) > position else options.get("weights")
    if not (weights is None or isinstance(weights, Selection)) or not all(
        is_plain(v) for k, v in options.items() if k != "weights"
    ):
        return None
    if found.name == "average":
        return (
            reductions.reduced(out, found, first)
            if weights is None
            else _weighted_mean(out, found, first, weights)
        )
    if found.name == "bincount":
        size = syntax.keyword(found.node, "length")
        if size is None:
            return None
        first = moves.flattened(out, shapes.raveled(out, first))
        weighted = (
            {"weights": moves.onto(out, shapes.raveled(out, weights), 0, first.lanes[0]).full}
            if weights
            else {}
        )
        return _recalled(found, [sent_to(out, first, size)], weighted)
    bins = found.argument(1, "bins")
    if (
        weights
        or not (found.argument(2, "range") or (bins and out.value(bins).rank == 1))
        or syntax.keyword(found.node, "density")
    ):
        return None
    # NaN is sorted past the last edge, and what lies there is not counted.
    full, mask = out.masked(first)
    return found.with_args([out.expr("jnp.where(mask, x, jnp.nan)", mask=mask, x=full), *found.args[1:]])


def _recalled(found: LibraryCall, args: list[ast.expr], options: dict[str, ast.expr]) -> ast.Call:
    return call(
        found.node.func, *args, **({str(item.arg): item.value for item in found.node.keywords} | options)
    )


def _weighted_mean(out: Writer, found: LibraryCall, values: Selection, weights: Selection) -> ast.expr | None:
    axes = reductions.written_axes(out, found.argument(1, "axis"))
    if axes is None:
        (left, right), _ = lined_up(out, [values, weights], fixed=True)
        assert isinstance(left, Selection) and isinstance(right, Selection)
    elif axes == [0] and not values.front and not weights.front and len(values.lanes) == 1:
        left = moves.flattened(out, values)
        right = moves.onto(out, weights, 0, left.lanes[0])
    else:
        return None
    return _recalled(found, [out.zeroed(left), *found.args[1:2]], {"weights": out.filled(right, 0).full})


def _general(out: Writer, found: LibraryCall, args: list[Operand]) -> Term | None:
    name, first = found.name, args[0]
    if found.library == "builtin":
        return _builtin(out, found, args)
    if found.library == "other":
        return _loss(out, found, args) if found.qualified.startswith("optax.") else None
    if found.op.role == "elementwise" or (name == "where" and len(args) == 3):
        extra = [item.value for item in found.node.keywords if name == "clip"]
        return elementwise.apply(
            out,
            name,
            [*args, *extra],
            lambda parts: found.with_args(parts[: len(args)]),
            None if name in elementwise.FOLDS else found.op,
        )
    if name in DENSITIES and "multivariate" not in found.qualified and "dirichlet" not in found.qualified:
        op = Op(singular=tuple(range(len(args))), safe=0.5 if "beta" in found.qualified else 1)
        return elementwise.apply(out, name, args, found.with_args, op)
    if name in ("dot", "matmul") and len(args) == 2:
        return products.matrix_product(out, args[0], args[1], found.with_args)
    if name in ("vdot", "inner") and len(args) == 2:
        return _inner(out, found, args)
    if name == "outer":
        return products.outer_product(out, args, found.with_args)
    if name == "einsum" and isinstance(first, ast.Constant) and isinstance(first.value, str):
        return products.einsum(out, first.value, args[1:], lambda parts: found.with_args([first, *parts]))
    if name.startswith("segment_") and len(args) > 1:
        return _segments(out, found, args)
    if name == "take_along_axis" and len(args) > 1:
        return _taken_along(out, found, args)
    if name == "take" and len(args) > 1 and isinstance(first, ast.expr) and isinstance(args[1], Selection):
        if reductions.written_axes(out, found.argument(2, "axis")) not in (None, [0]):
            return None
        dims = slot_of(out, first, [args[1]]).result.dims if found.argument(2, "axis") else args[1].dims
        return Selection(found.with_args([full_of(arg) for arg in args]), dims)
    if name in ("allclose", "array_equal") and len(args) == 2:
        test = "isclose" if name == "allclose" else "equal"
        same = elementwise.apply(
            out, test, args, lambda parts: ast.Call(out.expr(f"jnp.{test}"), parts, found.node.keywords)
        )
        full, mask = out.masked(same)
        return out.expr("jnp.all(x, where=mask)", x=full, mask=mask)
    position = LOOKUPS.get(name, 0)
    only = args[position] if position < len(args) else None
    if not isinstance(only, Selection) or sum(isinstance(arg, Selection) for arg in args) > 1:
        return None
    return _of_one(
        out,
        found,
        only,
        lambda full: found.with_args([*found.args[:position], full, *found.args[position + 1 :]]),
    )


def _of_one(
    out: Writer, found: LibraryCall, selection: Selection, on: Callable[[ast.expr], ast.expr]
) -> Term | None:
    name, others = found.name, list(found.args[1:])
    if name in reductions.NAMES:
        return reductions.reduced(out, found, selection)
    if name in ALONG_ONE_AXIS:
        return ALONG_ONE_AXIS[name](out, found, selection)
    if name in COPIES or name.startswith(("float", "int", "uint", "bool")) and name not in OPS:
        whole = selection.fill in (0, 1) and not syntax.keyword(found.node, "ndmin")
        return Selection(
            on(selection.full),
            selection.dims,
            selection.fill if whole else None,
            selection.exact and whole,
            selection.finite,
        )
    if found.op.role == "like" and not syntax.keyword(found.node, "shape"):
        return Selection(on(selection.full), selection.dims, finite=True)
    if name in LOOKUPS:
        selection = out.made_finite(selection) if name in ("interp", "polyval") else selection
        return Selection(on(selection.full), selection.dims, finite=selection.finite)
    if name == "one_hot" and not syntax.keyword(found.node, "axis"):
        return Selection(on(selection.full), (*selection.dims, Axis.PLAIN), finite=True)
    if name in ("ravel", "flatten") and not others:
        return shapes.raveled(out, selection)
    if name == "reshape" and others:
        return shapes.reshaped(out, selection, others if len(others) > 1 else syntax.index_parts(others[0]))
    if name == "transpose" and not others and not found.node.keywords:
        return shapes.transposed(out, selection)
    if name == "expand_dims" and (axis := syntax.integer(found.argument(1, "axis"))) is not None:
        return shapes.expanded(out, selection, axis)
    if name == "size" and not others and not found.node.keywords:
        return shapes.size(out, selection)
    if name == "squeeze" and selection.lanes and found.argument(1, "axis"):
        axis = syntax.integer(found.argument(1, "axis"))
        if axis is not None:
            selection, index = moves.resolve_axis(out, moves.flattened(out, selection), axis)
            if not isinstance(selection.dims[index], Lanes):
                return selection.rearranged(on(selection.full), moves.with_dim(selection.dims, index))
    return None


def _builtin(out: Writer, found: LibraryCall, args: list[Operand]) -> Term | None:
    first = args[0]
    if not isinstance(first, Selection) or len(args) > 1 or found.node.keywords:
        return None
    if found.name == "len":
        return shapes.length(out, first, 0)
    if found.name == "abs":
        return elementwise.apply(out, "abs", args, found.with_args)
    if found.name in ("sum", "any", "all"):
        node = call(out.expr(f"jnp.{found.name}"), first.full, **({"axis": 0} if len(first.dims) > 1 else {}))
        return reductions.reduced(out, LibraryCall(node, "jax", "", found.name, (first.full,)), first)
    return None


def _inner(out: Writer, found: LibraryCall, args: list[Operand]) -> Term | None:
    if not all(isinstance(arg, Selection) for arg in args):
        return products.matrix_product(out, args[0], args[1], found.with_args)
    lined, dims = lined_up(out, args)
    if found.name == "inner" and len(dims) > 1:
        return None
    lined = [
        moves.flattened(out, arg) if found.name == "inner" and isinstance(arg, Selection) else arg
        for arg in lined
    ]
    return found.with_args([out.zeroed(arg) for arg in lined if isinstance(arg, Selection)])


def _segments(out: Writer, found: LibraryCall, args: list[Operand]) -> ast.expr | None:
    data, ids = args[:2]
    total = found.argument(2, "num_segments")
    if not isinstance(data, Selection) or not isinstance(ids, Selection) or total is None or data.front:
        return None
    if {item.arg for item in found.node.keywords} - {"num_segments"} or len(args) > 3:
        return None
    if ids.rest is not None:
        out.settle(ids.dims[ids.rest], 0)
    ids = moves.flattened(out, ids)
    data = moves.onto(out, data, 0, ids.lanes[0])
    data = data if found.name == "segment_sum" else out.filled(data, 1)
    return found.with_args([data.full, sent_to(out, ids, total), *found.args[2:]])


def _taken_along(out: Writer, found: LibraryCall, args: list[Operand]) -> Selection | None:
    array, indices = args[:2]
    axis = syntax.integer(found.argument(2, "axis"))
    if not isinstance(array, Selection) or not isinstance(indices, Selection) or axis is None:
        return None
    if len(array.lanes) > 1 or array.front != indices.front:
        return None
    indices, index = moves.resolve_axis(out, moves.flattened(out, indices), axis)
    if isinstance(indices.dims[index], Lanes):
        return None
    array = moves.onto(out, array, array.front, indices.lanes[0])
    return Selection(
        found.with_args([array.full, indices.full, *found.args[2:]]),
        moves.with_dim(indices.dims, index, Axis.PLAIN),
    )


def _loss(out: Writer, found: LibraryCall, args: list[Operand]) -> Operand | None:
    if found.name in ENTRYWISE_LOSSES:
        return elementwise.apply(out, found.name, args, found.with_args, Op())
    if found.name not in ROW_LOSSES or len(args) != 2 or found.node.keywords:
        return None
    logits, labels = args
    if not isinstance(logits, Selection) or not isinstance(labels, Selection) or logits.front or labels.front:
        return None
    logits, index = moves.resolve_axis(out, logits, -1, sure=True)
    if isinstance(logits.dims[index], Lanes):
        return None
    if logits.lanes[0].thick != labels.lanes[0].thick:
        logits = moves.flattened(out, logits)
    labels = moves.onto(out, labels, 0, logits.lanes[0])
    node = found.with_args([out.made_finite(logits).full, out.zeroed(labels)])
    return or_plain(Selection(node, logits.dims[:-1], finite=True))


def mapped(out: Writer, node: ast.Call, vmap: LibraryCall, args: list[Term]) -> Selection:
    """`vmap(f)(selection)`. Nothing is known of `f`, so the dropped lanes get a copy of a selected entry."""
    axes = vmap.argument(1, "in_axes") or ast.Constant(0)
    listed = axes.elts if isinstance(axes, ast.Tuple | ast.List) else [axes] * len(args)
    if (
        len(vmap.args) > 2
        or node.keywords
        or any(item.arg != "in_axes" for item in vmap.node.keywords)
        or len(listed) != len(args)
    ):
        out.refuse(f"the axes of {quoted(vmap.node)} are too involved to follow")
    lanes, given = None, []
    for axis, arg in zip(listed, args, strict=True):
        if isinstance(arg, ast.expr) and syntax.is_constant(axis, None):
            given.append(arg)
        elif (
            isinstance(arg, Selection) and syntax.integer(axis) == 0 and not arg.front and len(arg.lanes) == 1
        ):
            lanes = lanes or moves.flat_lanes(out, arg.lanes[0])
            arg = moves.onto(out, arg, 0, lanes)
            full, mask = out.masked(replace(arg, full=out.named(arg.full, "values", "entries")))
            given.append(
                out.expr(
                    "jnp.where(mask, x, lax.stop_gradient(x[jnp.argmax(flat)]))",
                    mask=mask,
                    x=full,
                    flat=lanes.mask,
                )
            )
        else:
            out.refuse(f"{quoted(vmap.node)} does not map over the selected axis of every argument")
    assert lanes is not None
    new = syntax.changed(node, args=given)
    return Selection(new, (lanes, *out.unknown_axes(syntax.text(out.at), new, (lanes,))))
