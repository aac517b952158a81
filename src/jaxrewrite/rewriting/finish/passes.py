"""Applies the steps to each block that the rules have changed, until none applies."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from jaxrewrite.analysis.inference.call_results import handed
from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.summaries import at_entry
from jaxrewrite.language.names import live_before, reads, walk
from jaxrewrite.language.syntax import BLOCK_FIELDS, Block, changed, is_generated, path_of
from jaxrewrite.rewriting.composition import Composition, place_of
from jaxrewrite.rewriting.finish import coercions, guards, spelling, stores
from jaxrewrite.rewriting.finish.context import Context
from jaxrewrite.rewriting.finish.naming import named
from jaxrewrite.rewriting.session import Session
from jaxrewrite.rewriting.site import Place, Site

Step = Callable[[Context, Site], Block | None]
"""It gives the site's whole block, or None if it does not apply."""

_STEPS: tuple[Step, ...] = (
    guards.without_needless_guard,
    guards.without_repeated_assertion,
    guards.with_blocks_joined,
    guards.with_updates_joined,
    coercions.without_coercions,
    spelling.spelt_plainly,
    stores.without_dead_store,
    stores.without_start_of_zero,
    stores.without_copy,
    stores.without_stand_in,
    stores.without_single_use,
)
_MOST_PASSES = 4


def simplified(session: Session, block: Block, *, only_names: bool = False) -> Block:
    """`block` is a function with its helpers, or a module's statements."""
    context, top = Context(session), session.scope.module.scope
    for _ in range(0 if only_names else _MOST_PASSES):
        place = (
            place_of(top) if session.scope is top else Place(reads(block).union(getattr(s, "name", "") for s in block))
        )
        before, block = block, _block(context, block, at_entry(top), place)
        if block == before:
            break
    return named(context, block)


def _block(context: Context, block: Block, facts: Facts, place: Place) -> Block:
    is_of_definitions = facts.scope.parent is None and context.function.parent is not None
    position = 0
    while position < len(block):
        site = Site(Composition(rules=()), context.session, block, position, facts, place)
        site = replace(site, block=site.replacing([_inside(context, site)]))
        results = (step(context, site) for step in (() if is_of_definitions else _STEPS))
        new = next((result for result in results if result is not None), None)
        # A step may have taken out statements before this one, too.
        position = position + 1 if new is None else max(position + min(len(new) - len(block), 0), 0)
        block = site.block if new is None else new
    return block


def _inside(context: Context, site: Site) -> ast.stmt:
    statement = site.statement
    if statement in context.written:
        return statement
    if isinstance(statement, ast.FunctionDef):
        scope = site.scope.nested(statement)
        facts = (
            _entry(site, statement)
            if is_generated(statement)
            else at_entry(scope, site.facts if site.scope.parent else None)
        )
        return changed(statement, body=_block(context, statement.body, facts, place_of(scope)))
    if not isinstance(statement, ast.If | ast.For | ast.While | ast.With):
        return statement
    is_loop = isinstance(statement, ast.For | ast.While)
    live = site.with_captures(live_before([statement], site.live) | site.live) if is_loop else site.live
    place = replace(site.place, live=live, later=(*site.following, *site.place.later), falls_through=False)
    blocks = {name: getattr(statement, name) for name in BLOCK_FIELDS if getattr(statement, name, None)}
    inner = {name: _block(context, own, site.facts.inside(statement), place) for name, own in blocks.items()}
    return changed(statement, **inner | {"body": inner.get("body") or [ast.Pass()]})


def _entry(site: Site, function: ast.FunctionDef) -> Facts:
    """What holds in a function that a rule has made, going by the one call that it is handed to."""
    scope = site.scope.nested(function)
    points = list(site.facts.after([function]).visit(site.following))
    uses = [node for node in walk(site.following) if isinstance(node, ast.Name) and node.id == function.name]
    for node, facts in points if len(uses) == 1 else ():
        found = handed(node, facts) if isinstance(node, ast.Call) and uses[0] in walk(node) else None
        if found and path_of(found[0]) == function.name:
            return at_entry(scope, facts, dict(zip(scope.parameters, found[1], strict=False)))
    return at_entry(scope, site.facts.after(site.following), {})
