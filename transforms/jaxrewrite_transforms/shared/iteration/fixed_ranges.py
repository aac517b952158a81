"""Gives an inner loop whose bounds depend on a traced counter a fixed range, and a test for the steps that it had."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Poly, Site, assign, call, names, syntax


def with_static_bounds(site: Site, loop: ast.For) -> ast.For | None:
    found = site.facts.call(loop.iter)
    backwards = bool(found and found.qualified == "reversed")
    found = site.facts.call(found.args[0]) if found and backwards else found
    if (
        not found
        or found.qualified != "range"
        or not site.facts.traced(found.node)
        or not isinstance(loop.target, ast.Name)
    ):
        return None
    start, stop, *step = [ast.Constant(0), *found.args] if len(found.args) == 1 else found.args
    if step and syntax.integer(step[0]) == -1:
        start, stop, backwards = (Poly.parse(stop) + 1).node(), (Poly.parse(start) + 1).node(), not backwards
    elif step and syntax.integer(step[0]) != 1:
        return None
    index = loop.target.id
    if index in site.live or not names.reads(found.node).isdisjoint(names.binds(loop)):
        return None
    starts, stops = _choices(site, start, "max"), _choices(site, stop, "min")

    def rebuilt(target: str, bounds: list[Poly], prologue: Block, low: list[ast.expr], high: list[ast.expr]) -> ast.For:
        above = [(Poly.parse(bound), Poly.parse(bound).offset == 1) for bound in low]
        tests = [
            site.expr("i > bound" if past else "i >= bound", i=index, bound=bound - int(past)) for bound, past in above
        ]
        tests += [site.expr("i < bound", i=index, bound=bound) for bound in high]
        test = tests[0] if len(tests) == 1 else ast.BoolOp(ast.And(), tests)
        steps = call("range", bounds[1:] if bounds[0] == Poly() else bounds)
        body = [*prologue, ast.If(test, loop.body, [])] if tests else [*prologue, *loop.body]
        return syntax.changed(
            loop, target=ast.Name(target, ast.Store()), iter=call("reversed", steps) if backwards else steps, body=body
        )

    # A band of fixed width that moves with the outer counter.
    for low in starts:
        for high in stops:
            ends = site.facts.poly(low), site.facts.poly(high)
            width = site.facts.spell(ends[1] - ends[0]) if ends[0] and ends[1] and site.facts.traced(low) else None
            if width is not None:
                offset = site.fresh("offset")
                others = [n for n in starts if n is not low], [n for n in stops if n is not high]
                return rebuilt(offset, [Poly(), width], [assign(index, Poly.parse(low) + Poly.of(offset))], *others)
    least = next(((node, bound) for node in starts if (bound := _extreme(site, node, lowest=True)) is not None), None)
    most = next(((node, bound) for node in stops if (bound := _extreme(site, node, lowest=False)) is not None), None)
    if least is None or most is None:
        return None
    low_tests = [node for node in starts if node is not least[0] or site.facts.traced(node)]
    return rebuilt(
        index, [least[1], most[1]], [], low_tests, [n for n in stops if n is not most[0] or site.facts.traced(n)]
    )


def _choices(site: Site, bound: ast.expr, builtin: str) -> list[ast.expr]:
    """The operands of `max(...)` or `min(...)`, each of which bounds the loop. Those known at trace time come first."""
    found = site.facts.call(_definition(site, bound))
    options = (
        list(found.args) if found and found.name in (builtin, f"{builtin}imum") and len(found.args) > 1 else [bound]
    )
    return sorted(options, key=site.facts.traced)


def _definition(site: Site, bound: ast.expr) -> ast.expr:
    """What a variable was set to earlier in the block, if that still gives its value."""
    changed: set[str] = set()
    for statement in reversed(site.before) if isinstance(bound, ast.Name) else ():
        changed.update(names.binds(statement))
        if syntax.text(bound) in changed:
            value = dict(syntax.definitions_in(statement)).get(syntax.text(bound))
            return value if value and changed.isdisjoint(names.reads(value)) else bound
    return bound


def _extreme(site: Site, bound: ast.expr, lowest: bool) -> Poly | None:
    facts = site.facts
    if not facts.traced(bound):
        return Poly.parse(bound)
    value = facts.poly(bound)
    traced = frozenset(
        atom for known in facts.bound.values() if known.traced and known.poly for atom in known.poly.atoms
    )
    extreme = value and (facts.ranges.least(value, traced) if lowest else facts.ranges.greatest(value, traced))
    return extreme and facts.spell(extreme)
