"""The one general lowering of a `for` loop: the floor is a scan, and each variable is lifted from it if it can be."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from jaxrewrite.api import Block, Blocked, PassedOver, Poly, Predicate, Site, assign, names, quoted, syntax, tidy
from jaxrewrite_transforms.shared.devices import Fast
from jaxrewrite_transforms.shared.iteration import taps
from jaxrewrite_transforms.shared.iteration.steps import Input, Iteration, all_of
from jaxrewrite_transforms.shared.iteration.summary import Loop
from jaxrewrite_transforms.shared.lowering import blocks, forms, index_arithmetic, keys, narrow, outputs, stores
from jaxrewrite_transforms.shared.lowering.broadcasts import Broadcast
from jaxrewrite_transforms.shared.lowering.carries import carried, changes_type, require_fixed_shapes
from jaxrewrite_transforms.shared.lowering.empty_loops import indexes_by_step, reads_fixed_position
from jaxrewrite_transforms.shared.lowering.inputs import Extraction, with_user_names
from jaxrewrite_transforms.shared.lowering.layers import Layers, layers_of
from jaxrewrite_transforms.shared.lowering.linear import lift_linear_recurrence
from jaxrewrite_transforms.shared.lowering.outputs import Lifting
from jaxrewrite_transforms.shared.lowering.prefixes import lift_running_total
from jaxrewrite_transforms.shared.lowering.roots import with_roots
from jaxrewrite_transforms.shared.lowering.spares import Spares
from jaxrewrite_transforms.shared.lowering.whole_arrays import NotElementwise, WholeArrays
from jaxrewrite_transforms.shared.predication.gates import is_singular

_SHORT_AXIS = 4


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
    layers = _require_separable(loop)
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
    body, tiles = blocks.tiled(loop, body)
    rows = {syntax.text(one.target): row for one, row in tiles.items()}
    loop = replace(loop, inside=loop.inside.binding(rows), varying=loop.varying.union(rows))
    body = index_arithmetic.with_exact_division(loop, body)
    body = with_roots(loop, body)
    narrow.note_counter_type(loop, body)
    reductions = site.marks("reduces")
    body = site.lower(body, loop.inside, names.live_before(body, loop.live) | loop.live, loop.varying)
    body, inner_guard = _without_inner_guard(loop, body)
    work = Lifting(replace(loop, varying=loop.varying.union(names.binds(body))), body)
    has_inner_reduction = site.marks("reduces") > reductions
    carries, peel, placeholders = _lift(work, has_inner_reduction)
    spares = Spares(site, work.body, [] if peel or loop.has_traced_bounds else carries)
    work.body = spares.without_detours(
        spares.run(work.body, loop.inside), loop.live | {output.value for output in work.outputs}
    )
    carries, placeholders = [*carries, *spares.made.values()], [*placeholders, *spares.starts]
    # After two steps each buffer is back in its place, and only then does XLA copy neither.
    work.unroll = 2 if spares.made else 1
    if forced_rank is not None:
        work.outputs = [replace(output, rank=forced_rank) for output in work.outputs]
    inputs = [*loop.steps.inputs, *table_inputs, *tiles]
    form, setup, run, needs_steps = _write(work, inputs, carries, peel, has_inner_reduction, layers)
    if layers:
        layers.require_all_called([*setup, *run])
        needs_steps |= layers.is_linen  # Without a step, the original makes no parameters.
    finish = [*_last_targets(loop), *(s for output in work.outputs for s in output.finish(syntax.load(output.stacked)))]
    stacked = {output.stacked for output in work.outputs}
    run = tidy.inline([*work.starts, *placeholders, *run, *finish], stacked, loop.live)
    needs_steps |= peel or bool(work.starts or tables or tiles) or any(output.needs_steps for output in work.outputs)
    needs_steps |= not loop.live.isdisjoint(names.binds(node.target)) or reads_fixed_position(loop)
    guard = all_of(loop.steps.has_steps(loop.outside) if needs_steps else None, inner_guard)
    if guard and needs_steps and loop.steps.step == Poly.of(1):
        count, span = loop.steps.count(loop.outside), (loop.steps.stop - loop.steps.start).node()
        run = syntax.replace(
            run,
            lambda part: (
                span if isinstance(part, ast.Call) and syntax.is_generated(part) and syntax.same(part, count) else None
            ),
        )
    return Lowered(form, [*loop.steps.prelude, *work.before, *tables, *setup], guard, run, work)


def _require_separable(loop: Loop) -> Layers | None:
    """The body must do the same as a function of its own as it does in place."""
    site, node = loop.site, loop.node
    grown = {found[0] for statement in names.walk_scope(node.body) if (found := syntax.appended(statement))}
    layers = layers_of(site, node, site.layer_uses([node], own=grown))
    if rebound := set(names.binds(node.target)).intersection(names.binds(node.body)) - {"_"}:
        raise Blocked(node, f"the body assigns to the loop's own variable `{min(rebound)}`")
    for bound in loop.steps.bounds:
        if not loop.is_invariant(bound.node()):
            raise Blocked(
                node.iter, f"the body changes a variable in {quoted(node.iter)}", "name the bound before the loop"
            )
    require_no_stale_closures(site, node)
    if layers and loop.has_traced_bounds:
        raise Blocked(
            node.iter, f"it calls layers, and the number of steps in {quoted(node.iter)} depends on traced data"
        )
    return layers


def require_no_stale_closures(site: Site, node: ast.For | ast.While) -> None:
    used = site.with_captures(names.reads(node) - set(names.binds(node)))
    changed = {*names.binds(node), *(found[0] for part in names.walk_scope(node) if (found := syntax.appended(part)))}
    for function in site.facts.closures_in([syntax.load(name) for name in used]):
        if shared := names.captures(function) & changed:
            raise Blocked(
                function, f"this function reads `{min(shared)}`, which the loop changes", "pass it as an argument"
            )
    if site.scope.parent is None:
        called = [f.node for f in site.scope.module.functions if f.name in names.reads(node)]
        if shared := names.reads(called) & changed:
            raise Blocked(
                node,
                f"a function that it calls reads the global `{min(shared)}`, which the loop changes",
                "pass it as an argument",
            )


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
    rolled = taps.shifted_window(loop.node) is not None
    rounds = narrow.has_short_floats(site)
    sequential = traced_bounds or rolled or site.prefers("scan")
    for name in carried(work.body, loop.live) if not traced_bounds else ():
        stores.lift_own_slots(work, name)
    work.body = _without_dead_code(work)
    if len(only := carried(work.body, loop.live)) == 1 and not sequential and not rounds:
        lift_running_total(work, only[0])
        if carried(work.body, loop.live):
            lift_linear_recurrence(work, only[0])
    carries = carried(work.body, loop.live)
    totals = {} if traced_bounds or rounds else outputs.totals(work)
    scatters = {name: found for name in carries if not sequential and (found := stores.additions(work, name))}
    # Stacking what each step adds costs memory in proportion to the steps, which an inner loop would square.
    bulky = has_inner_reduction and any(
        stores.is_fixed(work, write) for writes in scatters.values() for write in writes
    )
    is_map = not sequential and not bulky and set(carries) <= totals.keys() | scatters.keys()
    for name, writes in scatters.items() if is_map else ():
        stores.lift_additions(work, name, writes)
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
                site.rely_on(Predicate.FINITE_GRADIENT_EARLIER, name)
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


def _without_dead_code(work: Lifting) -> Block:
    needed = work.loop.live | {output.value for output in work.outputs}
    # A variable that only feeds itself, as a spent counter does, is dead too.
    while (more := needed | names.live_before(tidy.drop_dead(work.body, needed), needed)) != needed:
        needed = more
    return tidy.drop_dead(work.body, needed)


def _write(
    work: Lifting, inputs: list[Input], carries: list[str], peel: bool, has_inner_reduction: bool, layers: Layers | None
) -> tuple[str, Block, Block, bool]:
    """Returns the form's name, definitions, statements, and whether those need the loop to have a step."""
    loop, site, steps = work.loop, work.loop.site, work.loop.steps
    if not carries and not work.outputs:
        raise PassedOver(loop.node, "nothing that it computes is used")
    if loop.has_traced_bounds:
        return _with_traced_bounds(work, inputs, carries, peel)
    # A batched division is compiled with the reciprocal, barrier or not.
    one_by_one = any(getattr(node, "attr", "") == "optimization_barrier" for node in names.walk(work.body))
    one_by_one = one_by_one or (not carries and not keys.may_be_batched(loop, work.body))
    mapped = not carries and site.session.form != "scan"
    if mapped and not one_by_one and not layers and (direct := _on_whole_arrays(work, inputs)):
        return "slices", [], *direct
    extraction = Extraction(loop, frozenset(work.frozen))
    wants_counter = not layers and bool(
        carries and not work.outputs and not peel and not inputs and steps.step == Poly.of(1) and not steps.reverse
    )
    body = work.body if wants_counter and site.prefers("fori_loop") else extraction.run(work.body)
    body, inputs = with_user_names(body, [*inputs, *extraction.inputs.values()], carries)
    needed = names.live_before(body, [*carries, *(output.value for output in work.outputs)])
    inputs = [one for one in inputs if not needed.isdisjoint(names.mentions(one.target))]
    needs_steps = extraction.needs_steps or indexes_by_step(loop, body, inputs)
    if wants_counter and not inputs:
        site.mark("recompiles")
        return "fori_loop", *forms.as_fori_loop(forms.Step(loop, body, [], carries, [], work.unroll)), needs_steps
    if steps.index in needed or (mapped and not inputs):
        counter = syntax.load(steps.index if steps.index in needed else "_")
        inputs.insert(0, Input(counter, site.expr("jnp.arange(bounds)", bounds=steps.bounds)))
    step = forms.Step(loop, body, inputs, carries, work.outputs, work.unroll, layers)
    if layers:
        # Layers that draw keys or keep statistics have to run in turn.
        if mapped and layers.is_linen and not one_by_one and not any(one.axis for one in inputs):
            return "vmap", *forms.as_vmap(step), needs_steps
        site.mark("recompiles")
        return "scan", *forms.as_scan(step, peel), needs_steps
    has_inner_reduction |= _spreads_over_a_table(loop)
    heavy = has_inner_reduction or (
        any(isinstance(n, ast.For) for n in names.walk(body))
        and any(getattr(n, "attr", "") == "vmap" for n in names.walk(body))
    )
    if mapped and step.is_identity:
        return "slices", [], site.code("y = jnp.array(x)", y=step.results, x=step.leading_arrays()[0]), needs_steps
    if (
        mapped
        and not one_by_one
        and (step.length or (not Fast.ROW_BY_ROW.is_chosen(site) if heavy else not site.prefers("lax.map")))
    ):
        return "vmap", *forms.as_vmap(step), needs_steps
    site.mark("recompiles")
    if mapped and not step.length:
        return "lax.map", *forms.as_map(step, batched=has_inner_reduction and not one_by_one), needs_steps
    return "scan", *forms.as_scan(step, peel), needs_steps


