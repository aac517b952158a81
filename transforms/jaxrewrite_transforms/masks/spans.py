"""The lanes of a slice with a traced bound."""

from __future__ import annotations

import ast
from functools import reduce

from jaxrewrite.api import Poly, Predicate, names, quoted, syntax
from jaxrewrite_transforms.masks.bounds import (
    Fit,
    definition,
    extremum,
    fixed_length,
    is_nonnegative,
    size_of,
    spelt,
    window_of,
)
from jaxrewrite_transforms.masks.selection import Lanes, Selection, Span
from jaxrewrite_transforms.masks.writer import Writer

ZERO = ast.Constant(0)


def is_selection(out: Writer, array: ast.expr, axis: int, cut: ast.Slice) -> bool:
    """Whether a slice needs a mask. A window that stays inside its axis does not."""
    if not out.facts.traced(cut):
        return False
    window = window_of(array, axis, cut, out.facts, out.history)
    return window is None or window.fit == Fit.LEAVES or (window.fit == Fit.DATA and out.data_windows)


def _nonnegative(out: Writer, node: ast.expr) -> bool:
    return is_nonnegative(node, out.facts, out.history)


def _repeatable(out: Writer, node: ast.expr, *wishes: str) -> ast.expr:
    short = len(syntax.text(node)) < 16 and not isinstance(node, ast.Call)
    return node if short and out.is_settled(node) else out.kept(node, *wishes)


def _wrapped(out: Writer, bound: ast.expr, size: ast.expr, wish: str) -> ast.expr:
    """The bound counted from the start of the axis. It may still lie outside."""
    if _nonnegative(out, bound):
        return _repeatable(out, bound, wish)
    poly = out.facts.poly(bound)
    if poly is not None and out.facts.ranges.proves(-poly - 1):
        return out.kept((Poly.parse(size) + Poly.parse(bound)).node(), wish)
    bound = _repeatable(out, bound, "bound")
    return out.kept(
        out.expr("jnp.where(k < 0, end, k)", k=bound, end=(Poly.parse(bound) + Poly.parse(size)).node()), wish
    )


def _all_of(tests: list[ast.expr]) -> ast.expr:
    return reduce(lambda left, right: ast.BinOp(left, ast.BitAnd(), right), tests)


def _within(out: Writer, bound: ast.expr, size: Poly | None) -> bool:
    poly = out.facts.poly(bound)
    return size is not None and poly is not None and out.facts.ranges.proves(size - poly)


def whole_axis(out: Writer, array: ast.expr, axis: int, cut: ast.Slice) -> Lanes:
    """A lane for each position of the axis."""
    known = out.value(array).size(axis)
    size = size_of(array, axis)
    key = f"{out.key(cut)} of {known or out.key(size)}"
    stride = syntax.integer(cut.step) if cut.step else 1
    if stride == -1:
        return _descending(out, key, size, cut)
    if stride is None or stride < 1:
        out.refuse(f"the step of {quoted(out.at)} is not a positive constant")
    steps = _steps(out, size, known)
    start = _wrapped(out, cut.lower, size, "start") if cut.lower and syntax.integer(cut.lower) != 0 else None
    stop = _wrapped(out, cut.upper, size, "stop") if cut.upper else None
    tests = [out.expr("steps >= start", steps=steps, start=start)] if start else []
    tests += [out.expr("steps < stop", steps=steps, stop=stop)] if stop else []
    first = start or ZERO
    if cut.lower and start and not _nonnegative(out, cut.lower):
        first = out.kept(out.expr("jnp.maximum(start, 0)", start=start), "first")
    end = stop or out.expr("steps.size", steps=steps)
    if cut.upper and stop and not _within(out, cut.upper, known):
        end = out.kept(out.expr("jnp.minimum(stop, size)", stop=stop, size=size), "end")
    if stride > 1:
        offset = Poly.parse(steps) - Poly.parse(first)
        tests.append(out.expr("offset % stride == 0", offset=offset, stride=stride))
    wishes = ("head", "in_head") if not start else ("tail", "in_tail") if not stop else ("inside", "in_slice")
    mask = out.kept(_all_of(tests), *wishes)
    tail = out.key(cut) if cut.lower and not (stop and _nonnegative(out, cut.lower)) else ""
    return Lanes(key, mask, 1, Span(steps, first, end, tail=tail) if stride == 1 else None)


