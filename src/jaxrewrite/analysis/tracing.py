"""What stops code from being traced: each place that needs a concrete value and gets a traced one."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from jaxrewrite.analysis.facts import Facts
from jaxrewrite.analysis.library import LibraryCall
from jaxrewrite.analysis.names import walk_scope
from jaxrewrite.analysis.obstacles import Blocked, quoted
from jaxrewrite.analysis.scope import MAX_CALL_DEPTH, Scope
from jaxrewrite.analysis.syntax import Update, index_parts, is_generated, keyword, path_of
from jaxrewrite.analysis.values import Stage, Value
from jaxrewrite.assumptions import Assumption, Predicate

FORCING_BUILTINS = ("int", "float", "bool", "complex", "round", "str", "repr", "format", "slice")
COMPARING_BUILTINS = ("min", "max", "any", "all", "sorted", "next")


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
    for node, here in facts.visit(block):
        for test in _truth_tested(node):
            value = (here.at_loop_head(node) if isinstance(node, ast.While) else here).value(test)
            if value.traced and value.kind not in ("list", "tuple", "dict"):
                yield _on_truth(node, test)
        match node:
            case ast.Compare(left, [ast.In() | ast.NotIn()], [right]) if here.traced(node):
                yield Blocked(
                    node, f"{quoted(node)} compares traced values in Python", f"use jnp.isin on {quoted(right)}"
                )
            case ast.FormattedValue(left) if here.traced(left):
                yield Blocked(node, f"the text of {quoted(left)} is not known at trace time")
            case ast.Subscript():
                yield from _of_subscript(node, here)
            case ast.Call():
                yield from _of_call(node, here)
            case ast.FunctionDef():
                inner = here.scope.nested(node)
                if is_generated(node) or inner.transforms:
                    yield from _of_closure(inner, here)


def _of_closure(inner: Scope, facts: Facts) -> Iterator[Finding]:
    # A generated function was checked when it was made, with better knowledge of its parameters than is left now.
    for found in obstacles(inner.body, inner.entry(facts, with_callers=False)):
        if not (is_generated(inner.node) and isinstance(found, Assumption)):
            yield found


def _truth_tested(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.If(test) | ast.While(test) | ast.IfExp(test) | ast.Assert(test) | ast.UnaryOp(ast.Not(), test):
            return [test]
        case ast.Match(subject, cases):
            return [subject, *(case.guard for case in cases if case.guard)]
        case ast.BoolOp(_, values):
            return values[:-1]
        case ast.Compare(_, [_, _, *_]):
            return [node]
        case ast.comprehension():
            return node.ifs
    return []


def _on_truth(node: ast.AST, test: ast.expr) -> Blocked:
    if isinstance(node, ast.Assert) or any(isinstance(part, ast.Raise) for part in walk_scope(node)):
        advice = "check the whole array before the loop, or use jax.experimental.checkify"
        return Blocked(test, f"it raises if {quoted(test)} says so, and traced code cannot raise on data", advice)
    return Blocked(test, f"Python needs the truth of {quoted(test)}, which is traced", "use jnp.where or lax.cond")


def is_mask(part: ast.expr, facts: Facts) -> bool:
    value = facts.value(part)
    return value.dtype == "bool" and value.kind != "number" and value.traced


def _of_subscript(node: ast.Subscript, facts: Facts) -> Iterator[Finding]:
    for part in index_parts(node.slice):
        if isinstance(part, ast.Slice) and facts.traced(part):
            yield Blocked(
                node, f"the length of {quoted(node)} depends on a traced value", "use a mask or lax.dynamic_slice"
            )
        elif is_mask(part, facts):
            yield Blocked(node, f"the shape of {quoted(node)} depends on the mask's values", "use jnp.where")
    base = facts.value(node.value)
    if not facts.traced(node.slice):
        return
    if base.kind == "unknown" and (path := (path_of(node.value) or "").removesuffix(".at")):
        yield Assumption.that(Predicate.ARRAY, path, function=facts.scope.name)
    elif base.kind not in ("array", "unknown") and not (base.kind == "numpy" and base.traced):
        what = {"numpy": "NumPy array", "str": "string"}.get(base.kind, base.kind)
        yield Blocked(
            node, f"{quoted(node.value)} is a {what}, which a traced value cannot index", "make it a JAX array"
        )


def _of_call(node: ast.Call, facts: Facts) -> Iterator[Finding]:
    if callee := facts.scope.callee(node.func, facts):
        if facts.depth < MAX_CALL_DEPTH + 4 and not is_generated(callee.node):
            yield from _of_callee(callee, callee.given_by(node, facts), node, facts)
    elif call := facts.call(node):
        yield from _of_library(call, facts)
    elif facts.depth < MAX_CALL_DEPTH and not Update.of(node):
        project = facts.scope.project
        for edge in project.graph.at(node, facts.scope):
            if not is_generated(edge.callee.node) and edge.callee.word != "__init__":
                yield from _of_callee(edge.callee, project.given_by(edge, facts), node, facts)
    for argument in node.args:
        passed = facts.scope.callee(argument, facts) if isinstance(argument, ast.Name | ast.Attribute) else None
        if passed and passed.top is not facts.scope.top and facts.depth < MAX_CALL_DEPTH:
            given = {name: Value(Stage.TRACED) for name in passed.positional[:1]}
            yield from _of_callee(passed, given, ast.Call(argument, [], []), facts)


def _of_callee(callee: Scope, given: Mapping[str, Value], node: ast.Call, facts: Facts) -> Iterator[Finding]:
    if callee.top is facts.scope.top and callee.parent is callee.module.scope:
        yield Blocked(node, f"{quoted(node.func)} calls itself")
        return
    for found in obstacles(callee.body, callee.entry(facts, given)):
        if isinstance(found, Assumption):
            yield found
        else:
            obstacle = found if isinstance(found, Blocked) else found.obstacle
            yield CalleeBlocked(callee, given, node, obstacle.within(node, callee.module is facts.scope.module))
            return


def _of_library(call: LibraryCall, facts: Facts) -> Iterator[Blocked]:
    node = call.node
    traced = [arg for arg in call.args if facts.traced(arg)]
    for argument in call.concrete_arguments():
        if facts.traced(argument):
            yield Blocked(node, f"{quoted(node.func)} needs {quoted(argument)} at trace time, and it is traced")
    if not traced:
        return
    if call.op.data_shaped and not (keyword(node, "size") or keyword(node, "length")):
        yield Blocked(node, f"the shape of {quoted(node)} depends on the data", "pass `size=`, or work with a mask")
    on_host = call.library in ("numpy", "math") or call.qualified.startswith("scipy.")
    if on_host and call.name not in ("shape", "ndim", "size", "result_type"):
        yield Blocked(node, f"{quoted(node.func)} runs on the host and gets a traced value", "use its twin in jax")
    forcing = (
        call.name in FORCING_BUILTINS + COMPARING_BUILTINS
        if call.library == "builtin"
        else call.name in ("item", "tolist")
    )
    if forcing and call.library in ("builtin", "method"):
        yield Blocked(node, f"{quoted(node)} needs the value of {quoted(traced[0])}, which is traced")
