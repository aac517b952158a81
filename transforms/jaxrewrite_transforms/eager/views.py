"""A chain of broadcasts and permutations as one object: an array, and where each of its axes ends up."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxrewrite.api import Facts, LibraryCall, Poly, Predicate, Site, syntax


@dataclass(frozen=True)
class Axis:
    source: int | None
    """The axis of the base that it is, or None for a new one."""
    size: ast.expr | None = None
    """The length that it was broadcast to, if it was."""


@dataclass(frozen=True)
class View:
    base: ast.expr
    axes: tuple[Axis, ...]
    copies: int = 0
    """How many full-size arrays the chain makes when it runs eagerly."""

    @property
    def repeats(self) -> bool:
        return any(axis.source is None and axis.size is not None for axis in self.axes)

    def length(self, position: int, facts: Facts) -> Poly | None:
        axis = self.axes[position]
        if axis.size is not None:
            return facts.poly(axis.size)
        return Poly.of(1) if axis.source is None else facts.value(self.base).size(axis.source)

    def ordered(self, site: Site) -> ast.expr:
        """The base with its axes in their final order."""
        order = [axis.source for axis in self.axes if axis.source is not None]
        if order == sorted(order):
            return self.base
        if order == sorted(order, reverse=True):
            return site.expr("x.T", x=self.base)
        return site.expr("x.transpose(order)", x=self.base, order=order)

    def compact(self, site: Site, leading: bool = False) -> ast.expr:
        """The smallest array that broadcasts to the view. With `leading`, it has the view's rank too."""
        axes = list(self.axes)
        while axes and axes[0].source is None and not leading:
            axes.pop(0)
        parts = [ast.Constant(None) if axis.source is None else ast.Slice() for axis in axes]
        return syntax.subscript(self.ordered(site), parts)

    def node(self, site: Site) -> ast.expr:
        if all(axis.size is None for axis in self.axes):
            return self.compact(site, leading=True)
        sizes = [
            axis.size
            or (ast.Constant(1) if axis.source is None else site.expr("x.shape[k]", x=self.base, k=axis.source))
            for axis in self.axes
        ]
        return site.expr("jnp.broadcast_to(x, shape)", x=self.compact(site), shape=ast.Tuple(sizes, ast.Load()))


def view_of(node: ast.expr, site: Site, facts: Facts, rank: int | None = None) -> View | None:
    """The node as a view. `rank` is the most axes that it can have, if the code around it shows that."""
    call = facts.call(node)
    if call and call.library in ("jax", "method") and call.args and (view := _of_call(call, site, facts, rank)):
        return view
    if isinstance(node, ast.Attribute) and node.attr == "T" and (inner := view_of(node.value, site, facts, rank)):
        return _permuted(inner, range(len(inner.axes))[::-1])
    if isinstance(node, ast.Subscript) and (view := _of_subscript(node, site, facts, rank)):
        return view
    known = site.rank(facts.value(node))
    return None if known is None else View(node, tuple(map(Axis, range(known))))


def _ranked(node: ast.expr, rank: int, site: Site, facts: Facts) -> View | None:
    """A view of something that the code plainly takes to have this rank."""
    if view := view_of(node, site, facts, rank):
        return view
    path = syntax.path_of(node)
    if path is None:
        return None
    site.rely_on(Predicate.RANK, path, value=rank)
    return View(node, tuple(map(Axis, range(rank))))


def _of_subscript(node: ast.Subscript, site: Site, facts: Facts, rank: int | None) -> View | None:
    parts = syntax.index_parts(node.slice)
    new = [facts.value(part).kind == "none" for part in parts]
    dots = [k for k, part in enumerate(parts) if syntax.is_constant(part, ...)]
    if not all(
        is_new or syntax.is_full_slice(p) or k in dots for k, (p, is_new) in enumerate(zip(parts, new, strict=True))
    ):
        return None
    if rank == len(parts) and not dots:
        inner = view_of(node.value, site, facts, rank - sum(new))
        inner = inner or View(node.value, tuple(map(Axis, range(rank - sum(new)))))
    else:
        inner = _ranked(node.value, rank - sum(new), site, facts) if rank else view_of(node.value, site, facts)
    spare = len(inner.axes) - (len(parts) - sum(new) - len(dots)) if inner else -1
    if inner is None or spare < 0:
        return None
    remaining, axes = list(inner.axes), []
    for position, is_new in enumerate(new):
        count = spare if position in dots else 1
        axes += [Axis(None)] if is_new else [remaining.pop(0) for _ in range(count)]
    return replace(inner, axes=(*axes, *remaining))


