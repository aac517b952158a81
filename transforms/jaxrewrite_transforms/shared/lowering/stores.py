"""Moves `.at[]` updates out of a loop, where no step reads what another has written."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from jaxrewrite.api import Block, Facts, Poly, Role, Update, assign, elementwise_operands, has_64_bits, names, syntax
from jaxrewrite_transforms.shared.lowering.outputs import Lifting, Output
from jaxrewrite_transforms.shared.lowering.windows import Window, affine, is_plain, moving_part, window


@dataclass(frozen=True)
class Write:
    statement: ast.stmt
    update: Update
    facts: Facts
    fitted: bool = False
    """Whether its value is known to have the full shape of its slot."""

    @property
    def parts(self) -> list[ast.expr]:
        return syntax.index_parts(self.update.index)


def accesses(work: Lifting, name: str) -> tuple[list[Write], list[tuple[ast.stmt, ast.Subscript]]] | None:
    """The array's updates and element reads, or None if the body does anything else with it."""
    writes, reads = [], []
    for statement in work.users(name):
        update = Update.in_place(statement)
        scanned: list[ast.AST] = [statement]
        if update and syntax.path_of(update.array) == name and not update.keywords:
            update = _as_addition(update)
            writes.append(Write(statement, update, work.facts_at(statement)))
            scanned = [update.index, update.value]
        elif name in names.binds(statement):
            return None
        nodes = list(names.walk(scanned))
        found = [n for n in nodes if isinstance(n, ast.Subscript) and syntax.path_of(n.value) == name]
        sizes = (
            [n for n in nodes if syntax.text(n) in (f"{name}.shape", f"{name}.dtype", f"len({name})")]
            if len(nodes) < 400
            else []
        )
        if sum(isinstance(n, ast.Name) and n.id == name for n in nodes) > len(found) + len(sizes):
            return None
        reads += [(statement, node) for node in found]
    return (writes, reads) if writes and work.loop.outside.is_bound(name) else None


def _as_addition(update: Update) -> Update:
    """`x.at[i].set(x[i] + v)` is `x.at[i].add(v)` if `i` is one position, which its users check."""
    value = update.value
    if update.method == "set" and isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add):
        for old, term in ((value.left, value.right), (value.right, value.left)):
            if syntax.same(old, update.slot):
                return replace(update, method="add", value=term)
    return update


def own_window(work: Lifting, write: Write) -> Window | None:
    found = window(
        write.update.array, write.parts, work.loop, write.facts, work.loop.varying | set(names.binds(work.body))
    )
    return found if found and found.shift is None and not found.backwards else None


def steps_between(work: Lifting, write: Write, parts: list[ast.expr]) -> int | None:
    """How many steps after the write's step another access touches the same row, if the two move together."""
    position = moving_part(write.update.index, work.loop)
    assert position is not None
    dots = [[k for k, part in enumerate(index) if syntax.is_constant(part, ...)] for index in (write.parts, parts)]
    aligned = dots[0] == dots[1] and (len(parts) == len(write.parts) or not dots[0])
    if not aligned or position >= len(parts) or not all(is_plain(part, write.facts) for part in parts[:position]):
        return None
    mine, theirs = affine(write.parts[position], work.loop), affine(parts[position], work.loop)
    gap = (mine[1] - theirs[1]).constant if mine and theirs and mine[0] == theirs[0] else None
    stride = (mine[0] if mine else 1) * (work.loop.steps.step.constant or 1)
    if gap is None or gap % stride:
        return None
    return -gap // stride if work.loop.steps.reverse else gap // stride


def _apart(work: Lifting, write: Write, parts: list[ast.expr]) -> bool:
    """Whether another access is on a different row, of some axis that the loop does not move along."""
    for axis, (mine, theirs) in enumerate(zip(write.parts, parts, strict=False)):
        if isinstance(mine, ast.Slice) or isinstance(theirs, ast.Slice):
            continue
        if not all(is_plain(part, write.facts) and not syntax.is_constant(part, ...) for part in (mine, theirs)):
            return False
        here, there, size = (
            write.facts.poly(mine),
            write.facts.poly(theirs),
            write.facts.value(write.update.array).size(axis),
        )
        if here and there and size and work.loop.is_invariant(mine) and work.loop.is_invariant(theirs):
            proves = write.facts.ranges.proves
            # A read past the end clamps onto the last row, and one before the start wraps.
            if (proves(there) and proves(here - there - 1)) or (
                proves(here) and proves(there - here - 1) and proves(size - 1 - there)
            ):
                return True
    return False


