"""Recognises a mask, and works out which axes of an array it covers."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import Facts, Named, Predicate, Stage, Value, syntax
from jaxrewrite_transforms.masks import lanes as moves
from jaxrewrite_transforms.masks import spans
from jaxrewrite_transforms.masks.bounds import axis_of, is_array
from jaxrewrite_transforms.masks.broadcasting import Operand
from jaxrewrite_transforms.masks.selection import Axis, Coordinates, Dim, Lanes, Rest, Selection, Term
from jaxrewrite_transforms.masks.writer import Writer

SIZED_CALLS = ("arange", "delete", "dynamic_slice", "dynamic_slice_in_dim")


def is_mask(out: Writer, part: Term) -> bool:
    """Whether it is a boolean array that jit would trace."""
    return isinstance(part, ast.expr) and _is_traced_mask(part, out.facts)


def may_select(node: ast.expr, facts: Facts) -> bool:
    """A quick test of whether an expression can make a selection."""
    if isinstance(node, ast.Subscript):
        return any(
            facts.traced(part) if isinstance(part, ast.Slice) else _is_traced_mask(part, facts)
            for part in syntax.index_parts(node.slice)
        )
    found = facts.call(node)
    if not found or found.library not in ("jax", "method"):
        return False
    return found.op.data_shaped or (found.name in SIZED_CALLS and any(map(facts.traced, found.concrete_arguments())))


def _is_traced_mask(part: ast.expr, facts: Facts) -> bool:
    value = facts.value(part)
    if value.dtype is None and value.kind in ("array", "unknown") and not value.ragged and value.rank != 0:
        # A variable that the function itself calls a mask, and gets from code that cannot be seen into.
        is_own = isinstance(part, ast.Name) and part.id in facts.bound and part.id not in facts.scope.parameters
        return isinstance(part, ast.Name) and is_own and Named.PLAINLY_MASK.fits(part.id)
    if value.dtype != "bool" or value.kind not in ("array", "unknown") or value.stage == Stage.STATIC:
        return False
    root = syntax.root_of(part)
    return value.rank != 0 and not (root and syntax.path_of(part) and root not in facts.bound)


def lanes_of(out: Writer, mask: ast.expr) -> Lanes:
    value = out.value(mask)
    if out.site.dtype(value) is None:
        mask = out.named(mask, "mask", "keep", "selected")
        out.check(out.expr("mask.dtype == bool", mask=mask))
        out.rely_on(Predicate.ASSERTED_BOOLEAN, mask)
    key = out.key(mask)
    negated = isinstance(mask, ast.UnaryOp) and syntax.path_of(mask.operand) and out.is_settled(mask)
    return Lanes(key, mask if negated else out.kept(mask, "mask", "keep", "selected"), out.site.rank(value))


def selects(out: Writer, array: ast.expr, parts: list[Term]) -> bool:
    """Whether indexing an ordinary array with these gives a selection."""
    if not all(isinstance(part, ast.expr) for part in parts):
        return True
    nodes = [part for part in parts if isinstance(part, ast.expr)]
    return is_array(array, out.facts) and any(
        is_mask(out, part)
        or (isinstance(part, ast.Slice) and spans.is_selection(out, array, axis_of(nodes, k, out.facts), part))
        for k, part in enumerate(nodes)
    )


def coordinate(out: Writer, lanes: Lanes, axis: int) -> Selection:
    """One of the arrays that `nonzero` returns."""
    template = "jnp.indices(mask.shape)[axis]" if lanes.thick else "jnp.arange(mask.size)"
    return Selection(out.expr(template, mask=lanes.mask, axis=axis), (lanes,), coordinate=axis)


def _trailing(out: Writer, array: ast.expr, lanes: Lanes, lead: int) -> int | None:
    """How many axes of the array follow those that the mask covers."""
    value, mask = out.value(array), out.value(lanes.mask)
    gained = [axes for label, axes in mask.kin | {(mask.like, 0)} if label and label == value.like]
    if not lead and gained and max(gained) >= 0:
        return 0
    if (rank := out.site.rank(value)) is not None and (lanes.rank or rank == lead + 1):
        return max(rank - lead - (lanes.rank or 1), 0)
    if gained and max(gained) + lead == -1 and not lead:
        out.ensure(array, out.expr("x.ndim == mask.ndim + 1", x=array, mask=lanes.mask))
        return 1
    return None


def by_mask(out: Writer, array: ast.expr, parts: list[Operand], index: int, lanes: Lanes) -> Selection:
    """The array with a mask applied, and the other parts of the index left for later."""
    real = [not isinstance(p, ast.expr) or out.value(p).kind != "none" for p in parts]
    origin = f"{out.key(array)} by {lanes.key}"
    if any(part is not None and isinstance(part, ast.expr) and syntax.is_constant(part, ...) for part in parts[:index]):
        return Selection(array, (Rest(origin), lanes, *[Axis.PLAIN] * sum(real[index + 1 :])))
    lead: tuple[Dim, ...] = (Axis.PLAIN,) * sum(real[:index])
    count = _trailing(out, array, lanes, len(lead))
    if lanes.rank is None and count is not None and (rank := out.site.rank(out.value(array))):
        lanes = replace(lanes, rank=rank - len(lead) - count)
    if count is not None:
        return Selection(array, (*lead, lanes, *[Axis.PLAIN] * count))
    if any(real[index + 1 :]) and not all(isinstance(p, ast.expr) and is_idle(p) for p in parts[index + 1 :]):
        lanes = moves.thin(out, lanes)
    return Selection(array, (*lead, lanes, *out.unknown_axes(origin, array, (*lead, lanes))))


def is_idle(part: ast.expr) -> bool:
    return syntax.is_full_slice(part) or syntax.is_constant(part, ...)


def as_mask(out: Writer, array: ast.expr, parts: list[Term]) -> Lanes | None:
    """The mask that `array[nonzero(mask)]` or `array[rows, columns]` stands for."""
    if len(parts) == 1 and isinstance(parts[0], Coordinates):
        lanes = parts[0].lanes
        if not _covers(out.value(lanes.mask), out.value(array)):
            out.check(out.expr("x.shape[: mask.ndim] == mask.shape", x=array, mask=lanes.mask))
            out.rely_on(Predicate.AS_LONG_AS_MASK, array, lanes.mask)
        return lanes
    found = [part for part in parts if isinstance(part, Selection)]
    if len(found) == len(parts) and [part.coordinate for part in found] == list(range(len(parts))):
        lanes = found[0].lanes[0]
        same = all(part.dims == (lanes,) for part in found) and lanes.rank == len(parts)
        return lanes if same and _covers(out.value(lanes.mask), out.value(array)) else None
    return None


def as_own_axis(out: Writer, array: ast.expr, parts: list[Operand], index: int) -> Lanes | None:
    """The mask that one part of an index stands for, if that part is `nonzero(mask)[0]` of a vector."""
    part, others = parts[index], [other for other in parts if isinstance(other, ast.expr)]
    if not isinstance(part, Selection) or part.coordinate != 0 or len(part.dims) > 1 or part.lanes[0].thick:
        return None
    if not all(syntax.is_full_slice(other) or syntax.integer(other) is not None for other in others):
        return None
    lanes = part.lanes[0]
    if (length := out.value(lanes.mask).size()) is None or length != out.value(array).size(index):
        if out.site.prefers("general") or not out.hoists:
            return None
        out.check(out.expr("x.shape[k] == mask.size", x=array, k=index, mask=lanes.mask))
        out.rely_on(Predicate.AXIS_AS_LONG_AS_MASK, array, lanes.mask, value=index)
    return lanes


def _covers(mask: Value, array: Value) -> bool:
    sizes, others = mask.sizes(), array.sizes()
    if sizes and others and None not in sizes and sizes == others[: len(sizes)]:
        return True
    return bool(array.like) and mask.like == array.like
