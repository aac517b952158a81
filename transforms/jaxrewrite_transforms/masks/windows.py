"""Turn a slice of fixed length at a traced start into `lax.dynamic_slice`, or into an array of indices.

A slice is cut short at the end of its axis, where `dynamic_slice` slides back. So the window has to be inside.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass

from jaxrewrite.api import Blocked, Facts, Poly, Predicate, Rewrite, Site, Update, call, names, quoted, syntax
from jaxrewrite_transforms.masks.bounds import Fit, Window, axis_of, is_array, is_nonnegative, size_of, window_of
from jaxrewrite_transforms.shared.subexpressions import Occurrence, occurrences


@dataclass(frozen=True)
class Access:
    """A read or an update with windows in its index."""

    found: Occurrence
    array: ast.expr
    parts: list[ast.expr]
    windows: dict[int, Window]
    """By position in the index."""
    update: Update | None

    @property
    def fits(self) -> set[Fit]:
        return {window.fit for window in self.windows.values()}

    @property
    def drops_what_is_cut(self) -> bool:
        """Whether an update by an array of indices, which drops those past the end, does what the slice did."""
        facts = self.found.facts
        cuts = [node for node in names.walk(self.update.value if self.update else []) if isinstance(node, ast.Slice)]
        if self.update is None or facts.value(self.update.value).ragged or any(map(facts.traced, cuts)):
            return False
        return all(facts.ranges.proves(facts.poly(window.start)) for window in self.windows.values())

    @property
    def slot(self) -> ast.expr:
        return syntax.subscript(self.array, self.parts)

    def axis(self, position: int) -> int:
        return axis_of(self.parts, position, self.found.facts)


def indexed(node: ast.AST) -> tuple[ast.expr, ast.expr] | None:
    """The array and index of `array[index]` or `array.at[index].get()`."""
    match node:
        case ast.Subscript(array, index, ast.Load()) if getattr(array, "attr", "") not in ("at", "shape"):
            return array, index
        case ast.Call(ast.Attribute(ast.Subscript(ast.Attribute(array, "at"), index), "get"), [], []):
            return array, index
    return None


def windows_in(array: ast.expr, parts: list[ast.expr], facts: Facts, before: list[ast.stmt]) -> dict[int, Window]:
    """The windows of an index, if every traced slice in it is one."""
    found = {
        position: window_of(array, axis_of(parts, position, facts), part, facts, before)
        for position, part in enumerate(parts)
        if isinstance(part, ast.Slice) and facts.traced(part)
    }
    return {position: window for position, window in found.items() if window} if all(found.values()) else {}


def accesses(site: Site) -> list[Access]:
    """Innermost first."""
    result = []
    for found in occurrences(site):
        update = Update.of(found.node)
        target = (update.array, update.index) if update else indexed(found.node)
        if target and is_array(target[0], found.facts):
            parts = syntax.index_parts(target[1])
            if windows := windows_in(target[0], parts, found.facts, site.before):
                result.append(Access(found, target[0], parts, windows, update))
    return result[::-1]


def rewrite_window(site: Site, access: Access) -> Rewrite:
    found = access.found
    site.require_pure([ast.Return(access.slot)], found.facts)
    if found.facts.value(access.array).kind == "unknown" and (path := syntax.path_of(access.array)):
        site.rely_on(Predicate.ARRAY, path)
    for position, window in access.windows.items():
        _secure(site, access, position, window)
    new = _written(site, access, access.update) if access.update else _read(site, access)
    message = f"{quoted(access.slot)} has a traced start, which fails under jit; its length is fixed"
    return Rewrite(found.replaced_by(new), message, rule="mask-window", form="window", gain=3)


def _secure(site: Site, access: Access, position: int, window: Window) -> None:
    """Print what is not proved about the window's place, and check at trace time what can be."""
    for stride in window.strides:
        site.rely_on(Predicate.NOT_NEGATIVE, stride)
    if window.fit in (Fit.INSIDE, Fit.LEAVES):
        return
    is_exact = window.fit is not Fit.DATA or access.update or _has_to_be_whole(site, access)
    site.rely_on(Predicate.SLICE_CHECKED if is_exact else Predicate.SLICE_INSIDE, access.array, access.slot)
    first, last = window.reach
    size = size_of(access.array, access.axis(position))
    tests = [site.expr("first >= 0", first=first)] if first else []
    tests += [site.expr("last <= size", last=last, size=size)] if last else []
    if tests and not access.found.hoistable:
        raise Blocked(access.slot, f"{quoted(access.slot)} may run past the end", "give the window a name")
    checked = {syntax.text(done.test) for done in site.before if isinstance(done, ast.Assert)}
    message = ast.Constant(f"a window leaves {syntax.text(access.array)}")
    access.found.add([ast.Assert(test, message) for test in tests if syntax.text(test) not in checked])