def lift_own_slots(work: Lifting, name: str) -> bool:
    """Writes that each step makes to a row of its own. A read of the row before becomes a carry."""
    if (found := accesses(work, name)) is None:
        return False
    writes, reads = found
    windows = [own_window(work, write) for write in writes]
    if not all(windows) or any(
        steps_between(work, writes[0], w.parts) != 0 and not _apart(work, writes[0], w.parts) for w in writes
    ):
        return False
    if len(writes) > 2 and any(steps_between(work, writes[0], write.parts) != 0 for write in writes):
        return False
    behind: list[ast.Subscript] = []
    ahead: list[ast.Subscript] = []
    for statement, read in reads:
        parts = syntax.index_parts(read.slice)
        for write in writes:
            distance = steps_between(work, write, parts)
            earlier = work.body.index(statement) <= work.body.index(write.statement)
            if _apart(work, write, parts) or (
                distance is not None
                and distance <= 0
                and earlier
                and write.facts.proves(Poly.parse(parts[moving_part(write.update.index, work.loop) or 0]))
            ):
                continue
            if len(writes) > 1 or distance not in (0, 1) or not _same_elsewhere(work, write, parts):
                return False
            # Past an end, the row before wraps or clamps, perhaps onto the one that this step has just written.
            if distance and not earlier and not _is_inside(work, write, parts):
                return False
            (behind if distance else ahead).append(read)
    if behind or ahead:
        if writes[0].update.method not in ("set", "add", "multiply"):
            return False
        writes = [_through_variable(work, writes[0], behind, ahead)]
    for write, cut in zip(writes, windows, strict=True):
        assert cut
        if name in work.loop.live:
            defer(work, write, cut)
        else:
            work.put(write.statement)
    work.frozen.add(name)
    return True


def _is_inside(work: Lifting, write: Write, parts: list[ast.expr]) -> bool:
    axis = moving_part(write.update.index, work.loop) or 0
    row, size = write.facts.poly(parts[axis]), write.facts.value(write.update.array).size(axis)
    return row is not None and size is not None and all(map(write.facts.ranges.proves, (row, size - 1 - row)))


def _same_elsewhere(work: Lifting, write: Write, parts: list[ast.expr]) -> bool:
    position = moving_part(write.update.index, work.loop)
    return len(parts) == len(write.parts) and all(
        k == position or syntax.same(a, b) for k, (a, b) in enumerate(zip(parts, write.parts, strict=True))
    )


def _through_variable(work: Lifting, write: Write, behind: list[ast.Subscript], own: list[ast.Subscript]) -> Write:
    """Keep the written value in a variable, for the rest of this step and for the next."""
    site, update, steps = work.loop.site, write.update, work.loop.steps
    name = syntax.text(update.array)
    previous = site.fresh(f"last_{name}", f"latest_{name}")
    read_later = set(names.walk(work.body[work.body.index(write.statement) + 1 :])).intersection(behind)
    new = site.fresh(f"{name}_now", role=Role.VALUE, source=name) if read_later or not behind else previous
    value = update.value if update.method == "set" else _sum(update.slot, update.value)
    value = ast.BinOp(update.slot, ast.Mult(), update.value) if update.method == "multiply" else value
    if new != previous or not _is_checked_by_the_scan(work, write, value, behind):
        value = site.expr("jnp.asarray(value, dtype=array.dtype)", value=fitted(work, write, value), array=name)
    replacements = dict.fromkeys(behind, syntax.load(previous)) | dict.fromkeys(own, syntax.load(new))
    stored = replace(update, method="set", value=syntax.load(new))
    statement = assign(name, stored.node())
    work.put(write.statement, assign(new, value), statement)
    work.body = syntax.replace(work.body, replacements.get)
    if behind:
        first = steps.stop - 1 if steps.reverse else steps.start
        if steps.reverse and steps.step != Poly.of(1):
            first = Poly.parse(site.expr("range(bounds)[-1]", bounds=steps.bounds))
        work.starts.append(
            assign(previous, _simplified(syntax.substitute(behind[0], {str(steps.index): first.node()})))
        )
        work.body += [assign(previous, new)] if new != previous else []
    return Write(statement, stored, work.facts_at(statement), fitted=True)


