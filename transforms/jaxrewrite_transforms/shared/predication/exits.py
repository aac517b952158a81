"""Reshapes blocks so that `return`, `break` and `continue` come last on their path."""

from __future__ import annotations

import ast
from collections.abc import Callable

from jaxrewrite.api import Block, Blocked, names, syntax

MAX_COPIES = 200


def folded(block: Block, leaf: Callable[[ast.stmt | None], Block]) -> Block:
    """With what follows a branch that may exit moved into its arms.

    Each path then ends in `leaf(exit)`, or in `leaf(None)` if it reaches the end of the block.
    """
    for position, statement in enumerate(block):
        if isinstance(statement, ast.Return | ast.Break | ast.Continue):
            return [*block[:position], *leaf(statement)]
        if isinstance(statement, ast.Raise):
            return block[: position + 1]
        if isinstance(statement, ast.If) and syntax.loop_exits([statement]):
            rest = block[position + 1 :]
            body, orelse = (folded([*arm, *rest], leaf) for arm in (statement.body, statement.orelse))
            result = syntax.changed(statement, body=body or [ast.Pass()], orelse=orelse)
            if sum(isinstance(node, ast.stmt) for node in names.walk(result)) > MAX_COPIES:
                raise Blocked(statement, "it has too many `return`, `break` and `continue` statements to merge")
            return [*block[:position], result]
        if exits := syntax.loop_exits([statement]):
            raise Blocked(exits[0], "it returns or breaks from inside another loop or block")
    return [*block, *leaf(None)]
