"""A nest of loops as equations on single entries: `out[i, j] += sum(a[i, k] * b[k, j] for k in range(n))`.

A slice is one more counter, a dot product is a sum, and so is a variable that a loop adds up. What is left no longer
shows how the nest was spelt.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from jaxrewrite.api import Block, Poly, Predicate, Site, Update, call, names, syntax
from jaxrewrite_transforms.shared.iteration.spaces import (
    COUNTER,
    Axis,
    Unfit,
    counted,
    require,
    spelt_out,
    updated,
    without_sizes,
)
from jaxrewrite_transforms.shared.predication.arms import accumulation
from jaxrewrite_transforms.shared.subexpressions import signed

_ADDED_UP, _DOT = "<sum>", "<dot>"
_OPERATORS: dict[str, ast.operator] = {"add": ast.Add(), "subtract": ast.Sub(), "multiply": ast.Mult()}
_OPERATORS |= {"mul": ast.Mult(), "divide": ast.Div()}
_ALIKE = ("asarray", "array", "copy", "zeros_like", "empty_like")
_MOST_NODES = 400


@dataclass(frozen=True)
class Sum:
    axis: Axis
    term: ast.expr
    is_dot: bool = False
    """Whether it was a product of arrays already, and so has the dtype of one."""

    def node(self) -> ast.expr:
        steps = call("range", self.axis.start, self.axis.stop)
        each = ast.comprehension(ast.Name(self.axis.counter, ast.Store()), steps, [], 0)
        return call(syntax.load(_DOT if self.is_dot else _ADDED_UP), ast.GeneratorExp(self.term, [each]))

    @staticmethod
    def of(node: ast.AST) -> Sum | None:
        match node:
            case ast.Call(
                ast.Name(kind), [ast.GeneratorExp(term, [ast.comprehension(name, ast.Call(_, [start, stop]))])]
            ):
                axis = Axis(syntax.text(name), Poly.parse(start), Poly.parse(stop))
                return Sum(axis, term, kind == _DOT) if kind in (_ADDED_UP, _DOT) else None
        return None


@dataclass(frozen=True)
class Equation:
    """`slot = value` or, with an operator, `slot += value`."""

    loops: tuple[Axis, ...]
    slices: tuple[Axis, ...]
    slot: ast.Subscript
    operator: ast.operator | None
    value: ast.expr

    @property
    def array(self) -> str:
        return syntax.text(self.slot.value)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return *self.loops, *self.slices

    def has_value_of(self, other: Equation) -> bool:
        """Whatever the counters of their sums are called."""
        mine, theirs = (
            [node.id for node in names.walk(one.value) if isinstance(node, ast.Name) and node.id.startswith(COUNTER)]
            for one in (self, other)
        )
        renames = dict(zip(mine, theirs, strict=False))

        def choose(node: ast.AST) -> ast.AST | None:
            return syntax.changed(node, id=renames.get(node.id, node.id)) if isinstance(node, ast.Name) else None

        is_alike = self.axes == other.axes and len(set(mine)) == len(set(theirs))
        is_private = all(renames.get(axis.counter, axis.counter) == axis.counter for axis in self.axes)
        return is_alike and is_private and syntax.same(syntax.replace(self.value, choose), other.value)

    def summed(self) -> Equation:
        """With the loops that only add to one slot as sums."""
        kept, value = [axis for axis in self.loops if axis.counter in names.reads(self.slot)], self.value
        for axis in (axis for axis in reversed(self.loops) if axis not in kept):
            require(isinstance(self.operator, ast.Add | ast.Sub))
            require(not any(axis.counter in one.depends_on for one in (*kept, *self.slices)))
            value = Sum(axis, value).node()
        return replace(self, loops=tuple(kept), value=value)


Entry = tuple[ast.expr, list[Axis]]
"""One entry of an array expression, and the counters that run over its axes."""


@dataclass
class Reader:
    site: Site
    uncut: set[str] = field(default_factory=set)
    """The counters of slices that run to the end of each array that they index."""
    _is_scalar: bool = False
    """Whether the original fails unless the value that is being read is a scalar, which settles the ranks in it."""
    _guesses: dict[str, int] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=count)

    def equations(self) -> list[Equation]:
        """In the order of the text. Raises `Unfit` if the site does anything else."""
        site = self.site
        private = set(names.binds(site.statement)) - updated(site)
        require(updated(site) and private.isdisjoint(site.live | names.live_before([site.statement])))
        require(not any(site.facts.closures_in([site.statement])))
        return list(self._block([site.statement], (), {}))

    def _block(self, block: Block, loops: tuple[Axis, ...], known: dict[str, ast.expr]) -> Iterator[Equation]:
        for statement in block:
            if update := Update.in_place(statement):
                yield self._equation(update, loops, known)
                self._forget(known, {syntax.text(update.array)})
            elif isinstance(statement, ast.For):
                yield from self._loop(statement, loops, known)
            elif pair := syntax.assigned(statement):
                known[pair[0]] = self._spelt(pair[1], loops, known)
            else:
                raise Unfit

    def _spelt(self, node: ast.expr, loops: Sequence[Axis], known: dict[str, ast.expr]) -> ast.expr:
        counters = [axis.counter for axis in loops]
        require(
            names.reads(node).intersection(names.binds(self.site.statement)) <= {*counters, *known, *updated(self.site)}
        )
        new: ast.expr = spelt_out(node, known, self.site.facts, counters)
        require(sum(1 for _ in names.walk(new)) < _MOST_NODES)
        return new

    @staticmethod
    def _forget(known: dict[str, ast.expr], changed: set[str]) -> None:
        for name in [name for name, value in known.items() if name in changed or changed & names.reads(value)]:
            del known[name]

    def _loop(self, loop: ast.For, loops: tuple[Axis, ...], known: dict[str, ast.expr]) -> Iterator[Equation]:
        axis, rows = counted(self.site, loop, known, loops, self._counter())
        changed, last = set(names.binds(loop)), loop.body[-1]
        found = None if Update.in_place(last) else accumulation(last)
        start = known.get(found[0]) if found else None
        self._forget(known, changed)
        inner = known | rows
        if found and start and isinstance(found[1], ast.Add | ast.Sub):
            require(found[0] not in names.binds(loop.body[:-1]))
            require(not list(self._block(loop.body[:-1], (*loops, axis), inner)))
            total = Sum(axis, self._spelt(found[2], (*loops, axis), inner)).node()
            is_plain = syntax.literal(start) == 0 and isinstance(found[1], ast.Add)
            known[found[0]] = total if is_plain else ast.BinOp(start, found[1], total)
        elif isinstance(last, ast.If) and (diagonal := _last_step(last.test, axis)):
            before = (*loops, replace(axis, stop=axis.stop - 1))
            yield from self._block([*loop.body[:-1], *last.orelse], before, dict(inner))
            require(not rows)
            yield from self._block([*loop.body[:-1], *last.body], loops, inner | {axis.counter: diagonal})
        else:
            yield from self._block(loop.body, (*loops, axis), inner)

    def _equation(self, update: Update, loops: tuple[Axis, ...], known: dict[str, ast.expr]) -> Equation:
        require(not update.keywords and update.method in ("set", *_OPERATORS))
        slot, value = self._spelt(update.slot, loops, known), self._spelt(update.value, loops, known)
        operator = _OPERATORS.get(update.method)
        if not operator and isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add | ast.Sub):
            if syntax.same(value.left, slot):
                operator, value = value.op, value.right
        if isinstance(operator, ast.Add) and signed(value)[0] < 0:
            operator, value = ast.Sub(), signed(value)[1]
        self._is_scalar = False
        place, slices = self._entry(slot)
        # NumPy also takes an array of one entry for a scalar.
        self._is_scalar = not slices and not self.site.marked("ported")
        entry, own = self._entry(value)
        require(len(own) <= len(slices) and isinstance(place, ast.Subscript))
        assert isinstance(place, ast.Subscript)
        return Equation(loops, tuple(slices), place, operator, self._lined_up(entry, own, slices))

    def _entry(self, node: ast.expr, least_rank: int = 0) -> Entry:
        found = self.site.facts.call(node)
        if total := Sum.of(node):
            term, own = self._entry(total.term)
            return replace(total, term=term).node(), own
        if is_fixed(self.site, node):
            return self._read(node, [], least_rank)
        match node:
            case ast.Subscript(array, index) if is_fixed(self.site, array) or isinstance(array, ast.Name):
                return self._read(array, syntax.index_parts(index), least_rank)
            case ast.Name(name) if name in updated(self.site):
                return self._read(node, [], least_rank)
            case ast.BinOp(left, ast.MatMult(), right):
                return self._dot(left, right)
            case ast.BinOp(left, _, right):
                return self._elementwise(node, [left, right])
            case ast.UnaryOp(ast.USub(), operand):
                return self._elementwise(node, [operand])
            case ast.Call(_, [ast.GeneratorExp(term, [each]) | ast.ListComp(term, [each])], []) if found:
                require(found.qualified == "sum" and not each.ifs and isinstance(each.target, ast.Name))
                steps = self.site.facts.call(each.iter)
                if not steps or steps.qualified != "range" or len(steps.args) > 2:
                    raise Unfit
                start, stop = [Poly(), *map(Poly.parse, steps.args)][-2:]
                counter = self._counter()
                term = spelt_out(
                    term,
                    {syntax.text(each.target): syntax.load(counter)},
                    self.site.facts,
                    self._counters(term, counter),
                )
                return self._entry(Sum(Axis(counter, start, stop), term).node())
        if not found or found.library not in ("jax", "method") or found.node.keywords:
            raise Unfit
        if found.name in ("dot", "matmul") and len(found.args) == 2:
            return self._dot(*found.args)
        if found.name == "sum" and len(found.args) == 1:
            was_scalar, self._is_scalar = self._is_scalar, False
            (term, own), self._is_scalar = self._entry(found.args[0]), was_scalar
            require(len(own) == 1)
            return Sum(own[0], term).node(), []
        require(found.op.role == "elementwise" and found.library == "jax")
        return self._elementwise(node, list(found.args))

    def _counter(self) -> str:
        return f"{COUNTER}{next(self._numbers)}"

    def _counters(self, term: ast.expr, own: str) -> list[str]:
        return [own, *(names.reads(term).intersection(names.binds(self.site.statement)) - updated(self.site))]

    def _read(self, array: ast.expr, parts: list[ast.expr], least_rank: int) -> Entry:
        rank = self._rank(array, len(parts) + max(least_rank - sum(isinstance(p, ast.Slice) for p in parts), 0))
        require(rank >= len(parts))
        own: list[Axis] = []
        index: list[ast.expr] = []
        for position, part in enumerate([*parts, *[ast.Slice()] * (rank - len(parts))]):
            if isinstance(part, ast.Slice):
                size = Poly.of(f"{syntax.text(array)}.shape[{position}]" if position else f"len({syntax.text(array)})")
                stop = Poly.parse(part.upper) if part.upper else size
                # A negative bound counts from the end.
                is_open = not stop.atoms or not is_fixed(self.site, stop.node())
                require(not part.step and (is_open or self.site.facts.proves(stop)))
                axis = Axis(
                    self._counter(),
                    Poly.parse(part.lower or ast.Constant(0)),
                    size + stop if (stop.constant or 0) < 0 else stop,
                )
                self.uncut.update([] if part.upper else [axis.counter])
                own, part = [*own, axis], syntax.load(axis.counter)
            index.append(part)
        return (ast.Subscript(array, syntax.join_index(index), ast.Load()) if index else array), own

    def _rank(self, array: ast.expr, likely: int) -> int:
        value = self.site.facts.value(array)
        require(value.kind in (("array", "unknown") if likely else ("array", "unknown", "number")))
        if self._is_scalar and value.rank in (None, likely):
            return likely
        if (rank := self.site.rank(value)) is not None:
            return rank
        require(self.site.marked("ported"))
        require(self._guesses.setdefault(syntax.text(as_passed(self.site, array)), likely) == likely)
        return likely

    def assert_guessed_ranks(self, but: Sequence[ast.expr] = ()) -> None:
        for name in self._guesses.keys() - {syntax.text(as_passed(self.site, array)) for array in but}:
            self.site.rely_on(Predicate.RANK, name, value=self._guesses[name])

    def _lined_up(
        self, entry: ast.expr, own: list[Axis], axes: Sequence[Axis], *, may_stretch: bool = False
    ) -> ast.expr:
        """With the counters of `axes` for its own, matched from the last. Theirs `may_stretch` from length 1."""
        for mine, theirs in zip(reversed(own), reversed(axes), strict=False):
            gap = mine.length - theirs.length
            require(
                not gap.constant and is_fixed(self.site, gap.node()) and Poly.of(1) not in (mine.length, theirs.length)
            )
            if self.site.facts.poly(gap) != Poly():
                # Lengths that may differ are left for the new code to compare.
                require(mine.counter in self.uncut and (theirs.counter in self.uncut or not may_stretch))
            if mine.counter not in self.uncut or mine.start != theirs.start:
                self.uncut.discard(theirs.counter)
            entry = syntax.substitute(
                entry, {mine.counter: (Poly.of(theirs.counter) + mine.start - theirs.start).node()}
            )
        return entry

    def _elementwise(self, node: ast.expr, operands: list[ast.expr]) -> Entry:
        entries = [self._entry(operand) for operand in operands]
        axes = max((own for _, own in entries), key=len)
        new = [entry if own is axes else self._lined_up(entry, own, axes, may_stretch=True) for entry, own in entries]
        if isinstance(node, ast.BinOp):
            return ast.BinOp(new[0], node.op, new[1]), axes
        return (syntax.changed(node, args=new) if isinstance(node, ast.Call) else ast.UnaryOp(ast.USub(), new[0])), axes

    def _dot(self, left: ast.expr, right: ast.expr) -> Entry:
        (first, rows), (second, columns) = self._entry(left, 1), self._entry(right, 1)
        require(0 < len(rows) <= 2 and 0 < len(columns) <= 2)
        term = ast.BinOp(first, ast.Mult(), self._lined_up(second, columns[:1], rows[-1:]))
        return Sum(rows[-1], term, is_dot=True).node(), [*rows[:-1], *columns[1:]]


def is_fixed(site: Site, node: ast.AST) -> bool:
    """Whether it is the same all through the site."""
    read = names.reads(without_sizes(node, updated(site)))
    is_own = (name in names.binds(site.statement) or name.startswith(("<", COUNTER)) for name in read)
    return not any(is_own)


def _last_step(test: ast.expr, axis: Axis) -> ast.expr | None:
    """`i`, where the test is `j == i` in `for j in range(i + 1)`."""
    match test:
        case ast.Compare(ast.Name() as left, [ast.Eq()], [ast.Name() as right]) if not axis.reverse:
            other = left if right.id == axis.counter else right
            is_last = {left.id, right.id} == {axis.counter, other.id} and axis.stop == Poly.of(other.id) + 1
            return other if is_last and axis.start == Poly() and axis.counter != other.id else None
    return None


def as_passed(site: Site, array: ast.expr) -> ast.expr:
    """The argument whose rank and dtype an array has. A port can assert only what it is given."""
    if not site.marked("ported"):
        return array
    for statement in reversed(site.before):
        if syntax.text(array) in names.binds(statement) and not Update.in_place(statement):
            found = (
                site.facts.call(getattr(statement, "value", statement)) if isinstance(statement, ast.Assign) else None
            )
            if not found or found.name not in _ALIKE or len(found.args) > 1 or found.node.keywords:
                raise Unfit
            array = found.args[0]
    given = site.session.scope
    require(syntax.text(array) in set(given.parameters).difference(names.binds(given.body)))
    return array
