"""A loop as a counter and a range, however it is spelt, so that a form depends on the iteration space alone."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from jaxrewrite.api import Block, Blocked, Facts, Poly, Site, Update, call, names, syntax
from jaxrewrite_transforms.shared.iteration.steps import Iteration, iteration_of

COUNTER = "_counter_"
"""Starts the name of a counter that the code does not have."""


class Unfit(Exception):
    """The code does not have the form that is being tried."""


@contextmanager
def trying(site: Site) -> Iterator[None]:
    """Leaves the block, and takes back its names and assumptions, where the form turns out not to fit."""
    with suppress(Unfit, Blocked), site.tentatively():
        yield


def require(condition: object) -> None:
    if not condition:
        raise Unfit


@dataclass(frozen=True)
class Axis:
    """A counter that takes each value from `start` to `stop - 1`. The bounds may hold the counters around it."""

    counter: str
    start: Poly
    stop: Poly
    reverse: bool = False

    @property
    def length(self) -> Poly:
        return self.stop - self.start

    @property
    def depends_on(self) -> frozenset[str]:
        return names.reads([self.start.node(), self.stop.node()])

    def entered(self, facts: Facts) -> Facts:
        return facts.in_step(ast.For(syntax.load(self.counter), call("range", self.start, self.stop), [], []))

    def has_steps(self, facts: Facts) -> ast.expr | None:
        return Iteration(self.start, self.stop).has_steps(facts)

    def offset_of(self, index: ast.expr) -> int | None:
        """For an index that is the counter and a constant."""
        return None if isinstance(index, ast.Slice) else (Poly.parse(index) - Poly.of(self.counter)).constant


@dataclass(frozen=True)
class Triangle:
    """The inner counter stops before `outer + shift` if it is the lower one, and else starts there."""

    outer: Axis
    inner: Axis
    is_lower: bool
    shift: int

    @staticmethod
    def of(axes: Sequence[Axis]) -> Triangle | None:
        """None for a box. Raises `Unfit` for any other shape."""
        ties = [(outer, inner) for outer in axes for inner in axes if outer.counter in inner.depends_on]
        if not ties:
            return None
        outer, inner = ties[0]
        is_lower = outer.counter in inner.stop.atoms
        moving, fixed = (inner.stop, inner.start) if is_lower else (inner.start, inner.stop)
        shift = (moving - Poly.of(outer.counter)).constant
        if ties[1:] or shift is None or outer.counter in names.reads(fixed.node()):
            raise Unfit
        return Triangle(outer, inner, is_lower, shift)

    @property
    def is_one_sided(self) -> bool:
        """Whether it does not cross the diagonal."""
        return self.shift <= 1 if self.is_lower else self.shift >= 0

    @property
    def hull(self) -> Axis:
        """All that the inner counter ever takes."""
        if self.is_lower:
            return replace(self.inner, stop=self.outer.stop + self.shift - 1)
        return replace(self.inner, start=self.outer.start + self.shift)


def counted(
    site: Site, loop: ast.For, known: Mapping[str, ast.expr], around: Sequence[Axis], unnamed: str
) -> tuple[Axis, dict[str, ast.expr]]:
    """Its axis, and each row that it walks as a read at the counter. `known` spells out the variables set so far."""
    counters, bound = [one.counter for one in around], set(names.binds(site.statement))
    require(not loop.orelse and set(names.binds(loop.target)).isdisjoint([*names.binds(loop.body), *counters]))
    source = spelt_out(loop.iter, known, site.facts, counters)
    require(names.reads(without_sizes(source, updated(site))) & bound <= set(counters))
    steps = iteration_of(site, ast.For(loop.target, source, [ast.Pass()], []))
    require(steps.step == Poly.of(1) and all(isinstance(one.target, ast.Name) for one in steps.inputs))
    require(not (steps.reverse and steps.inputs))
    # `zip` counts its shortest array first.
    first = dict(pair for statement in steps.prelude for pair in syntax.definitions_in(statement))
    require(all(syntax.text(value).startswith("min(") for value in first.values()))
    start, stop = (Poly.parse(spelt_out(end.node(), first, site.facts, counters)) for end in (steps.start, steps.stop))
    require(not any(site.facts.traced(Poly.of(atom).node()) for atom in (start.atoms | stop.atoms) - set(counters)))
    axis = Axis(steps.index or unnamed, start, stop, steps.reverse)
    position, rows = (Poly.of(axis.counter) - start).node(), {}
    for one in steps.inputs:
        array = one.array.value if first and isinstance(one.array, ast.Subscript) else one.array
        row = ast.Subscript(array, position, ast.Load())
        rows[syntax.text(one.target)] = spelt_out(row, {}, site.facts, [*counters, axis.counter])
    return axis, rows


def updated(site: Site) -> set[str]:
    """The arrays that the site changes, and only with `.at`."""
    simple = [s for s in names.walk(site.statement) if isinstance(s, ast.stmt) and not syntax.blocks_of(s)]
    return set(names.binds(simple)) - set(names.binds([s for s in simple if not Update.in_place(s)]))


def without_sizes(code: ast.AST, arrays: Collection[str]) -> ast.AST:
    """With a number for each size of these arrays, since an update with `.at` leaves that as it is."""

    def choose(node: ast.AST) -> ast.expr | None:
        match node:
            case ast.Attribute(ast.Name(name), "shape") | ast.Call(ast.Name("len"), [ast.Name(name)]) if name in arrays:
                return ast.Constant(0)
        return None

    new: ast.AST = syntax.replace(code, choose)
    return new


def nest_of(site: Site, depth: int) -> tuple[list[Axis], Block]:
    """The axes of so many loops, and the innermost body with all that the loops and their indices name spelt out."""
    axes: list[Axis] = []
    known: dict[str, ast.expr] = {}
    body = [site.statement]
    for _ in range(depth):
        body, known = _without_aliases(site, body, known, axes)
        require(len(body) == 1)
        if not isinstance(loop := body[0], ast.For):
            raise Unfit
        axis, rows = counted(site, loop, known, axes, site.fresh("i", "j", "k"))
        axes, known, body = [*axes, axis], known | rows, loop.body
    body, known = _without_aliases(site, body, known, axes)
    require(site.live.isdisjoint([*known, *(axis.counter for axis in axes)]))
    return axes, spelt_out(body, known, site.facts, [axis.counter for axis in axes])


def _without_aliases(
    site: Site, body: Block, known: dict[str, ast.expr], axes: list[Axis]
) -> tuple[Block, dict[str, ast.expr]]:
    """Without the first statements, where those name an index such as `i + 1`, or an entry of a fixed array."""
    counters, bound = {axis.counter for axis in axes}, names.binds(site.statement)
    pairs = syntax.definitions_in(body[0]) if isinstance(body[0], ast.Assign) and body[1:] else []
    named = {name: spelt_out(value, known, site.facts, counters) for name, value in pairs}

    def is_alias(value: ast.expr) -> bool:
        is_index = any(axis.offset_of(value) is not None for axis in axes)
        is_read = isinstance(value, ast.Subscript) and syntax.path_of(value.value) and isinstance(body[-1], ast.For)
        return bool(is_index or is_read) and names.reads(value).intersection(bound) <= counters

    is_once = set(named) == set(names.binds(body[:1])) and set(named).isdisjoint([*names.binds(body[1:]), *known])
    if named and is_once and all(map(is_alias, named.values())):
        return _without_aliases(site, body[1:], known | named, axes)
    return body, known


def only_index(code: Sequence[ast.AST], axes: Sequence[Axis]) -> bool:
    """Whether these counters are only used to index, give or take a constant, so that they may as well be arrays."""
    reads = (node for node in names.walk(code) if isinstance(node, ast.Subscript))
    parts = (part for node in reads for part in syntax.index_parts(node.slice))
    indexing = set(names.walk([part for part in parts if any(axis.offset_of(part) is not None for axis in axes)]))
    counters = {axis.counter for axis in axes}
    return indexing.issuperset(n for n in names.walk(code) if isinstance(n, ast.Name) and n.id in counters)


def spelt_out(code: Any, known: Mapping[str, ast.expr], facts: Facts, counters: Collection[str] = ()) -> Any:
    """With these variables written out, `x[i][j]` as `x[i, j]`, and `len(x[i])` as `x.shape[1]`."""

    def is_position(part: ast.expr) -> bool:
        if isinstance(part, ast.Slice):
            return False
        values = (facts.value(Poly.of(atom).node()) for atom in Poly.parse(part).atoms.difference(counters))
        return all((value.sure_rank, value.sure_dtype) == (0, "int") for value in values)

    def is_row(node: ast.Subscript) -> bool:
        is_array = facts.value(node.value).kind == "array" and not syntax.is_at(node)
        return is_array and all(map(is_position, syntax.index_parts(node.slice)))

    def choose(node: ast.AST) -> ast.AST | None:
        match node:
            case ast.Subscript(ast.Subscript() as inner, index, ast.Load()) if is_row(
                row := syntax.replace(inner, choose)
            ):
                parts = [*syntax.index_parts(row.slice), *syntax.index_parts(index)]
                if all(isinstance(part, ast.Slice) or is_position(part) for part in parts):
                    return syntax.changed(node, value=row.value, slice=syntax.join_index(parts))
            case ast.Call(ast.Name("len"), [ast.Subscript() as inner], []) if is_row(
                row := syntax.replace(inner, choose)
            ):
                return Poly.of(f"{syntax.text(row.value)}.shape[{len(syntax.index_parts(row.slice))}]").node()
        return None

    return syntax.replace(syntax.substitute(code, known) if known else code, choose)
