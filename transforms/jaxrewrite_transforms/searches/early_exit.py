"""Turn a `for` loop that carries state and may stop early into a scan whose steps do nothing once it is done.

Unlike `lax.while_loop`, the scan keeps reverse-mode gradients.
"""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Blocked, PassedOver, Poly, Rewrite, Rule, Site, assign, names, syntax, tidy
from jaxrewrite_transforms.loops.iteration import iteration_of
from jaxrewrite_transforms.loops.summary import Loop
from jaxrewrite_transforms.loops.worth import is_expected, require_worthwhile
from jaxrewrite_transforms.searches.flags import flagged, placeholders


def rewrite_early_exit(site: Site) -> Rewrite | None:
    loop = site.statement
    assert isinstance(loop, ast.For)
    if all(isinstance(leave, ast.Continue) for leave in syntax.loop_exits(loop.body)) or not (site.required or site.scope.uses_jax):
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
    for node in names.walk_scope(loop.body):
        if (found := syntax.appended(node)) and found[0] not in names.binds(loop.body):
            raise Blocked(node, f"the length of `{found[0]}` depends on when the loop stops", "fill an array of fixed size")
    site.require_pure([loop], own=filter(None, map(syntax.root_of, _stores(loop))))
    steps = iteration_of(site, loop)
    summary = Loop.of(site, loop, steps)
    tests = [(n.test, facts) for n, facts in summary.inside.visit(loop.body) if isinstance(n, ast.If) and syntax.loop_exits([n])]
    if not site.required and not any(facts.traced(test) and not facts.value(test).host for test, facts in tests):
        raise PassedOver(loop, "when it stops is known at trace time")
    flags = flagged(site, loop)
    needed = site.with_captures(names.live_before(flags.after, site.live))
    # The loop's variables stop at the step that ended it, so the scan counts with others.
    renames = {name: site.fresh(f"this_{name}") for name in names.binds(loop.target) if name in needed}
    body = [*(assign(name, new) for name, new in renames.items()), *flags.body]
    first = [*steps.at(site, Poly.of(-1 if steps.reverse and not steps.index else 0).node())]
    first += [assign(new, name) for name, new in renames.items()]
    starts = placeholders(site.moved([*site.before, *steps.prelude, loop], loop), body, needed, first)
    new = syntax.changed(loop, target=syntax.substitute(loop.target, renames), body=[ast.If(site.expr("not done", done=flags.done), body, [])], orelse=[])
    statements = [*(steps.prelude if starts else ()), *flags.before, *starts, new, *flags.after]
    reads_rows = any(isinstance(node, ast.Subscript) for node in names.walk(starts))
    if reads_rows and (guard := steps.has_steps(summary.outside)):
        statements = [*steps.prelude, ast.If(guard, statements[len(steps.prelude) :], loop.orelse)]
    return completed(site, statements, new)


def _stores(loop: ast.stmt) -> list[ast.AST]:
    return [n for n in names.walk_scope(loop) if isinstance(n, ast.Subscript | ast.Attribute) and isinstance(n.ctx, ast.Store)]


def completed(site: Site, statements: Block, loop: ast.stmt | None = None) -> Block:
    """The site's block with these statements for its own, once they and the returns among them can be traced."""
    returns = bool(syntax.loop_exits(statements))
    if returns and not site.place.falls_through:
        raise PassedOver(site.statement, "it returns from inside another loop")
    rest = [*site.following, *site.place.later] if returns else []
    lowered = site.lower([*statements, *rest], site.facts, () if returns else site.live)
    if loop and any(isinstance(node, ast.For) and node.iter is getattr(loop, "iter", None) for node in names.walk_scope(lowered)):
        # Only the branches inside it were rewritten. Ask again, for the reason.
        inner = site.inside(statements if loop in statements else statements[-1].body, site.facts, site.live)  # type: ignore[attr-defined]
        try:
            inner.delegate(inner.block, loop)
        except PassedOver:
            pass
    return [*site.before, *tidy.drop_dead(lowered, site.live), *([] if returns else site.following)]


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
    trigger=lambda node: isinstance(node, ast.For),
    priority=12,
)