def _of_call(call: LibraryCall, site: Site, facts: Facts, rank: int | None) -> View | None:
    array, second = call.args[0], call.argument(1, {"tile": "reps", "broadcast_to": "shape"}.get(call.name, "axis"))
    if call.name in ("broadcast_to", "tile") and isinstance(second, ast.Tuple | ast.List):
        sizes = second.elts
        if any(isinstance(size, ast.Starred) for size in sizes):
            return None
        inner = view_of(array, site, facts, len(sizes))
        if inner is None and call.name == "broadcast_to":
            inner = _by_own_sizes(array, sizes, site, facts)
        return inner and _stretched(inner, sizes, call.name == "tile")
    if call.name not in ("expand_dims", "repeat", "moveaxis", "swapaxes", "transpose"):
        return None
    if call.name == "expand_dims":
        inner = _ranked(array, rank - 1, site, facts) if rank else view_of(array, site, facts)
        position = syntax.integer(second)
        if inner is None or position is None or not -len(inner.axes) - 1 <= position <= len(inner.axes):
            return None
        position %= len(inner.axes) + 1
        return replace(inner, axes=(*inner.axes[:position], Axis(None), *inner.axes[position:]))
    inner = view_of(array, site, facts, rank)
    if inner is None or not inner.axes:
        return None
    if call.name == "repeat":
        return _repeated(inner, call, facts)
    return _reordered(inner, call)


def _by_own_sizes(array: ast.expr, sizes: Sequence[ast.expr], site: Site, facts: Facts) -> View | None:
    """`broadcast_to(x, (n, x.shape[0], x.shape[1]))` shows that `x` has two axes."""
    value = facts.value(array)
    for rank in range(1, len(sizes)):
        lengths = [facts.poly(size) for size in sizes[-rank:]]
        if value.like and lengths == [value.size(axis) for axis in range(rank)]:
            return _ranked(array, rank, site, facts)
    return None


def _stretched(inner: View, sizes: Sequence[ast.expr], tiles: bool) -> View | None:
    if len(inner.axes) > len(sizes):
        return None
    padded = [Axis(None)] * (len(sizes) - len(inner.axes)) + list(inner.axes)
    axes = []
    for axis, size in zip(padded, sizes, strict=True):
        keeps = syntax.integer(size) == 1 and (tiles or axis == Axis(None))
        if tiles and not keeps and axis != Axis(None):
            return None
        axes.append(axis if keeps else Axis(axis.source, size))
    return View(inner.base, tuple(axes), inner.copies + 1)


def _repeated(inner: View, call: LibraryCall, facts: Facts) -> View | None:
    count, position = call.argument(1, "repeats"), syntax.integer(call.argument(2, "axis"))
    if count is None or position is None or not -len(inner.axes) <= position < len(inner.axes):
        return None
    if inner.axes[position] != Axis(None) or facts.value(count).kind != "number":
        return None
    axes = list(inner.axes)
    axes[position] = Axis(None, count)
    return View(inner.base, tuple(axes), inner.copies + 1)


def _reordered(inner: View, call: LibraryCall) -> View | None:
    rank, given = len(inner.axes), [*call.args[1:], *(item.value for item in call.node.keywords)]
    if [item.arg for item in call.node.keywords] not in ([], ["axes"], ["source", "destination"]):
        return None
    if call.name == "transpose" and len(given) == 1 and isinstance(given[0], ast.Tuple | ast.List):
        given = given[0].elts
    numbers = [k % rank for k in map(syntax.integer, given) if k is not None and -rank <= k < rank]
    order = list(range(rank))
    if len(numbers) != len(given) or (call.name != "transpose" and len(numbers) != 2):
        return None
    if call.name == "transpose":
        order = numbers or order[::-1]
    elif call.name == "swapaxes":
        order[numbers[0]], order[numbers[1]] = order[numbers[1]], order[numbers[0]]
    else:
        order.insert(numbers[1], order.pop(numbers[0]))
    return _permuted(inner, order) if sorted(order) == list(range(rank)) else None


def _permuted(inner: View, order: Sequence[int]) -> View:
    return View(inner.base, tuple(inner.axes[k] for k in order), inner.copies + 1)
