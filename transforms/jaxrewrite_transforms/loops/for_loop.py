"""Turn a `for` loop over arrays into slices, `vmap` or `lax.scan`."""

from __future__ import annotations

import ast
from contextlib import suppress
from dataclasses import replace

from jaxrewrite.api import Block, Blocked, PassedOver, Rewrite, Rule, Site, is_traced, names, syntax, tidy
from jaxrewrite_transforms.loops import diagonals, idle_arms, pairs, pooling, triangles
from jaxrewrite_transforms.shared.iteration import filter_loops
from jaxrewrite_transforms.shared.iteration.normalise import normalised
from jaxrewrite_transforms.shared.iteration.progress_bars import without_progress_bar
from jaxrewrite_transforms.shared.iteration.steps import iteration_of
from jaxrewrite_transforms.shared.iteration.worth_rewriting import (
    ROLLING,
    fills_an_array,
    is_expected,
    may_compute,
    require_worthwhile,
)
from jaxrewrite_transforms.shared.lowering.legality import require_no_stale_closures
from jaxrewrite_transforms.shared.lowering.loop import Lowered, lower_loop

MESSAGES = {
    "slices": ("loop-to-slices", "its steps are independent and elementwise: compute on whole slices"),
    "vmap": ("loop-to-vmap", "its steps are independent: use jax.vmap"),
    "lax.map": ("loop-to-vmap", "its steps are independent: use lax.map around the inner loop"),
    "scan": ("loop-to-scan", "it carries state from step to step: use lax.scan"),
    "fori_loop": ("loop-to-scan", "it carries state from step to step: use lax.fori_loop"),
}


def rewrite_for(site: Site) -> Rewrite | None:
    site = without_progress_bar(site)
    loop = site.statement
    assert isinstance(loop, ast.For)
    if not all(isinstance(leave, ast.Continue) for leave in syntax.loop_exits(loop.body)):
        return None
    require_worthwhile(site, loop)
    try:
        with site.tentatively():
            return _rewritten(site, loop)
    except Blocked:
        for choice, quiet in idle_arms.split_on_a_flag(site, loop):
            after = replace(site.place, live=site.live, later=(*site.following, *site.place.later))
            with suppress(Blocked):
                _rewritten(replace(site.aside(), block=[quiet], index=0, start=site.facts, place=after), quiet)
                return Rewrite(site.replacing([choice]), "")
        raise


def _rewritten(site: Site, loop: ast.For) -> Rewrite:
    try:
        require_no_stale_closures(site, loop)
        if block := diagonals.swept(site):
            return Rewrite(block, f"jit unrolls this loop, and {MESSAGES['scan'][1]}", form=diagonals.FORM)
        if block := pooling.pooled(site):
            message = "jit unrolls these loops, and their windows are small: reduce over strided slices"
            return Rewrite(block, message, "loop-to-slices", pooling.FORM, gain=13)
        if block := triangles.flattened(site):
            message = "jit unrolls these loops, and the pairs of their triangle are independent: use jnp.triu_indices"
            return Rewrite(block, message, "loop-to-vmap", triangles.FORM, gain=13)
        site = normalised(pairs.with_both_orders(site))
        lowered = _with_taps_outermost(site) or _lowered(site)
    except Blocked as obstacle:
        raise PassedOver(loop, obstacle.reason) if is_expected(site, obstacle) else obstacle from None
    rule, advice = MESSAGES[lowered.form]
    depth = 1 + sum(isinstance(node, ast.For) for node in names.walk_scope(loop.body))
    gain = 5.0 * depth + 3 * fills_an_array(loop) + 2 * is_traced(site.scope)
    return Rewrite(_placed(site, lowered), f"jit unrolls this loop, and {advice}", rule, lowered.form, gain)


def _lowered(site: Site) -> Lowered:
    loop = site.statement
    assert isinstance(loop, ast.For)
    return lower_loop(
        site.hinting(ROLLING) if filter_loops.shifted_window(loop) else site, loop, iteration_of(site, loop)
    )


def _with_taps_outermost(site: Site) -> Lowered | None:
    assert isinstance(site.statement, ast.For)
    if filter_loops.KEEP in site.place.hints or not filter_loops.has_tap_loop(site.statement):
        return None
    with suppress(Blocked), site.tentatively():
        if (lowered := _lowered(site.hinting(filter_loops.KEEP))).form != "slices":
            raise PassedOver(site.statement, "its taps do not become slices")
        return lowered
    return None