def _spreads_over_a_table(loop: Loop) -> bool:
    """Whether each step makes a whole table and reduces it, so that all steps at once would hold a table each."""
    for node, facts in loop.inside.visit(loop.node.body):
        if (
            (call := facts.call(node))
            and call.op.role == "reduction"
            and call.args
            and not loop.is_invariant(call.args[0])
        ):
            is_along = call.argument(2 if call.name == "norm" else 1, "axis") is not None
            sums = (n for n in names.walk(call.args[0], ast.Call) if isinstance(n, ast.BinOp))
            shared = [s for n in sums if not loop.is_invariant(n) for s in (n.left, n.right) if loop.is_invariant(s)]
            ranks = [facts.value(side).rank for side in shared if syntax.path_of(side)]
            if any(is_along if rank is None else rank > 1 for rank in ranks):
                return True
    return False


def _on_whole_arrays(work: Lifting, inputs: list[Input]) -> tuple[Block, bool] | None:
    site, values = work.loop.site, [output.value for output in work.outputs]
    for direct in _ways_to_broadcast(work):
        with suppress(NotElementwise), site.tentatively():
            body = direct.run(work.body, inputs, values)
            if not (direct.exact or all(output.checks_length for output in work.outputs)):
                raise NotElementwise
            is_reduced = isinstance(direct, Broadcast) and (direct.reduces or any(o.reduces for o in work.outputs))
            if isinstance(direct, Broadcast) and direct.spreads and is_reduced and not _is_only_a_product(body):
                raise NotElementwise  # All steps at once would take more memory than the inputs and the outputs.
            if site.prefers("vmap"):
                return None
            results = [assign(output.stacked, output.value) for output in work.outputs]
            block = tidy.inline([*body, *results], set(values) - site.scope.locals, names.binds(results), width=400)
            return _as_new_arrays(work, block), direct.needs_steps
    return None


