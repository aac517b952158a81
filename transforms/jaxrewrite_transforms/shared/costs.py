"""What code costs: to run where the original skipped it, and to trace once more."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Facts, Scope, at_entry, callee_of, library, syntax

_MOST_DEPTH = 4


def is_costly(block: Block, facts: Facts, depth: int = 0) -> bool:
    """A factorisation, a product of matrices, a callee with a loop, or a function that cannot be seen into."""
    for node, here in facts.visit(block):
        call = here.call(node)
        if call and call.name in library.COSTLY:
            return True
        factors = call.args if call and call.name in ("dot", "matmul", "einsum", "tensordot") else ()
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
            factors = node.left, node.right
        if sum((here.value(factor).rank or 0) > 1 for factor in factors) > 1:
            return True
        if isinstance(node, ast.Call) and not call and not syntax.Update.of(node):
            callee = callee_of(node.func, here)
            if _is_costly_function(callee, here, depth) if callee else _is_passed_in(node.func, here):
                return True
    return False


def _is_costly_function(callee: Scope, facts: Facts, depth: int) -> bool:
    has_loop = any(isinstance(node, ast.For | ast.While) for node in callee.nodes)
    return has_loop or depth >= _MOST_DEPTH or is_costly(callee.body, at_entry(callee, facts), depth + 1)


def _is_passed_in(function: ast.expr, facts: Facts) -> bool:
    is_method_of_array = isinstance(function, ast.Attribute) and facts.value(function.value).numeric
    return syntax.root_of(function) in facts.scope.top.parameters and not is_method_of_array


def operations_in(block: Block, facts: Facts, depth: int = 0) -> int:
    """About how many equations it adds to a trace, with the functions that it calls or hands on."""
    count, entered = 0, set[Scope]()
    for node, here in facts.visit(block):
        count += isinstance(node, ast.Call | ast.BinOp | ast.Compare | ast.Subscript)
        if isinstance(node, ast.Name | ast.Attribute) and depth < _MOST_DEPTH:
            if (callee := callee_of(node, here)) and callee not in entered:
                entered.add(callee)
                count += operations_in(callee.body, at_entry(callee, with_callers=False), depth + 1)
    return count
