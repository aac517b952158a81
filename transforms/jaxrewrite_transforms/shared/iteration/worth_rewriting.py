"""Which loops are fine as they are."""

from __future__ import annotations

import ast
import math
import re

from jaxrewrite.api import (
    Blocked,
    Named,
    PassedOver,
    Scope,
    Site,
    Stage,
    Update,
    is_traced,
    is_under_jit,
    names,
    quoted,
    syntax,
    transforms_of,
)
from jaxrewrite_transforms.shared.costs import operations_in
from jaxrewrite_transforms.shared.iteration import filter_loops
from jaxrewrite_transforms.shared.iteration.steps import used_as_object

SHORT = 8
"""A constant loop of at most this many steps costs less unrolled than its rewrite costs to read."""
MANY_TAPS = 25
"""From a 5x5 filter up, a rolled loop over shifted slices beats an unrolled one."""
OFTEN = 100
"""Compiling takes about as long as dispatching a few operations this many times."""
ROLLING = "rolls taps"
_FEWEST_STEPS, _MANY_OPERATIONS = 3, 64


def require_worthwhile(site: Site, loop: ast.For) -> None:
    if not site.in_jax:
        raise PassedOver(loop, "nothing shows that it works on JAX arrays")
    facts = site.facts
    call = facts.call(loop.iter)
    counted = call is not None and call.qualified == "range"
    exits = [leave for leave in syntax.loop_exits(loop.body) if not isinstance(leave, ast.Continue)]
    if filter_loops.KEEP in site.place.hints and filter_loops.is_tap_loop(loop, site.place.varying | site.place.outer):
        raise PassedOver(loop, "it is rewritten after the loops around it")
    if (
        is_short(site, loop)
        and not (exits and site.wants_tracing)
        and not (_has_many_taps(site, loop) or has_heavy_steps(site, loop))
    ):
        raise PassedOver(loop, "it is a short loop of constant length")
    if (
        (site.place.loops or (transforms_of(site.scope) and site.scope is not site.scope.top))
        and counted
        and not exits
        and _is_window(site, loop.iter)
        and ROLLING not in site.place.hints
    ):
        raise PassedOver(loop, "it is a small window inside a rewritten loop, and is fastest unrolled")
    if not exits and is_over_own_parts(loop.iter, site.scope):
        raise PassedOver(loop, "it goes over a few parts of its object, and is best unrolled under jit")
    if not _touches_arrays(site, loop):
        raise PassedOver(loop, "it works on Python values")
    if site.heat.has_many_shapes and not (site.required or is_traced(site.scope) or site.blockers):
        raise PassedOver(loop, "its function is called with ever new shapes, and each would be compiled anew")
    index = set(names.binds(loop.target))
    if counted and (why := used_as_object(site, loop.body, lambda node: _is_item(node, index))):
        raise PassedOver(loop, why)
    if site.options.quiet and not site.required and not site.heat.is_costly(loop):
        _require_of_interest(site, loop)


def is_short(site: Site, loop: ast.For) -> bool:
    steps = _constant_steps(site, loop.iter)
    return steps is not None and steps <= SHORT


def has_heavy_steps(site: Site, loop: ast.For) -> bool:
    """A loop costs its steps times its body. Only steps that need nothing of each other are worth it when few."""
    count, carried = _constant_steps(site, loop.iter) or 0, names.live_before(loop.body) & set(names.binds(loop.body))
    if count < _FEWEST_STEPS or carried or site.required or not is_under_jit(site.scope):
        return False
    return count * operations_in(loop.body, site.facts.in_step(loop)) >= _MANY_OPERATIONS


def is_over_own_parts(iterable: ast.expr, scope: Scope) -> bool:
    """Such as the taps of a filter, in a method that runs so often that even many would be worth unrolling."""
    method = scope.top.original
    attributes = {node.value: node for node in names.walk(iterable) if isinstance(node, ast.Attribute)}
    variables = [node for node in names.walk(iterable) if isinstance(node, ast.Name) and not scope.qualified(node.id)]
    if method.run.calls < OFTEN or any(node.id != method.receiver for node in variables):
        return False
    paths = [syntax.text(attributes.get(node, node)) for node in variables]
    sizes = [seen.shape or (seen.scalar,) for path in paths for seen in method.run.at(syntax.line_of(iterable), path)]
    return bool(sizes) and all(isinstance(size[0], int) and size[0] <= SHORT for size in sizes)


def _has_many_taps(site: Site, loop: ast.For) -> bool:
    if not filter_loops.shifted_window(loop):
        return False
    if ROLLING in site.place.hints:
        # The taps of one row are fused into one pass over the array.
        return any(isinstance(node, ast.For) for node in names.walk_scope(loop.body))
    nest = [node for node in names.walk_scope([loop]) if isinstance(node, ast.For)]
    count = math.prod(_constant_steps(site, node.iter) or 1 for node in nest)
    return count >= MANY_TAPS and not site.place.loops and not site.prefers("unrolled")


