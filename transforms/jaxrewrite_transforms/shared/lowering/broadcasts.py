"""Where every rank is known, a body is broadcast over the loop's axis through reductions, products and lookups too.

Inner loops have been lifted by then, so each independent counter of a nest ends up as one axis.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from jaxrewrite.api import Block, Facts, LibraryCall, Poly, assign, call, syntax
from jaxrewrite_transforms.shared.devices import Fast
from jaxrewrite_transforms.shared.iteration.steps import Input
from jaxrewrite_transforms.shared.lowering.whole_arrays import NotElementwise, WholeArrays, fitted_value, with_axes

_ALONG_AN_AXIS = ("roll", "flip", "cumsum", "cumprod", "softmax", "log_softmax", "sort")
_CASTS = ("astype", "asarray")


@dataclass
class Broadcast(WholeArrays):
    """Each value keeps its own rank, and gains the loop's axis."""

    is_last: bool = False
    """Whether that axis goes last, and not first."""
    forced: dict[str, int | None] = field(default_factory=dict)
    """The rank that its destination forces on each output."""
    reduces: bool = False
    spreads: bool = False
    """Whether some value is larger than any that it is made of, as an outer product is."""

    def run(self, body: Block, inputs: list[Input], outputs: list[str]) -> Block:
        block, end = super().run(body, inputs, outputs), self.loop.inside.after(body)
        for name in outputs:
            rank, whole = self._rank(syntax.load(name), end), syntax.load(name)
            wanted = rank if self.forced.get(name) is None else self.forced[name] or 0
            if rank > wanted:
                raise NotElementwise
            new = with_axes(self._moved(whole, -1, 0) if self.is_last and rank else whole, wanted - rank)
            block += [assign(name, new)] if new is not whole else []
        return block

    def _are_ranks_alike(self) -> bool:
        return True

    def _rank(self, node: ast.expr, facts: Facts) -> int:
        value = facts.value(node)
        rank = self.site.rank(value)
        is_numeric = value.numeric or (value.kind == "unknown" and not self._varies(node))
        if rank is None or not is_numeric or value.ragged:
            raise NotElementwise
        return rank

    def _moved(self, whole: ast.expr, source: int, target: int) -> ast.expr:
        return self.site.expr("jnp.moveaxis(x, source, target)", x=whole, source=source, target=target)

    def _assignment(self, statement: ast.stmt, name: str, whole: ast.expr, facts: Facts) -> ast.stmt:
        if not self._varies(whole):
            return super()._assignment(statement, name, whole, facts)
        new = self._expression(whole, facts)
        self.batched.add(name)
        if isinstance(statement, ast.AugAssign) and isinstance(new, ast.BinOp) and syntax.path_of(new.left) == name:
            return syntax.changed(statement, value=new.right)
        return syntax.changed(statement, value=new) if isinstance(statement, ast.Assign) else assign(name, new)

    def _expression(self, node: ast.expr, facts: Facts) -> ast.expr:
        if not self._varies(node):
            return node
        if isinstance(node, ast.Name):
            return node if node.id in self.batched else self._placed(self._walked(node.id), 0, self._rank(node, facts))
        if isinstance(node, ast.Subscript):
            return self._part(node, facts) if self._varies(node.value) else self._lookup(node, facts)
        if inner := fitted_value(node, facts):
            if not self._varies(inner) or self._rank(inner, facts) != facts.value(node).rank:
                raise NotElementwise
            return self._expression(inner, facts)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
            return self._product(node.left, node.right, facts)
        found = facts.call(node)
        if found and found.library in ("jax", "method") and found.args and found.op.role != "elementwise":
            return self._call(found, facts)
        return self._elementwise(node, facts)

    def _placed(self, whole: ast.expr, axis: int, rank: int) -> ast.expr:
        """An array that has the loop's axis at `axis`, with that axis where it belongs."""
        target = rank if self.is_last else 0
        return whole if axis % (rank + 1) == target else self._moved(whole, axis, -1 if self.is_last else 0)

    def _elementwise(self, node: ast.expr, facts: Facts) -> ast.expr:
        operands = self._operands(node, facts)
        ranks = {part: self._rank(part, facts) for part in operands}
        rank = max(ranks.values())
        own = [part for part in operands if self._varies(part)]
        self.spreads |= rank > max(ranks[part] for part in own) or _stretches(own, node, facts)

        def lined_up(part: ast.expr) -> ast.expr:
            if not self.is_last:
                return with_axes(self._expression(part, facts), rank - ranks[part]) if self._varies(part) else part
            if self._varies(part) or not ranks[part]:
                return self._expression(part, facts)
            return self.site.expr("x[:, None]" if ranks[part] == 1 else "x[..., None]", x=part)

        result: ast.expr = syntax.replace(node, {part: lined_up(part) for part in operands}.get)
        return result

    def _part(self, node: ast.Subscript, facts: Facts) -> ast.expr:
        """A fixed part of each step's array."""
        parts = syntax.index_parts(node.slice)
        is_basic = all(
            isinstance(p, ast.Slice) or syntax.is_constant(p, None) or syntax.integer(p) is not None for p in parts
        )
        if not is_basic or self._varies(node.slice) or not self._rank(node.value, facts):
            raise NotElementwise
        return syntax.subscript(self._expression(node.value, facts), parts if self.is_last else [ast.Slice(), *parts])

    def _lookup(self, node: ast.Subscript, facts: Facts) -> ast.expr:
        rank = self._rank(node, facts)
        if found := self._window(node, facts):
            return self._placed(self._read(found, facts), found.axis, rank)
        parts, array = syntax.index_parts(node.slice), facts.value(node.value)
        # Out of range, a gather drops the gradient that a single read passes to the last entry.
        for axis, part in enumerate(parts):
            position, size = (None if isinstance(part, ast.Slice) else facts.poly(part)), array.size(axis)
            is_inside = position and size and facts.ranges.proves(position) and facts.ranges.proves(size - 1 - position)
            if not (is_inside or _is_remainder_of(part, facts, axis, node.value)) or self._rank(part, facts):
                raise NotElementwise
        if array.kind != "array" or not self._is_readable(node.value, facts):
            raise NotElementwise
        return self._placed(syntax.subscript(node.value, [self._expression(p, facts) for p in parts]), 0, rank)

    def _call(self, found: LibraryCall, facts: Facts) -> ast.expr:
        if found.name in ("dot", "matmul") and len(found.args) == 2 and not found.node.keywords:
            return self._product(found.args[0], found.args[1], facts)
        operand, *options = found.args
        if any(map(self._varies, [*options, *found.node.keywords])) or not self._varies(operand):
            raise NotElementwise
        rank, whole = self._rank(operand, facts), self._expression(operand, facts)
        if found.name in _CASTS:
            return found.with_args([whole, *options])
        is_reduction = found.op.role == "reduction" and not options and not syntax.keyword(found.node, "where")
        if not rank or not (is_reduction or (found.name in _ALONG_AN_AXIS and len(options) == (found.name == "roll"))):
            raise NotElementwise
        self.reduces |= is_reduction
        keywords = [item for item in found.node.keywords if item.arg != "axis"]
        new = found.with_args([whole, *options])
        return syntax.changed(new, keywords=[ast.keyword("axis", self._axis(found, rank)), *keywords])

    def _axis(self, found: LibraryCall, rank: int) -> ast.expr:
        given = syntax.keyword(found.node, "axis")
        axis = (
            -1
            if given is None and (rank == 1 or "softmax" in found.name or found.name == "sort")
            else syntax.integer(given)
        )
        if axis is not None:
            return self.site.expr("k", k=axis % rank if self.is_last else axis + (axis >= 0))
        if given is not None or found.op.role != "reduction" or found.name.startswith(("arg", "nanarg", "norm")):
            raise NotElementwise
        return self.site.expr("(axes,)", axes=[k + (not self.is_last) for k in range(rank)])

    def _product(self, left: ast.expr, right: ast.expr, facts: Facts) -> ast.expr:
        ranks = self._rank(left, facts), self._rank(right, facts)
        a, b = self._expression(left, facts), self._expression(right, facts)
        self.reduces = True
        match self._varies(left), self._varies(right), ranks, self.is_last:
            case True, True, (1, 1), _:
                # A sum widens narrow integers and counts booleans, and a product of vectors does neither.
                if "float" not in (facts.value(left).sure_dtype, facts.value(right).sure_dtype):
                    if not self.is_last:
                        return self.site.expr('jnp.einsum("ij,ij->i", a, b, precision="highest")', a=a, b=b)
                    if self.site.dtype(facts.value(left)) != "float":
                        raise NotElementwise
                return call(self.site.expr("jnp.sum"), ast.BinOp(a, ast.Mult(), b), axis=0 if self.is_last else -1)
            case True, False, (1 | 2, 1 | 2), False:
                self.spreads |= ranks[1] > 1
                return self._matmul(a, b, is_of_matrices=ranks[1] > 1)
            case False, True, (1 | 2, 1), False:
                self.spreads |= ranks[0] > 1
                return self._matmul(b, self.site.expr("a.T", a=a) if ranks[0] == 2 else a, is_of_matrices=ranks[0] > 1)
        raise NotElementwise

    def _matmul(self, a: ast.expr, b: ast.expr, *, is_of_matrices: bool) -> ast.expr:
        is_exact = is_of_matrices and Fast.FULL_PRECISION.is_chosen(self.site)
        return self.site.expr('jnp.matmul(a, b, precision="highest")' if is_exact else "a @ b", a=a, b=b)


def _stretches(parts: list[ast.expr], whole: ast.expr, facts: Facts) -> bool:
    """Whether all these have length 1 on an axis where the whole may not, as in `x[i : i + 1] - x`."""
    one, shapes = Poly.of(1), [facts.value(node).sizes() or () for node in (whole, *parts)]
    return any(
        size != one and all(len(shape) < back or shape[-back] == one for shape in shapes[1:])
        for back, size in enumerate(reversed(shapes[0]), 1)
    )


def _is_remainder_of(part: ast.expr, facts: Facts, axis: int, array: ast.expr) -> bool:
    """Whether it is some integer modulo the length of the axis."""
    position, size = None if isinstance(part, ast.Slice) else facts.poly(part), facts.value(array).size(axis)
    quotients = facts.ranges.quotients(position) if position else {}
    from_each = (top - bottom * Poly.of(atom) for atom, (top, bottom) in quotients.items() if bottom == size)
    return any(position == remainder for remainder in from_each)
