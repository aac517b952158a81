"""Which functions fail under which roots. All that fails under one root is one change, and is judged from there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from jaxrewrite.analysis.inference.recorded import witnessed_in
from jaxrewrite.analysis.summaries import at_entry, made_static, stages_of
from jaxrewrite.analysis.tracing import blockers_of
from jaxrewrite.analysis.values import Stage
from jaxrewrite.model import FailingRoot
from jaxrewrite.project.graph import callees_of, callers_of, reached_from
from jaxrewrite.project.places import places_of
from jaxrewrite.project.program import Scope
from jaxrewrite.project.roots import Root, roots_above, roots_of
from jaxrewrite.project.wrappers import ENTRY


def failing_parts(scope: Scope) -> list[Scope]:
    """The function itself, or those nested in it, in which tracing is known to fail."""
    places = places_of(scope)
    found = [places.scope_of(obstacle.node) for obstacle in blockers_of(scope)]
    is_wrongly_jitted = any(made_static(root) and root.transform.name != ENTRY for root in roots_of(scope))
    return list(dict.fromkeys([*found, *[scope] * (is_wrongly_jitted or bool(witnessed_in(scope)))]))


def outermost_roots(scope: Scope) -> list[Root]:
    tracing = [root for root in roots_above(scope) if root.transform.traces]

    def is_outermost(root: Root) -> bool:
        above = (other for other in roots_above(root.function) if other.transform.traces)
        return all(other.function is root.function for other in above)

    return list(filter(is_outermost, tracing)) or tracing[:1]


def roots_failing_in(scope: Scope) -> list[Root]:
    return list(dict.fromkeys(root for part in failing_parts(scope) for root in outermost_roots(part)))


def reached_by(roots: Iterable[Root]) -> list[Scope]:
    """The top-level functions that they may trace, and those in which a `jit` of one of these is spelt."""
    functions = [root.function for root in roots]
    reached = reached_from(functions) if functions else []
    jits = (root.transform.scope for scope in reached for root in roots_of(scope) if made_static(root))
    return list(dict.fromkeys(scope.unit for scope in (*reached, *jits)))


def callable_roots(scope: Scope) -> Iterator[FailingRoot]:
    """Where to start tracing, to get to what fails in this function."""
    roots = roots_failing_in(scope)
    if not roots and witnessed_in(scope):
        yield _as_traced(scope)
    for function in dict.fromkeys(root.function for root in roots):
        if function is function.unit:
            yield _under([root for root in roots if root.function is function])
        elif function.unit is scope:
            is_called = any(call.caller.unit is scope and not call.is_handed for call in callers_of(function))
            is_maker = not is_called and all(root.transform.compiles for root in roots if root.function is function)
            yield from [FailingRoot(scope.module.path, scope.name, is_maker=is_maker)] if scope.parent else ()
        else:
            below = reached_from([function])
            first = (call.callee for one in below if one.unit is function.unit for call in callees_of(one))
            named = (callee for callee in dict.fromkeys(first) if callee is callee.unit is not function.unit)
            yield from (_as_traced(callee) for callee in named if scope in (s.unit for s in reached_from([callee])))


def _under(roots: list[Root]) -> FailingRoot:
    function, bound = roots[0].function, at_entry(roots[0].function).bound
    outside = [root for root in roots if not root.transform.is_decorator]
    traced = {name for root in outside for name, stage in stages_of(root).items() if stage == Stage.TRACED}
    static = [name for root in outside if root.transform.name == ENTRY for name in made_static(root)]
    passed = (name for name in function.parameters if name in traced and bound[name].traced)
    is_entry = any(root.transform.name == ENTRY for root in roots)
    return FailingRoot(function.module.path, function.name, tuple(passed), tuple(static), is_entry=is_entry)


def _as_traced(function: Scope) -> FailingRoot:
    traced = (name for name in function.parameters if at_entry(function).bound[name].surely_traced)
    return FailingRoot(function.module.path, function.name, tuple(traced))


def entry_root(entry: Scope) -> FailingRoot:
    roots = [root for root in outermost_roots(entry) if root.function is entry]
    return _under(roots or [root for root in roots_of(entry) if root.transform.traces])