def _has_to_be_whole(site: Site, access: Access) -> bool:
    """Whether the original raises for a window that is cut short, unless to one entry, which it then stretches."""
    code, held = [site.statement, *site.following], [access.found.node]
    if (pair := syntax.assigned(site.statement)) and pair[1] is access.found.node:
        held = [node for node in names.walk(site.following) if isinstance(node, ast.Name) and node.id == pair[0]]
    for node, facts in site.facts.visit(code):
        call, update, added = facts.call(node), Update.of(node), syntax.appended(node)
        operands = call.args if call and call.name in ("dot", "vdot", "multiply") else ()
        operands = (node.left, node.right) if isinstance(node, ast.BinOp) else operands
        if (update and update.value in held) or (added and added[2] in held and _is_stacked(site, added[0])):
            return True
        others = [part for part in operands if part not in held] if any(part in held for part in operands) else []
        for other in (other for other in others if syntax.path_of(other) and not facts.value(other).ragged):
            if facts.value(other).rank is None and syntax.path_of(other) in site.scope.parameters:
                site.rely_on(Predicate.RANK, other, value=len(access.windows))
                return True
            if site.rank(facts.value(other)):
                return True
    return False


def _is_stacked(site: Site, items: str) -> bool:
    """Whether the items of a list have to be of one shape."""
    later = (site.facts.call(node) for node in names.walk(site.place.later) if site.place.in_python_loop)
    stacks = (call for call in later if call and call.name in ("stack", "array", "asarray") and call.args)
    return site.place.loops > 0 or any(syntax.path_of(call.args[0]) == items for call in stacks)


def _read(site: Site, access: Access) -> ast.expr:
    facts, parts, windows = access.found.facts, access.parts, access.windows
    others = [part for k, part in enumerate(parts) if k not in windows]
    rest = [ast.Slice() if k in windows else part for k, part in enumerate(parts)]
    # Past the end a gather repeats the last entry, as broadcasting does with a slice that has only that one.
    if Fit.DATA in access.fits and not site.fails_today and (grid := _index_arrays(site, access)):
        return site.expr('x.at[grid].get(mode="clip")', x=access.array, grid=syntax.join_index(grid))
    if len(windows) > 1:
        if all(map(syntax.is_full_slice, others)) and (rank := site.rank(facts.value(access.array))):
            starts = [windows[k].start if k in windows else ast.Constant(0) for k in range(rank)]
            sizes = [windows[k].length if k in windows else size_of(access.array, k) for k in range(rank)]
            return site.expr("lax.dynamic_slice(x, (starts,), (sizes,))", x=access.array, starts=starts, sizes=sizes)
        if grid := _index_arrays(site, access):
            return syntax.subscript(access.array, grid)
    points = [k for k, part in enumerate(parts) if _is_point(part, facts)]
    if len(windows) == 1 and all(_is_scalar(site, parts[k], facts) for k in points):
        # Indexing first leaves less to slice.
        ((position, window),) = windows.items()
        kept = [k for k in range(len(parts)) if k not in points]
        after_dots = any(syntax.is_constant(part, ...) for part in parts[:position])
        axis = kept.index(position) - (len(kept) if after_dots else 0)
        return _sliced(site, _indexed(access.array, rest), window, axis)
    array = access.array
    for position, window in windows.items():
        array = _sliced(site, array, window, access.axis(position))
    return _indexed(array, rest)


