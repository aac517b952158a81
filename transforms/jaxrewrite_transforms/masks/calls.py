"""Calls of library functions that make a selection or are given one."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from jaxrewrite.api import OPS, LibraryCall, Op, Predicate, call, quoted, syntax
from jaxrewrite_transforms.masks import elementwise, products, reductions, shapes
from jaxrewrite_transforms.masks import lanes as moves
from jaxrewrite_transforms.masks.bounds import is_nonnegative, size_of
from jaxrewrite_transforms.masks.broadcasting import Operand, lined_up
from jaxrewrite_transforms.masks.indexing import slot_of
from jaxrewrite_transforms.masks.selection import Axis, Coordinates, Escapes, Lanes, Selection, Term, full_of, is_plain
from jaxrewrite_transforms.masks.sources import coordinate, lanes_of
from jaxrewrite_transforms.masks.statistics import fitted, loss, segments, weighted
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
    if (cut := _as_index(out, found)) is not None:
        return slot_of(out, first, cut).result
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


def _as_index(out: Writer, found: LibraryCall) -> list[Term] | None:
    """The index that does what `delete` does at a traced position, or `dynamic_slice` with a traced size."""
    name, args = found.name, found.args
    position = {"delete": 2, "dynamic_slice_in_dim": 3}.get(name, len(args))
    written = found.argument(position, "axis")
    axis = syntax.integer(written) if written else 0
    if axis is None or axis < 0 or len(args) < 2 or any(item.arg != "axis" for item in found.node.keywords):
        return None
    size, lead = size_of(args[0], axis), [ALL] * axis
    if name == "delete" and out.facts.traced(args[1]) and out.site.rank(out.value(args[1])) == 0:
        if not written and out.site.rank(out.value(args[0])) != 1:
            out.check(out.expr("x.ndim == 1", x=args[0]))
            out.rely_on(Predicate.ASSERTED_RANK, args[0], value=1)
        inside = is_nonnegative(args[1], out.facts, out.history)
        return [*lead, out.expr(f"jnp.arange(n) != {'k' if inside else 'k % n'}", n=size, k=args[1])]
    if name in ("dynamic_slice", "dynamic_slice_in_dim") and len(args) > 2:
        starts, lengths = ([*getattr(arg, "elts", [arg])] for arg in args[1:3])
        if len(starts) == len(lengths) == 1 and syntax.integer(starts[0]) == 0 and out.facts.traced(lengths[0]):
            return [*lead, ast.Slice(None, lengths[0], None)]
    return None


def _located(out: Writer, found: LibraryCall, lanes: Lanes) -> Term:
    match found.name:
        case "flatnonzero":
            return coordinate(out, moves.flat_lanes(out, lanes), 0)
        case "argwhere":
            every = out.expr("jnp.stack(jnp.indices(mask.shape), axis=-1)", mask=lanes.mask)
            return Selection(every, (lanes, Axis.PLAIN), is_argwhere=True)
        case "extract" | "compress":
            axes = reductions.written_axes(out, found.argument(2, "axis"))
            array = found.args[1] if axes else out.expr("jnp.ravel(x)", x=found.args[1])
            length = size_of(array, axes[0]) if axes else out.expr("jnp.size(x)", x=found.args[1])
            out.ensure(found.args[1], out.expr("mask.size == length", mask=lanes.mask, length=length))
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
    if len(operands) == len(args) and (result := weighted(out, found, operands, options)) is not None:
        return result
    if len(operands) == len(args) and all(map(is_plain, options.values())):
        if (result := _general(out, found, operands)) is not None:
            return result
    raise Escapes(
        found.node,
        f"{quoted(found.node.func)} is given a masked array, and its result depends on which entries are there",
        "give it the whole array and a mask or weights",
    )


def _general(out: Writer, found: LibraryCall, args: list[Operand]) -> Term | None:
    name, first = found.name, args[0]
    if found.library == "builtin":
        return _builtin(out, found, args)
    if found.library == "other":
        return loss(out, found, args) if found.qualified.startswith("optax.") else None
    if found.op.role == "elementwise" or (name == "where" and len(args) == 3):
        extra = [item.value for item in found.node.keywords if name == "clip"]
        return elementwise.apply(
            out,
            name,
            [*args, *extra],
            lambda parts: found.with_args(parts[: len(args)]),
            None if name in elementwise.FOLDS else found.op,
        )
    if _is_density(found):
        op = Op(singular=tuple(range(len(args))), safe=0.5 if "beta" in found.qualified else 1)
        return elementwise.apply(out, name, args, found.with_args, op)
    if name in ("dot", "matmul") and len(args) == 2:
        return products.matrix_product(out, args[0], args[1], found.with_args)
    if name in ("vdot", "inner") and len(args) == 2:
        return _inner(out, found, args)
    if name == "solve" and len(args) == 2 and not found.node.keywords:
        return products.solved(out, args[0], args[1], found.with_args)
    if name == "outer":
        return products.outer_product(out, args, found.with_args)
    if name == "einsum" and isinstance(first, ast.Constant) and isinstance(first.value, str):
        return products.einsum(out, first.value, args[1:], lambda parts: found.with_args([first, *parts]))
    if name.startswith("segment_") and len(args) > 1:
        return segments(out, found, args)
    if name in ("cov", "corrcoef", "polyfit") and found.library == "jax":
        return fitted(out, found, args)
    if name == "take_along_axis" and len(args) > 1:
        return _taken_along(out, found, args)
    if name == "take" and len(args) > 1 and isinstance(first, ast.expr) and isinstance(args[1], Selection):
        if reductions.written_axes(out, found.argument(2, "axis")) not in (None, [0]):
            return None
        dims = slot_of(out, first, [args[1]]).result.dims if found.argument(2, "axis") else args[1].dims
        return Selection(found.with_args([full_of(arg) for arg in args]), dims)
    if name in ("allclose", "array_equal") and len(args) == 2:
        if name == "array_equal" and len({arg.lanes[0].key if isinstance(arg, Selection) else "" for arg in args}) > 1:
            return None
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
        out, found, only, lambda full: found.with_args([*found.args[:position], full, *found.args[position + 1 :]])
    )


def _of_one(out: Writer, found: LibraryCall, selection: Selection, on: Callable[[ast.expr], ast.expr]) -> Term | None:
    name, others = found.name, list(found.args[1:])
    if name in reductions.NAMES:
        return reductions.reduced(out, found, selection)
    if name in ALONG_ONE_AXIS and not found.qualified.startswith(("jax.lax.", "jax.scipy.")):
        return ALONG_ONE_AXIS[name](out, found, selection)
    if name in COPIES or (name.startswith(("float", "int", "uint", "bool")) and name not in OPS):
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
        moves.flattened(out, arg) if found.name == "inner" and isinstance(arg, Selection) else arg for arg in lined
    ]
    return found.with_args([out.zeroed(arg) for arg in lined if isinstance(arg, Selection)])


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
        found.with_args([array.full, indices.full, *found.args[2:]]), moves.with_dim(indices.dims, index, Axis.PLAIN)
    )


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
        elif isinstance(arg, Selection) and syntax.integer(axis) == 0 and not arg.front and len(arg.lanes) == 1:
            lanes = lanes or moves.flat_lanes(out, arg.lanes[0])
            arg = moves.onto(out, arg, 0, lanes)
            full, mask = out.masked(replace(arg, full=out.named(arg.full, "values", "entries")))
            given.append(
                out.expr(
                    "jnp.where(mask, x, lax.stop_gradient(x[jnp.argmax(flat)]))", mask=mask, x=full, flat=lanes.mask
                )
            )
        else:
            out.refuse(f"{quoted(vmap.node)} does not map over the selected axis of every argument")
    assert lanes is not None
    if out.differentiable:  # Where nothing is selected, the function still gets the first entry.
        out.site.relies_on_finite_gradient(syntax.text(vmap.node))
    new = syntax.changed(node, args=given)
    return Selection(new, (lanes, *out.unknown_axes(syntax.text(out.at), new, (lanes,))))


def _is_density(found: LibraryCall) -> bool:
    """Of single numbers. The others take a whole axis as one sample."""
    return found.name in DENSITIES and not any(law in found.qualified for law in ("multi", "dirichlet", "wishart"))