def _placed(site: Site, lowered: Lowered) -> Block:
    """The site's block with the loop replaced, and with what only served the loop taken out."""
    following, unused = site.following, []
    run, guard = lowered.run, lowered.guard
    for uses, was_empty in lowered.work.lists:
        made = site.definition(uses.name) if was_empty else None
        if (
            made
            and guard
            and len(run) == 1
            and (pair := syntax.assigned(run[0]))
            and pair[0] == uses.name
            and (uses.notices_emptiness or uses.only_stacked)
        ):
            empty = uses.empty(site) if uses.notices_emptiness else None
            run, guard = [syntax.changed(run[0], value=ast.IfExp(guard, pair[1], empty) if empty else pair[1])], None
        certain = not was_empty or (guard is None and made is not None)
        following = uses.simplified(site, following, certain)
        unused += [made[0]] if made and certain else []
    for position, statement in enumerate(run if guard is None else ()):
        if (
            isinstance(statement, ast.AugAssign)
            and isinstance(statement.op, ast.Add)
            and (name := syntax.path_of(statement.target))
        ):
            made = site.definition(name)
            alone = name not in names.reads([*lowered.setup, *run[:position]])
            if (
                made
                and alone
                and syntax.literal(made[1]) == 0
                and (
                    syntax.integer(made[1]) == 0
                    or site.facts.after([*lowered.setup, *run[:position]]).value(statement.value).dtype == "float"
                )
            ):
                run, unused = [
                    *run[:position],
                    ast.Assign([statement.target], syntax.substitute(statement.value, {name: made[1]})),
                    *run[position + 1 :],
                ], [*unused, made[0]]
    if guard is None:
        run, following = _named_as_used(site, run, following)
    return [*(s for s in site.before if s not in unused), *lowered.setup, *tidy.guarded(guard, run), *following]


def _named_as_used(site: Site, run: Block, following: Block) -> tuple[Block, Block]:
    """What was `table = jnp.stack(rows)` is now only another name for `rows`, so the result can take it at once."""
    while following and following[0] not in site.following:
        alias = following[0]
        pair = syntax.assigned(alias)
        old = syntax.path_of(pair[1] if pair else getattr(alias, "value", alias))
        if old not in names.binds(run) or old in names.live_before(following[1:], site.place.live):
            break
        if isinstance(alias, ast.Return):
            return [], tidy.inline([*run, *following], [str(old)])
        if not pair or pair[0] in names.mentions(run) or old in names.live_before(run):
            break
        run, following = syntax.substitute(run, {str(old): pair[0]}), following[1:]
    return run, following


_RULE = Rule(
    name="loop-to-scan",
    summary="A loop that carries state becomes `lax.scan` or `lax.fori_loop`.",
    explanation="jit compiles a copy of the body for every step of a Python loop, and the body of a scan once. "
    "Lists that the loop appends to, and rows that it fills, become the scan's outputs. Where the first step may "
    "change the shape or dtype of the state, it runs on its own.",
    example="""
        import jax.numpy as jnp


        def smooth(signal, rate):
            level = jnp.zeros(signal.shape[1])
            levels = []
            for t in range(len(signal)):
                level = level + rate * (signal[t] - level)
                levels.append(level)
            return jnp.stack(levels)
        """,
    statements=(ast.For,),
    apply=rewrite_for,
    sign=r"\bfor\b.* in .*:",
    trigger=lambda node: isinstance(node, ast.For),
    is_promising=may_compute,
    priority=20,
)
RULES = (
    _RULE,
    replace(
        _RULE,
        name="loop-to-vmap",
        summary="A loop whose steps are independent becomes `jax.vmap` or `lax.map`.",
        explanation="Sums, products and scatter-adds count as independent. Around an inner loop that would make a "
        "large intermediate, `lax.map` takes the rows a few at a time.",
        example="""
        import jax.numpy as jnp


        def distances(points, centre):
            found = []
            for i in range(points.shape[0]):
                found.append(jnp.linalg.norm(points[i] - centre))
            return jnp.stack(found)
        """,
    ),
    replace(
        _RULE,
        name="loop-to-slices",
        summary="A loop of elementwise steps becomes arithmetic on shifted slices.",
        explanation="An index such as `i + 1` becomes a slice only where it stays inside the array. Elsewhere a "
        "single read wraps or clamps and a slice would not, so the loop becomes a `vmap` that reads as before.",
        example="""
        import jax.numpy as jnp


        def laplacian(u):
            rows, cols = u.shape
            out = jnp.zeros_like(u)
            for i in range(1, rows - 1):
                for j in range(1, cols - 1):
                    out = out.at[i, j].set(u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j])
            return out
        """,
    ),
)