def _ways_to_broadcast(work: Lifting) -> Iterator[WholeArrays]:
    loop, frozen, forced = work.loop, frozenset(work.frozen), {output.value: output.rank for output in work.outputs}
    if _walks_short_vectors(loop) and Fast.SHORT_AXIS_FIRST.is_chosen(loop.site):
        yield Broadcast(loop, None, frozen, is_last=True, forced=forced)
    if len(ranks := set(forced.values())) == 1:
        yield WholeArrays(loop, ranks.pop(), frozen)
    yield Broadcast(loop, None, frozen, forced=forced)


def _walks_short_vectors(loop: Loop) -> bool:
    """Whether it is the inner loop of a nest, and was seen to read points in space, or the like."""
    observed, read = loop.site.scope.top.observed, names.reads(loop.node)
    entries = observed.entries if observed and loop.site.place.loops else ()
    shapes = [seen.shape for entry in entries for path, seen in entry.items() if path in read and len(seen.shape) == 2]
    return bool(shapes) and all(shape[1] <= _SHORT_AXIS < shape[0] for shape in shapes)


def _is_only_a_product(body: Block) -> bool:
    """A matrix product sums as it goes."""
    return len(body) == 1 and isinstance(getattr(getattr(body[0], "value", None), "op", None), ast.MatMult)


