"""Reductions of a selection, along its lanes or along its other axes."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from jaxrewrite.api import LibraryCall, Predicate, call, quoted, syntax
from jaxrewrite_transforms.masks import lanes as moves
from jaxrewrite_transforms.masks.broadcasting import Operand
from jaxrewrite_transforms.masks.selection import Axis, Dim, Lanes, Selection, or_plain
from jaxrewrite_transforms.masks.writer import Writer

TAKES_WHERE = frozenset({"sum", "nansum", "prod", "nanprod", "mean", "nanmean", "any", "all", "logsumexp"})
SPREADS = frozenset({"var", "std", "nanvar", "nanstd"})
EXTREMES = {"max": "max", "amax": "max", "nanmax": "max", "min": "min", "amin": "min", "nanmin": "min"}
QUANTILES = frozenset({"median", "percentile", "quantile", "nanmedian", "nanpercentile", "nanquantile"})
ARGS = frozenset({"argmax", "argmin"})
NAMES = (
    TAKES_WHERE
    | SPREADS
    | EXTREMES.keys()
    | QUANTILES
    | ARGS
    | {"norm", "vector_norm", "count_nonzero", "ptp", "average"}
)


@dataclass(frozen=True)
class Reduction:
    """A call, with its axis made fit for the full array."""

    call: LibraryCall
    selection: Selection
    axis: ast.expr | None
    reduced: list[Dim]
    remaining: tuple[Dim, ...]

    def on(self, array: ast.expr, function: ast.expr | None = None, **options: ast.expr) -> ast.expr:
        args = [array, *self.call.args[1 : axis_position(self.call.name)]]
        node = self.call.with_args(args) if function is None else ast.Call(function, args, self.call.node.keywords)
        kept = [item for item in node.keywords if item.arg != "axis" and item.arg not in options]
        added = ({"axis": self.axis} if self.axis else {}) | options
        keywords = [ast.keyword(name, value) for name, value in added.items()]
        ordered = keywords[: bool(self.axis)] + kept + keywords[bool(self.axis) :]
        return syntax.changed(self.call.node, func=node.func, args=node.args, keywords=ordered)


def axis_position(name: str) -> int:
    return 2 if name == "norm" or name.endswith(("percentile", "quantile")) else 1


def written_axes(out: Writer, node: ast.expr | None) -> list[int] | None:
    if node is None or syntax.is_constant(node, None):
        return None
    axes = [syntax.integer(part) for part in syntax.index_parts(node)]
    if None in axes:
        out.refuse(f"the axis of {quoted(out.at)} is not written out, so it may or may not be the selected one")
    return [axis for axis in axes if axis is not None]


def _analysed(out: Writer, found: LibraryCall, selection: Selection) -> Reduction:
    position = axis_position(found.name)
    if len(found.args) > position + 1 or any(
        item.arg in ("where", "b", "returned", None) for item in found.node.keywords
    ):
        out.refuse(f"the arguments of {quoted(out.at)} are too involved to follow")
    axes = written_axes(out, found.argument(position, "axis"))
    keeps = syntax.keyword(found.node, "keepdims")
    keeps = None if syntax.is_constant(keeps, False) else keeps
    is_norm = found.name.endswith("norm") and (0 in (axes or ()) or found.argument(1, "ord"))
    if keeps or is_norm or found.name in ARGS:
        selection = moves.flattened(out, selection)
    if axes is None or len(selection.dims) == 1:
        return Reduction(found, selection, None, list(selection.dims), ())
    for axis in axes:
        selection, _ = moves.resolve_axis(out, selection, axis)
    indices = [moves.resolve_axis(out, selection, axis)[1] for axis in axes]
    full = [n for index, axis in zip(indices, axes, strict=True) for n in moves.full_axes(out, selection, index, axis)]
    remaining = tuple(
        Axis.ONE if k in indices else d for k, d in enumerate(selection.dims) if keeps or k not in indices
    )
    return Reduction(found, selection, moves.axis_argument(out, full), [selection.dims[k] for k in indices], remaining)


def reduced(out: Writer, found: LibraryCall, selection: Selection, weights: Operand | None = None) -> Operand:
    job = _analysed(out, found, selection)
    selection, name = job.selection, found.name
    if not any(isinstance(dim, Lanes) for dim in job.reduced):
        return _within_entries(out, job)
    if name in TAKES_WHERE or (name == "average" and weights is None):
        full, mask = out.masked(selection)
        if name == "sum" and selection.exact and selection.fill == 0:
            new = job.on(selection.full)
        else:
            new = job.on(full, out.expr("jnp.mean") if name == "average" else None, where=mask)
    elif name in SPREADS:
        full, mask = out.masked(
            selection if selection.gated or not _is_float(out, selection) else out.filled(selection, 0)
        )
        new = job.on(full, where=mask)
    elif name in EXTREMES:
        new = _extreme(out, job, EXTREMES[name])
    elif name == "ptp":
        job = replace(job, selection=replace(selection, full=out.named(selection.full, "values", "entries")))
        high, low = (_extreme(out, job, which, out.expr(f"jnp.{which}")) for which in ("max", "min"))
        new = ast.BinOp(high, ast.Sub(), low)
    elif name in QUANTILES:
        new = _quantile(out, job)
    elif name in ARGS:
        new = _position_of_extreme(out, job)
    elif name in ("norm", "vector_norm", "count_nonzero"):
        order = found.argument(1, "ord") if name == "norm" else syntax.keyword(found.node, "ord")
        if (order and syntax.text(order).startswith("-")) or (order and syntax.path_of(order) in out.facts.bound):
            out.refuse(f"zeros would change the norm in {quoted(out.at)}")
        new = job.on(out.filled(selection, 0).full)
    else:
        out.refuse(f"{quoted(found.node.func)} has no form that takes a mask")
    if name in QUANTILES and axis_position(name) == 2 and any(isinstance(d, Lanes) for d in job.remaining):
        out.refuse(f"it is not clear which axis of {quoted(out.at)} is the selected one")
    return or_plain(Selection(new, job.remaining))


def _is_float(out: Writer, selection: Selection) -> bool:
    return out.differentiable and out.value(selection.full).dtype not in ("int", "bool")


def _within_entries(out: Writer, job: Reduction) -> Selection:
    """A reduction of each selected row."""
    selection, op = job.selection, job.call.op
    if axis_position(job.call.name) == 2 and job.call.name != "norm" and out.value(job.call.args[1]).rank != 0:
        out.refuse(f"{quoted(out.at)} may add an axis before the selected one")
    if op.singular and out.differentiable:
        selection = selection if selection.gated else out.filled(selection, 1)
    elif not op.linear:
        selection = out.made_finite(selection)
    is_zero = (
        selection.fill == 0
        and not syntax.keyword(job.call.node, "initial")
        and job.call.name in ("sum", "mean", "max", "min")
    )
    return Selection(
        job.on(selection.full), job.remaining, 0 if is_zero else None, is_zero and selection.exact, selection.finite
    )


def _extreme(out: Writer, job: Reduction, which: str, function: ast.expr | None = None) -> ast.expr:
    full, mask = out.masked(job.selection)
    if syntax.keyword(job.call.node, "initial"):
        return job.on(full, function, where=mask)
    if job.call.name.startswith("nan") and out.value(full).dtype not in ("int", "bool"):
        out.rely_on(Predicate.FLOAT_VALUES, full)
        return job.on(out.expr("jnp.where(mask, x, jnp.nan)", mask=mask, x=full), function)
    worst = out.expr("-jnp.inf" if which == "max" else "jnp.inf")
    dtype = out.value(full).sure_dtype
    if dtype != "float":
        # Integers have no infinity, and no gradient that a tie with the starting value could split.
        full = out.named(full, "values", "entries", "terms")
        other = out.expr("x.min()" if which == "max" else "x.max()", x=full)
        either = "worst if jnp.issubdtype(x.dtype, jnp.floating) else other"
        worst = other if dtype else out.expr(either, worst=worst, x=full, other=other)
        worst = out.named(worst, "lowest" if which == "max" else "highest")
    return job.on(full, function, where=mask, initial=worst)


def _quantile(out: Writer, job: Reduction) -> ast.expr:
    name = job.call.name
    full, mask = out.masked(replace(job.selection, full=out.named(job.selection.full, "values", "entries")))
    hidden = out.expr("jnp.where(mask, x, jnp.nan)", mask=mask, x=full)
    new = job.on(hidden, out.expr(f"jnp.nan{name.removeprefix('nan')}"))
    if name.startswith("nan") or out.value(full).dtype in ("int", "bool"):
        return new
    # The NaN-aware function would also pass over a NaN that was selected.
    options = {item.arg: item.value for item in job.call.node.keywords if item.arg == "keepdims"}
    options |= {"axis": job.axis} if job.axis else {}
    spoilt = call(out.expr("jnp.isnan(x).any", x=full), **options, where=mask)
    return out.expr("jnp.where(spoilt, jnp.nan, new)", spoilt=spoilt, new=out.named(new, name, f"{name}_value"))


def _position_of_extreme(out: Writer, job: Reduction) -> ast.expr:
    """The original counts positions among the selected entries only."""
    selection = job.selection
    if len(job.reduced) > 1:
        if selection.rest is None or len(selection.dims) > 2:
            out.refuse(f"{quoted(out.at)} counts through several axes of a selection")
        out.settle(selection.dims[selection.rest], 0, guessed=True)
    index = selection.dims.index(job.reduced[0])
    selection = moves.in_order(out, selection, index)
    lanes = selection.dims[index]
    assert isinstance(lanes, Lanes)
    full, mask = out.masked(replace(selection, full=out.named(selection.full, "values", "entries", "terms")))
    which = job.call.name.removeprefix("arg")
    options = {"axis": job.axis, "keepdims": ast.Constant(True)} if job.axis else {}
    plain = LibraryCall(call(out.expr(f"jnp.{which}"), full, **options), "jax", "", which, (full,))
    best = out.named(_extreme(out, replace(job, call=plain, selection=replace(selection, full=full)), which), "best")
    ties = "x == best" if out.value(full).dtype in ("int", "bool") else "(x == best) | jnp.isnan(x)"
    hits = out.expr(f"mask & ({ties})", mask=mask, x=full, best=best)
    lane = out.kept(job.on(hits, out.expr("jnp.argmax")), "winner", "best_index")
    if lanes.span:
        new = moves.position(out, replace(lanes, span=replace(lanes.span, steps=lane)))
    else:
        new = out.expr("jnp.cumsum(mask)[lane] - 1", mask=lanes.mask, lane=lane)
    out.picks[out.key(new)] = lanes, lane
    return new
