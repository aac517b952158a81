"""What arithmetic and comparisons tell of their operands."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jaxrewrite.verify.inputs.usage.abstract import Val, elementwise, member, mixed, product
from jaxrewrite.verify.inputs.usage.unknowns import Demands

_FOLD: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def binary(facts: Demands, op: ast.operator, left: Val, right: Val) -> Val:
    if isinstance(op, ast.MatMult):
        return product(facts, left, right)
    logical = isinstance(op, ast.BitAnd | ast.BitOr | ast.BitXor)
    integral = logical and int in (type(left.constant), type(right.constant))
    for side in (left, right):
        side.mark("integer" if integral or isinstance(op, ast.LShift | ast.RShift) else "mask" if logical else "number")
    both = isinstance(op, ast.Mult | ast.Add) and left.boolean and right.boolean
    result = replace(elementwise(facts, [left, right]), boolean=both or (logical and not integral))
    if type(left.constant) is int and type(right.constant) is int and type(op) in _FOLD and right.constant:
        return Val(constant=_FOLD[type(op)](left.constant, right.constant))
    if isinstance(op, ast.Div | ast.Pow):
        # What comes of a division is no index, whatever is done with it later.
        for view in result.views if isinstance(op, ast.Div) else ():
            view.hole.roles.add("number")
        return result
    if isinstance(op, ast.Add | ast.Sub) and left.size and left.offset is not None and type(right.constant) is int:
        return replace(
            result, size=left.size, offset=left.offset + right.constant * (1 if isinstance(op, ast.Add) else -1)
        )
    if isinstance(op, ast.Add | ast.Sub | ast.Mod):
        # A loop index that is shifted by another one still runs over the longer axis, which comes first.
        over = right.size if isinstance(op, ast.Mod) else left.runs_over if not left.views else None
        return replace(
            result,
            size=left.size,
            offset=None,
            runs_over=(over if not right.runs_over or (left.runs_over and left.runs_over.root.windowed) else None),
        )
    return replace(result, size=left.size, offset=None)


def compare(facts: Demands, operands: list[Val], ops: list[ast.cmpop]) -> Val:
    for op, left, right in zip(ops, operands, operands[1:], strict=False):
        if isinstance(op, ast.Is | ast.IsNot):
            left.mark("flag" if isinstance(right.constant, bool) else "optional")
            return mixed(operands)
        if isinstance(op, ast.In) and right.view and isinstance(left.constant, str):
            member(right, lambda hole: hole.key(left.constant))  # noqa: B023
        if left.size and right.size and isinstance(op, ast.Eq | ast.NotEq):
            left.size.join(right.size)
        for a, b in ((left, right), (right, left)):
            for constant in [item.constant for item in b.items or [b]]:
                if isinstance(constant, str) and a.view:
                    a.view.hole.strings += [constant] * (constant not in a.view.hole.strings)
                elif type(constant) in (int, float) and math.isfinite(constant):
                    for hole in a.taint:
                        hole.numbers += [constant] * (constant not in hole.numbers)
                if isinstance(op, ast.Eq | ast.NotEq | ast.In) and (
                    constant is ... or (type(constant) is int and constant)
                ):
                    a.mark("discrete")
                elif constant is ... or (a.view and not a.view.dropped and b.size):
                    a.mark("integer")
                if a.view and b.runs_over:
                    a.view.hole.bound = a.view.hole.bound or b.runs_over
    return replace(elementwise(facts, operands), boolean=True)
