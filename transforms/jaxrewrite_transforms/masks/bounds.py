"""What can be said of a slice's bounds: its length, its sign, and whether it stays inside its axis."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from jaxrewrite.api import Facts, Poly, Stage, names, syntax
from jaxrewrite_transforms.shared.lowering.tiles import unknowns

NEVER_NEGATIVE = frozenset({"argmax", "argmin", "searchsorted", "count_nonzero", "abs", "len"})
SIZE, INDEX = "#", "index@"


class Fit(Enum):
    INSIDE = auto()
    """It is proved to stay inside the axis."""
    UNKNOWN = auto()
    """It follows a loop index, and nothing relates the axis to the loop's bounds."""
    DATA = auto()
    """Its start is data."""
    LEAVES = auto()
    """It follows a loop index, and may well cross an end of the axis."""


@dataclass(frozen=True)
class Window:
    """A slice with a traced start and a length that is known at trace time."""

    start: ast.expr
    length: ast.expr
    fit: Fit
    reach: tuple[ast.expr | None, ast.expr | None] = (None, None)
    """For an unknown fit, the least start and the greatest stop, where they need a check."""
    strides: tuple[ast.expr, ...] = ()
    """The factors of the loop index, and the margins, that are taken not to be negative."""


def axis_of(parts: Sequence[ast.expr], position: int, facts: Facts) -> int:
    """The axis that a part of an index acts on, counted from the end if it follows `...`."""
    real = [facts.value(part).kind != "none" for part in parts]
    if any(syntax.is_constant(part, ...) for part in parts[:position]):
        return -sum(real[position:])
    return sum(real[:position])


def size_of(array: ast.expr, axis: int) -> ast.expr:
    return ast.Subscript(ast.Attribute(array, "shape", ast.Load()), Poly.of(axis).node(), ast.Load())


def definition(node: ast.expr, before: Sequence[ast.stmt]) -> ast.expr:
    """What a name was last set to, if that expression still has the same value. Else the node itself."""
    rebound: set[str] = set()
    for statement in reversed(before) if isinstance(node, ast.Name) else ():
        rebound.update(names.binds(statement))
        if syntax.text(node) in rebound:
            pairs = [syntax.assigned(statement)]
            match statement:
                case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                    pairs = [(syntax.text(t), value) for t, value in zip(targets, values, strict=True)]
            found = dict(pair for pair in pairs if pair).get(syntax.text(node))
            return found if found and rebound.isdisjoint(names.reads(found)) else node
    return node


def extremum(node: ast.expr, which: str, facts: Facts) -> tuple[ast.expr, ...]:
    """The two operands of `max` or `min`, in any spelling."""
    call = facts.call(node)
    match call.args if call and call.name == "where" else ():
        case ast.Compare(left, [ast.Gt() | ast.Lt() as op], [right]), chosen, other:
            if syntax.same(left, chosen) and syntax.same(right, other):
                return (left, right) if isinstance(op, ast.Gt) == (which == "max") else ()
    if call and len(call.args) == 2 and not call.node.keywords:
        if call.qualified in (which, f"jax.lax.{which}") or call.name == f"{which}imum":
            return call.args
    return ()


def is_nonnegative(node: ast.expr, facts: Facts, before: Sequence[ast.stmt]) -> bool:
    if facts.ranges.proves(facts.poly(node)):
        return True
    node = definition(node, before)

    def holds(part: ast.expr) -> bool:
        return is_nonnegative(part, facts, before)

    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Mult | ast.FloorDiv):
        return holds(node.left) and holds(node.right)
    if operands := extremum(node, "max", facts):
        return any(map(holds, operands))
    if operands := extremum(node, "min", facts):
        return all(map(holds, operands))
    call = facts.call(node)
    if call and call.name == "sum" and call.args:
        return facts.value(call.args[0]).dtype == "bool"
    if call and call.name == "clip" and len(call.args) == 3:
        return holds(call.args[1]) and holds(call.args[2])
    return bool(call and call.name in NEVER_NEGATIVE)


def spelt(poly: Poly | None, facts: Facts, hints: Sequence[ast.AST] = ()) -> ast.expr | None:
    """An expression with this value that is known at trace time, made of the names in reach and parts of `hints`."""
    if poly is None or poly.constant is not None:
        return None if poly is None else poly.node()
    written: dict[str, Poly] = {}
    for node in _integers(facts, hints):
        value = facts.value(node)
        if value.poly is None or value.traced or len(value.poly.atoms) != 1:
            continue
        (atom,) = value.poly.atoms
        shift = (value.poly - Poly.of(atom)).constant
        if shift is not None and (atom not in written or (written[atom].offset and not shift)):
            written[atom] = Poly.of(syntax.text(node)) - shift
    for atom, (top, bottom) in facts.ranges.quotients(poly).items():
        if atom not in written and (a := spelt(top, facts, hints)) and (b := spelt(bottom, facts, hints)):
            written[atom] = Poly.of(syntax.text(ast.BinOp(a, ast.FloorDiv(), b)))
    return poly.substitute(written).node() if poly.atoms <= written.keys() else None


