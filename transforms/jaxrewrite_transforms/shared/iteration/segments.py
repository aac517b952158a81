"""A reduction over the entries whose label is the loop's counter. One pass over the data gives it for all labels."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from jaxrewrite.api import Block, Facts, Predicate, Site, assign, names, syntax, widths

Normalised = tuple[Block, ast.stmt]


def from_segment_sums(site: Site, loop: ast.For) -> Normalised | None:
    """Only where that leaves no mask, since a mask for each label costs labels times entries."""
    found = site.facts.call(loop.iter)
    if not found or found.qualified != "range" or len(found.args) != 1 or not isinstance(loop.target, ast.Name):
        return None
    count = found.args[0]
    tests = (node for node in names.walk(loop.body) if isinstance(node, ast.Compare))
    if site.facts.traced(count) or not any(loop.target.id in names.reads(test) for test in tests):
        return None
    body = _with_masks_in_place(site, loop)
    if (
        _Tables(site.aside(), loop, count).run(body) is None
        or widths.has_short_numbers(site.scope)
        or site.prefers("a mask for each label")
    ):
        return None
    tables = _Tables(site, loop, count)
    new = syntax.changed(loop, body=tables.run(body))
    return site.replacing([*tables.prelude, new]), new


def _with_masks_in_place(site: Site, loop: ast.For) -> Block:
    """With each name for a mask, or for what it selects, written out."""
    body: Block = []
    known: dict[str, ast.expr] = {}
    for position, statement in enumerate(loop.body):
        statement = syntax.substitute(statement, known)
        pair = syntax.assigned(statement) if isinstance(statement, ast.Assign) else None
        others = [*loop.body[:position], *loop.body[position + 1 :]]
        is_private = pair and pair[0] not in {*site.live, *names.binds(others), *names.reads(loop.body[: position + 1])}
        mask = _mask_in(getattr(pair[1], "slice", None) or pair[1], site.facts) if pair else None
        mask = mask or (_mask_in(pair[1], site.facts) if pair else None)
        if pair and is_private and mask and names.reads(pair[1]).isdisjoint(names.binds(loop.body)):
            known[pair[0]] = pair[1]
        else:
            body.append(statement)
    return body


def _mask_in(index: ast.expr, facts: Facts) -> ast.expr | None:
    """The test that an index selects by, be it a mask or the positions at which one holds."""
    match index:
        case ast.Compare() | ast.BinOp(ast.Compare(), ast.BitAnd(), ast.Compare()):
            return index
        case ast.Subscript(ast.Call(_, [ast.Compare(left) as mask], []) as positions, ast.Constant(0)):
            found = facts.call(positions)
            is_flat = facts.value(left).rank in (1, None)
            return mask if found and found.name in ("where", "nonzero") and is_flat else None
    return None


@dataclass
class _Tables:
    site: Site
    loop: ast.For
    count: ast.expr
    prelude: Block = field(default_factory=list)
    _are_flat: set[str] = field(default_factory=set)
    _made: dict[str, str] = field(default_factory=dict)

    def run(self, body: Block) -> Block | None:
        new: Block = syntax.replace(body, self._looked_up)
        is_masked = any(self._labels(node) for node in names.walk(new) if isinstance(node, ast.expr))
        return new if self.prelude and not is_masked else None

    @property
    def _index(self) -> str:
        return syntax.text(self.loop.target)

    def _is_fixed(self, node: ast.expr) -> bool:
        return bool(syntax.path_of(node)) and names.reads(node).isdisjoint(names.binds(self.loop))

    def _labels(self, mask: ast.expr) -> tuple[ast.expr, ast.expr | None] | None:
        """The array that it tests and, if that is against two edges and not the counter, the lower edge."""
        match mask:
            case ast.Compare(left, [ast.Eq()], [right]):
                for labels, other in ((left, right), (right, left)):
                    value = self.site.facts.value(labels)
                    if syntax.path_of(other) == self._index and self._is_fixed(labels):
                        return (labels, None) if value.dtype in ("int", None) and value.rank != 0 else None
            case ast.BinOp(ast.Compare() as above, ast.BitAnd(), ast.Compare(data, [ast.Lt()], [upper])):
                lower = _lower_bound(above, data)
                later = self.site.expr("k + 1", k=self._index)
                if (
                    lower
                    and self._is_fixed(data)
                    and syntax.same(syntax.substitute(lower, {self._index: later}), upper)
                ):
                    is_plain = not any(isinstance(node, ast.Call) for node in names.walk(lower))
                    if is_plain and names.reads(lower) & set(names.binds(self.loop)) == {self._index}:
                        return (data, lower) if self._runs_one_way(lower) else None
        return None

    def _runs_one_way(self, edge: ast.expr) -> bool:
        """Whether it only rises or only falls with the counter. In any other order, bins would overlap."""
        match edge:
            case ast.Subscript(ast.Name(table), index):
                made = [
                    value for one in self.site.before for name, value in syntax.definitions_in(one) if name == table
                ]
                call = self.site.facts.call(made[-1]) if made else None
                is_spaced = call and call.name in ("linspace", "logspace", "geomspace", "arange", "sort")
                return bool(is_spaced) and syntax.path_of(index) == self._index
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div() as op, right):
                if self._index not in names.reads(right):
                    return self._runs_one_way(left)
                return (
                    self._index not in names.reads(left) and not isinstance(op, ast.Div) and self._runs_one_way(right)
                )
        return syntax.path_of(edge) == self._index

    def _looked_up(self, node: ast.AST) -> ast.expr | None:
        found = self.site.facts.call(node)
        if not found or found.library not in ("jax", "method") or found.name not in ("sum", "mean") or not found.args:
            return None
        operand, axis = found.args[0], found.argument(1, "axis")
        if len(found.args) + len(found.node.keywords) > 1 + bool(axis) or (axis and syntax.integer(axis) != 0):
            return None
        if found.name == "sum" and not axis and (labels := self._labels(operand)):
            return self.site.expr("table[k]", table=self._counts(*labels), k=self._index)
        mask = _mask_in(operand.slice, self.site.facts) if isinstance(operand, ast.Subscript) else None
        labels = self._labels(mask) if mask else None
        if not isinstance(operand, ast.Subscript) or not labels or not self._is_fixed(operand.value):
            return None
        if self.site.facts.value(operand.value).dtype not in ("float", None):
            return None
        sums = self._sums(operand.value, labels, found.name, is_along=bool(axis) or mask is not operand.slice)
        total = self.site.expr("table[k]", table=sums, k=self._index)
        if not axis and mask is not operand.slice:
            total = self.site.expr(f"x.{found.name}()", x=total)
        if found.name == "sum":
            return total
        return self.site.expr("total / counts[k]", total=total, counts=self._counts(*labels), k=self._index)

    def _named(self, value: ast.expr, *wishes: str) -> str:
        if syntax.text(value) not in self._made:
            self._made[syntax.text(value)] = self.site.fresh(*wishes)
            self.prelude.append(assign(self._made[syntax.text(value)], value))
        return self._made[syntax.text(value)]

    def _flat(self, data: ast.expr, lower: ast.expr | None) -> ast.expr:
        """The label of each entry. One that is out of range is in no segment."""
        site = self.site
        is_flat = syntax.text(data) in self._are_flat or site.rank(site.facts.value(data)) == 1
        flat = data if is_flat else site.expr("jnp.ravel(x)", x=data)
        if lower is None:
            if site.facts.value(data).sure_dtype != "int":
                site.rely_on(Predicate.POSITIONS, data)
            return flat
        each = ast.ListComp(
            lower, [ast.comprehension(self.loop.target, site.expr("range(n + 1)", n=self.count), [], 0)]
        )
        counters = site.expr("jnp.arange(n + 1)", n=self.count)
        edges = syntax.substitute(syntax.replace(lower, self._divided_exactly), {self._index: counters})
        is_on_host = not any(site.facts.traced(syntax.load(name)) for name in names.reads(lower) - {self._index})
        # Python computes such edges in 64 bits.
        is_exact = is_on_host and not isinstance(lower, ast.Subscript)
        name = self._named(site.expr("jnp.array(x)", x=each) if is_exact else edges, "edges", "bin_edges")
        # Between edges that fall, every bin is empty.
        template = "jnp.where(edges[0] < edges[-1], jnp.searchsorted(edges, x, side='right') - 1, -1)"
        bins = site.expr(template, edges=name, x=flat)
        return syntax.load(self._named(bins, "bin_of", "labels"))

    def _divided_exactly(self, node: ast.AST) -> ast.expr | None:
        """XLA multiplies by a scalar's reciprocal, which can move the last edge past the largest entry."""
        if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Div):
            return None
        divisors = self.site.expr("lax.optimization_barrier(jnp.full(n + 1, x))", n=self.count, x=node.right)
        return ast.BinOp(syntax.replace(node.left, self._divided_exactly), node.op, divisors)

    def _counts(self, data: ast.expr, lower: ast.expr | None) -> str:
        labels = self._flat(data, lower)
        template = "jax.ops.segment_sum(jnp.ones_like(labels, dtype=int), labels, n)"
        return self._named(self.site.expr(template, labels=labels, n=self.count), "counts", "sizes")

    def _sums(self, values: ast.expr, labels: tuple[ast.expr, ast.expr | None], name: str, *, is_along: bool) -> str:
        site, facts = self.site, self.site.facts
        rank, own = site.rank(facts.value(labels[0])), site.rank(facts.value(values))
        site.rely_on(Predicate.WIDE, values)
        if is_along and rank != 1:
            site.rely_on(Predicate.RANK, labels[0], value=1)
            self._are_flat.add(syntax.text(labels[0]))
        rows = values
        if not is_along and not (rank and rank == own):
            rows = site.expr(f"x.{name}(axis=tuple(range(jnp.ndim(labels), x.ndim)))", x=values, labels=labels[0])
        rows = rows if is_along or rank == 1 else site.expr("x.ravel()", x=rows)
        sums = site.expr("jax.ops.segment_sum(rows, labels, n)", rows=rows, labels=self._flat(*labels), n=self.count)
        return self._named(sums, "sums", "totals")


def _lower_bound(test: ast.Compare, data: ast.expr) -> ast.expr | None:
    match test:
        case ast.Compare(bound, [ast.LtE()], [tested]) | ast.Compare(tested, [ast.GtE()], [bound]):
            return bound if syntax.same(tested, data) else None
    return None
