"""What a loop must be for its body to become a function of its own."""

from __future__ import annotations

import ast

from jaxrewrite.api import Blocked, Site, names, quoted, syntax
from jaxrewrite_transforms.shared.iteration.summary import Loop
from jaxrewrite_transforms.shared.lowering.layers import Layers, layers_of


def require_separable(loop: Loop) -> Layers | None:
    """The body must do the same as a function of its own as it does in place."""
    site, node = loop.site, loop.node
    grown = {found[0] for statement in names.walk_scope(node.body) if (found := syntax.appended(statement))}
    # The steps of a nest may have been put in another order.
    is_alone = not site.place.loops and not any(isinstance(part, ast.For) for part in names.walk(node.body))
    layers = layers_of(site, node, site.layer_uses([node], own=grown, may_print=is_alone))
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
