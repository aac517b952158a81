"""Arithmetic that Python does with exact integers and 64-bit floats, and whose result 32 bits could change."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import cache

from jaxrewrite.analysis.counter_arithmetic import exact_decisions
from jaxrewrite.analysis.escapes import noticed
from jaxrewrite.analysis.inference.callees import callee_of
from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.obstacles import Blocked, quoted
from jaxrewrite.analysis.poly import Poly
from jaxrewrite.analysis.values import Value
from jaxrewrite.assumptions import Assumption, Predicate
from jaxrewrite.language import names, syntax
from jaxrewrite.language.limits import LARGE_FACTOR

TAME_MATH = frozenset({"sin", "cos", "tan", "tanh", "atan", "sqrt", "log", "log2", "log10", "log1p", "fabs"})


def risk_of(node: ast.expr, facts: Facts) -> str:
    """`precision`, `overflow` or nothing, for this one operation once it is traced."""

    def inexact(part: ast.expr) -> bool:
        value = facts.value(part)
        computed = not isinstance(part, ast.Subscript)
        return (
            value.traced
            and computed
            and (value.dtype == "float" or (value.dtype is None and isinstance(node, ast.Compare)))
        )

    def is_whole(part: ast.expr) -> bool:
        """An integer, or an argument that is plainly meant to be one."""
        dtype = facts.value(part).dtype
        return dtype == "int" or (dtype is None and syntax.path_of(part) in facts.scope.parameters)

    match node:
        case ast.Compare(left, _, [right]) if "int" in (facts.value(left).dtype, facts.value(right).dtype) and all(
            is_whole(side) and syntax.literal(side) is None for side in (left, right)
        ):
            return ""
        case ast.Compare(left, _, others) if any(map(inexact, (left, *others))):
            return "precision"
        case ast.BinOp(left, ast.FloorDiv() | ast.Mod(), right) if "float" in (
            facts.value(left).dtype,
            facts.value(right).dtype,
        ):
            return "precision"
        case ast.BinOp(left, ast.Pow() | ast.LShift(), right) if (
            facts.traced(right) and facts.value(left).dtype == "int"
        ):
            alternates = isinstance(node.op, ast.Pow) and syntax.integer(left) == -1 and facts.proves(Poly.parse(right))
            return "" if alternates or facts.value(right).dtype == "float" else "precision"
        case ast.BinOp(left, ast.Pow(), right) if facts.value(node).dtype == "int":
            return "overflow" if facts.proves(Poly.parse(right)) else "precision"
        case ast.BinOp(left, ast.Mult(), right) if facts.value(node).dtype == "int":
            large = any(abs(syntax.integer(side) or 0) > LARGE_FACTOR for side in (left, right))
            return "overflow" if large or (facts.traced(left) and facts.traced(right)) or _doubles(node, facts) else ""
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            if facts.value(left).dtype == facts.value(right).dtype == "bool":
                return "precision"
            reads_host_array = [any(_is_host_item(part, facts) for part in names.walk(side)) for side in (left, right)]
            return "precision" if isinstance(node.op, ast.Sub) and all(reads_host_array) else ""
        case ast.Call(function, args):
            found = facts.call(node)
            if found is None:
                return (
                    "precision"
                    if callee_of(function, facts)
                    and all(facts.value(a).dtype == "int" and facts.value(a).host for a in args if facts.traced(a))
                    else ""
                )
            if found.qualified in ("int", "round") or found.op.jumps:
                return "precision" if any(facts.value(arg).dtype not in ("int", "bool") for arg in args) else ""
            return "precision" if found.library == "math" and found.name not in TAME_MATH else ""
    return ""


def _doubles(node: ast.BinOp, facts: Facts) -> bool:
    """Whether it multiplies a Python integer that passes from step to step."""
    return any(isinstance(side, ast.Name) and facts.value(side).weak for side in (node.left, node.right))


def _is_host_item(node: ast.AST, facts: Facts) -> bool:
    if not isinstance(node, ast.Subscript | ast.Name) or not facts.traced(node):
        return False
    value = facts.value(node.value if isinstance(node, ast.Subscript) else node)
    return (
        value.host
        and value.dtype != "int"
        and (value.kind == "numpy" or (isinstance(node, ast.Name) and value.dtype is None and not value.weak))
    )


def as_expression(node: ast.AST) -> ast.AST:
    """`x *= k` as `x * k`."""
    pair = syntax.assigned(node) if isinstance(node, ast.AugAssign) else None
    return ast.copy_location(pair[1], node) if pair else node


def too_precise(node: ast.expr) -> Blocked:
    reason = f"Python computes {quoted(node)} with more precision than traced code would, and the difference could show"
    return Blocked(node, reason, "compute it from arrays, or from the loop's counter alone")


def after_rewriting(
    old: Sequence[ast.stmt], new: Sequence[ast.stmt], start: Facts, *, may_round: bool
) -> Iterator[Blocked | Assumption]:
    """What follows where the user's code took Python numbers, and in the new block takes arrays.

    A port `may_round` its data, but not change which steps pass a test.
    """
    before = {_place(node): (node, facts) for node, facts in start.visit(old) if not syntax.is_generated(node)}
    deciding = cache(lambda: set(exact_decisions(old, start)))
    for node, facts in start.visit(new):
        was, then = before.get(_place(node), (None, facts))
        if not isinstance(was, ast.expr) or syntax.is_generated(node) or not isinstance(node, ast.expr):
            continue
        pairs = list(zip(_operands(was), _operands(node), strict=False))
        turned = [b for a, b in pairs if then.value(a).kind == "number" and _is_array(facts.value(b))]
        is_turned = then.value(was).kind == "number" and _is_array(facts.value(node))
        if (turned or is_turned) and was in deciding():
            yield too_precise(was)
        if may_round:
            continue
        for operand, why, only_if_traced in noticed(node, facts) if turned else ():
            if operand in turned and not only_if_traced and not isinstance(node, ast.Subscript):
                yield Blocked(node, f"{quoted(operand)} would become an array, and {quoted(node)} {why}")
        if isinstance(node, ast.Subscript) and node.slice in turned and facts.value(node.value).kind == "dict":
            yield Blocked(node, f"{quoted(node.slice)} would become an array, which cannot be the key of a dict")
        in_python = turned and all(then.value(a).kind == "number" for a, _ in pairs)
        orders = isinstance(node, ast.Compare) and not isinstance(node.ops[0], ast.Eq | ast.NotEq)
        exact = isinstance(node, ast.Compare) and all(then.value(a).dtype in ("int", "bool") for a, _ in pairs)
        if in_python and not (orders or exact) and (not isinstance(node, ast.Call) or facts.call(node)):
            if (risk := risk_of(node, facts)) == "precision":
                yield too_precise(node)
            elif risk:
                yield Assumption.that(Predicate.FITS_32_BITS, syntax.text(was), function=facts.scope.name)


def _is_array(value: Value) -> bool:
    return value.traced and value.kind in ("array", "unknown")


def _place(node: ast.AST) -> tuple[object, ...]:
    return type(node), *(getattr(node, name, None) for name in node._attributes)


def _operands(node: ast.AST) -> list[ast.expr]:
    parts = node.args if isinstance(node, ast.Call) else names.children(node)
    return [part for part in parts if isinstance(part, ast.expr)]