def _integers(facts: Facts, hints: Sequence[ast.AST]) -> Iterator[ast.expr]:
    yield from (node for node in names.walk(hints) if isinstance(node, ast.expr))
    paths = {path: Poly.of(path).node() for path in facts.bound if path not in facts.unsure}
    yield from paths.values()
    for path, node in paths.items():
        value = facts.bound[path]
        if value.kind in ("array", "numpy", "unknown"):
            yield from (size_of(node, axis) for axis in ((0, 1, 2, -1, -2) if value.numeric else ()))
            yield ast.Call(syntax.load("len"), [node], [])
            yield ast.Attribute(node, "size", ast.Load())


def fixed_length(start: ast.expr, stop: ast.expr, facts: Facts, before: Sequence[ast.stmt]) -> ast.expr | None:
    """`stop - start`, if that is known at trace time."""
    defined = {node.id: definition(node, before) for node in names.walk([start, stop]) if isinstance(node, ast.Name)}
    first, last = (syntax.substitute(bound, defined) for bound in (start, stop))
    for low, high in ((start, stop), (start, last), (first, last)):
        length = (Poly.parse(high) - Poly.parse(low)).node()
        if not facts.traced(length):
            return length
    begin, end = facts.poly(start), facts.poly(stop)
    return None if begin is None or end is None else spelt(end - begin, facts, [start, stop])


def window_of(array: ast.expr, axis: int, cut: ast.Slice, facts: Facts, before: Sequence[ast.stmt]) -> Window | None:
    if cut.step or not cut.lower or not cut.upper or not facts.traced(cut):
        return None
    length = fixed_length(cut.lower, cut.upper, facts, before)
    if length is None or (syntax.integer(length) or 0) < 0:
        return None
    start, stop = facts.poly(cut.lower), facts.poly(cut.upper)
    indices = {atom for atom, _, _ in facts.ranges.indices}
    if start is None or stop is None or not any(a.startswith(INDEX) for a in unknowns(start, facts)):
        return Window(cut.lower, length, Fit.DATA)
    # An empty window is right wherever it starts, and a negative length raises.
    ranges = facts.ranges.assuming(stop - start, stop - start - 1)
    strides: list[ast.expr] = []
    for atom in sorted(indices & start.atoms):
        slope = (start.linear_in(atom) or (Poly(),))[0]
        if not ranges.proves(slope) and not ranges.proves(-slope) and (stride := spelt(slope, facts)):
            ranges, strides = ranges.assuming(slope), [*strides, stride]
    size = facts.value(array).size(axis)
    # The room that the loop's own bounds leave at either end is a sum of lengths, and a length is not negative.
    for room in (ranges.least(start), ranges.least(size - stop) if size else None):
        if room and room.atoms and all(factor > 0 for _, factor in room.terms) and not ranges.proves(room):
            if not any(atom.startswith((SIZE, INDEX)) for atom in room.atoms) and (spare := spelt(room, facts)):
                ranges, strides = ranges.assuming(room), [*strides, spare]
    window = Window(cut.lower, length, Fit.INSIDE, strides=tuple(strides))
    begins, ends = ranges.proves(start), size is not None and ranges.proves(size - stop)
    if begins and ends:
        return window
    least, greatest = ranges.least(start), ranges.greatest(stop)
    if least is None or greatest is None or any(a.startswith(INDEX) for a in unknowns(greatest, facts)):
        return replace(window, fit=Fit.LEAVES)
    first, last = spelt(least, facts, [cut]), spelt(greatest, facts, [cut])
    if not begins and (least.offset < 0 or any(factor < 0 for _, factor in least.terms)):
        return replace(window, fit=Fit.LEAVES)
    if not ends:
        rivals = [Poly.of(atom) for atom in unknowns(greatest, facts) if atom.startswith(SIZE)]
        related = size is not None and not unknowns(size, facts).isdisjoint(_extent(start, facts))
        if related or (size is not None and (size - greatest).constant is not None):
            return replace(window, fit=Fit.LEAVES)
        if rivals and not _is_padded(array, facts) and not any(ranges.proves(n - stop) for n in rivals):
            return replace(window, fit=Fit.LEAVES)
    if first is None or last is None:
        return replace(window, fit=Fit.DATA)
    return replace(window, fit=Fit.UNKNOWN, reach=(None if begins else first, None if ends else last))


def _extent(start: Poly, facts: Facts) -> frozenset[str]:
    """The unknowns that bound the loops which a start follows."""
    spans = [greatest for atom, _, greatest in facts.ranges.indices if atom in start.atoms]
    return frozenset().union(*(unknowns(span, facts) for span in spans))


def _is_padded(array: ast.expr, facts: Facts) -> bool:
    """Whether the function builds the array by extending another, presumably to make room for its windows."""
    name = syntax.root_of(array)
    for node in facts.scope.top.nodes:
        if isinstance(node, ast.Assign) and name in names.binds(node):
            called = {getattr(n.func, "attr", "") for n in names.walk(node.value) if isinstance(n, ast.Call)}
            if called & {"pad", "concatenate", "hstack", "vstack", "append", "zeros", "full"}:
                return True
    return False


def is_array(node: ast.expr, facts: Facts) -> bool:
    """Whether it may be a JAX array, and not a list or the like."""
    value = facts.value(node)
    return value.kind in ("array", "numpy") or (value.kind == "unknown" and value.stage != Stage.STATIC)
