"""The way into the inference: what holds in a function, what it is passed, and what it needs."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from jaxrewrite.analysis.inference import mutation, outer_names, passing, points, statics, steering
from jaxrewrite.analysis.inference.entries import Entries
from jaxrewrite.analysis.inference.facts import Facts, Inference
from jaxrewrite.analysis.values import Stage, Value
from jaxrewrite.assumptions import Assumption
from jaxrewrite.project.callers import plain_calls_of
from jaxrewrite.project.calls import Call
from jaxrewrite.project.program import Module, Scope
from jaxrewrite.project.roots import Root


def inference_of(scope: Scope) -> Inference:
    return scope.project.part(Entries)


def at_entry(
    scope: Scope, outer: Facts | None = None, given: Mapping[str, Value] | None = None, with_callers: bool = True
) -> Facts:
    """What holds at its first statement. `given` is what one call passes; `outer` is what it closes over."""
    return inference_of(scope).entry(scope, outer, given, with_callers)


def facts_at(node: ast.AST, scope: Scope) -> Facts:
    return points.facts_at(node, scope, inference_of(scope))


def calls_with_facts(scope: Scope) -> list[tuple[ast.Call, Facts]]:
    """Where the project calls it, directly or through a `jit`."""
    return [(call.node, facts_at(call.at, call.caller)) for call in plain_calls_of(scope)]


def passed_to(scope: Scope) -> list[tuple[Call, dict[str, Value]]]:
    return passing.passed_to(scope, inference_of(scope))


def breaking_call(assumption: Assumption, scope: Scope) -> Call | None:
    return passing.breaking_call(assumption, scope, inference_of(scope))


def needs_of(scope: Scope) -> tuple[statics.Need, ...]:
    return statics.needs_of(scope, inference_of(scope))


def concrete_paths(scope: Scope) -> set[str]:
    return steering.concrete_paths(scope, inference_of(scope))


def made_static(root: Root) -> tuple[str, ...]:
    return statics.made_static(root, inference_of(root.function))


def static_parameters_of(scope: Scope) -> list[str]:
    return statics.static_parameters_of(scope, inference_of(scope))


def stages_of(root: Root) -> dict[str, Stage]:
    return statics.stages_of(root, inference_of(root.function))


def outer_value(scope: Scope, name: str) -> Value:
    """The value of a name that no statement of this function has bound."""
    return outer_names.outer_value(scope, name, inference_of(scope))


def variable_may_change(owner: Scope, name: str) -> bool:
    return mutation.variable_may_change(owner, name, inference_of(owner))


def attribute_may_change(module: Module, name: str) -> bool:
    return mutation.attribute_may_change(module, name, inference_of(module.scope))


def is_written_in_place(node: ast.expr, scope: Scope) -> bool:
    return mutation.is_written_in_place(node, scope, inference_of(scope))


def tests_arrays(scope: Scope) -> bool:
    """Whether Python takes the truth of a traced value in it."""
    return any(
        isinstance(node, ast.If | ast.IfExp | ast.While) and facts.at_header(node).traced(node.test)
        for node, facts in at_entry(scope).visit(scope.body)
    )
