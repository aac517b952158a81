"""The one general lowering of a `for` loop: the floor is a scan, and each variable is lifted from it if it can be."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from jaxrewrite.api import Block, Blocked, Poly, Site, assign, names, syntax, tidy, widths
from jaxrewrite_transforms.shared.iteration import filter_loops
from jaxrewrite_transforms.shared.iteration.steps import Iteration, all_of
from jaxrewrite_transforms.shared.iteration.summary import Loop
from jaxrewrite_transforms.shared.lowering import (
    index_arithmetic,
    memory,
    narrow_dtypes,
    outputs,
    precision,
    scatters,
    stores,
    tiles,
)
from jaxrewrite_transforms.shared.lowering.carries import carried, changes_type, require_fixed_shapes
from jaxrewrite_transforms.shared.lowering.choice import in_best_form
from jaxrewrite_transforms.shared.lowering.double_buffers import Spares
from jaxrewrite_transforms.shared.lowering.empty_loops import WithoutSteps, guard_for
from jaxrewrite_transforms.shared.lowering.extremes import lift_extreme
from jaxrewrite_transforms.shared.lowering.half_powers import with_roots
from jaxrewrite_transforms.shared.lowering.legality import require_separable
from jaxrewrite_transforms.shared.lowering.linear import lift_linear_recurrence
from jaxrewrite_transforms.shared.lowering.outputs import Lifting
from jaxrewrite_transforms.shared.lowering.prefixes import lift_running_total
from jaxrewrite_transforms.shared.predication.safe_inputs import is_singular


@dataclass(frozen=True)
class Lowered:
    form: str
    setup: Block
    guard: ast.expr | None
    """A test of trace-time values, under which `run` has to stand."""
    run: Block
    work: Lifting


def lower_loop(site: Site, node: ast.For, steps: Iteration, forced_rank: int | None = None) -> Lowered:
    """`forced_rank` is the rank of each item that the loop appends, where the caller knows it."""
    loop = Loop.of(site, node, steps)
    prints = site.marks("prints")
    layers = require_separable(loop)
    body, tables, table_inputs = index_arithmetic.tabulated(loop)
    table_values = {
        syntax.text(one.target): loop.outside.after(tables).value(syntax.subscript(one.array, [ast.Constant(0)]))
        for one in table_inputs
    }
    loop = replace(
        loop,
        inside=loop.inside.binding({name: replace(value, shape=()) for name, value in table_values.items()}),
        varying=loop.varying.union(table_values),
    )
    tiling = tiles.Tiles(loop)
    body, tile_inputs = tiling.run(body), tiling.inputs
    rows = {syntax.text(one.target): row for one, row in tile_inputs.items()}
    loop = replace(loop, inside=loop.inside.binding(rows), varying=loop.varying.union(rows))
    body = index_arithmetic.with_exact_division(loop, body)
    body = with_roots(loop, body)
    counted = loop, body
    reductions = site.marks("reduces")
    live = loop.live.union(output.value for output in tiling.outputs)
    body = site.lower(body, loop.inside, names.live_before(body, loop.live) | live, loop.varying)
    body, inner_guard = _without_inner_guard(loop, body)
    work = Lifting(replace(loop, varying=loop.varying.union(names.binds(body))), body, [*tiling.outputs])
    work.is_in_turn = site.marks("prints") > prints
    has_inner_reduction = site.marks("reduces") > reductions
    carries, peel, placeholders = _lift(work, has_inner_reduction)
    spares = Spares(site, work.body, [] if peel or loop.has_traced_bounds else carries)
    work.body = spares.without_detours(spares.run(loop.inside), loop.live | {output.value for output in work.outputs})
    carries, placeholders = [*carries, *spares.made.values()], [*placeholders, *spares.starts]
    work.unroll = spares.unroll
    if forced_rank is not None:
        work.outputs = [replace(output, rank=forced_rank) for output in work.outputs]
    inputs = [*loop.steps.inputs, *table_inputs, *tile_inputs]
    form, setup, run = in_best_form(work, inputs, carries, peel, has_inner_reduction, layers)
    if form != "fori_loop":  # Its counter takes the dtype of what it meets, as Python's does.
        narrow_dtypes.note_counter_type(*counted)
    if layers:
        layers.require_all_called([*setup, *run])
    finish = [*_last_targets(loop), *(s for output in work.outputs for s in output.finish(syntax.load(output.stacked)))]
    stacked = {output.stacked for output in work.outputs}
    run = tidy.inline([*work.starts, *placeholders, *run, *finish], stacked, loop.live)
    # Nothing shows the shape of a table or a tile of no steps, and without a step Flax makes no parameters.
    is_first_apart = peel or tables or tile_inputs or tiling.outputs or (layers and layers.is_linen)
    outcomes = [*(output.without_steps for output in work.outputs), WithoutSteps(bool(is_first_apart))]
    outcomes += [WithoutSteps.DIFFERS] * bool(_last_targets(loop))
    guard, run = guard_for(loop, [*work.before, *tables, *setup], run, max(outcomes))
    guard = all_of(guard, inner_guard)
    run = precision.kept(loop, run) if form in ("vmap", "lax.map") else run
    return Lowered(form, [*loop.steps.prelude, *work.before, *tables, *setup], guard, run, work)


def _without_inner_guard(loop: Loop, body: Block) -> tuple[Block, ast.expr | None]:
    """If the body does nothing unless an inner loop has steps, that test can stand outside this loop too."""
    if not body or not isinstance(last := body[-1], ast.If) or last.orelse or not loop.is_invariant(last.test):
        return body, None
    rest = body[:-1]
    private = all(isinstance(s, ast.Assign | ast.FunctionDef) for s in rest) and names.live_before(
        body, loop.live
    ).union(loop.live).isdisjoint(names.binds(rest))
    if (
        private
        and names.reads(last.test).isdisjoint(names.binds(body))
        and loop.live.isdisjoint(names.binds(loop.node.target))
    ):
        return [*rest, *last.body], last.test
    return body, None


def _lift(work: Lifting, has_inner_reduction: bool) -> tuple[list[str], bool, Block]:
    """Returns the carries that are left, whether the first step must run on its own, and missing first values."""
    loop, site = work.loop, work.loop.site
    outputs.lift_growth(work)
    traced_bounds = loop.has_traced_bounds
    # Stacking a shifted copy of the array for each tap would cost far more than adding them up in turn.
    rolled = filter_loops.shifted_window(loop.node) is not None
    rounds = widths.has_short_floats(site.scope)
    sequential = traced_bounds or rolled or work.is_in_turn or site.prefers("scan")
    for name in carried(work.body, loop.live) if not traced_bounds else ():
        stores.lift_own_slots(work, name)
    work.body = _without_dead_code(work)
    if len(only := carried(work.body, loop.live)) == 1 and not sequential and not rounds:
        lift_running_total(work, only[0])
        if carried(work.body, loop.live):
            lift_linear_recurrence(work, only[0])
        if carried(work.body, loop.live):
            lift_extreme(work, only[0])
    carries = carried(work.body, loop.live)
    totals = {} if traced_bounds or rounds else outputs.totals(work)
    totals = {
        name: kind
        for name, kind in totals.items()
        if not (memory.outgrows_its_inputs(work, name) or _has_to_stay_weak(work, name))
    }
    writes_to = {name: found for name in carries if not sequential and (found := scatters.additions(work, name))}
    # Stacking what each step adds costs memory in proportion to the steps, which an inner loop would square.
    bulky = has_inner_reduction and any(
        scatters.is_fixed(work, write) for writes in writes_to.values() for write in writes
    )
    is_map = not sequential and not bulky and set(carries) <= totals.keys() | writes_to.keys()
    for name, writes in writes_to.items() if is_map else ():
        scatters.lift_additions(work, name, writes)
    for name, kind in totals.items():
        starts_as_scalar = loop.outside.bound[name].rank == 0 and outputs.term_of(work, name).rank != 0
        if is_map or (starts_as_scalar and not bulky and not rolled and not site.prefers("general")):
            outputs.lift_total(work, name, kind)
    carries = carried(work.body, loop.live)
    end, placeholders = loop.inside.after(work.starts).after(work.body), []
    for name in names.binds(work.body):
        if name in loop.live and name not in carries:
            if traced_bounds:
                raise Blocked(
                    loop.node, f"`{name}` has no value of a known shape before the loop", "give it a starting value"
                )
            if any(is_singular(v, end) for s in work.body for n, v in syntax.definitions_in(s) if n == name):
                site.relies_on_finite_gradient(name)
            if is_map or end.bound[name].rank == 0:
                outputs.lift_last_value(work, name)
            else:
                placeholders.append(assign(name, ast.Constant(None)))
    start = loop.outside.after(work.starts)
    for name in carries:
        # A name that the first step reads has a value by then, or the original fails too.
        if not start.is_bound(name) and (name in start.bound or name not in names.live_before(work.body)):
            raise Blocked(
                loop.node,
                f"`{name}` may have no value when a step reads it or the loop ends",
                "give it a starting value",
            )
    require_fixed_shapes(site, work.body, carries, loop.inside)
    own = names.binds(work.starts)
    changing = [
        name
        for name in carries
        if name not in own and changes_type(site, name, start.value(syntax.load(name)), end.bound[name])
    ]
    return [*carries, *names.binds(placeholders)], bool(changing or placeholders), placeholders


def _has_to_stay_weak(work: Lifting, total: str) -> bool:
    """A count that Python kept takes the dtype of a narrow array that it meets later. A `jnp.sum` would not."""
    site, first, term = work.loop.site, work.loop.outside.bound[total], outputs.term_of(work, total)
    if not all(value.kind == "number" or value.weak for value in (first, term)) or term.dtype == "float":
        return False
    sums = (node for node in site.scope.top.nodes if isinstance(node, ast.BinOp | ast.AugAssign))
    narrow = widths.short_integers(site.scope)
    return any(total in names.mentions(node) and not names.reads(node).isdisjoint(narrow) for node in sums)


def _without_dead_code(work: Lifting) -> Block:
    needed = work.loop.live | {output.value for output in work.outputs}
    # A variable that only feeds itself, as a spent counter does, is dead too.
    while (more := needed | names.live_before(tidy.drop_dead(work.body, needed), needed)) != needed:
        needed = more
    return tidy.drop_dead(work.body, needed)


def _last_targets(loop: Loop) -> Block:
    """The loop's variables as the last step leaves them, if they are read afterwards."""
    steps, position = loop.steps, 0 if loop.steps.reverse else -1
    block = [assign(one.target, syntax.subscript(one.array, [Poly.of(position).node()])) for one in steps.inputs]
    if steps.index:
        last = steps.start if steps.reverse else steps.stop - 1
        plain = steps.reverse or steps.step == Poly.of(1)
        block.append(assign(steps.index, last if plain else loop.site.expr("range(bounds)[-1]", bounds=steps.bounds)))
    return [
        s
        for s in block
        if any(name in loop.live and name not in names.binds(loop.node.body) for name in names.binds(s))
    ]
