"""Mapped over steps, a product with a vector is one of matrices, whose factors an accelerator rounds to 10 bits."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Facts, Scope, at_entry, callee_of, values_given
from jaxrewrite_transforms.shared.devices import Fast
from jaxrewrite_transforms.shared.iteration.summary import Loop

_PRODUCTS = ("dot", "matmul", "vdot", "inner", "tensordot", "einsum")
_MOST_DEPTH = 4


def kept(loop: Loop, mapping: Block) -> Block:
    """The statements that map a loop's body, at the precision that its products had."""
    is_due = Fast.FULL_PRECISION.is_default(loop.site) and not loop.site.place.loops
    if not (is_due and _may_multiply_a_vector(loop.node.body, loop.inside, ())):
        return mapping
    return loop.site.code('with jax.default_matmul_precision("highest"):\n    mapping', mapping=mapping)


def _may_multiply_a_vector(block: Block, start: Facts, callers: tuple[Scope, ...]) -> bool:
    for node, facts in start.visit(block):
        call = facts.call(node)
        factors = (
            [arg for arg in call.args if facts.value(arg).kind != "str"] if call and call.name in _PRODUCTS else []
        )
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
            factors = [node.left, node.right]
        if any((facts.value(factor).rank or 0) < 2 for factor in factors):
            return True
        if isinstance(node, ast.Call) and (callee := callee_of(node.func, facts)):
            is_new = callee not in callers and len(callers) < _MOST_DEPTH
            entry = at_entry(callee, facts, values_given(callee, node, facts))
            if is_new and _may_multiply_a_vector(callee.body, entry, (*callers, callee)):
                return True
    return False
