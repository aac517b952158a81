"""Subscripts that make a selection, index one, or use one as an index."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from jaxrewrite.api import Poly, Predicate, quoted, syntax
from jaxrewrite_transforms.masks import lanes as moves
from jaxrewrite_transforms.masks import spans
from jaxrewrite_transforms.masks.bounds import definition, is_nonnegative
from jaxrewrite_transforms.masks.broadcasting import Operand, lined_up
from jaxrewrite_transforms.masks.selection import Axis, Dim, Lanes, Rest, Selection, Term, full_of
from jaxrewrite_transforms.masks.sources import as_mask, as_own_axis, by_mask, coordinate, is_idle, is_mask, lanes_of
from jaxrewrite_transforms.masks.writer import ALL, DOTS, Writer


@dataclass(frozen=True)
class Slot:
    """What an index picks out: `result` is `base.full[parts]`, with a mask."""

    base: Selection
    parts: list[ast.expr]
    result: Selection
    indices: dict[int, Selection]
    """The parts that are selections of positions."""


def slot_of(out: Writer, base: Operand, terms: list[Term], writing: bool = False) -> Slot:
    if isinstance(base, ast.expr):
        out.sources.append(out.at)
        if (
            out.value(base).kind == "unknown"
            and syntax.path_of(base)
            and syntax.root_of(base) in out.facts.scope.parameters
        ):
            out.rely_on(Predicate.ARRAY, base)
        elif out.value(base).kind not in ("array", "unknown"):
            base = out.expr("jnp.asarray(x)", x=base)
        if lanes := as_mask(out, base, terms):
            selection = by_mask(out, base, [ALL], 0, lanes)
            return Slot(selection, [], selection, {})
    parts = [term for term in terms if isinstance(term, ast.expr | Selection)]
    if len(parts) < len(terms):
        out.refuse(f"the index of {quoted(out.at)} is too involved to follow")
    _require_neighbours(out, parts)
    masks = [k for k, part in enumerate(parts) if is_mask(out, part)]
    places = [k for k, part in enumerate(parts) if isinstance(part, Selection)]
    if (
        len(places) == 1
        and not masks
        and isinstance(base, ast.expr)
        and (found := as_own_axis(out, base, parts, places[0]))
    ):
        base, parts[places[0]] = by_mask(out, base, parts, places[0], found), ALL
    elif masks and (len(masks) > 1 or any(_is_positions(out, part) for part in parts)):
        for k in masks:
            parts[k] = coordinate(out, moves.thin(out, lanes_of(out, full_of(parts[k]))), 0)
    elif masks and isinstance(base, ast.expr):
        base = by_mask(out, base, parts, masks[0], lanes_of(out, full_of(parts[masks[0]])))
        parts[masks[0]] = ALL
    if isinstance(base, ast.expr):
        rank = out.site.rank(out.value(base))
        base = Selection(base, (Axis.PLAIN,) * rank if rank else out.unknown_axes(out.key(base), base, ()))
    return _walk(out, base, parts, writing)


def _is_positions(out: Writer, part: Operand) -> bool:
    return isinstance(part, Selection) and out.value(part.full).dtype != "bool"


def _is_advanced(out: Writer, part: Operand) -> bool:
    return isinstance(part, Selection) or not (
        isinstance(part, ast.Slice) or is_idle(part) or out.value(part).kind == "none"
    )


def _require_neighbours(out: Writer, parts: list[Operand]) -> None:
    advanced = [k for k, part in enumerate(parts) if _is_advanced(out, part)]
    arrays = any(isinstance(part, Selection) or is_mask(out, part) for part in parts)
    if arrays and advanced[-1] - advanced[0] >= len(advanced):
        out.refuse(f"{quoted(out.at)} moves the selected axis to the front", "index in two steps")


def _placed(out: Writer, base: Selection, parts: list[Operand]) -> tuple[Selection, dict[int, int]]:
    """Which of the dims each part of the index acts on."""
    dots = next((k for k, p in enumerate(parts) if isinstance(p, ast.expr) and syntax.is_constant(p, ...)), len(parts))
    real = [k for k, p in enumerate(parts) if k != dots and (isinstance(p, Selection) or out.value(p).kind != "none")]
    front, back = [k for k in real if k < dots], [k for k in real if k > dots]
    if front:
        base, _ = moves.resolve_axis(out, base, len(front) - 1, sure=bool(back))
    if back:
        base, _ = moves.resolve_axis(out, base, -len(back), sure=bool(front))
    last = len(base.dims) - len(back)
    return base, {k: n for n, k in enumerate(front)} | {k: last + n for n, k in enumerate(back)}


def _walk(out: Writer, base: Selection, parts: list[Operand], writing: bool) -> Slot:
    if len(parts) == 1 and isinstance(parts[0], Selection) and not _is_positions(out, parts[0]):
        return _nested(out, base, parts[0])
    if not writing and len(parts) == 1 and (place := _one_position(out, base, parts[0])):
        return Slot(base, [], Selection(place, ()), {})
    base, places = _placed(out, base, parts)
    thick = next((lanes for lanes in base.lanes if lanes.thick), None)
    busy = [places[k] for k, p in enumerate(parts) if k in places and not (isinstance(p, ast.expr) and is_idle(p))]
    if thick and len(busy) + len(parts) - len(places) and not _can_skip(out, base, parts, busy):
        if writing and base.front:
            base = replace(base, dims=moves.with_dim(base.dims, base.front, moves.thin(out, thick)))
        base = moves.flattened(out, base)
    new: dict[int, tuple[Dim, ...]] = {}
    plain: list[Operand] = list(parts)
    windows: list[tuple[Lanes, ast.expr]] = []
    for k, index in places.items():
        if isinstance(base.dims[index], Lanes):
            base, plain[k], new[index] = _on_lanes(out, base, index, parts[k], writing)
        else:
            plain[k], new[index] = _on_axis(out, base, index, parts[k], None if writing else windows)
    indices = {k: part for k, part in enumerate(plain) if isinstance(part, Selection)}
    if indices:
        lined, dims = lined_up(out, list(indices.values()))
        indices = {k: part for k, part in zip(indices, lined, strict=True) if isinstance(part, Selection)}
        new[places[min(indices)]] = dims
    nodes = _spelt_out(base, [indices[k].full if k in indices else full_of(p) for k, p in enumerate(plain)], places)
    full = base.full if all(map(is_idle, nodes)) else syntax.subscript(base.full, nodes)
    dims = _merged(out, _result_dims(base, parts, places, new), full)
    same_lanes = [dim for dim in dims if isinstance(dim, Lanes)] == base.lanes and not indices
    result = base.rearranged(full, dims) if same_lanes and dims else Selection(full, dims)
    for lanes, where in windows:
        picked = syntax.subscript(result.full, moves.along(dims, dims.index(lanes), where))
        result = Selection(picked, dims)
    return Slot(base, [] if all(map(is_idle, nodes)) else nodes, result, indices)


def _one_position(out: Writer, base: Selection, part: Operand) -> ast.expr | None:
    """One of the positions that `nonzero` or `argwhere` gives, without making them all."""
    if not (base.is_argwhere or base.coordinate is not None) or not isinstance(part, ast.expr):
        return None
    if out.value(part).rank != 0 or out.value(part).dtype != "int":
        return None
    lanes, position = base.lanes[0], syntax.integer(part)
    if base.is_argwhere:
        return out.expr("jnp.argwhere(mask, size=1)[0]", mask=lanes.mask) if position == 0 else None
    if lanes.thick and position == 0:
        return out.expr("jnp.nonzero(mask, size=1)[axis][0]", mask=lanes.mask, axis=base.coordinate)
    return None if lanes.thick else lane_of(out, lanes, part)


def _can_skip(out: Writer, base: Selection, parts: list[Operand], busy: list[int]) -> bool:
    """Whether `...` can stand for the axes of a mask, which the index leaves as they are."""
    first = parts[0]
    leading = base.front == 0 and isinstance(first, ast.expr) and is_idle(first) and 0 not in busy
    selecting = any(
        isinstance(part, Selection) or is_mask(out, part) or (isinstance(part, ast.Slice) and out.facts.traced(part))
        for part in parts
    )
    return leading and not selecting and (base.rest is None or syntax.is_constant(first, ...))  # type: ignore[arg-type]


def _spelt_out(base: Selection, nodes: list[ast.expr], places: dict[int, int]) -> list[ast.expr]:
    if not any(lanes.thick for lanes in base.lanes) or any(syntax.is_constant(node, ...) for node in nodes):
        return nodes
    return [DOTS, *nodes[1:], *[ALL] * (len(base.dims) - len(places))]


def _result_dims(
    base: Selection, parts: list[Operand], places: dict[int, int], new: dict[int, tuple[Dim, ...]]
) -> list[Dim]:
    untouched = [dim for index, dim in enumerate(base.dims) if index not in new]
    dims: list[Dim] = []
    for k, part in enumerate(parts):
        if k in places:
            dims += new[places[k]]
        elif isinstance(part, ast.expr) and syntax.is_constant(part, ...):
            dims, untouched = dims + untouched, []
        else:
            dims.append(Axis.ONE)
    return dims + untouched


def _merged(out: Writer, dims: list[Dim], full: ast.expr) -> tuple[Dim, ...]:
    """With two runs of unknown axes as one."""
    rests = [k for k, dim in enumerate(dims) if isinstance(dim, Rest)]
    if len(rests) < 2:
        return tuple(dims)
    if any(isinstance(dim, Lanes) for dim in dims[rests[0] : rests[-1]]):
        out.refuse(f"it is not clear which axis of {quoted(out.at)} is the selected one")
    head, tail = tuple(dims[: rests[0]]), tuple(dims[rests[-1] + 1 :])
    return (*head, *out.unknown_axes(syntax.text(out.at), full, head + tail), *tail)


def _on_axis(
    out: Writer, base: Selection, index: int, part: Operand, windows: list[tuple[Lanes, ast.expr]] | None
) -> tuple[Operand, tuple[Dim, ...]]:
    """What becomes of an ordinary axis."""
    if isinstance(part, Selection):
        if not _is_positions(out, part):
            out.refuse(f"{quoted(out.at)} masks an array with a selection of another mask")
        return part, ()
    if is_mask(out, part):
        return ALL, (moves.thin(out, lanes_of(out, part)),)
    if not isinstance(part, ast.Slice):
        return part, _axes_of_index(out, part)
    axis = index if base.rest is None or index < base.rest else index - len(base.dims)
    if not spans.is_selection(out, base.full, axis, part):
        return part, (base.dims[index] if syntax.is_full_slice(part) else Axis.PLAIN,)
    if windows is not None and (found := spans.bounded(out, base.full, axis, part)):
        windows.append(found)
        return ALL, (found[0],)
    if not base.lanes and (places := spans.as_long_as_a_head(out, base.full, part)):
        return places, ()
    return ALL, (spans.whole_axis(out, base.full, axis, part),)


def _axes_of_index(out: Writer, part: ast.expr) -> tuple[Dim, ...]:
    value = out.value(part)
    if value.rank or value.kind in ("list", "tuple"):
        out.refuse(f"{quoted(out.at)} mixes a selection with an array of indices", "index in two steps")
    if out.site.rank(value) is None:
        out.ensure(part, out.expr("jnp.ndim(k) == 0", k=part))
    return ()


def _on_lanes(
    out: Writer, base: Selection, index: int, part: Operand, writing: bool
) -> tuple[Selection, Operand, tuple[Dim, ...]]:
    """What becomes of a selected axis. The array may have to be rearranged first."""
    lanes = base.dims[index]
    assert isinstance(lanes, Lanes)
    if isinstance(part, Selection) and not _is_positions(out, part):
        if part.rest is not None:
            out.settle(part.dims[part.rest], 0)
        return base, ALL, (_narrowed_by(out, lanes, moves.onto(out, part, 0, lanes)),)
    if isinstance(part, Selection):
        if part.ramp and part.lanes[0].key == lanes.key:
            every = out.expr("jnp.arange(mask.size)", mask=lanes.mask)
            return base, Selection(every, (lanes,)), ()
        return base, Selection(lane_of(out, lanes, part.full), part.dims), ()
    if syntax.is_full_slice(part):
        return base, part, (lanes,)
    if is_mask(out, part):
        spread = out.expr("mask[where]", mask=part, where=moves.position(out, lanes))
        return base, ALL, (_narrowed_by(out, lanes, Selection(spread, (lanes,))),)
    if not isinstance(part, ast.Slice):
        rank = out.site.rank(out.value(part))
        return base, lane_of(out, lanes, part), (Axis.PLAIN,) * rank if rank else _axes_of_index(out, part)
    if writing and not lanes.span:
        out.refuse(f"{quoted(out.at)} writes to a slice of a selection")
    if part.lower is None and part.upper is None and syntax.integer(part.step) == -1:
        base = moves.reversed_along(out, base, index)
        return base, ALL, (base.dims[index],)
    base = moves.packed(out, moves.in_order(out, base, index), index)
    lanes = base.dims[index]
    assert isinstance(lanes, Lanes)
    return base, ALL, (spans.narrowed(out, lanes, part, moves.count(out, lanes)),)


def lane_of(out: Writer, lanes: Lanes, where: ast.expr) -> ast.expr:
    """The lane that an index into the selected entries reads. Indices wrap and clamp."""
    if (found := out.picks.get(out.key(where))) and found[0].key == lanes.key:
        return found[1]
    if syntax.integer(where) == 0:
        return moves.lane_at(out, lanes, where)
    last = Poly.parse(out.named(moves.count(out, lanes), "count", "n_selected")) - 1
    if syntax.integer(where) == -1:
        if lanes.span:
            return lanes.span.first if lanes.span.backwards else (Poly.parse(lanes.span.end) - 1).node()
        return out.expr("mask.size - 1 - jnp.argmax(mask[::-1])", mask=lanes.mask)
    if is_nonnegative(definition(where, out.history), out.facts, out.history):
        return moves.lane_at(out, lanes, out.expr("jnp.minimum(k, last)", k=where, last=last))
    where = out.named(where, "index")
    template = "end" if (syntax.integer(where) or 0) < 0 else "jnp.where(k < 0, end, k)"
    wrapped = out.expr(template, k=where, end=Poly.parse(where) + last + 1)
    return moves.lane_at(out, lanes, out.expr("jnp.clip(k, 0, last)", k=wrapped, last=last))


def _narrowed_by(out: Writer, lanes: Lanes, test: Selection) -> Lanes:
    """The lanes of a selection, and of its further axes, on which a test of its entries holds."""
    full, mask = out.masked(test)
    both = ast.BinOp(mask, ast.BitAnd(), full)
    backwards = lanes.span and lanes.span.backwards
    if backwards or test.front:
        out.refuse(f"{quoted(out.at)} masks a selection that has been rearranged")
    extra = len(test.dims[1:])
    rank = lanes.rank + extra if lanes.rank and test.rest is None else None
    return Lanes(f"{lanes.key} and {out.key(test.full)}", out.kept(both, "both", "kept", "chosen"), rank)


def _nested(out: Writer, base: Selection, test: Selection) -> Slot:
    """`y[y > 0]`, where `y` is a selection."""
    if not base.lanes or base.front or test.front or len(test.lanes) != len(base.lanes):
        out.refuse(f"{quoted(out.at)} masks an array with a selection of another shape")
    if base.lanes[0].key == test.lanes[0].key and base.lanes[0].thick != test.lanes[0].thick:
        base = moves.flattened(out, base)
    for index, lanes in enumerate(base.lanes):
        test = moves.onto(out, test, index, lanes)
    if test.rest is not None and base.rest is None:
        if len(base.dims) == 1:
            out.settle(test.dims[test.rest], 0)
        out.settle(test.dims[test.rest], 0, guessed=True)
    lanes = _narrowed_by(out, base.lanes[0], test)
    if test.dims == base.dims:
        after: tuple[Dim, ...] = ()
    elif test.rest is None:
        base, _ = moves.resolve_axis(out, base, len(test.dims) - 1)
        after = base.dims[len(test.dims) :]
    else:
        after = out.unknown_axes(f"{out.key(base.full)} by {lanes.key}", base.full, (lanes,))
    return Slot(base, [], Selection(base.full, (lanes, *after), finite=False), {})
