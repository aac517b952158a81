"""Spell a comprehension, or a builtin `sum`, `min` or `max` over one, as the loop that it is, for the loop rules."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from jaxrewrite.api import Block, Rewrite, Rule, Site, assign, names, syntax, tidy
from jaxrewrite_transforms.branches.gates import is_singular
from jaxrewrite_transforms.branches.subexpressions import Occurrence, occurrences
from jaxrewrite_transforms.loops.iteration import iteration_of
from jaxrewrite_transforms.loops.lists import CONVERSIONS, STACKS

Listing = ast.ListComp | ast.GeneratorExp


def rewrite_comprehension(site: Site) -> Rewrite | None:
    if not site.in_jax:
        return None
    for found in occurrences(site):
        # A table that a rule has made is there to keep its arithmetic in Python.
        if any(site.marked(f"table {name}") for name in names.binds(site.statement)):
            return None
        if found.hoistable and (spelt := _as_loop(site, found)):
            name, statements = spelt
            found.prelude += statements
            block = found.replaced_by(_at_winner(found, name, statements[-1]) or _use(found, name))
            rewrite = site.delegate([statement for statement in block if not tidy.is_idle(statement)], statements[-1])
            return replace(rewrite, block=tidy.inline(rewrite.block, {name} - site.scope.locals, site.place.live))
    return None


def _mapping(found: Occurrence, source: ast.expr) -> ast.expr:
    """`list(map(f, items))` as a comprehension."""
    call = found.facts.call(source)
    if call and call.qualified in ("list", "tuple") and len(call.args) == 1:
        inner = _mapping(found, call.args[0])
        return inner if isinstance(inner, Listing) else source
    if not call or call.qualified != "map" or len(call.args) != 2:
        return source
    function, items = call.args
    if isinstance(function, ast.Lambda) and len(own := names.parameters(function)) == 1 and not function.args.vararg:
        item, value = own[0].arg, function.body
    elif syntax.path_of(function):
        item = found.site.fresh("item")
        value = ast.Call(function, [syntax.load(item)], [])
    else:
        return source
    return ast.ListComp(value, [ast.comprehension(ast.Name(item, ast.Store()), items, [], 0)])


def _use(found: Occurrence, name: str) -> ast.expr:
    call = found.facts.call(found.node)
    if call and call.name not in ("sum", "list"):
        return syntax.changed(call.node, args=[syntax.load(name), *call.args[1:]])
    return syntax.load(name)


def _at_winner(found: Occurrence, name: str, loop: ast.stmt) -> ast.expr | None:
    """The extreme item, computed once more. A loser's zero cotangent would become NaN where the item is singular."""
    site, call = found.site, found.facts.call(found.node)
    added = syntax.appended(loop.body[0]) if isinstance(loop, ast.For) else None
    if not call or call.qualified not in ("min", "max") or not added or not isinstance(loop, ast.For):
        return None
    if not is_singular(added[2], found.facts.in_step(loop, traced=True)):
        return None
    steps = iteration_of(site, loop)
    if steps.reverse:
        return None
    winner = site.fresh("winner", "best_index")
    # A NaN wins only if it comes first, and so does a tie.
    template = f"items = jnp.stack(items)\nk = jnp.arg{call.name}(jnp.where(jnp.isnan(items), items[0], items))"
    found.prelude += [*site.code(template, items=name, k=winner), *steps.prelude, *steps.at(site, syntax.load(winner))]
    return added[2]


def _as_loop(site: Site, found: Occurrence) -> tuple[str, Block] | None:
    node, call = found.node, found.facts.call(found.node)
    pair = syntax.assigned(site.statement)
    source = _mapping(found, call.args[0]) if call and call.args else None
    if call and source and call.qualified == "sum" and not call.node.keywords:
        value = found.facts.value(source)
        if not isinstance(source, Listing):
            if not (value.traced and value.kind in ("array", "unknown")):
                return None
            item = site.fresh("item")
            source = ast.GeneratorExp(
                syntax.load(item), [ast.comprehension(ast.Name(item, ast.Store()), source, [], 0)]
            )
        direct = pair and pair[1] is node and pair[0] not in names.mentions(node)
        total = pair[0] if pair and direct else site.fresh("total", "summed")
        start = assign(total, call.args[1] if len(call.args) > 1 else 0)
        return total, [start, *nest(site, source, lambda item: site.code("total += item", total=total, item=item))]
    stacks = call and call.library == "jax" and call.name in STACKS | CONVERSIONS
    if (
        isinstance(source, Listing)
        and call
        and (stacks or (call.qualified in ("min", "max") and len(call.args) == 1 and not call.node.keywords))
    ):
        return _listed(site, source, site.fresh("rows", "values", "items"))
    listing = _mapping(found, node) if call and call.qualified == "list" else node
    if isinstance(listing, ast.ListComp) and pair and pair[1] is node:
        return _listed(site, listing, site.fresh(f"{pair[0]}_items") if pair[0] in names.reads(node) else pair[0])
    return None


def _listed(site: Site, source: Listing, name: str) -> tuple[str, Block]:
    def append(item: ast.expr) -> Block:
        return site.code(
            "items.append(jnp.array(item))" if isinstance(item, ast.ListComp) else "items.append(item)",
            items=name,
            item=item,
        )

    return name, [assign(name, "[]"), *nest(site, source, append)]


def nest(site: Site, source: Listing, innermost: Callable[[ast.expr], Block]) -> Block:
    """The loops of a comprehension. Its variables are private, so those that the function uses too are renamed."""
    own = names.binds([generator.target for generator in source.generators])
    shared = site.live | names.reads(site.statement)
    renames = {name: site.fresh(f"{name}_") for name in own if name in shared}
    block = innermost(syntax.substitute(source.elt, renames))
    for position, generator in reversed(list(enumerate(source.generators))):
        for test in reversed(generator.ifs):
            block = [ast.If(syntax.substitute(test, renames), block, [])]
        iterable = syntax.substitute(generator.iter, renames) if position else generator.iter
        block = [ast.For(syntax.substitute(generator.target, renames), iterable, block, [])]
    return block


RULE = Rule(
    name="loop-comprehension",
    summary="A comprehension that is stacked, summed or searched for its extreme is rewritten like any loop.",
    explanation="It is reported under the rule for the form that it takes, such as loop-to-vmap.",
    example="""
        import jax.numpy as jnp


        def kernel_matrix(points, scale):
            return jnp.stack([jnp.exp(-jnp.sum((points - point) ** 2, axis=1) / scale) for point in points])
        """,
    statements=(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr),
    apply=rewrite_comprehension,
    sign=r"(?s)[^.\w]sum\(|(=\s*\[|(stack|list|array|concat(enate)?|min|max)\().*\b(for|map)\b",
    trigger=lambda node: isinstance(node, Listing) or (isinstance(node, ast.Name) and node.id in ("sum", "map")),
    priority=40,
)
