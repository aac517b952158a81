"""A call of one of the project's functions: which it runs, what it gives that, and what comes back."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Mapping, Sequence

from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.values import UNKNOWN, Stage, Value, chosen_by, derived, element, opaque, revised, sequence
from jaxrewrite.language.library import DESCRIBED_LIBRARIES
from jaxrewrite.language.names import always_leaves, walk_scope
from jaxrewrite.language.syntax import blocks_of, is_generated, path_of
from jaxrewrite.project.classes import classes_of, members_named, method_of
from jaxrewrite.project.graph import origins_of
from jaxrewrite.project.origins import function_in
from jaxrewrite.project.program import Module, Scope

MAX_CALL_DEPTH = 4
_SHORT = 60
"""Nodes in a function that is worth following two calls down, though no JAX array is in sight."""


def callee_of(function: ast.expr, facts: Facts) -> Scope | None:
    """The function of the project that an expression stands for, if it can be only one."""
    module, qualified = facts.scope.module, facts.qualified(function)
    if qualified and (qualified.partition(".")[0] in DESCRIBED_LIBRARIES or "." not in qualified):
        return None
    value = facts.value(function)
    found = method_of(module, value.definition, "__call__") if value.kind == "object" else value.definition
    if isinstance(found, Scope) and not (found.owner and classes_of(module.project).overrides(found)):
        return found
    if qualified or isinstance(found, ast.ClassDef) or not _may_be_method(function, module):
        return None
    methods = {None if origin.wrappers else function_in(origin) for origin in origins_of(function, facts.scope)}
    method = methods.pop() if len(methods) == 1 else None
    return method if method and method.receiver and method.word != "__init__" else None


def _may_be_method(function: ast.expr, module: Module) -> bool:
    if isinstance(function, ast.Attribute) and members_named(module, function.attr):
        return True
    return bool(path_of(function) and members_named(module, "__call__"))


def values_given(callee: Scope, call: ast.Call, facts: Facts) -> dict[str, Value]:
    arguments = callee.arguments(call)
    if arguments is None:
        stage = derived(map(facts.value, call.args)).stage
        plain = itertools.takewhile(lambda arg: not isinstance(arg, ast.Starred), call.args)
        shown = dict(zip(callee.positional, plain, strict=False)) | {k.arg: k.value for k in call.keywords if k.arg}
        hidden = dict.fromkeys(callee.positional, Value(stage, doubtful=stage == Stage.TRACED))
        return hidden | {name: _as_given(node, facts) for name, node in shown.items()}
    at_definition = facts.inference.entry(callee.module.scope)
    left_out = {name: _as_given(node, at_definition) for name, node in callee.defaults.items() if name not in arguments}
    given = {name: _as_given(node, facts) for name, node in arguments.items()}
    return left_out | given | receiver_in(callee, call, facts)


def _as_given(node: ast.expr, facts: Facts) -> Value:
    is_off = isinstance(node, ast.Constant) and not node.value
    return revised(facts.value(node), is_off=True) if is_off else facts.value(node)


def receiver_in(callee: Scope, call: ast.Call, facts: Facts) -> dict[str, Value]:
    """A method's object, if all of it is traced, as a pytree is that has passed through `jit`."""
    owner = call.func.value if isinstance(call.func, ast.Attribute) and call.func.attr == callee.word else call.func
    is_traced = callee.receiver and callee.word != "__init__" and facts.value(owner).surely_traced
    return {str(callee.receiver): Value(Stage.TRACED, host=False)} if is_traced else {}


def result_of_call(callee: Scope, call: ast.Call, facts: Facts) -> Value:
    return _result(callee, values_given(callee, call, facts), facts)


def result_for(callee: Scope, values: Sequence[Value], facts: Facts) -> Value:
    return _result(callee, dict(zip(callee.positional, values, strict=False)), facts)


def _result(callee: Scope, given: Mapping[str, Value], facts: Facts) -> Value:
    if facts.depth >= MAX_CALL_DEPTH - 1 and not is_generated(callee.node):
        return opaque(given.values())
    is_given_tracers = any(value.surely_traced for value in given.values())
    if facts.depth and not (is_given_tracers or callee.names_jax or len(callee.nodes) <= _SHORT):
        return opaque(given.values())
    known: dict[tuple[object, ...], Value] = callee.kept.setdefault(_result, {})
    key = (facts.depth, *(given.get(name, UNKNOWN) for name in callee.parameters))
    if key not in known or callee.parent is not callee.module.scope:
        known[key] = opaque(given.values())
        returned = _returned(callee.body, facts.inference.entry(callee, facts, given))
        ends = [] if always_leaves(callee.body) else [Value(Stage.STATIC, "none")]
        known[key] = _anonymous(element(sequence("tuple", [*returned, *ends])), given)
    return known[key]


def _returned(block: Sequence[ast.stmt], facts: Facts) -> Iterator[Value]:
    for statement in block:
        if isinstance(statement, ast.Return):
            yield facts.value(statement.value or ast.Constant(None))
        elif not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            test = facts.value(statement.test) if isinstance(statement, ast.If) else UNKNOWN
            for inner in blocks_of(statement):
                if any(isinstance(node, ast.Return) for node in walk_scope(inner)):
                    for value in _returned(inner, facts.inside(statement)):
                        yield chosen_by(test, value)
        facts = facts.after([statement])


def _anonymous(value: Value, given: Mapping[str, Value]) -> Value:
    """Without the names of the callee's own unknowns, which stand for other values in each call."""
    labels = {part.like for part in given.values() if part.like}
    atoms = {atom for part in given.values() if part.poly for atom in part.poly.atoms}

    def shared(atom: str) -> bool:
        return atom in atoms or atom[1:].rpartition("[")[0] in labels

    def strip(part: Value) -> Value:
        sizes = part.sizes()
        shape = None if sizes is None else tuple(s if s and all(map(shared, s.atoms)) else None for s in sizes)
        poly = part.poly if part.poly and all(map(shared, part.poly.atoms)) else None
        items = None if part.items is None else tuple(map(strip, part.items))
        return revised(part, shape=shape, poly=poly, items=items, like=part.like if part.like in labels else "")

    return strip(value)