def _is_checked_by_the_scan(work: Lifting, write: Write, value: ast.expr, behind: list[ast.Subscript]) -> bool:
    """Arithmetic on the carry is at least as large and as wide as that. If it is more so, `scan` raises."""
    site, name = work.loop.site, syntax.text(write.update.array)
    is_float = (seen := site.seen(name)) and all(one.dtype == "float32" for one in seen)
    if not is_float or has_64_bits(site.scope) or write.facts.value(value).dtype != "float":
        return False
    return not set(behind).isdisjoint(elementwise_operands(value, write.facts)) and not site.prefers("general")


def _sum(left: ast.expr, right: ast.expr) -> ast.expr:
    if isinstance(right, ast.UnaryOp) and isinstance(right.op, ast.USub):
        return ast.BinOp(left, ast.Sub(), right.operand)
    return ast.BinOp(left, ast.Add(), right)


def _simplified(read: ast.Subscript) -> ast.expr:
    parts = [
        Poly.parse(part).node() if isinstance(part, ast.BinOp) else part for part in syntax.index_parts(read.slice)
    ]
    return syntax.subscript(read.value, parts)


def fitted(work: Lifting, write: Write, value: ast.expr) -> ast.expr:
    """The value at the full rank of its slot. Once stacked, a smaller one would broadcast along the wrong axis."""
    site, slot, known = work.loop.site, write.facts.value(write.update.slot), write.facts.value(value)
    if known.kind in ("list", "tuple"):
        value = site.expr("jnp.asarray(x)", x=value)
    if syntax.is_generated(write.statement) and site.marks(f"fills {syntax.text(write.update.slot)}"):
        return value
    if isinstance(value, ast.BinOp) and not isinstance(value.op, ast.MatMult):
        if any(syntax.same(side, write.update.slot) for side in (value.left, value.right)):
            return value
    if (slot.like and slot.like == known.like) or (slot.rank is not None and site.rank(slot) == 0):
        return value
    if (
        slot.shape
        and known.rank == slot.rank
        and Poly.of(1) not in (known.sizes() or ())
        and site.rank(known) == site.rank(slot)
    ):
        return value
    return site.expr("jnp.broadcast_to(value, shape)", value=value, shape=_slot_shape(work, write))


def _slot_shape(work: Lifting, write: Write) -> ast.expr:
    site, array, count = work.loop.site, write.update.array, len(write.parts)
    whole = next(
        (k for k, part in enumerate(write.parts) if not (syntax.is_full_slice(part) or syntax.is_constant(part, ...))),
        count,
    )
    if not all(not isinstance(part, ast.Slice) and write.facts.value(part).rank == 0 for part in write.parts[whole:]):
        return site.expr("slot.shape", slot=write.update.slot)
    if any(syntax.is_constant(part, ...) for part in write.parts):
        return site.expr("array.shape[:k]", array=array, k=whole - count)
    if whole and site.rank(write.facts.value(array)) == count:
        return site.expr("array.shape[:k]", array=array, k=whole)
    return site.expr(
        "array.shape[:k] + array.shape[count:]" if whole else "array.shape[count:]", array=array, k=whole, count=count
    )


def name_for_an_entry(work: Lifting, array: str) -> str:
    return work.loop.site.fresh(f"{array}_entry", role=Role.VALUE, source=array)


def defer(work: Lifting, write: Write, cut: Window) -> None:
    site, update = work.loop.site, write.update
    name, value = syntax.text(update.array), name_for_an_entry(work, syntax.text(update.array))
    work.put(write.statement, assign(value, update.value if write.fitted else fitted(work, write, update.value)))
    cut.read(work.loop)

    def finish(stacked: ast.expr) -> Block:
        values = site.expr("jnp.moveaxis(x, 0, axis)", x=stacked, axis=cut.axis) if cut.axis else stacked
        parts = list(cut.parts)
        while len(parts) > 1 and syntax.is_full_slice(parts[-1]) and not any(syntax.is_constant(p, ...) for p in parts):
            parts.pop()
        stored = replace(update, index=syntax.join_index(parts), value=values)
        site.mark(f"fills {syntax.text(stored.slot)}")
        return [assign(name, stored.node())]

    rank = site.rank(write.facts.value(update.slot))
    work.outputs.append(
        Output(value, site.fresh(f"new_{name}", f"{name}_values"), finish, rank, checks_length=cut.exact)
    )
