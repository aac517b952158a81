"""Chooses the form of a loop that is known to be legal: whole arrays, `vmap`, `lax.map`, `fori_loop` or a scan."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress

from jaxrewrite.api import (
    MUTATORS,
    Block,
    Blocked,
    PassedOver,
    Poly,
    Predicate,
    assign,
    blockers_of,
    is_jitted,
    names,
    quoted,
    syntax,
    tidy,
)
from jaxrewrite_transforms.shared.devices import Fast
from jaxrewrite_transforms.shared.iteration.steps import Input
from jaxrewrite_transforms.shared.iteration.summary import Loop
from jaxrewrite_transforms.shared.lowering import forms, keys, memory, products
from jaxrewrite_transforms.shared.lowering.broadcasts import Broadcast
from jaxrewrite_transforms.shared.lowering.inputs import Extraction, with_user_names
from jaxrewrite_transforms.shared.lowering.layers import Layers
from jaxrewrite_transforms.shared.lowering.outputs import Lifting
from jaxrewrite_transforms.shared.lowering.whole_arrays import NotElementwise, WholeArrays

_SHORT_AXIS = 4


def in_best_form(
    work: Lifting, inputs: list[Input], carries: list[str], peel: bool, has_inner_reduction: bool, layers: Layers | None
) -> tuple[str, Block, Block]:
    """Returns the form's name, definitions and statements."""
    loop, site, steps = work.loop, work.loop.site, work.loop.steps
    if not carries and not work.outputs:
        raise PassedOver(loop.node, "nothing that it computes is used")
    if (
        not carries
        and not inputs
        and steps.index not in names.reads(work.body)
        and not layers
        and _calls_the_project(loop)
    ):
        raise PassedOver(loop.node, "every step makes the same call, as a loop for timing does")
    if loop.has_traced_bounds:
        return _with_traced_bounds(work, inputs, carries, peel)
    # A batched division is compiled with the reciprocal, barrier or not.
    sums = (node for node in names.walk(work.body) if isinstance(getattr(node, "op", None), ast.Add | ast.Sub))
    terms = {getattr(term, "func", None) for node in sums for term in names.children(node)}
    barriers = {node for node in names.walk(work.body) if getattr(node, "attr", "") == "optimization_barrier"}
    one_by_one = not barriers <= terms
    one_by_one = one_by_one or (not carries and not keys.may_be_batched(loop, work.body))
    mapped = not carries and site.session.form != "scan" and not work.is_in_turn
    if mapped and not one_by_one and not layers and (direct := _on_whole_arrays(work, inputs)):
        return "slices", [], direct
    extraction = Extraction(loop, frozenset(work.frozen))
    wants_counter = not layers and bool(
        carries and not work.outputs and not peel and not inputs and steps.step == Poly.of(1) and not steps.reverse
    )
    body = work.body if wants_counter and site.prefers("fori_loop") else extraction.run(work.body)
    body, inputs = with_user_names(body, [*inputs, *extraction.inputs.values()], carries)
    needed = names.live_before(body, [*carries, *(output.value for output in work.outputs)])
    inputs = [one for one in inputs if not needed.isdisjoint(names.mentions(one.target))]
    if wants_counter and not inputs:
        site.mark("recompiles")
        return "fori_loop", *forms.as_fori_loop(forms.Step(loop, body, [], carries, [], work.unroll))
    if steps.index in needed or (mapped and not inputs):
        counter = syntax.load(steps.index if steps.index in needed else "_")
        inputs.insert(0, Input(counter, site.expr("jnp.arange(bounds)", bounds=steps.bounds)))
    made = names.binds(body)
    in_order = sorted(work.outputs, key=lambda output: made.index(output.value) if output.value in made else -1)
    step = forms.Step(loop, body, inputs, carries, in_order, work.unroll, layers)
    if layers:
        # Layers that draw keys or keep statistics have to run in turn.
        if mapped and layers.is_linen and not one_by_one and not any(one.axis for one in inputs):
            return "vmap", *forms.as_vmap(step)
        site.mark("recompiles")
        return "scan", *forms.as_scan(step, peel)
    has_inner_reduction |= memory.spreads_over_a_table(loop)
    heavy = has_inner_reduction or (
        any(isinstance(n, ast.For) for n in names.walk(body))
        and any(getattr(n, "attr", "") == "vmap" for n in names.walk(body))
    )
    if mapped and step.is_identity:
        return "slices", [], site.code("y = jnp.array(x)", y=step.results, x=step.leading_arrays()[0])
    is_batched = mapped and not one_by_one
    if is_batched and (step.length or not (Fast.ROW_BY_ROW.is_chosen(site) if heavy else site.prefers("lax.map"))):
        return "vmap", *forms.as_vmap(step)
    site.mark("recompiles")
    if mapped and not step.length:
        return "lax.map", *forms.as_map(step, batched=has_inner_reduction and not one_by_one)
    return "scan", *forms.as_scan(step, peel)


def _calls_the_project(loop: Loop) -> bool:
    calls = ((node, facts) for node, facts in loop.inside.visit(loop.node.body) if isinstance(node, ast.Call))
    own = (node for node, facts in calls if not (facts.call(node) or syntax.Update.of(node)))
    return any(getattr(node.func, "attr", "") not in MUTATORS for node in own)


def _on_whole_arrays(work: Lifting, inputs: list[Input]) -> Block | None:
    site, values = work.loop.site, [output.value for output in work.outputs]
    with suppress(NotElementwise), site.tentatively():
        if not (product := products.with_product(work)) or not (found := _on_whole_arrays(product, inputs)):
            raise NotElementwise
        work.outputs = product.outputs
        return found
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
            # In a script, a variable of the step would be left holding the values of all steps.
            own = () if site.scope.parent else set(names.binds(body)) & site.scope.locals - set(names.binds(results))
            renames = {name: site.fresh(f"all_{name}") for name in sorted(own)}
            body, results = syntax.substitute(body, renames), syntax.substitute(results, renames)
            block = tidy.inline(
                [*body, *results], {*values, *renames.values()} - site.scope.locals, names.binds(results), width=400
            )
            return _as_new_arrays(work, block)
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
    read = names.reads(loop.node) if loop.site.place.loops else ()
    shapes = [seen.shape for name in read for seen in loop.site.seen(name) if len(seen.shape) == 2]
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


def _with_traced_bounds(work: Lifting, inputs: list[Input], carries: list[str], peel: bool) -> tuple[str, Block, Block]:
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
    fails_today = is_jitted(site.scope) or bool(blockers_of(site.scope.original))
    if steps.reverse:
        body = [assign(str(steps.index), (steps.start + steps.stop - 1 - Poly.of(str(steps.index))).node()), *body]
    site.give_up(
        "reverse-mode gradients through a loop with traced bounds",
        unsafe=not ((site.may_lose_gradients and fails_today) or site.marked("ported")),
    )
    site.mark("recompiles")
    return "fori_loop", *forms.as_fori_loop(forms.Step(loop, body, [], carries, []))