def _steps(out: Writer, size: ast.expr, known: Poly | None) -> ast.expr:
    key = f"steps of {known}"
    if known is not None and key in out.defined:
        return syntax.load(out.defined[key])
    steps = out.kept(out.expr("jnp.arange(size)", size=size), "positions", "indices", "offsets")
    if isinstance(steps, ast.Name):
        out.defined[key] = steps.id
    return steps


def _descending(out: Writer, key: str, size: ast.expr, cut: ast.Slice) -> Lanes:
    """`x[a:b:-1]` runs from `a` down to the entry after `b`."""
    steps = _steps(out, size, None)
    top = _wrapped(out, cut.lower, size, "start") if cut.lower else None
    below = _wrapped(out, cut.upper, size, "stop") if cut.upper else None
    tests = [out.expr("steps <= top", steps=steps, top=top)] if top else []
    tests += [out.expr("steps > below", steps=steps, below=below)] if below else []
    first = out.kept(out.expr("jnp.maximum(below + 1, 0)", below=below), "first") if below else ZERO
    end = out.expr("jnp.minimum(after, size)", after=Poly.parse(top) + 1, size=size) if top else size
    return Lanes(key, out.kept(_all_of(tests), "inside"), 1, Span(steps, first, out.kept(end, "end"), True))


def _unclamped(out: Writer, bound: ast.expr, which: str, limit: Poly | None) -> ast.expr | None:
    """`k`, for `max(k, limit)` or `min(k, limit)`."""
    operands = extremum(definition(bound, out.history), which, out.facts)
    others = [part for part in operands if limit is None or out.facts.poly(part) != limit]
    return definition(others[0], out.history) if len(others) == 1 else None


def bounded(out: Writer, array: ast.expr, axis: int, cut: ast.Slice) -> tuple[Lanes, ast.expr] | None:
    """A lane for each entry of a window that the ends of the axis may cut short, and the positions to read."""
    if cut.step or not cut.lower or not cut.upper:
        return None
    known, size = out.value(array).size(axis), size_of(array, axis)
    below_zero = _unclamped(out, cut.lower, "max", Poly())
    start, stop = below_zero or cut.lower, _unclamped(out, cut.upper, "min", known) or cut.upper
    length = fixed_length(start, stop, out.facts, out.history)
    if length is None or (syntax.integer(length) or 0) < 0:
        return None
    window = window_of(array, axis, cut, out.facts, out.history)
    if window and window.fit == Fit.DATA:
        if not _nonnegative(out, start):
            return _anywhere(out, start, stop, length, size, f"{known or out.key(size)}")
    elif not _nonnegative(out, cut.lower) or not (_nonnegative(out, stop) or _assumed_after(out, start, stop, length)):
        return None
    steps = out.kept(out.expr("jnp.arange(n)", n=length), "offsets", "steps")
    places = out.kept((Poly.parse(start) + Poly.parse(steps)).node(), "positions", "indices")
    tests = [out.expr("places >= 0", places=places)] if below_zero else []
    if not below_zero or not _within(out, stop, known):
        tests.append(out.expr("places < size", places=places, size=size))
    mask = out.kept(_all_of(tests), "inside", "in_window")
    first = out.kept(out.expr("jnp.maximum(k, 0)", k=-Poly.parse(start)), "first") if below_zero else ZERO
    end = out.expr("jnp.minimum(room, n)", room=Poly.parse(size) - Poly.parse(start), n=length)
    name = f"{out.key(start)} to {out.key(stop)}"
    span = Span(steps, first, out.kept(end, "end"), window=name)
    return Lanes(f"{name} of {known or out.key(size)}", mask, 1, span), places


