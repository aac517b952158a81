"""The slice of an array that an index such as `i + 1` sweeps as the loop runs."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from jaxrewrite.api import Facts, Poly, Predicate, names, syntax
from jaxrewrite_transforms.shared.iteration.summary import Loop, unconditional


@dataclass(frozen=True)
class Window:
    array: ast.expr
    parts: tuple[ast.expr, ...]
    """The index, with a slice where the counter was."""
    axis: int
    """The axis of `array[parts]` that the loop walks."""
    offset: Poly
    exact: bool
    """Whether it is proved to lie inside the array."""
    backwards: bool = False
    shift: Poly | None = None
    """How far to roll it, where the index wraps around."""
    is_diagonal: bool = False

    @property
    def slices(self) -> int:
        return sum(isinstance(part, ast.Slice) for part in self.parts)

    def read(self, loop: Loop) -> ast.expr:
        source = loop.site.expr("jnp.diagonal(x)", x=self.array) if self.is_diagonal else self.array
        whole = syntax.subscript(source, self.parts)
        if not self.exact:
            loop.site.rely_on(Predicate.LONG_ENOUGH, self.array)
        if self.shift is not None:
            return loop.site.expr("jnp.roll(whole, shift, axis=axis)", whole=whole, shift=self.shift, axis=self.axis)
        return loop.site.expr("jnp.flip(whole, axis)", whole=whole, axis=self.axis) if self.backwards else whole


def moving_part(index: ast.expr, loop: Loop) -> int | None:
    """The position of the only part of an index that holds the counter."""
    moving = [k for k, part in enumerate(syntax.index_parts(index)) if loop.steps.index in names.reads(part)]
    return moving[0] if len(moving) == 1 else None


def affine(part: ast.expr, loop: Loop) -> tuple[int, Poly] | None:
    """`(slope, offset)` of an index that is `slope * counter + offset`."""
    linear = None if isinstance(part, ast.Slice) else Poly.parse(part).linear_in(loop.steps.index or "")
    if linear is None or not linear[0].constant or loop.steps.index in names.reads(linear[1].node()):
        return None
    return linear[0].constant, linear[1]


def is_plain(part: ast.expr, facts: Facts) -> bool:
    """Whether an index part is a slice, `...` or an integer."""
    if isinstance(part, ast.Slice):
        return not facts.traced(part)
    value = facts.value(part)
    return syntax.is_constant(part, ...) or (
        value.rank == 0 and value.dtype != "bool" and not any(a.kind == "rank" for a in value.basis)
    )


def window(array: ast.expr, parts: list[ast.expr], loop: Loop, facts: Facts, varying: frozenset[str]) -> Window | None:
    """What `array[parts]` covers, or None if no slice is sure to match it. `varying` names what steps change."""
    position, step = moving_part(syntax.join_index(parts), loop), loop.steps.step.constant
    if position is None or step is None or step < 0:
        return None
    before, part, after = parts[:position], parts[position], parts[position + 1 :]
    if not all(is_plain(other, facts) and varying.isdisjoint(names.reads(other)) for other in (*before, *after)):
        return None
    from_end = any(syntax.is_constant(other, ...) for other in before)
    size = facts.value(array).size(position - len(parts) if from_end else position)
    axis = (
        -1 - sum(isinstance(p, ast.Slice) for p in after) if from_end else sum(isinstance(p, ast.Slice) for p in before)
    )
    wraps = (
        isinstance(part, ast.BinOp)
        and isinstance(part.op, ast.Mod)
        and size is not None
        and facts.poly(part.right) == size
    )
    line = affine(part.left if isinstance(part, ast.BinOp) and wraps else part, loop)
    if line is None or facts.traced(line[1].node()) or not varying.isdisjoint(names.reads(line[1].node())):
        return None
    (slope, offset), start, stop = line, loop.steps.start, loop.steps.stop
    covers_axis = slope == step == 1 and start == Poly() and size is not None and loop.outside.poly(stop) == size
    if covers_axis and (wraps or offset.constant == -1):
        return Window(array, (*before, ast.Slice(), *after), axis, offset, True, shift=-offset)
    if wraps or (slope < 0 and (slope, step) != (-1, 1)) or not facts.proves(Poly.parse(part)):
        return None
    value = facts.poly(part)
    exact = size is not None and value is not None and facts.ranges.proves(size - 1 - value)
    if not exact and not _may_assume_inside(array, parts, value, size, loop, facts):
        return None
    first, end = (
        (start * slope + offset, (stop - 1) * slope + offset + 1)
        if slope > 0
        else (offset - stop + 1, offset - start + 1)
    )
    cut = _cut(first, end, abs(slope) * step, size, loop.even_if_empty(facts))
    return Window(array, (*before, cut, *after), axis, offset, exact, backwards=slope < 0)


def diagonal(array: ast.expr, part: ast.expr, loop: Loop, facts: Facts, varying: frozenset[str]) -> Window | None:
    """What `array[part, part]` covers."""
    rows = window(array, [part], loop, facts, varying)
    columns = window(array, [ast.Slice(), part], loop, facts, varying)
    if not rows or not columns or rows.shift is not None or rows.backwards or loop.site.rank(facts.value(array)) != 2:
        return None
    # A bound that counts from the end of one axis does not from the end of the diagonal.
    cuts = [cut for cut in (rows.parts[0], columns.parts[1]) if (syntax.integer(getattr(cut, "upper", None)) or 0) >= 0]
    is_alike = syntax.same(rows.parts[0], columns.parts[1])
    usable = [rows.parts[0]] if is_alike else [cut for cut in cuts if getattr(cut, "upper", None)]
    exact = rows.exact and columns.exact
    return Window(array, (usable[0],), 0, rows.offset, exact, is_diagonal=True) if usable else None


def _may_assume_inside(
    array: ast.expr, parts: list[ast.expr], value: Poly | None, size: Poly | None, loop: Loop, facts: Facts
) -> bool:
    """The index would fit if the array shared the loop's axis, and a slice that is too short fails to trace."""
    end = None if value is None else facts.ranges.greatest(value + 1)
    if end is None or loop.site.prefers("general"):
        return False
    # The range of a loop that stops early may be only a cap, which no array has to reach, unless it is a length.
    if loop.site.marked("stops early") and not any(Poly.of(atom).plainly_nonnegative for atom in end.atoms):
        return False
    if (size is not None and (size.atoms & end.atoms or not size.atoms | end.atoms)) or (end.atoms and end.offset > 0):
        return False
    is_plain_count = syntax.path_of(loop.steps.stop.node()) and loop.steps.index in map(syntax.path_of, parts)
    if any(atoms and factor > 1 for atoms, factor in end.terms) and not is_plain_count:
        return False
    axis = moving_part(syntax.join_index(parts), loop)
    assert axis is not None
    # An access under a test may be one that the test keeps in bounds.
    for node in unconditional(loop.node.body):
        if isinstance(node, ast.Subscript) and syntax.text(node.value).removesuffix(".at") == syntax.text(array):
            if any(syntax.same(other, parts[axis]) for other in syntax.index_parts(node.slice)[axis : axis + 1]):
                return True
    return False


def _cut(first: Poly, end: Poly, stride: int, size: Poly | None, facts: Facts) -> ast.Slice:
    known_end = facts.poly(end)
    margin = None if size is None or known_end is None else (size - known_end).constant
    # A margin that a variable sets is spelt with that variable, whatever it holds now.
    as_written = margin is None or margin < 0 or (margin and len(end.atoms) > 1)
    upper = end.node() if margin is None or as_written else Poly.of(-margin).node() if margin else None
    lower = None if facts.poly(first) == Poly() else first.node()
    return ast.Slice(lower, upper, ast.Constant(stride) if stride != 1 else None)
