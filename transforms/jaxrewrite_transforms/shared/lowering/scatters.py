"""Updates at positions that any step may share: sums, products and overwrites, each made by one scatter."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import UNLISTED, Block, Stage, Update, Value, assign, names, syntax
from jaxrewrite_transforms.shared.costs import is_costly, operations_in
from jaxrewrite_transforms.shared.lowering.outputs import Lifting, Output
from jaxrewrite_transforms.shared.lowering.stores import (
    Write,
    accesses,
    defer,
    fitted,
    name_for_an_entry,
    own_window,
    steps_between,
)
from jaxrewrite_transforms.shared.lowering.windows import is_plain

_MANY_OPERATIONS = 16


def additions(work: Lifting, name: str) -> list[Write] | None:
    """The updates of an array that the body only adds to, in whatever order, if one scatter can make each."""
    found = accesses(work, name)
    if found is None or found[1]:
        return None
    writes, site = found[0], work.loop.site
    if any(write.update.method != "add" for write in writes):
        return writes if len(writes) == 1 and (_commutes(work, writes[0]) or _overwrites(work, writes[0])) else None
    if all(own_window(work, write) for write in writes):
        distances = {write: steps_between(work, writes[0], write.parts) for write in writes}
        if None not in distances.values():  # Each entry then gets its terms in the order that it did.
            return sorted(writes, key=lambda write: distances[write] or 0)
    for write in writes:
        array, value = work.loop.outside.value(write.update.array), write.facts.value(write.update.value)
        # An integer array would drop the fraction of each term, and one scatter only that of their sum.
        if (
            value.sure_dtype not in ("int", "bool")
            and site.dtype(array) != "float"
            and site.dtype(value) not in ("int", "bool")
        ):
            return None
        indices = [write.facts.value(part) for part in write.parts]
        written_as_add = (original := Update.in_place(write.statement)) and original.method == "add"
        one_array = len(indices) == 1 and written_as_add and _is_positions(write.parts[0], indices[0])
        scalars = all(site.rank(index) == 0 and index.dtype != "bool" for index in indices)
        fixed = work.loop.is_invariant(write.update.index) and all(is_plain(part, write.facts) for part in write.parts)
        if not (one_array or scalars or fixed or own_window(work, write)):
            return None
    return writes


def _commutes(work: Lifting, write: Write) -> bool:
    """A product at one position for each step. JAX has no derivative for the factors of a scatter."""
    site, update = work.loop.site, write.update
    indices, value = [write.facts.value(part) for part in write.parts], write.facts.value(update.value)
    is_scalar = all(index.rank == 0 and index.dtype != "bool" for index in indices)
    if update.method != "multiply" or not (is_scalar or _has_one_value(work, write)):
        return False
    has_gradient = value.stage != Stage.STATIC and value.sure_dtype not in ("int", "bool")
    return not is_fixed(work, write) and (site.options.unsafe or not has_gradient)


def _overwrites(work: Lifting, write: Write) -> bool:
    """A row that a step has worked hard for. For less, a scan reads better than a scatter that keeps the last."""
    first, *others = write.parts
    if write.update.method != "set" or is_fixed(work, write) or not all(map(syntax.is_full_slice, others)):
        return False
    index, loop = write.facts.value(first), work.loop
    is_position = index.dtype != "bool" and (index.rank == 0 or (index.rank is None and isinstance(first, ast.BinOp)))
    unlisted = (call for node in names.walk(work.body) if (call := loop.inside.call(node)) and call.op is UNLISTED)
    is_hard = (
        is_costly(work.body, loop.inside) or any(unlisted) or operations_in(work.body, loop.inside) >= _MANY_OPERATIONS
    )
    return is_position and is_hard and not loop.steps.reverse and not own_window(work, write)


def _has_one_value(work: Lifting, write: Write) -> bool:
    """Whether all steps use the same operand, which then lines up with the stacked positions as it did with each."""
    is_computed = isinstance(getattr(write.update.index, "op", None), ast.Add | ast.Sub | ast.Mod | ast.FloorDiv)
    is_scalar = all(write.facts.value(part).rank == 0 for part in write.parts)
    return work.loop.is_invariant(write.update.value) and (is_computed or is_scalar)


def _is_positions(part: ast.expr, value: Value) -> bool:
    return not isinstance(part, ast.Slice) and value.kind == "array" and value.dtype != "bool"


def is_fixed(work: Lifting, write: Write) -> bool:
    """Whether every step adds to the same place."""
    return work.loop.is_invariant(write.update.index) and names.reads(write.update.index).isdisjoint(
        names.binds(work.body)
    )


def lift_additions(work: Lifting, name: str, writes: list[Write]) -> None:
    for write in writes:
        write = replace(write, facts=work.facts_at(write.statement))
        if cut := own_window(work, write):
            defer(work, write, cut)
        elif is_fixed(work, write):
            _sum_into(work, name, write)
        elif write.update.method == "set":
            _overwrite(work, name, write)
        else:
            _scatter(work, name, write)
    work.frozen.add(name)


def _sum_into(work: Lifting, name: str, write: Write) -> None:
    site, value = work.loop.site, work.loop.site.fresh("term", f"{name}_term")
    work.put(write.statement, assign(value, write.update.value))

    def finish(stacked: ast.expr) -> Block:
        total = site.expr("jnp.sum(terms, axis=0, dtype=array.dtype)", terms=stacked, array=name)
        return [assign(name, replace(write.update, value=total).node())]

    site.mark("reduces")
    work.outputs.append(Output(value, site.fresh("terms", f"{name}_terms"), finish, reduces=True))


def _overwrite(work: Lifting, name: str, write: Write) -> None:
    """Of equal positions an accelerator may keep any, so each of them is given the value of the last."""
    site, index = work.loop.site, write.parts[0]
    place, places, value = site.fresh("position"), site.fresh("positions"), name_for_an_entry(work, name)
    index = index if write.facts.value(index).sure_rank == 0 else site.expr("jnp.reshape(x, ())", x=index)
    row = site.expr("jnp.broadcast_to(value, array.shape[1:])", value=write.update.value, array=name)
    work.put(write.statement, assign(place, index), assign(value, row))

    def finish(stacked: ast.expr) -> Block:
        template = "last = jnp.zeros(len(x), int).at[at].max(jnp.arange(len(at)))\nx = x.at[at].set(rows[last[at]])"
        return site.code(template, last=site.fresh("last_step"), x=name, at=places, rows=stacked)

    work.outputs += [Output(place, places, lambda _: []), Output(value, site.fresh(f"new_{name}"), finish)]


def _scatter(work: Lifting, name: str, write: Write) -> None:
    site, operand = work.loop.site, write.facts.value(write.update.value)
    if (
        write.update.method == "multiply"
        and operand.stage != Stage.STATIC
        and operand.sure_dtype not in ("int", "bool")
    ):
        site.give_up(f"gradients with respect to `{syntax.text(write.update.value)}`")
    is_shared = _has_one_value(work, write)
    places, value = [site.fresh("position") for _ in write.parts], name_for_an_entry(work, name)
    all_places = [site.fresh("positions") for _ in places]
    values = [] if is_shared else [assign(value, fitted(work, write, write.update.value))]
    work.put(write.statement, *map(assign, places, write.parts), *values)

    def finish(stacked: ast.expr) -> Block:
        index = syntax.join_index(list(map(syntax.load, all_places)))
        return [assign(name, replace(write.update, index=index, value=stacked).node())]

    def finish_with_one_value(_: ast.expr) -> Block:
        """It lines up with the last axes, as it did."""
        return finish(write.update.value)

    for place, of_all, part in zip(places, all_places, write.parts, strict=True):
        last = finish_with_one_value if is_shared and place == places[-1] else lambda _: []
        work.outputs.append(Output(place, of_all, last, site.rank(write.facts.value(part))))
    if not is_shared:
        stacked, rank = site.fresh(f"new_{name}", f"{name}_values"), site.rank(write.facts.value(write.update.slot))
        work.outputs.append(Output(value, stacked, finish, rank))
