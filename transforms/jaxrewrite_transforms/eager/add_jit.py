"""Put `jax.jit` on a function that is called eagerly, where that cannot be told from outside."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import (
    Blocked,
    Compiled,
    PassedOver,
    Rewrite,
    Rule,
    Scope,
    Site,
    Update,
    at_entry,
    calls_with_facts,
    compiled_by,
    is_jitted,
    is_traced,
    names,
    only_runs_jitted,
    syntax,
    transforms_of,
    uses_jax,
    watching_handler,
)
from jaxrewrite_transforms.eager.host_results import host_results
from jaxrewrite_transforms.eager.ragged import PAD_IT, is_jitted_for_many_shapes
from jaxrewrite_transforms.eager.step_extraction import Mover
from jaxrewrite_transforms.shared.iteration.worth_rewriting import OFTEN
from jaxrewrite_transforms.shared.jitting import hazards
from jaxrewrite_transforms.shared.jitting.region import Region
from jaxrewrite_transforms.shared.jitting.statics import is_called_in_a_loop, jit_decorator, varying_around
from jaxrewrite_transforms.shared.jitting.tracing import made_traceable

SEVERAL = 4
FEW_OPERATIONS = 3


def add_jit(site: Site) -> Rewrite | None:
    function = site.statement
    if site.scope.parent or site.required or syntax.is_generated(function):
        return None
    if not isinstance(function, ast.FunctionDef):
        return _in_top_level_code(site)
    scope, heat = site.scope.nested(function), site.heat
    if is_jitted_for_many_shapes(site.session.scope):
        return _padded(site, scope)
    if site.marked("jitted") or is_jitted(scope) or is_jitted(site.session.scope) or (scope.run and compiled_by(scope)):
        return None
    if (
        heat.is_hot(site.session.scope.body)
        and scope.run.calls
        and not only_runs_jitted(scope)
        and not site.prefers("eager")
    ):
        return _where_the_time_goes(site, scope)
    # Where nothing shows that it is called eagerly again and again, its user may well have a jit around it.
    enough = 2 if heat.is_measured and not site.options.quiet else SEVERAL
    cure = site.marked("recompiles") and (heat.calls >= enough or is_called_in_a_loop(scope) or site.prefers("jit"))
    if (site.options.jit or (heat.calls >= OFTEN and not heat.is_measured)) and uses_jax(scope):
        try:
            with site.tentatively():
                return _for_dispatch(site, scope, heat.calls)
        except Blocked:
            if not cure:
                raise
    return _completing(site, scope) if cure else None


def _where_the_time_goes(site: Site, scope: Scope) -> Rewrite:
    """The whole function if it can be and is called again and again, or else the hot parts of it."""
    lost = f"the command loses {site.heat.avoidable(site.session.scope.body):.1f} s on eager operations"
    try:
        with site.tentatively():
            if scope.run.calls < 2 and not site.marked("recompiles") and not _would_all_move(site, scope):
                raise PassedOver(site.statement, "it is called only once")
            block = _jitted(site, _whole_and_traceable(site, scope))
            return Rewrite(block, f"{lost} in `{scope.name}`; jit compiles them together", form="jit", gain=6)
    except Blocked as obstacle:
        mover = Mover(site, scope)
        body = mover.block(scope.body, at_entry(scope), frozenset())
        if not mover.has_moved:
            raise mover.obstacle or obstacle from None
    _forget_remarks_on_what_moved(site)
    site.mark("jitted")
    block = site.replacing([*mover.helpers, syntax.changed(site.statement, body=body)])
    return Rewrite(block, f"{lost} in `{scope.name}`; its arithmetic goes into a jitted function", form="jit", gain=6)


def _forget_remarks_on_what_moved(site: Site) -> None:
    """That a loop cannot become a scan no longer matters once it has a compiled step."""
    session = site.session
    code = [node for entry in session.ledger if isinstance(entry, Compiled) for node in entry.code]
    lines = {getattr(node, "lineno", 0) for node in names.walk(code)}
    session.refusals[:] = [one for one in session.refusals if lines.isdisjoint(range(one.line, one.end_line + 1))]
    session.remarks[:] = [one for one in session.remarks if lines.isdisjoint(range(one.line, one.end_line + 1))]


def _would_all_move(site: Site, scope: Scope) -> bool:
    """Then a helper would only be the function under another name."""
    mover = Mover(site.aside(), scope)
    try:
        *left, last = mover.block(scope.body, at_entry(scope), frozenset())
    except Blocked:
        return False
    computes = any(isinstance(node, ast.Call | ast.For | ast.While) for node in names.walk(left))
    return len(mover.helpers) == 1 and isinstance(last, ast.Return) and not computes


def _whole_and_traceable(site: Site, scope: Scope) -> Region:
    if site.heat.has_many_shapes or (site.heat.is_traced_for_many_shapes and site.heat.meets_new_shapes(scope.body)):
        raise Blocked(scope.node, "its shapes keep changing, and each would compile anew", PAD_IT)
    if converted := next(host_results(scope.body, at_entry(scope)), None):
        raise PassedOver(converted, "it returns a Python value, and that conversion stays outside jit")
    return made_traceable(replace(_whole(site, scope), is_hot=True), ())


def _padded(site: Site, scope: Scope) -> Rewrite:
    """Its `jit` moves inward, to a function that gets arrays of a few lengths."""
    function = site.statement
    assert isinstance(function, ast.FunctionDef)
    start, mover = int(ast.get_docstring(function) is not None), Mover(site, scope)
    if function.decorator_list != [scope.decorators.get("jax.jit")] or isinstance(function.decorator_list[0], ast.Call):
        raise Blocked(function, "its arrays have another shape in each call, and each compiles anew", PAD_IT)
    body = mover.whole(function.body[start:], at_entry(scope))
    if not mover.has_padded:
        raise Blocked(function, "its arguments have another shape in each call, and each compiles anew", PAD_IT)
    site.mark("jitted")
    new = syntax.changed(function, body=[*function.body[:start], *body], decorator_list=[])
    message = f"`{scope.name}` compiles again for each length of its arrays: pad those to a power of two, and mask"
    return Rewrite(site.replacing([*mover.helpers, new]), message, form="padded", gain=6)


def _in_top_level_code(site: Site) -> Rewrite | None:
    statement = site.statement
    if not site.heat.is_hot(statement) or statement not in site.scope.module.tree.body or site.prefers("eager"):
        return None
    mover = Mover(site, site.scope)
    # Another module may import what was set before the loop, and so is there whether or not that has steps.
    block = mover.block([statement], site.facts, site.live.union(names.binds(site.before)))
    if not mover.has_moved:
        if mover.obstacle:
            raise mover.obstacle
        return None
    _forget_remarks_on_what_moved(site)
    lost = f"the command loses {site.heat.avoidable(statement):.1f} s on eager operations here"
    return Rewrite(
        site.replacing([*mover.helpers, *block]), f"{lost}; they go into a jitted function", form="jit", gain=6
    )


def _for_dispatch(site: Site, scope: Scope, calls: int) -> Rewrite:
    region = _whole(site, scope)
    if is_traced(scope) and not calls and (transforms_of(scope) or not site.options.jit or _only_traced(scope)):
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
        mover = Mover(site, scope)
        body = mover.block(scope.body, at_entry(scope), frozenset())
    if not mover.has_moved:
        raise Blocked(site.statement, "its loop is inside a local function, where no jit can go around it")
    site.mark("jitted")
    return Rewrite(site.replacing([*mover.helpers, syntax.changed(site.statement, body=body)]), "")


def _whole(site: Site, scope: Scope) -> Region:
    return Region(site, scope.body, at_entry(scope), tuple(scope.parameters))


def _only_traced(scope: Scope) -> bool:
    seen = bool(scope.run.traced_calls)
    return seen or all(is_traced(facts.scope) for _, facts in calls_with_facts(scope))


def _operations(region: Region) -> int:
    kinds = (ast.BinOp, ast.Call, ast.Subscript, ast.Compare)
    return sum(
        isinstance(node, kinds) and facts.value(node).stage > 0 and not Update.of(node) for node, facts in region.points
    )


def _jitted(site: Site, region: Region) -> list[ast.stmt]:
    function, scope = site.statement, region.scope
    assert isinstance(function, ast.FunctionDef)
    if scope.receiver and not region.is_hot:
        raise PassedOver(function, "jit on a method would freeze the attributes of `self`")
    if scope.decorators.keys() - {"staticmethod"}:
        raise PassedOver(function, "it has a decorator that may not work on a jitted function")
    if function.args.vararg or function.args.kwarg:
        raise PassedOver(function, "it takes `*` or `**` arguments, which may hold anything")
    if handler := watching_handler(scope):
        raise Blocked(handler, "an `except` clause may rely on an error that jit would not raise")
    static = hazards.check(region)
    _require_few_shapes(region)
    site.mark("jitted")
    site.session.ledger.append(Compiled(tuple(region.block)))
    decorators = [*function.decorator_list, jit_decorator(site, static)]
    return site.replacing([syntax.changed(function, decorator_list=decorators, body=region.block)])


def _require_few_shapes(region: Region) -> None:
    scope, advice = region.scope, "pad to a few sizes, or pass positions that can be traced"
    if region.site.heat.has_many_shapes:
        raise Blocked(scope.node, "its shapes keep changing, and each compiles anew", advice)
    for call, facts in calls_with_facts(scope):
        varying = varying_around(call, facts.scope)
        for name, argument in (scope.arguments(call) or {}).items():
            cuts = [node for node in names.walk(argument) if isinstance(node, ast.Slice)]
            if any(len(varying & names.reads(cut)) and not _slides(cut, varying) for cut in cuts):
                raise Blocked(call, f"`{name}` changes on each step of this loop, and each would compile anew", advice)


def _slides(cut: ast.Slice, varying: set[str]) -> bool:
    return all(bound is not None and varying & names.reads(bound) for bound in (cut.lower, cut.upper))


RULE = Rule(
    name="eager-jit",
    summary="A function that is called outside `jit` gets `jax.jit`, with its static arguments named.",
    explanation=(
        "Each eager operation is dispatched on its own and copies its result. With `--run`, the outermost function"
        " in which the command loses its time gets the jit. If it cannot have one, because it prints, stores or returns"
        " a Python value, its arithmetic moves into a jitted function. With `--jit` the rule applies to every function"
        " where it is safe: no effects, no globals that change, no long Python loop, no arguments that jit would"
        " narrow, reorder or refuse, and no rounding that reaches `floor` or `==`."
    ),
    example="""
        import jax.numpy as jnp


        def smooth(signal, width):
            totals = jnp.cumsum(signal)
            return (totals[width:] - totals[:-width]) / width
        """,
    statements=(ast.FunctionDef, ast.For, ast.While, ast.If),
    apply=add_jit,
    trigger=lambda node: isinstance(node, ast.FunctionDef | ast.For | ast.While | ast.If),
    priority=90,
    needs="jit",
)
