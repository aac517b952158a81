"""Sums over a slice whose two ends are read from data, as in a sparse row, become loops over that slice.

A mask would cover the whole array for each row, which makes a sparse product quadratic.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any

from jaxrewrite.api import Block, Facts, Poly, Site, names, syntax, tidy
from jaxrewrite_transforms.port.code import dependents, in_place_of, values_read


@dataclass
class Segments:
    site: Site
    body: Block
    entry: Facts
    vectors: set[str] = field(default_factory=set)
    """The parameters that are taken to have one axis."""

    def __post_init__(self) -> None:
        arrays = {name for name in self.entry.scope.parameters if self.entry.bound[name].kind == "array"}
        self._data = dependents(arrays, self.body)

    def as_loops(self) -> Block:
        if not any(map(self._is_ragged, names.walk(self.body))):
            return self.body
        return self._block(self.body, self.entry, frozenset(), False)

    def _is_ragged(self, node: ast.AST) -> bool:
        if not (isinstance(node, ast.Slice) and node.lower and node.upper and not node.step):
            return False
        length = (Poly.parse(node.upper) - Poly.parse(node.lower)).node()
        return all(self._data.intersection(values_read(part)) for part in (node.lower, node.upper, length))

    def _block(self, block: Block, facts: Facts, live: frozenset[str], in_loop: bool) -> Block:
        pairs = filter(None, map(syntax.assigned, block))
        pieces = [name for name, value in pairs if self._cut(value) and isinstance(value, ast.Subscript)]
        plain = not any(isinstance(getattr(s, "targets", [None])[0], ast.Subscript) for s in block[:-1])
        joined = tidy.inline(block, pieces, live, width=400) if in_loop and plain else block
        result: Block = []
        changed = False
        for position, statement in enumerate(joined):
            here = facts.after(joined[:position])
            if isinstance(statement, ast.For | ast.While | ast.If):
                after = names.live_before(joined[position + 1 :], live) | names.live_before([statement], live)
                looped = in_loop or not isinstance(statement, ast.If)
                parts = {
                    part: self._block(getattr(statement, part), here.inside(statement), after, looped)
                    for part in ("body", "orelse")
                }
                new: Block = [syntax.changed(statement, **parts)]
            else:
                new = self._statement(statement, here) if in_loop else [statement]
            changed |= new != [statement]
            result += new
        return result if changed else block

    def _cut(self, node: ast.AST) -> ast.Slice | None:
        return next((part for part in names.walk(node) if isinstance(part, ast.Slice) and self._is_ragged(part)), None)

    def _statement(self, statement: ast.stmt, facts: Facts) -> Block:
        once = names.walk(statement, (ast.Lambda, ast.IfExp, ast.BoolOp, ast.ListComp, ast.GeneratorExp))
        for node in once if isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr) else ():
            factors, cut = _factors(node, facts), self._cut(node)
            if not factors or cut is None:
                continue
            mark = len(self.site.session.ledger)
            index, total = self.site.fresh("k", "entry"), self.site.fresh("total", "row_sum")
            leaves: list[ast.expr] = []
            items = [self._item(factor, cut, index, facts, leaves) for factor in factors]
            last = factors[-1] if len(factors) == 2 and isinstance(factors[-1], ast.Subscript) else None
            flat = [
                part.value
                for part in names.walk(factors)
                if isinstance(part, ast.Subscript) and self._cut(part.slice) and part is not last
            ]
            if None in items or not all(self._may_be_vector(array, facts) for array in flat):
                del self.site.session.ledger[mark:]
                continue
            self.vectors.update(
                name for array in flat if facts.value(array).rank is None for name in names.reads(array)
            )
            sliced = next(p.value for p in names.walk(node) if isinstance(p, ast.Subscript) and p.slice is cut)
            loop = self.site.code(
                """
                total = jnp.zeros(shape, jnp.result_type(leaves))
                for k in range(start, jnp.minimum(stop, len(sliced))):
                    total += term
                """,
                total=total,
                shape=self.site.expr("x.shape[1:]", x=last.value) if last else "()",
                leaves=leaves,
                k=index,
                start=self._from_the_start(cut.lower, sliced, facts),
                stop=self._from_the_start(cut.upper, sliced, facts),
                sliced=sliced,
                term=ast.BinOp(items[0], ast.Mult(), items[1]) if len(items) == 2 else items[0],
            )
            rest = syntax.replace(statement, {node: syntax.load(total)}.get)
            return [*(in_place_of(statement, part) for part in loop), *self._statement(rest, facts.after(loop))]
        return [statement]

    def _from_the_start(self, bound: ast.expr | None, array: ast.expr, facts: Facts) -> ast.expr:
        """A negative bound of a slice counts from the end, and that of a range does not."""
        if bound is None or facts.ranges.proves(facts.poly(bound)):
            return bound or ast.Constant(0)
        return self.site.expr("jnp.where(k < 0, jnp.maximum(k + len(x), 0), k)", k=bound, x=array)

    def _may_be_vector(self, array: ast.expr, facts: Facts) -> bool:
        value = facts.value(array)
        is_given = syntax.path_of(array) in facts.scope.parameters
        return value.rank == 1 or (value.rank is None and is_given)

    def _item(self, node: ast.expr, cut: ast.Slice, index: str, facts: Facts, leaves: list[ast.expr]) -> Any:
        """One entry of an expression over the slice, or None if it is not elementwise."""
        match node:
            case ast.Subscript(ast.Name() as array, part) if self._cut(part):
                position = syntax.load(index) if syntax.same(part, cut) else self._item(part, cut, index, facts, [])
                leaves.append(array)
                return position and ast.Subscript(array, position, ast.Load())
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Pow() as op, right) if self._cut(node):
                sides = [self._item(side, cut, index, facts, leaves) for side in (left, right)]
                return None if None in sides else ast.BinOp(sides[0], op, sides[1])
        if self._cut(node) or facts.value(node).rank != 0:
            return None
        leaves.append(node)
        return node


def _factors(node: ast.AST, facts: Facts) -> list[ast.expr]:
    """The two sides of a dot product, or the one argument of a sum."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        return [node.left, node.right]
    call = facts.call(node)
    if call is None or call.node.keywords or (call.name, len(call.args)) not in (("dot", 2), ("sum", 1)):
        return []
    # A sum of booleans or narrow integers is wider than its terms.
    return list(call.args) if facts.value(call.args[0]).dtype not in ("bool", "int") else []