def _anywhere(
    out: Writer, start: ast.expr, stop: ast.expr, length: ast.expr, size: ast.expr, axis_name: str
) -> tuple[Lanes, ast.expr]:
    """A window whose bounds may be negative, and then count from the end."""
    name, steps = f"{out.key(start)} to {out.key(stop)}", out.kept(
        out.expr("jnp.arange(n)", n=length), "offsets", "steps"
    )
    first = out.kept(out.expr("jnp.maximum(start, 0)", start=_wrapped(out, start, size, "start")), "first")
    end = out.kept(out.expr("jnp.minimum(stop, size)", stop=_wrapped(out, stop, size, "stop"), size=size), "end")
    places = out.kept(out.expr("first + steps", first=first, steps=steps), "positions", "indices")
    mask = out.kept(out.expr("places < end", places=places, end=end), "inside", "in_window")
    span = Span(steps, ZERO, out.kept(out.expr("end - first", end=end, first=first), "width"), window=name)
    return Lanes(f"{name} of {axis_name}", mask, 1, span), places


def as_long_as_a_head(out: Writer, array: ast.expr, cut: ast.Slice) -> Selection | None:
    """The positions of `x[s : s + n]`, where the code nearby takes `y[:n]`. A lane for each of `y` is less work."""
    if cut.step or not cut.lower or not cut.upper:
        return None
    length = (Poly.parse(cut.upper) - Poly.parse(cut.lower)).node()
    shorter = _array_sliced_to(out, length) if out.facts.traced(length) else None
    if shorter is None or syntax.same(shorter, array) or out.site.prefers("general"):
        return None
    out.rely_on(Predicate.AT_LEAST_AS_LONG, shorter, length)
    out.rely_on(Predicate.SLICE_INSIDE, array, ast.Subscript(array, cut, ast.Load()))
    lanes = _head_in_use(out, length) or whole_axis(out, shorter, 0, ast.Slice(None, length))
    assert lanes.span
    return Selection(out.named(ast.BinOp(cut.lower, ast.Add(), lanes.span.steps), "places", "slots"), (lanes,))


def _assumed_after(out: Writer, start: ast.expr, stop: ast.expr, length: ast.expr) -> bool:
    """Whether the stop is not negative, given that the window's length is not."""
    last, size = out.facts.poly(stop), out.facts.poly(length)
    if last is None or size is None:
        return False
    if _nonnegative(out, start):
        return True
    # A reach of `w` to each side makes a length of `2 * w + 1`, which is negative if `w` is.
    halves = [Poly.of(atom) for atom in size.atoms if (size - Poly.of(atom) * 2).constant in (0, 1)]
    return out.facts.ranges.assuming(size, *halves).proves(last)


def counted(out: Writer, length: ast.expr) -> Lanes | None:
    """Lanes for an array of a traced length, if it counts a selection or a loop bounds it."""
    if lanes := out.counts.get(out.key(length)):
        return lanes
    total = out.facts.call(definition(length, out.history))
    if total and total.name in ("sum", "count_nonzero") and len(total.args) == 1 and not total.node.keywords:
        if (mask := out.value(total.args[0])).dtype == "bool":
            out.site.dtype(mask)
            return Lanes(out.key(total.args[0]), out.kept(total.args[0], "mask"), out.site.rank(mask))
    if lanes := _head_in_use(out, length):
        out.rely_on(Predicate.WITHIN_ITS_ARRAY, length)
        return lanes
    poly = out.facts.poly(length)
    most = spelt(out.facts.ranges.greatest(poly), out.facts) if poly is not None else None
    most = most or _sliced_to(out, length)
    if most is None:
        return None
    steps = out.kept(out.expr("jnp.arange(n)", n=most), "offsets", "steps")
    length = _repeatable(out, length, "length")
    in_range = out.kept(out.expr("steps < length", steps=steps, length=length), "in_range")
    return Lanes(f"first {out.key(length)} of {out.key(most)}", in_range, 1, Span(steps, ZERO, length))


