"""The values of the abstract run, and what indexing, iterating and arithmetic tell of the inputs in them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jaxrewrite.verify.inputs.usage.roles import Role
from jaxrewrite.verify.inputs.usage.unknowns import Demands, Dim, Hole, View


@dataclass(frozen=True, eq=False)
class Val:
    taint: frozenset[Hole] = frozenset()
    """The inputs that it depends on."""
    views: tuple[View, ...] = ()
    """The inputs whose shapes broadcast to its own."""
    direct: bool = False
    """Whether it is the one view itself, rather than computed from it."""
    tree: bool = False
    """Whether axes were taken from every leaf, should the input be a pytree."""
    boolean: bool = False
    scalar: bool = False
    constant: Any = None
    size: Dim | None = None
    """The axis whose length it is, give or take `offset`."""
    offset: int | None = 0
    runs_over: Dim | None = None
    shape_of: Val | None = None
    items: tuple[Val, ...] | None = None
    element: Val | None = None
    fields: dict[str, Val] = field(default_factory=dict)
    """The items of a dict, or the attributes of an object."""
    cls: str | None = None
    call: Callable[[list[Val], dict[str, Val]], Val] | None = None
    name: str = ""
    """The dotted name of something imported."""
    returned_by: Hole | None = None

    @property
    def view(self) -> View | None:
        return self.views[0] if self.direct else None

    def mark(self, *roles: Role) -> None:
        if self.view:
            self.view.hole.roles.update(roles)

    def mark_all(self, *roles: Role) -> None:
        for view in self.views:
            view.hole.roles.update(roles)
        for item in self.items or ():
            item.mark_all(*roles)

    def needs_rank(self, rank: int) -> None:
        if self.view:
            self.view.at_least(rank)
            return
        for view in self.likely_arrays():
            view.likely(rank)

    def likely_arrays(self) -> list[View]:
        """Which of the operands that made it probably gave it its axes."""
        views = [v for v in self.views if not v.hole.has("scalar", "count") and v.hole.example is None]
        given = [v for v in views if v.hole.path]
        arrays = [v for v in given if v.hole.least_rank > len(v.dropped) or (v.hole.named("plural") and not v.dropped)]
        if arrays or len(given) < len(views):
            return arrays or [v for v in views if not v.hole.path]
        return ([v for v in given if not v.hole.named("scalar")] or given)[:1]


def of(hole: Hole) -> Val:
    return Val(frozenset([hole]), (View(hole),), direct=True)


def mixed(values: Iterable[Val]) -> Val:
    return Val(frozenset().union(*(value.taint for value in values)))


def array_of(dims: Sequence[Dim | None], taint: frozenset[Hole]) -> Val:
    """An array that the code makes, so that what it meets takes on its lengths."""
    hole = Hole("", rank=len(dims), least_rank=len(dims), axes={k: dim or Dim() for k, dim in enumerate(dims)})
    return Val(taint, (View(hole),))


def dim_of(length: Val) -> Dim | None:
    return (
        Dim(length.constant)
        if type(length.constant) is int and length.constant > 1
        else length.size if length.offset == 0 else None
    )


def either(a: Val, b: Val) -> Val:
    """After a branch: prefer the one that says more."""
    best = a if a.views or a.fields or a.call or a.items or a.element else b
    return replace(best, taint=a.taint | b.taint, constant=None)


def elementwise(facts: Demands, operands: Sequence[Val]) -> Val:
    shaped = [operand for operand in operands if operand.views]
    for left, right in itertools.pairwise(shaped):
        facts.meetings += [(a, k, b, k) for a in left.views[:3] for b in right.views[:3] for k in (-1, -2, -3)]
    views = tuple(dict.fromkeys(view for operand in shaped for view in operand.views))
    if views and any(
        not (o.views or o.scalar or o.name or o.size or o.runs_over) and o.constant is None for o in operands
    ):
        views = (View(Hole("")), *views)  # An operand of unknown shape may have brought the axes.
    return replace(
        mixed(operands), views=views[:6], scalar=not views and all(o.scalar or o.constant is not None for o in operands)
    )


def product(facts: Demands, left: Val, right: Val) -> Val:
    for side in (left, right):
        side.needs_rank(1)
        side.mark("matrix", "number")
    left.mark("left")
    facts.products += [(a, b) for a in left.likely_arrays() for b in right.likely_arrays()]
    return mixed([left, right])


def member(owner: Val, child: Callable[[Hole], Hole]) -> Val:
    """A key or an attribute. If axes were dropped first, the input is a list or a stacked pytree."""
    view = owner.view
    if view is None:
        return mixed([owner])
    if not view.dropped:
        return of(child(view.hole))
    if not owner.tree:
        return of(child(view.hole.item()))
    inner = View(child(view.hole), view.dropped)
    inner.at_least(0)
    inner.hole.axis(0).join(view.hole.axis(0))
    return Val(frozenset([inner.hole]), (inner,), direct=True, tree=True)


def first_axis(value: Val) -> Dim | None:
    value.needs_rank(1)
    views = [value.view] if value.view else value.likely_arrays()
    return views[0].axis(0) if views else None


def without(value: Val, axes: list[int]) -> Val:
    views = [value.view] if value.view else value.likely_arrays()
    return Val(value.taint, tuple(view.without(axes) for view in views), value.direct, value.tree)


def iterate(value: Val) -> Val:
    if value.element:
        return value.element
    if value.items:
        return replace(value.items[0], taint=value.taint, constant=None)
    if value.view and value.view.hole.has("mapping"):
        return mixed([value])
    if dim := first_axis(value):
        dim.root.looped = True
    if value.view and value.view.hole.has("list") and not value.view.dropped:
        return of(value.view.hole.item())
    return without(value, [0])


def unpack(value: Val, targets: Sequence[str]) -> list[Val]:
    count = len(targets)
    if value.items and len(value.items) == count:
        return list(value.items)
    if value.shape_of:
        for view in [value.shape_of.view] if value.shape_of.view else value.shape_of.likely_arrays():
            view.exactly(count)
        return [length(value.shape_of, axis) for axis in range(count)]
    if value.returned_by:
        value.returned_by.results = count
    if value.view and len(value.view.dropped) <= 1:
        hole = value.view.hole.item() if value.view.dropped else value.view.hole
        hole.parts = hole.parts or [Hole(f"{hole.path}[{i}]", name) for i, name in enumerate(targets)]
        if len(hole.parts) == count:
            return [replace(of(part), taint=value.taint | {part}) for part in hole.parts]
    if not value.element and not value.items:
        for view in value.likely_arrays():
            view.likely(1)
            view.axis(0).join(Dim(count))
    return [iterate(value) if value.element else mixed([value])] * count


def length(value: Val, axis: int) -> Val:
    value.needs_rank(axis + 1 if axis >= 0 else -axis)
    views = [value.view] if value.view else value.likely_arrays()
    return Val(value.taint, size=views[0].axis(axis) if views else None)


@dataclass(frozen=True)
class Part:
    """One item between the brackets of a subscript."""

    index: Val | None = None
    bounds: tuple[Val, ...] | None = None
    """Those of a slice."""
    new_axis: bool = False

    @property
    def ellipsis(self) -> bool:
        return not self.index and self.bounds is None and not self.new_axis


def subscript(value: Val, parts: Sequence[Part]) -> Val:
    taint = value.taint.union(*(v.taint for part in parts for v in (part.bounds or filter(None, [part.index]))))
    real = [part for part in parts if not part.new_axis]
    dots = next((i for i, part in enumerate(real) if part.ellipsis), len(real))
    value.needs_rank(len(real) - (dots < len(real)))
    views = [value.view] if value.view else value.likely_arrays()
    dropped, keeps_shape = [], len(real) == len(parts)
    for place, part in enumerate(real):
        axis = place if place < dots else place - len(real)
        dim = views[0].axis(axis) if views and not part.ellipsis else None
        for bound in part.bounds or ():
            bound.mark_all("integer", "slice", "scalar")
            for view in bound.views:
                view.hole.bound = view.hole.bound or dim
            _reach(dim, bound)
        if part.bounds:
            keeps_shape &= len(real) == 1 and bool(value.direct)
        if part.index:
            _index(part.index, dim, alone=len(parts) == 1)
            whole = part.index.boolean or any(map(_may_be_array, part.index.views))
            keeps_shape &= axis >= 0 and not (whole and len(real) > 1)
            dropped += [] if whole or axis < 0 else [axis]
    if not keeps_shape:
        return Val(taint)
    result = replace(without(value, dropped), taint=taint)
    for view in result.views if any(part.bounds for part in real) else ():
        # A slice has the rank of its array but not its length.
        return replace(result, direct=False, views=(), element=without(result, [0])) if not view.hole.keys else result
    return result


def _may_be_array(index: View) -> bool:
    """Rather than one position, as what a loop takes out of an input usually is."""
    hole = index.hole
    return bool(hole.path) and not index.dropped and "[*]" not in hole.path and not hole.has("scalar", "count")


def _reach(dim: Dim | None, index: Val) -> None:
    if dim and index.runs_over:
        dim.join(index.runs_over)
    if dim and type(index.constant) is int and abs(index.constant) < 64:
        dim.root.least = max(dim.root.least, index.constant + 1, -index.constant)


def _index(index: Val, dim: Dim | None, *, alone: bool) -> None:
    _reach(dim, index)
    if index.boolean:
        if dim and (own := first_axis(index)):
            dim.join(own)
        return
    if view := index.view:
        view.hole.roles.add("selector" if alone and _may_be_array(view) else "index")
        view.hole.bound = view.hole.bound or dim
    else:
        index.mark_all("integer")
        for view in index.views:
            view.hole.bound = view.hole.bound or (dim if view.dropped else None)
