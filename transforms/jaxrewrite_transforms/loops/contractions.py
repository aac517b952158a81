"""Writes equations on single entries as statements on whole arrays: slices, `@`, `einsum`, `cumsum` and masks."""

from __future__ import annotations

import ast
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from jaxrewrite.api import Block, Poly, Predicate, Site, Update, assign, call, names, syntax, tidy, widths
from jaxrewrite_transforms.loops.equations import Equation, Sum, as_passed, is_fixed
from jaxrewrite_transforms.shared.devices import Fast
from jaxrewrite_transforms.shared.iteration.spaces import Axis, Triangle, Unfit, require
from jaxrewrite_transforms.shared.iteration.steps import all_of
from jaxrewrite_transforms.shared.subexpressions import factors_of

_METHODS = {ast.Add: "add", ast.Sub: "add", ast.Mult: "multiply", ast.Div: "divide"}


@dataclass
class Writer:
    site: Site
    uncut: set[str]
    masks: dict[str, str] = field(default_factory=dict)
    checks: dict[str, ast.stmt] = field(default_factory=dict)
    runs: bool = False
    """Whether it has written a running total."""
    _axes: dict[str, Axis] = field(default_factory=dict)
    _spanned: set[str] = field(default_factory=set)
    """The counters along which some operand is sure to have its full length."""
    _doubtful: list[tuple[ast.expr, int, str, Poly]] = field(default_factory=list)
    _may_wrap: set[str] = field(default_factory=set)
    """The counters with a slice whose end is negative where they have no steps."""
    _equation: Equation = field(init=False)
    _is_masked: bool = False

    def stored(self, written: Equation) -> Block:
        site, equation = self.site, written.summed()
        triangle = Triangle.of(equation.axes)
        self._axes = {axis.counter: axis for axis in equation.axes}
        self._spanned = set()
        self._equation, self._is_masked = equation, bool(triangle)
        if triangle:
            require(triangle.inner in equation.loops or site.facts.proves(triangle.outer.start + triangle.shift))
            self._axes[triangle.inner.counter] = self._hull(triangle, equation.slot)
            self._spanned |= {triangle.outer.counter, triangle.inner.counter}
        free = list(self._axes.values())
        require(all(is_fixed(site, bound.node()) for axis in free for bound in (axis.start, axis.stop)))
        cuts, order = self._cuts(equation.slot)
        require(len(order) == len(free))
        value, before = self._whole(equation.value, order), Block()
        value = ast.UnaryOp(ast.USub(), value) if isinstance(equation.operator, ast.Sub) else value
        if triangle:
            before, value = self._masked(equation, triangle, value, cuts, order)
        method = _METHODS[type(equation.operator)] if equation.operator else "set"
        index = getattr(syntax.subscript(equation.slot.value, cuts), "slice", ast.Slice())
        store = assign(equation.array, Update(equation.slot.value, index, method, value).node())
        self._check_lengths()
        is_risky = self._may_fail(written.value)
        require(not is_risky or not any(self._may_fail(node) for node in names.walk(written.value) if Sum.of(node)))
        needed = [*free, *(axis for axis in written.loops if is_risky and axis not in equation.loops)]
        doubtful = [axis for axis in needed if is_risky or not self._is_plain(axis, is_masked=bool(triangle))]
        if guard := all_of(*(axis.has_steps(site.facts) for axis in doubtful)):
            self.masks.clear()
        return tidy.guarded(guard, [*before, store])

    def _is_plain(self, axis: Axis, *, is_masked: bool) -> bool:
        """Whether its slice, and its side of a mask, are empty where its range is."""
        return axis.counter not in self._may_wrap and self.site.facts.proves(axis.length if is_masked else axis.stop)

    def _may_fail(self, node: ast.AST) -> bool:
        """Whether a part of it that no step changes could raise, as `1 / n` does in a loop that has no steps."""
        parts = (part for part in names.walk(node) if isinstance(part, ast.BinOp | ast.Subscript | ast.Call))
        return any(
            is_fixed(self.site, part)
            and (not isinstance(part, ast.BinOp) or isinstance(part.op, ast.Div | ast.FloorDiv | ast.Mod | ast.Pow))
            and not (isinstance(part, ast.BinOp) and syntax.literal(part.right))
            and self.site.facts.value(part).sure_dtype != "int"
            and getattr(self.site.facts.call(part), "name", "") not in ("range", "asarray")
            for part in parts
        )

    def _hull(self, triangle: Triangle, slot: ast.Subscript) -> Axis:
        """All that the inner counter takes. It is made as long as the outer one where that spares a slice."""
        hull, outer = triangle.hull, triangle.outer
        if not triangle.is_lower:
            return replace(hull, start=outer.start) if triangle.shift >= 0 else hull
        parts = syntax.index_parts(slot.slice)
        size = next(
            (self.site.facts.value(slot.value).size(k) for k, p in enumerate(parts) if hull.offset_of(p) == 0), None
        )
        return (
            replace(hull, stop=outer.stop)
            if triangle.shift <= 1 and size and size == self.site.facts.poly(outer.stop)
            else hull
        )

    def _masked(
        self, equation: Equation, triangle: Triangle, value: ast.expr, cuts: list[ast.expr], order: list[str]
    ) -> tuple[Block, ast.expr]:
        site, outer, inner = self.site, triangle.outer, self._axes[triangle.inner.counter]
        diagonal = outer.start - inner.start + triangle.shift - 1
        is_square = site.facts.poly(outer.length) == site.facts.poly(inner.length)
        options = {"k": diagonal} if diagonal != Poly() else {}
        mask: ast.expr = call(
            site.expr("jnp.tri"), [outer.length, inner.length][: 2 - is_square], **options, dtype="bool"
        )
        mask, before = mask if triangle.is_lower else ast.UnaryOp(ast.Invert(), mask), Block()
        if syntax.text(mask) not in self.masks:
            self.masks[syntax.text(mask)] = site.fresh(
                *(["lower", "below"] if triangle.is_lower else ["upper", "above"])
            )
            before = [assign(self.masks[syntax.text(mask)], mask)]
        keep = _aligned(syntax.load(self.masks[syntax.text(mask)]), [outer.counter, inner.counter], order)
        other = syntax.subscript(equation.slot.value, cuts)
        # Beside floats, `where` would round the integers that are to stay as they are.
        if equation.array not in names.reads(value) and site.facts.value(equation.slot.value).sure_dtype != "float":
            value = site.expr("jnp.astype(x, array.dtype)", x=value, array=equation.array)
        return before, site.expr("jnp.where(keep, x, other)", keep=keep, x=value, other=other)

    def _counters(self, node: ast.expr) -> set[str]:
        return set(names.reads(node)).intersection(self._axes)

    def _cuts(self, read: ast.Subscript) -> tuple[list[ast.expr], list[str]]:
        """The slices that a read sweeps, and the counter of each."""
        facts, cuts, order = self.site.facts, list[ast.expr](), list[str]()
        for position, part in enumerate(syntax.index_parts(read.slice)):
            require(len(own := self._counters(part)) == 1 and own.isdisjoint(order))
            axis = self._axes[own.pop()]
            offset = Poly.parse(part) - Poly.of(axis.counter)
            first, end, size = axis.start + offset, axis.stop + offset, facts.value(read.value).size(position)
            require(is_fixed(self.site, offset.node()) and not facts.traced(offset.node()) and facts.proves(first))
            known = facts.poly(end)
            is_whole = axis.counter in self.uncut or (size is not None and size == known)
            if axis.counter in self.uncut or (size and known and facts.ranges.proves(size - known)):
                self._spanned.add(axis.counter)
            else:
                # Against its own size, an index that is not proved to fit may be meant to clamp.
                require(known is not None and offset.constant is not None and (not size or size.atoms - known.atoms))
                require(not (size and known and size.atoms & known.atoms) and (end.offset <= 0 or not end.atoms))
                self._doubtful.append((read.value, position, axis.counter, end))
            margin = (size - known).constant if size and known else None
            if margin and margin > 0:
                end = Poly.of(-margin)
            elif not is_whole and not facts.proves(end) and end != axis.stop:
                self._may_wrap.add(axis.counter)
            cuts.append(ast.Slice(None if first == Poly() else first.node(), None if is_whole else end.node()))
            order.append(axis.counter)
        return cuts, order

    def _check_lengths(self, *, each: bool = False) -> None:
        """An operand that is too short raises beside one that has the full length, and else it takes an `assert`."""
        for array, position, counter, end in self._doubtful:
            self.site.rely_on(Predicate.LONG_ENOUGH, array)
            if each or counter not in self._spanned:
                [check] = self.site.code("assert x.shape[k] >= end", x=self._held(array), k=position, end=end)
                self.checks[syntax.text(check)] = check
                self._spanned.add(counter)
        self._doubtful = []

    def _held(self, array: ast.expr) -> ast.expr:
        return array if self.site.facts.value(array).numeric else self.site.expr("jnp.asarray(x)", x=array)

    def _whole(self, node: ast.expr, order: Sequence[str]) -> ast.expr:
        """Its value at all steps, lined up to broadcast against an array with these axes."""
        own = [counter for counter in order if counter in self._counters(node)]
        if (total := Sum.of(node)) and total.axis.depends_on & self._axes.keys():
            return _aligned(self._running(total, own), own, order)
        if total:
            return _aligned(self._summed([total.axis], total.term, own, is_dot=total.is_dot), own, order)
        if is_fixed(self.site, node):
            return node
        if isinstance(node, ast.Subscript):
            cuts, found = self._cuts(node)
            return _aligned(syntax.subscript(self._held(node.value), cuts), found, order)
        # In a lane that the mask drops, anything else could have a derivative that is not finite.
        is_linear = isinstance(node, ast.UnaryOp) or isinstance(getattr(node, "op", None), ast.Add | ast.Sub | ast.Mult)
        is_scaled = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div) and is_fixed(self.site, node.right)
        require(
            isinstance(node, ast.BinOp | ast.UnaryOp | ast.Call) and (is_linear or is_scaled or not self._is_masked)
        )
        parts = (
            node.args if isinstance(node, ast.Call) else [p for p in names.children(node) if isinstance(p, ast.expr)]
        )
        new: ast.expr = syntax.replace(node, {part: self._whole(part, order) for part in parts}.get)
        return new

    def _running(self, total: Sum, order: list[str]) -> ast.expr:
        """The sum of all terms up to a counter, or from it on."""
        site, around = self.site, self._axes
        triangle = Triangle.of([*around.values(), total.axis])
        if not triangle or self._is_masked or total.is_dot or triangle.outer.counter in names.reads(total.term):
            raise Unfit
        outer, hull = triangle.outer, triangle.hull
        is_same_span = all(
            site.facts.poly(a) == site.facts.poly(b) for a, b in ((outer.start, hull.start), (outer.stop, hull.stop))
        )
        require(is_same_span and triangle.shift == triangle.is_lower and not any(map(Sum.of, names.walk(total.term))))
        require(not self._accumulating(total.term) and hull.counter in names.reads(total.term))
        self._check_lengths()
        terms = self._whole(syntax.substitute(total.term, {hull.counter: outer.counter}), order)
        # Terms of length 1 would be stretched after they were summed, and not before.
        self._check_lengths(each=True)
        axis, self.runs = order.index(outer.counter), True
        template = "jnp.cumsum(x, axis=axis)" if triangle.is_lower else "lax.cumsum(x, axis, reverse=True)"
        return site.expr(template, x=terms, axis=axis)

    def _summed(self, axes: list[Axis], term: ast.expr, order: list[str], *, is_dot: bool) -> ast.expr:
        if (inner := Sum.of(term)) and not (inner.is_dot or is_dot):
            return self._summed([*axes, inner.axis], inner.term, order, is_dot=False)
        if isinstance(term, ast.BinOp) and isinstance(term.op, ast.Add | ast.Sub):
            sides = [(side, [one for one in order if one in names.reads(side)]) for side in (term.left, term.right)]
            left, right = (_aligned(self._summed(axes, side, own, is_dot=False), own, order) for side, own in sides)
            return ast.BinOp(left, term.op, right)
        around = self._axes
        for axis in axes:
            require(
                axis.counter not in around and is_fixed(self.site, ast.Tuple([axis.start.node(), axis.stop.node()]))
            )
            if not self.site.facts.proves(axis.stop):
                require(isinstance(axis.stop.node(), ast.Name))
                self.site.rely_on(Predicate.NOT_NEGATIVE, as_passed(self.site, axis.stop.node()))
        self._axes = around | {axis.counter: axis for axis in axes}
        self._spanned -= {axis.counter for axis in axes}
        operands = [term.left, term.right] if is_dot and isinstance(term, ast.BinOp) else self._operands(term)
        orders = list(map(self._order_of, operands))
        require(
            all(sum(axis.counter in own for own in orders) > 1 for axis in axes)
            and not any(map(self._spreads, operands))
        )
        options = {} if is_dot else self._accumulating(term)
        if Fast.FULL_PRECISION.is_chosen(self.site) or not (
            is_dot or self.site.session.scope.run or self.site.marked("ported")
        ):
            # A GPU would otherwise round the factors to 10 bits.
            options["precision"] = ast.Constant("highest")
        product = self._product(operands, orders, order, options)
        require(self._may_wrap.isdisjoint(axis.counter for axis in axes))
        self._check_lengths()
        self._axes = around
        return product

    def _order_of(self, operand: ast.expr) -> list[str]:
        """Its counters, as its largest read has them."""
        reads = sorted(reads_in(operand), key=lambda read: -len(self._counters(read)))
        written = (node.id for node in names.walk(reads) if isinstance(node, ast.Name))
        return [name for name in dict.fromkeys(written) if name in self._counters(operand)]

    def _spreads(self, node: ast.expr) -> bool:
        """Whether it is larger than each array that it reads, as an outer product is."""
        sources = [part for part in names.walk(node) if isinstance(part, ast.Subscript) or Sum.of(part)]
        return not any(self._counters(part) >= self._counters(node) for part in sources if isinstance(part, ast.expr))

    def _operands(self, term: ast.expr) -> list[ast.expr]:
        """Its factors in as few groups as can be, and two at least."""
        factors = factors_of(term)
        arrays = [factor for power, factor in factors if power > 0 and self._counters(factor)]
        groups: list[ast.expr] = []
        for power, factor in factors:
            joined = ast.BinOp(groups[-1], ast.Mult() if power > 0 else ast.Div(), factor) if groups else None
            is_last = factor is arrays[-1] and len(groups) == 1 and bool(self._counters(groups[0])) if arrays else False
            if joined and not is_last and not (self._counters(joined) and self._spreads(joined)):
                groups[-1] = joined
            else:
                require(power > 0)
                groups.append(factor)
        return groups

    def _accumulating(self, term: ast.expr) -> dict[str, ast.expr]:
        """What makes a product of arrays add up its terms as the loop did."""
        site, facts = self.site, self.site.facts
        arrays = {syntax.text(read.value): read.value for read in reads_in(term) if not is_fixed(site, read)}
        dtypes = {array: site.dtype(facts.value(array)) for array in arrays.values()}
        # A boolean factor removes a NaN, and a product of matrices does not.
        require("bool" not in dtypes.values())
        if not holds_sums(site, self._equation):
            factors = [(power, getattr(factor, "value", factor)) for power, factor in factors_of(term)]
            integers = [(1, self._equation.slot.value), *factors]
            require(
                all(
                    power > 0 and isinstance(one, ast.expr) and site.dtype(facts.value(one)) == "int"
                    for power, one in integers
                )
            )
        elif set(dtypes.values()) == {"float"}:
            return {}
        require(not widths.has_short_numbers(site.scope))
        for array in (array for array, dtype in dtypes.items() if dtype != "float"):
            # The loop's products of narrow integers wrap around.
            site.rely_on(Predicate.WIDE, as_passed(site, array))
        return {"preferred_element_type": site.expr("x.dtype", x=self._equation.array)}

    def _product(
        self, operands: list[ast.expr], orders: list[list[str]], order: list[str], options: dict[str, ast.expr]
    ) -> ast.expr:
        site, summed = self.site, list(dict.fromkeys(one for own in orders for one in own if one not in order))
        kept = [[one for one in own if one in order] for own in orders]
        if len(operands) == 2 and len(summed) == 1 and max(map(len, kept)) < 2 and sum(map(len, kept)) == len(order):
            is_swapped = kept[0] + kept[1] != order if len(order) == 2 else orders[1][:1] == order
            (first, rows), (second, columns) = list(zip(operands, kept, strict=True))[:: -1 if is_swapped else 1]
            left, right = self._whole(first, [*rows, *summed]), self._whole(second, [*summed, *columns])
            return (
                call(site.expr("jnp.matmul"), left, right, **options)
                if options
                else ast.BinOp(left, ast.MatMult(), right)
            )
        spare = (letter for letter in string.ascii_lowercase if letter not in self._axes)
        letters = {one: one if one in list(string.ascii_letters) else next(spare) for one in (*order, *summed)}
        spec = ",".join("".join(map(letters.__getitem__, own)) for own in orders) + "->"
        wholes = [self._whole(operand, own) for operand, own in zip(operands, orders, strict=True)]
        return call(
            site.expr("jnp.einsum"), ast.Constant(spec + "".join(map(letters.__getitem__, order))), wholes, **options
        )


def _aligned(array: ast.expr, own: Sequence[str], order: Sequence[str]) -> ast.expr:
    """An array whose axes are `own`, transposed and given axes of length 1 to match `order`."""
    wanted = [counter for counter in order if counter in own]
    if wanted != list(own):
        turned = ast.Attribute(array, "T" if len(own) == 2 else "transpose", ast.Load())
        array = turned if len(own) == 2 else call(turned, list(map(own.index, wanted)))
    later = order[order.index(wanted[0]) :] if wanted else ()
    return syntax.subscript(array, [ast.Slice() if counter in own else ast.Constant(None) for counter in later])


def holds_sums(site: Site, equation: Equation) -> bool:
    """Whether its array cuts off no fraction of a term. NumPy refuses to add floats to a slice of integers."""
    dtype = site.dtype(site.facts.value(equation.slot.value))
    return dtype == "float" or (dtype is None and site.marked("ported") and bool(equation.slices))


def reads_in(node: ast.expr) -> Iterator[ast.Subscript]:
    return (part for part in names.walk(node) if isinstance(part, ast.Subscript))