def _is_item(node: ast.AST, index: set[str]) -> bool:
    return isinstance(node, ast.Subscript) and not syntax.is_at(node) and not index.isdisjoint(names.reads(node.slice))


def _constant_steps(site: Site, iterable: ast.expr) -> int | None:
    call = site.facts.call(iterable)
    if call and call.qualified in ("enumerate", "reversed", "zip") and call.args:
        return _constant_steps(site, call.args[0])
    if call and call.qualified == "range":
        bounds = [poly.constant if (poly := site.facts.poly(arg)) else None for arg in call.args]
        known = [bound for bound in bounds if bound is not None]
        return len(range(*known)) if len(known) == len(bounds) and known[2:] != [0] else None
    size = site.facts.value(iterable).size()
    return size.constant if size else None


def _is_window(site: Site, iterable: ast.expr) -> bool:
    """`range(-r, r + 1)`."""
    bounds = [site.facts.poly(arg) for arg in getattr(iterable, "args", ())]
    if len(bounds) != 2 or bounds[0] is None or bounds[1] is None or site.facts.traced(iterable):
        return False
    return (bounds[0] + bounds[1]).constant == 1 and (bounds[1].constant or 0) <= SHORT


def _touches_arrays(site: Site, loop: ast.For) -> bool:
    if site.required or site.facts.traced(loop.iter):
        return True
    walked = site.facts.call(loop.iter)
    walks_data = not (walked and walked.qualified == "range") and site.facts.value(loop.iter).stage != Stage.STATIC
    for node, facts in site.facts.visit([loop]):
        if isinstance(node, ast.Name | ast.Call) and facts.traced(node):
            return True
        if isinstance(node, ast.Subscript) and facts.value(node).stage == Stage.OPEN and not syntax.path_of(node):
            walks_data = True
        if isinstance(node, ast.Call) and syntax.path_of(node.func) in site.scope.parameters:
            walks_data = True
    carried = names.live_before(loop.body).intersection(names.binds(loop.body))
    iterates_argument = any(site.facts.value(syntax.load(name)).stage == Stage.OPEN for name in carried)
    return (walks_data or iterates_argument) and (not site.options.quiet or is_traced(site.scope))


def _require_of_interest(site: Site, loop: ast.For) -> None:
    """The filter of `check` and `migrate`, whose readers did not ask about this loop. A measured cost outranks it."""
    if not (may_compute(loop) or site.scope.run or site.blockers):
        raise PassedOver(loop, "it builds, checks or reports things, and is no loop of arithmetic")
    if Named.REFERENCE.fits(site.scope.top.name.rpartition(".")[2]):
        raise PassedOver(loop, "it is in a test or a reference implementation")
    call = site.facts.call(loop.iter)
    if call and call.qualified == "range":
        for bound in call.args:
            spelt = [syntax.text(node) for node in names.walk(bound) if isinstance(node, ast.Name | ast.Attribute)]
            # An array may be named `levels` for its values, which says nothing of its length.
            spelt = [word for word in spelt if f"{word}.shape" not in spelt]
            if any(Named.FEW.fits(word) for word in spelt) or re.search(r"len\(\S*shape\)", syntax.text(bound)):
                raise PassedOver(loop, f"{quoted(bound)} counts axes, layers or levels, which are few")
        if len(call.args) == 3 and Named.CHUNK.fits(syntax.text(call.args[2])):
            raise PassedOver(loop, "it works in chunks, probably to save memory")
    for node in names.walk_scope(loop.body):
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            if syntax.root_of(node) in site.scope.parameters and syntax.root_of(node) != site.scope.receiver:
                raise PassedOver(
                    loop,
                    f"it stores to {quoted(node)}, which its caller can see, and traced code would do that only once",
                )


def may_compute(loop: ast.AST) -> bool:
    """Whether a loop could be one of array arithmetic. Most in a repository build, check or report things."""
    assert isinstance(loop, ast.For | ast.While)
    for node in names.walk_scope(loop.body):
        if isinstance(node, ast.Raise | ast.Yield | ast.YieldFrom | ast.Try | ast.JoinedStr):
            return False
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("isinstance", "getattr", "setattr", "print"):
            return False
        is_method_call = isinstance(node, ast.Expr) and isinstance(getattr(node.value, "func", None), ast.Attribute)
        if is_method_call and not (
            syntax.appended(node) or re.search(r"\.(append|insert|assert_\w+)\(", syntax.text(node))
        ):
            return False
    return True


def is_expected(site: Site, obstacle: Blocked) -> bool:
    """Whether a refusal is not worth a stranger's attention. One that costs their program time always is."""
    is_idle = not (site.required or site.blockers or site.heat.is_costly(site.statement))
    return site.options.quiet and is_idle and not isinstance(obstacle, PassedOver)


def fills_an_array(loop: ast.For) -> bool:
    return any(Update.of(node) for node in names.walk_scope(loop.body))
