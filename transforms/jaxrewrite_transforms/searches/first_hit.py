"""Turn a loop that stops at its first hit, and carries nothing from step to step, into `any` and `argmax`.

The loop stops early and the rewrite does not, so only the test runs on every element. What the loop does with its hit
is computed once, at that position.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import Block, Blocked, Facts, PassedOver, Rewrite, Rule, Site, assign, names, syntax, tidy
from jaxrewrite_transforms.searches.libraries import JAX, Library, library_of
from jaxrewrite_transforms.searches.paths import Paths
from jaxrewrite_transforms.searches.tensors import tensor_hits
from jaxrewrite_transforms.shared.costs import is_costly
from jaxrewrite_transforms.shared.iteration.flags import completed, require_traced_exit
from jaxrewrite_transforms.shared.iteration.normalise import as_nest, with_plain_bounds
from jaxrewrite_transforms.shared.iteration.steps import all_of, iteration_of
from jaxrewrite_transforms.shared.iteration.summary import Loop
from jaxrewrite_transforms.shared.iteration.worth_rewriting import is_expected, may_compute, require_worthwhile
from jaxrewrite_transforms.shared.lowering.loop import lower_loop
from jaxrewrite_transforms.shared.predication.conditions import is_boolean, truth, truth_value


def rewrite_search(site: Site) -> Rewrite | None:
    loop = site.statement
    assert isinstance(loop, ast.For)
    if all(isinstance(leave, ast.Continue) for leave in syntax.loop_exits(loop.body)) or not (
        library := library_of(site)
    ):
        return None
    if library is JAX:
        require_worthwhile(site, loop)
    try:
        site, statements = _expanded(site, library)
        block = completed(site, statements) if statements and library.traces else site.replacing(statements)
    except Blocked as obstacle:
        raise PassedOver(loop, obstacle.reason) if is_expected(site, obstacle) else obstacle from None
    if not statements:
        return None
    fault = "fails under jit" if library.traces else "pays for a call for each element"
    message = f"this loop stops at its first hit, which {fault}: test all elements at once, with {library.name}.any"
    return Rewrite(block if library.traces else _plain_return(site, block), message, form="any", gain=8)


def _expanded(site: Site, library: Library) -> tuple[Site, Block]:
    """The statements for a search, ending in a Python `if` on whether it had a hit. None if a scan suits it."""
    if library is JAX:
        site = with_plain_bounds(as_nest(site) if _only_returns(site) else site)
    node = site.statement
    assert isinstance(node, ast.For)
    # Outside JAX the hit is handled by a Python `if`, which runs once, as the step did.
    site.require_pure([node if library.traces else _without_its_outcome(node)])
    loop = Loop.of(site, node, iteration_of(site, node))
    body = _with_inner_searches(loop, library)
    if body is None:
        return site, []
    paths = Paths.of(body)
    going_on, opening = paths.going_on(), paths.opening
    lasting = names.live_before(body) | (site.live - names.always_binds(opening))
    if not lasting.isdisjoint(names.binds(going_on)) or not site.live.isdisjoint(
        set(names.binds(going_on)) & set(names.binds(going_on[len(opening) :]))
    ):
        return site, []
    require_traced_exit(loop, body)
    if library is JAX and is_costly(paths.deciding("hit"), loop.inside) and not site.prefers("any"):
        return site, []  # A scan with a flag skips the steps after the hit.
    site.mark("stops early")
    hits = site.fresh("hits", "found_at")
    setup, guard, run = _hits(loop, paths, hits) if library is JAX else tensor_hits(loop, paths, hits)
    outcome = _outcome(loop, paths, library, hits)
    # `argmax` of nothing raises.
    test = all_of(loop.steps.has_steps(loop.outside) if len(outcome) > 1 else None, guard)
    statements = tidy.inline([*run, *outcome], [hits])
    return site, [*setup, *([ast.If(test, statements, node.orelse)] if test else statements)]


def _without_its_outcome(loop: ast.For) -> ast.For:
    last = loop.body[-1]
    if not isinstance(last, ast.If) or last.orelse or not isinstance(last.body[-1], ast.Break | ast.Return):
        return loop
    stores = [s for s in last.body if isinstance(s, ast.Assign) and isinstance(s.targets[0], ast.Subscript)]
    rest = [s for s in last.body if s not in stores and not syntax.appended(s)]
    return syntax.changed(loop, body=[*loop.body[:-1], syntax.changed(last, body=rest)])


def _only_returns(site: Site) -> bool:
    assert isinstance(site.statement, ast.For)
    return not site.statement.orelse and not any(
        isinstance(leave, ast.Break) for leave in syntax.loop_exits(site.statement.body)
    )


def _with_inner_searches(loop: Loop, library: Library) -> Block | None:
    """The body, with each inner loop that returns turned into a branch that does."""
    body = loop.node.body
    for statement in loop.node.body:
        if isinstance(statement, ast.For | ast.While) and syntax.loop_exits([statement]):
            if isinstance(statement, ast.While) or library is not JAX:
                return None
            inner, statements = _expanded(
                loop.site.inside(body, loop.inside, loop.live, loop.varying).moved(body, statement), library
            )
            if not statements:
                return None
            body = inner.replacing(statements)
    return body


def _hits(loop: Loop, paths: Paths, hits: str) -> tuple[Block, ast.expr | None, Block]:
    """A boolean array that says for each step, in the order that they run, whether it would leave."""
    site, test = loop.site, paths.test()
    if isinstance(test, ast.expr):
        facts = loop.inside.after(paths.opening)
        body, hit = paths.opening, (
            test if _is_test(test, facts) else site.expr("jnp.asarray(x, dtype=bool)", x=truth(site, test, facts))
        )
        if isinstance(hit, ast.BoolOp) and not all(_is_test(part, facts) for part in hit.values):
            hit = truth(site, hit, facts)
    else:
        flag = site.fresh("hit")
        body, hit = paths.deciding(flag), syntax.load(flag)
    node = syntax.changed(loop.node, body=[*body, *site.code("hits.append(hit)", hits=hits, hit=hit)], orelse=[])
    block = [*site.before, assign(hits, "[]"), node, *site.code("return jnp.stack(hits)", hits=hits)]
    lowered = lower_loop(
        replace(site.moved(block, node), place=replace(site.place, live=frozenset())), node, loop.steps, forced_rank=0
    )
    return lowered.setup, lowered.guard, lowered.run


def _is_test(node: ast.expr, facts: Facts) -> bool:
    return is_boolean(node, facts) or isinstance(node, ast.BoolOp)


def _outcome(loop: Loop, paths: Paths, library: Library, hits: str) -> Block:
    """Statements for the position of the hit, if that is needed, and the branch on whether there is one."""
    site, steps, node = loop.site, loop.steps, loop.node
    static = {
        n.test for n, facts in loop.inside.visit(paths.tree) if isinstance(n, ast.If) and not facts.traced(n.test)
    }
    action = tidy.drop_dead(paths.leaving(static), site.live)
    found = site.expr(library.any, hits=hits)
    branch = ast.If(found, action or [ast.Pass()], node.orelse)
    first = site.fresh("first", "position")
    at = (
        site.expr("count - 1 - first", count=site.expr("len(hits)", hits=hits), first=first)
        if steps.reverse
        else syntax.load(first)
    )
    rows = tidy.drop_dead([*steps.at(site, at), *paths.opening], names.live_before([branch], site.live))
    if not rows:
        return [branch]
    position = site.expr(library.first, hits=hits)
    # With no hit, the loop leaves its variables as the last step set them.
    if not names.live_before(node.orelse, site.live).isdisjoint(names.binds(rows)):
        if library is not JAX:
            raise Blocked(node, "its variables are read after it ends without a hit")
        position = site.expr("jnp.where(found, position, len(hits) - 1)", found=found, position=position, hits=hits)
    return [*tidy.inline([assign(first, position), *rows], [first]), branch]


def _plain_return(site: Site, block: Block) -> Block:
    """`if found: return True` and then `return False` is `return found`."""
    match block[-2:]:
        case [ast.If(test, [ast.Return(ast.expr() as yes)], []), ast.Return(ast.expr() as no)] if syntax.is_generated(
            block[-2]
        ):
            if {truth_value(yes, site.facts), truth_value(no, site.facts)} == {True, False} and type(yes) is type(no):
                value = test if truth_value(yes, site.facts) else ast.UnaryOp(ast.Invert(), test)
                return [
                    *block[:-2],
                    ast.Return(site.expr("bool(x)", x=value) if isinstance(yes, ast.Constant) else value),
                ]
    return block


RULE = Rule(
    name="search-first-hit",
    summary="A loop that returns or breaks at its first hit becomes `jnp.any` and `jnp.argmax`.",
    explanation="jit cannot leave a loop on a traced test. "
    "The test is computed for all elements, and what the loop does "
    "with its hit is computed once. In PyTorch code the same loop becomes `torch.any`, and the file stays PyTorch.",
    example="""
        import jax.numpy as jnp


        def any_too_hot(temperatures, limit):
            for temperature in temperatures:
                if temperature > limit:
                    return jnp.array(True)
            return jnp.array(False)
        """,
    statements=(ast.For,),
    apply=rewrite_search,
    sign=r"\bfor\b.* in .*:",
    trigger=lambda node: isinstance(node, ast.For),
    is_promising=may_compute,
    priority=10,
)