def _indexed(array: ast.expr, parts: list[ast.expr]) -> ast.expr:
    while syntax.is_full_slice(parts[-1]) and len(parts) > 1 and syntax.is_constant(parts[-2], ...):
        parts = parts[:-2] or parts[-1:]
    idle = all(syntax.is_full_slice(part) or syntax.is_constant(part, ...) for part in parts)
    return array if idle else syntax.subscript(array, parts)


def _sliced(site: Site, array: ast.expr, window: Window, axis: int) -> ast.expr:
    options = {"axis": axis} if axis else {}
    return call(site.expr("lax.dynamic_slice_in_dim"), array, window.start, window.length, **options)


def _is_point(part: ast.expr, facts: Facts) -> bool:
    return not (isinstance(part, ast.Slice) or syntax.is_constant(part, ...) or facts.value(part).kind == "none")


def _is_scalar(site: Site, part: ast.expr, facts: Facts) -> bool:
    return site.rank(facts.value(part)) == 0


def _index_arrays(site: Site, access: Access) -> list[ast.expr] | None:
    """The index with an array for each window, where that leaves the axes in their order."""
    facts, parts = access.found.facts, list(access.parts)
    points = [k for k, part in enumerate(parts) if _is_point(part, facts)]
    advanced = sorted([*points, *access.windows])
    if advanced[-1] - advanced[0] >= len(advanced) or any(facts.value(parts[k]).rank for k in points):
        return None
    for k in points:
        if not _is_scalar(site, parts[k], facts):
            site.rely_on(Predicate.RANK, parts[k], value=0)
    for later, (position, window) in enumerate(reversed(access.windows.items())):
        steps = site.expr("jnp.arange(n)", n=window.length)
        steps = syntax.subscript(steps, [ast.Slice(), *[ast.Constant(None)] * later])
        start = window.start
        if _may_straddle_zero(site, access, window):
            # From a negative start to a stop that is not, a slice is empty.
            template = "jnp.where((start < 0) & (start + n >= 0), size, start)"
            start = site.expr(template, start=start, n=window.length, size=size_of(access.array, access.axis(position)))
        parts[position] = ast.BinOp(start, ast.Add(), steps)
    return parts


def _may_straddle_zero(site: Site, access: Access, window: Window) -> bool:
    """Only for an update by one value: an array of values does not fit an empty slice, so that the original raises."""
    facts = access.found.facts
    is_data = window.fit is Fit.DATA and not is_nonnegative(window.start, facts, site.before)
    return is_data and access.update is not None and not facts.value(access.update.value).rank


def _written(site: Site, access: Access, update: Update) -> ast.expr:
    facts, parts = access.found.facts, access.parts
    if len(parts) == 1 and update.method == "set" and access.fits <= {Fit.INSIDE, Fit.UNKNOWN}:
        (window,) = access.windows.values()
        target, value = facts.value(access.array), facts.value(update.value)
        whole = target.shape and value.sizes() == (facts.poly(window.length), *(target.sizes() or ())[1:])
        if whole and value.kind == "array" and syntax.path_of(access.array):
            site.rank(target), site.rank(value)
            return site.expr(
                "lax.dynamic_update_slice_in_dim(x, value.astype(x.dtype), start, axis=0)",
                x=access.array,
                value=update.value,
                start=window.start,
            )
    # An array of indices keeps the broadcasting and the casts of `.at`.
    if grid := _index_arrays(site, access):
        return Update(access.array, syntax.join_index(grid), update.method, update.value).node()
    array = block = access.found.named(access.array, "whole")
    if len(access.windows) > 1 or Fit.LEAVES in access.fits:
        raise Blocked(access.slot, f"the windows of {quoted(access.slot)} are not on neighbouring axes")
    ((position, window),) = access.windows.items()
    block = _sliced(site, array, window, access.axis(position))
    inner = syntax.join_index([ast.Slice() if k == position else part for k, part in enumerate(parts)])
    return site.expr(
        "lax.dynamic_update_slice_in_dim(x, block, start, axis=along)",
        x=array,
        block=Update(block, inner, update.method, update.value).node(),
        start=window.start,
        along=Poly.of(access.axis(position)),
    )