def _head_in_use(out: Writer, length: ast.expr) -> Lanes | None:
    """The lanes of a selection that was made with `[:length]`."""
    every = (lanes for term in out.selections.values() if isinstance(term, Selection) for lanes in term.lanes)
    start = f"{out.key(ast.Slice(None, length))} of "
    return next((lanes for lanes in every if lanes.span and lanes.key.startswith(start)), None)


def _sliced_to(out: Writer, length: ast.expr) -> ast.expr | None:
    """The length of an axis that the code nearby cuts to this length."""
    if array := _array_sliced_to(out, length):
        out.rely_on(Predicate.AT_LEAST_AS_LONG, array, length)
    elif array := _array_counted_into(out, length):
        out.rely_on(Predicate.INDICES_IN_RANGE, array)
    return array and size_of(array, 0)


def _array_counted_into(out: Writer, length: ast.expr) -> ast.expr | None:
    """One whose rows `arange(length)` picks, directly or by a name, so that no valid count exceeds its length."""
    nodes = list(names.walk([*out.site.block, *out.ahead]))
    calls = (found for node in nodes if (found := out.facts.call(node)) and found.name == "arange")
    ramps: list[ast.AST] = [one.node for one in calls if len(one.args) == 1 and syntax.same(one.args[0], length)]
    pairs = (pair for node in nodes if isinstance(node, ast.Assign) and (pair := syntax.assigned(node)))
    named = {name for name, value in pairs if value in ramps}
    for node in nodes:
        rows, array = None, None
        if isinstance(node, ast.Subscript) and not syntax.is_at(node):
            array, rows = node.value, syntax.index_parts(node.slice)[0]
        elif (
            (found := out.facts.call(node)) and found.name == "take" and syntax.integer(found.argument(2, "axis")) == 0
        ):
            array, rows = found.args[:2]
        if array and rows and (rows in ramps or syntax.path_of(rows) in named) and syntax.path_of(array):
            if syntax.root_of(array) not in (*out.selections, *names.binds([out.site.statement, *out.site.following])):
                return array
    return None


def _array_sliced_to(out: Writer, length: ast.expr) -> ast.expr | None:
    for node in (part for statement in (*out.site.block, *out.ahead) for part in ast.walk(statement)):
        match node:
            case ast.Subscript(ast.Name(name) as array, ast.Slice(None, ast.expr() as stop, None)):
                if syntax.same(stop, length) and name in out.facts.bound and name not in out.selections:
                    return array
    return None


def narrowed(out: Writer, lanes: Lanes, cut: ast.Slice, total: ast.expr) -> Lanes:
    """A slice of the entries of a span that runs forwards. `total` is how many there are."""
    span = lanes.span
    assert span and not span.backwards
    if cut.step:
        out.refuse(f"{quoted(out.at)} steps through a selection")
    base = Poly.parse(span.first)
    first, end, tests = span.first, span.end, [lanes.mask]
    if cut.lower:
        start = (base + Poly.parse(_wrapped(out, cut.lower, total, "start"))).node()
        if not _nonnegative(out, cut.lower):
            start = out.expr("jnp.maximum(start, first)", start=start, first=span.first)
        first = _repeatable(out, start, "first")
        tests.append(out.expr("steps >= first", steps=span.steps, first=first))
    if cut.upper:
        stop = (base + Poly.parse(_wrapped(out, cut.upper, total, "stop"))).node()
        end = out.kept(out.expr("jnp.minimum(stop, end)", stop=stop, end=span.end), "end")
        tests.append(out.expr("steps < stop", steps=span.steps, stop=stop))
    return Lanes(f"{out.key(cut)} of {lanes.key}", out.kept(_all_of(tests), "inside"), 1, Span(span.steps, first, end))
