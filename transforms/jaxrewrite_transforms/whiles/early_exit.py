"""Turn a `for` loop that carries state and may stop early into a scan whose steps do nothing once it is done.

Unlike `lax.while_loop`, the scan keeps reverse-mode gradients.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import Block, Blocked, PassedOver, Poly, Rewrite, Rule, Site, assign, names, syntax
from jaxrewrite_transforms.shared.iteration.flags import (
    completed,
    flagged,
    placeholders,
    require_fixed_lists,
    require_traced_exit,
)
from jaxrewrite_transforms.shared.iteration.steps import iteration_of
from jaxrewrite_transforms.shared.iteration.summary import Loop
from jaxrewrite_transforms.shared.iteration.worth_rewriting import (
    is_expected,
    is_short,
    may_compute,
    require_worthwhile,
)


def rewrite_early_exit(site: Site) -> Rewrite | None:
    loop = site.statement
    assert isinstance(loop, ast.For)
    if all(isinstance(leave, ast.Continue) for leave in syntax.loop_exits(loop.body)) or not site.in_jax:
        return None
    require_worthwhile(site, loop)
    try:
        block = bounded_scan(site, loop)
    except Blocked as obstacle:
        raise PassedOver(loop, obstacle.reason) if is_expected(site, obstacle) else obstacle from None
    message = "this loop stops on a traced test, which fails under jit: use a scan with a flag for when it is done"
    return Rewrite(block, message, form="scan", gain=7)


def bounded_scan(site: Site, loop: ast.For) -> Block:
    """The site's block, with the loop rewritten."""
    require_fixed_lists(loop)
    site.require_pure([loop], own=filter(None, map(syntax.root_of, _stores(loop))))
    steps = iteration_of(site, loop)
    summary = Loop.of(site, loop, steps)
    require_traced_exit(summary, loop.body)
    flags = flagged(site, loop)
    needed = site.with_captures(names.live_before(flags.after, site.live))
    # The loop's variables stop at the step that ended it, so the scan counts with others.
    renames = {name: site.fresh(f"this_{name}") for name in names.binds(loop.target) if name in needed}
    body = [*(assign(name, new) for name, new in renames.items()), *flags.body]
    first = [*steps.at(site, Poly.of(-1 if steps.reverse and not steps.index else 0).node())]
    first += [assign(new, name) for name, new in renames.items()]
    starts = placeholders(site.moved([*site.before, *steps.prelude, loop], loop), body, needed, first)
    new = syntax.changed(
        loop,
        target=syntax.substitute(loop.target, renames),
        body=[ast.If(site.expr("not done", done=flags.done), body, [])],
        orelse=[],
    )
    statements = [*(steps.prelude if starts else ()), *flags.before, *starts, new, *flags.after]
    reads_rows = any(isinstance(node, ast.Subscript) for node in names.walk([*starts, *flags.after]))
    if reads_rows and (guard := steps.has_steps(summary.outside)):
        statements = [*steps.prelude, ast.If(guard, statements[len(steps.prelude) :], loop.orelse)]
    if not site.place.falls_through and syntax.loop_exits(statements):
        raise PassedOver(loop, "it returns from inside another loop")
    # The loop first, so that a refusal of it is not lost among the branches inside it.
    holder = statements[-1] if isinstance(statements[-1], ast.If) and new in statements[-1].body else None
    block = holder.body if holder else statements
    inner = site.inside(
        block, site.facts.after(statements[:-1] if holder else []), site.live | names.reads(site.following)
    ).moved(block, new)
    if not is_short(site, loop):
        block = (
            replace(inner, place=replace(inner.place, later=(*site.following, *site.place.later)))
            .delegate(block, new)
            .block
        )
    return completed(site, [*statements[:-1], syntax.changed(holder, body=block)] if holder else block)


def _stores(loop: ast.stmt) -> list[ast.AST]:
    return [
        n
        for n in names.walk_scope(loop)
        if isinstance(n, ast.Subscript | ast.Attribute) and isinstance(n.ctx, ast.Store)
    ]


RULE = Rule(
    name="while-bounded",
    summary="A bounded loop that stops on a traced test becomes a scan with a flag.",
    explanation="It covers `for` with `break` or `return`, and `while` with a counter and a limit. The scan always has "
    "the full number of steps, but those after the end do no work, and reverse-mode gradients still flow.",
    example="""
        import jax.numpy as jnp


        def dominant_direction(matrix, vector):
            for _ in range(100):
                moved = matrix @ vector
                moved = moved / jnp.linalg.norm(moved)
                if jnp.linalg.norm(moved - vector) < 1e-4:
                    break
                vector = moved
            return vector
        """,
    statements=(ast.For,),
    apply=rewrite_early_exit,
    sign=r"\bfor\b.* in .*:",
    trigger=lambda node: isinstance(node, ast.For),
    is_promising=may_compute,
    priority=12,
)
