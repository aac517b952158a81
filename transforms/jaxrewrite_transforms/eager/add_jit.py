"""Put `jax.jit` on a function that is called eagerly, where that cannot be told from outside."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from jaxrewrite.api import Blocked, PassedOver, Rewrite, Rule, Scope, Site, Update, names, syntax, value_paths
from jaxrewrite_transforms.eager.own_function import with_loops_moved
from jaxrewrite_transforms.shared.jitting import hazards
from jaxrewrite_transforms.shared.jitting.region import Region
from jaxrewrite_transforms.shared.jitting.statics import jit_decorator

OFTEN = 100
"""Compiling takes about as long as dispatching a few operations this many times."""
FEW_OPERATIONS = 3
MANY_SIGNATURES = 7


def add_jit(site: Site) -> Rewrite | None:
    function = site.statement
    assert isinstance(function, ast.FunctionDef)
    if site.scope.parent or site.required or site.marked("jitted"):
        return None
    scope = site.scope.nested(function)
    if scope.is_jitted or site.session.scope.is_jitted:
        return None
    calls = scope.observed.eager_calls if scope.observed else 0
    cure = site.marked("recompiles") and site.prefers("jit")
    if (site.options.jit or calls >= OFTEN) and scope.uses_jax:
        try:
            with site.tentatively():
                return _for_dispatch(site, scope, calls)
        except Blocked:
            if not cure:
                raise
    return _completing(site, scope) if cure else None


def _for_dispatch(site: Site, scope: Scope, calls: int) -> Rewrite:
    region = _whole(site, scope)
    if scope.is_traced and not calls and (scope.transforms or not site.options.jit or _only_traced(scope)):
        raise PassedOver(site.statement, "it runs under a transformation already")
    operations = _operations(region)
    if operations < (1 if site.options.jit else FEW_OPERATIONS):
        raise PassedOver(site.statement, "it has too few array operations to gain from jit")
    block = _jitted(site, region)
    often = f", in each of {calls} recorded calls" if calls >= OFTEN else ""
    message = f"`{scope.name}` dispatches its array operations one by one{often}; jit compiles them together"
    return Rewrite(block, message, form="jit", gain=2 if often else 0.5)


def _completing(site: Site, scope: Scope) -> Rewrite | None:
    """Keep another rule's loop from being compiled on each call."""
    try:
        with site.tentatively():
            return Rewrite(_jitted(site, _whole(site, scope)), "")
    except Blocked:
        block = with_loops_moved(site, scope)
    site.mark("jitted")
    return Rewrite(block, "")


def _whole(site: Site, scope: Scope) -> Region:
    return Region(site, scope.body, scope.entry(), tuple(scope.parameters))


def _only_traced(scope: Scope) -> bool:
    seen = bool(scope.observed and scope.observed.traced_calls)
    return seen or all(facts.scope.is_traced for _, facts in scope.calls)


def _operations(region: Region) -> int:
    kinds = (ast.BinOp, ast.Call, ast.Subscript, ast.Compare)
    return sum(
        isinstance(node, kinds) and facts.value(node).stage > 0 and not Update.of(node) for node, facts in region.points
    )


def _jitted(site: Site, region: Region) -> list[ast.stmt]:
    function, scope = site.statement, region.scope
    assert isinstance(function, ast.FunctionDef)
    if scope.owner and "staticmethod" not in scope.decorators:
        raise PassedOver(function, "jit on a method would freeze the attributes of `self`")
    if scope.decorators.keys() - {"staticmethod"}:
        raise PassedOver(function, "it has a decorator that may not work on a jitted function")
    if function.args.vararg or function.args.kwarg:
        raise PassedOver(function, "it takes `*` or `**` arguments, which may hold anything")
    if handler := scope.watching_handler:
        raise Blocked(handler, "an `except` clause may rely on an error that jit would not raise")
    static = hazards.check(region)
    _require_few_compilations(region, static)
    site.mark("jitted")
    decorators = [*function.decorator_list, jit_decorator(site, static)]
    return site.replacing([syntax.changed(function, decorator_list=decorators)])


def _require_few_compilations(region: Region, static: Sequence[str]) -> None:
    scope, advice = region.scope, "pad to a few sizes, or pass positions that can be traced"
    if scope.observed and scope.observed.eager_calls > len(scope.observed.entries):
        entries = scope.observed.entries
        shapes = {tuple((path, seen.shape) for path, seen in entry.items()) for entry in entries}
        values = {tuple(entry[name].scalar for name in static if name in entry) for entry in entries}
        if len(shapes) >= MANY_SIGNATURES or 3 <= len(values) == len(entries):
            raise Blocked(scope.node, "its shapes or static arguments keep changing, and each compiles anew", advice)
    for call, facts in scope.calls:
        loops = [
            loop
            for loop in facts.scope.nodes
            if isinstance(loop, ast.For | ast.While | names.Comprehension) and call in names.walk(loop)
        ]
        varying = {name for loop in loops for name in _varying(loop)}
        for name, argument in (scope.arguments(call) or {}).items():
            cuts = [node for node in names.walk(argument) if isinstance(node, ast.Slice)]
            growing = any(len(varying & names.reads(cut)) and not _slides(cut, varying) for cut in cuts)
            if growing or (name in static and not varying.isdisjoint(value_paths(argument, facts))):
                raise Blocked(call, f"`{name}` changes on each step of this loop, and each would compile anew", advice)


def _varying(loop: ast.AST) -> list[str]:
    """What a loop changes, unless it walks a few values that are written out."""
    if isinstance(loop, names.Comprehension):
        return names.binds([generator.target for generator in loop.generators])
    return [] if isinstance(getattr(loop, "iter", None), ast.Tuple | ast.List) else names.binds(loop)


def _slides(cut: ast.Slice, varying: set[str]) -> bool:
    return all(bound is not None and varying & names.reads(bound) for bound in (cut.lower, cut.upper))


RULE = Rule(
    name="eager-jit",
    summary="A function that is called outside `jit` gets `jax.jit`, with its static arguments named.",
    explanation=(
        "Each eager operation is dispatched on its own and copies its result. The rule applies to functions"
        f" that `--run` saw called eagerly at least {OFTEN} times, and with `--jit` to every function where"
        " it is safe: no effects, no globals that change, no long Python loop, no arguments that jit would"
        " narrow, reorder or refuse, and no rounding that reaches `floor` or `==`."
    ),
    example="""
        import jax.numpy as jnp


        def smooth(signal, width):
            totals = jnp.cumsum(signal)
            return (totals[width:] - totals[:-width]) / width
        """,
    statements=(ast.FunctionDef,),
    apply=add_jit,
    trigger=lambda node: isinstance(node, ast.FunctionDef),
    priority=90,
    needs="jit",
)