def _as_new_arrays(work: Lifting, block: Block) -> Block:
    """A closing `stack` made a new JAX array, where slices of a NumPy argument and arithmetic on them do not."""
    site, start = work.loop.site, work.loop.outside
    stacked, result = {output.stacked for output in work.outputs if output.was_list}, Block()
    given = (name for name in site.scope.parameters if name in names.reads(block))
    arrays = [name for name in given if start.value(syntax.load(name)).kind == "array"]
    for statement in block:
        match syntax.assigned(statement):
            case name, value if name in stacked and not start.after(result).value(value).surely_traced:
                if isinstance(value, ast.Name | ast.Attribute | ast.Subscript):
                    statement = syntax.changed(statement, value=site.expr("jnp.array(x)", x=value))
                    arrays = []
                for array in arrays:
                    site.rely_on(Predicate.ARRAY, array)
        result.append(statement)
    return result


def _with_traced_bounds(
    work: Lifting, inputs: list[Input], carries: list[str], peel: bool
) -> tuple[str, Block, Block, bool]:
    loop, site = work.loop, work.loop.site
    if (
        work.outputs
        or inputs
        or loop.steps.step != Poly.of(1)
        or not loop.live.isdisjoint(names.binds(loop.node.target))
    ):
        raise Blocked(loop.node.iter, f"the number of steps in {quoted(loop.node.iter)} depends on traced data")
    for name in carries if peel else ():
        site.rely_on(Predicate.STABLE_CARRY, name)
    body, steps = work.body, loop.steps
    fails_today = site.scope.is_jitted or bool(site.scope.original.summary.blockers)
    if steps.reverse:
        body = [assign(str(steps.index), (steps.start + steps.stop - 1 - Poly.of(str(steps.index))).node()), *body]
    site.give_up(
        "reverse-mode gradients through a loop with traced bounds",
        unsafe=not ((site.may_lose_gradients and fails_today) or site.options.port),
    )
    site.mark("recompiles")
    return "fori_loop", *forms.as_fori_loop(forms.Step(loop, body, [], carries, [])), False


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
