"""What stops code from being traced: each place that needs a concrete value and gets a traced one."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from jaxrewrite.analysis.inference.callees import MAX_CALL_DEPTH, callee_of, values_given
from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.inference.passing import given_by
from jaxrewrite.analysis.needs import unmet_needs
from jaxrewrite.analysis.obstacles import Blocked, Obstacle, quoted
from jaxrewrite.analysis.quick_screen import may_need_values
from jaxrewrite.analysis.summaries import at_entry
from jaxrewrite.analysis.values import Stage, Value
from jaxrewrite.assumptions import Assumption, Predicate
from jaxrewrite.language.names import walk
from jaxrewrite.language.syntax import Update, is_generated, path_of, text
from jaxrewrite.project.graph import calls_at
from jaxrewrite.project.near_transforms import may_hold_traced_code
from jaxrewrite.project.program import Scope, kept
from jaxrewrite.project.roots import holds_traced_code, is_traced, is_under_jit, transforms_of

_ASKING_IF_TRACED = ("Tracer", "is_concrete", "concrete_or_error", "disable_jit")
"""Code that mentions one of these has a path for concrete values, which tracing does not take."""


@dataclass(frozen=True)
class CalleeBlocked:
    """A function of the project that cannot be traced with what this call passes, unless it is rewritten too."""

    callee: Scope
    given: Mapping[str, Value]
    call: ast.Call
    obstacle: Blocked


Finding = Blocked | CalleeBlocked | Assumption


def obstacles(block: Sequence[ast.stmt], facts: Facts) -> Iterator[Finding]:
    """Each obstacle to tracing the block, and each assumption that there are no others."""
    traced_already = set[ast.AST]()
    for node, here in _traced_points(block, facts):
        yield from unmet_needs(node, here)
        match node:
            case ast.Call(ast.Call(wrapper, [_], []) as jit) if here.qualified(wrapper) == "jax.jit":
                traced_already.add(jit)  # It has always been given tracers.
            case _ if node in traced_already:
                pass
            case ast.Subscript(base, index) if here.traced(index) and here.value(base).kind == "unknown":
                is_item = isinstance(base, ast.Subscript) and here.value(base.value).possible_container
                if path := (path_of(base) or (text(base) if is_item else "")).removesuffix(".at"):
                    yield Assumption.that(Predicate.ARRAY, path, function=here.scope.name)
            case ast.Call():
                yield from _of_call(node, here)
            case ast.FunctionDef():
                inner = here.scope.nested(node)
                if is_generated(node) or transforms_of(inner):
                    yield from _of_closure(inner, here)


def blockers(block: Sequence[ast.stmt], facts: Facts) -> Iterator[Obstacle]:
    """What is sure to fail as the project traces this block, or a function that is defined in it."""
    if not facts.scope.top.words.isdisjoint(_ASKING_IF_TRACED):
        return
    guarded: set[ast.AST] = set()
    for node, here in _traced_points(block, facts):
        if isinstance(node, ast.Try):
            guarded.update(walk(node.body))
        elif isinstance(node, ast.If | ast.IfExp) and _asks_for_a_type(node.test):
            guarded.update(walk(node.orelse))
        elif isinstance(node, ast.FunctionDef) and node not in here.scope.module.by_node:
            yield from blockers(node.body, here.in_function(node))
        elif node not in guarded and not isinstance(node, ast.Name | ast.Constant) and is_traced(here.scope):
            yield from (found for found in unmet_needs(node, here) if found.is_sure)


def _asks_for_a_type(test: ast.expr) -> bool:
    """`hasattr(x, "shape")` or `isinstance(x, jax.Array)`, whose other arm a tracer does not take."""
    return isinstance(test, ast.Call) and bool(
        re.fullmatch(r"hasattr\(.*|isinstance\(.*(Array|jnp.ndarray).*", text(test))
    )


def _traced_points(block: Sequence[ast.stmt], facts: Facts) -> Iterator[tuple[ast.AST, Facts]]:
    evaluated: set[ast.AST] = set()
    for node, here in facts.visit(block):
        if isinstance(node, ast.With) and here.evaluates_at_once(node):
            evaluated.update(walk(node))
        elif node not in evaluated:
            yield node, here


def _of_closure(inner: Scope, facts: Facts) -> Iterator[Finding]:
    # A generated function was checked when it was made, with better knowledge of its parameters than is left now.
    for found in obstacles(inner.body, at_entry(inner, facts, with_callers=False)):
        if not (is_generated(inner.node) and isinstance(found, Assumption)):
            yield found


def _of_call(node: ast.Call, facts: Facts) -> Iterator[Finding]:
    if callee := callee_of(node.func, facts):
        if facts.depth < MAX_CALL_DEPTH + 4 and not is_generated(callee.node):
            yield from _of_callee(callee, values_given(callee, node, facts), node, facts)
    elif facts.depth < MAX_CALL_DEPTH and not facts.call(node) and not Update.of(node):
        for edge in calls_at(node, facts.scope):
            if not is_generated(edge.callee.node) and edge.callee.word != "__init__":
                yield from _of_callee(edge.callee, given_by(edge, facts), node, facts, is_certain=False)
    for argument in node.args:
        passed = callee_of(argument, facts) if isinstance(argument, ast.Name | ast.Attribute) else None
        if passed and passed.top is not facts.scope.top and facts.depth < MAX_CALL_DEPTH:
            given = {name: Value(Stage.TRACED) for name in passed.positional[:1]}
            yield from _of_callee(passed, given, ast.Call(argument, [], []), facts)


def _of_callee(
    callee: Scope, given: Mapping[str, Value], node: ast.Call, facts: Facts, *, is_certain: bool = True
) -> Iterator[Finding]:
    if callee.top is facts.scope.top and callee.parent is callee.module.scope:
        yield Blocked(node, f"{quoted(node.func)} calls itself")
        return
    for found in obstacles(callee.project.stand_ins.get(callee, callee.body), at_entry(callee, facts, given)):
        if isinstance(found, Assumption):
            yield found
        elif is_certain or not is_under_jit(facts.scope) or getattr(found, "is_sure", True):
            # Otherwise it is one of several that may be called, and the one that is called traces already.
            obstacle = found if isinstance(found, Blocked) else found.obstacle
            obstacle = obstacle.within(node, callee.module is facts.scope.module)
            if isinstance(found, CalleeBlocked) and callee is not callee.unit:
                # A lambda or a local function only leads to the function that has to change.
                yield CalleeBlocked(found.callee, found.given, node, obstacle)
                continue
            yield CalleeBlocked(callee, given, node, obstacle)
            return


@kept
def blockers_of(scope: Scope) -> list[Obstacle]:
    """What is sure to fail in it, or in a function inside it, as the project traces it."""
    is_suspect = may_hold_traced_code(scope) and may_need_values(scope)
    return list(blockers(scope.body, at_entry(scope))) if is_suspect and holds_traced_code(scope) else []
