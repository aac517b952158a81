"""Statistics and losses of a selection, which take the mask as weights or as a bin that is not counted."""

from __future__ import annotations

import ast

from jaxrewrite.api import LibraryCall, Op, call, syntax
from jaxrewrite_transforms.masks import elementwise, reductions, shapes
from jaxrewrite_transforms.masks import lanes as moves
from jaxrewrite_transforms.masks.broadcasting import Operand, lined_up
from jaxrewrite_transforms.masks.selection import Lanes, Selection, Term, is_plain, or_plain
from jaxrewrite_transforms.masks.updates import sent_to
from jaxrewrite_transforms.masks.writer import Writer

ENTRYWISE_LOSSES = frozenset({"l2_loss", "squared_error", "huber_loss", "log_cosh", "sigmoid_binary_cross_entropy"})


ROW_LOSSES = frozenset({"softmax_cross_entropy", "softmax_cross_entropy_with_integer_labels"})


def weighted(out: Writer, found: LibraryCall, args: list[Operand], options: dict[str, Term]) -> Term | None:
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
        return reductions.reduced(out, found, first) if weights is None else _weighted_mean(out, found, first, weights)
    if found.name == "bincount":
        size = syntax.keyword(found.node, "length")
        if size is None:
            return None
        first = moves.flattened(out, shapes.raveled(out, first))
        named = {"weights": moves.onto(out, shapes.raveled(out, weights), 0, first.lanes[0]).full} if weights else {}
        return _recalled(found, [sent_to(out, first, size)], named)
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
    return call(found.node.func, *args, **({str(item.arg): item.value for item in found.node.keywords} | options))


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


def segments(out: Writer, found: LibraryCall, args: list[Operand]) -> ast.expr | None:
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


def fitted(out: Writer, found: LibraryCall, args: list[Operand]) -> ast.expr | None:
    """`cov`, `corrcoef` and `polyfit`, with a weight of zero for the dropped lanes."""
    samples = [arg for arg in args if isinstance(arg, Selection)]
    allowed = {"polyfit": {"deg"}, "cov": {"rowvar", "ddof", "bias"}, "corrcoef": {"rowvar"}}[found.name]
    if {item.arg for item in found.node.keywords} - allowed or args[: len(samples)] != samples:
        return None
    if len(args) > len(samples) + (found.name == "polyfit") or (found.name == "polyfit" and len(samples) != 2):
        return None
    by_rows = syntax.is_constant(syntax.keyword(found.node, "rowvar"), False)
    for sample in samples:
        if sample.floats and not by_rows:
            out.settle(sample.dims[sample.rest or 0], 0, guessed=True)
    samples = [moves.flattened(out, sample) for sample in samples]
    lanes = samples[0].lanes[0]
    if any(len(s.lanes) > 1 or s.front != (0 if by_rows else len(s.dims) - 1) for s in samples):
        return None
    arrays = [out.zeroed(moves.onto(out, sample, sample.front, lanes)) for sample in samples]
    if found.name == "polyfit":
        weights = out.expr("mask.astype(float)", mask=lanes.mask)
        return _recalled(found, [*arrays, *found.args[2:]], {"w": weights})
    counted = _recalled(found, arrays, {"fweights": out.expr("mask.astype(int)", mask=lanes.mask)})
    if found.name == "cov":
        return counted
    if len(samples) == 1 and len(samples[0].dims) == 1:
        return None
    cov = out.named(syntax.changed(counted, func=out.expr("jnp.cov")), "covariance")
    spread = out.named(out.expr("jnp.sqrt(jnp.diag(cov))", cov=cov), "spread", "deviations")
    return out.expr("jnp.clip(cov / jnp.outer(spread, spread), -1, 1)", cov=cov, spread=spread)


def loss(out: Writer, found: LibraryCall, args: list[Operand]) -> Operand | None:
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
