"""Whether `lax.cond` can take the two arms of a branch, and the code that it becomes."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import (
    Assumption,
    Block,
    Facts,
    Role,
    Site,
    Stage,
    Value,
    define,
    names,
    obstacles,
    pack,
    signature,
    syntax,
    tidy,
)


def survives_staging(block: Block, facts: Facts) -> bool:
    """Inside `lax.cond`, even `x[0]` of a concrete array is traced, and Python can no longer test it."""
    indexed = {
        syntax.path_of(node.value)
        for node in names.walk(block)
        if isinstance(node, ast.Subscript) and not syntax.path_of(node)
    }
    staged = {
        name: replace(value, stage=Stage.TRACED)
        for name, value in facts.bound.items()
        if name in indexed and value.kind == "unknown" and value.stage == Stage.OPEN
    }
    return not staged or all(isinstance(found, Assumption) for found in obstacles(block, facts.binding(staged)))


def takes_both(site: Site, left: Value, right: Value) -> bool:
    """Whether `lax.cond`, which neither broadcasts nor promotes, can be expected to take the two."""
    if "none" in (left.kind, right.kind) or "str" in (left.kind, right.kind):
        return False
    if left.dtype == right.dtype == "bool":
        return True
    if any(value.kind == "number" or value.weak for value in (left, right)):
        return left.rank == right.rank == 0 and left.dtype == right.dtype is not None
    return None in (left.dtype, right.dtype) or left.dtype == right.dtype


def as_cond(site: Site, facts: Facts, test: ast.expr, arms: tuple[Block, Block], outputs: list[str]) -> Block:
    site.mark("recompiles")
    bodies = [
        tidy.inline([*(s for s in arm if not isinstance(s, ast.Pass)), ast.Return(pack(outputs))], outputs)
        for arm in arms
    ]
    operands = list(
        dict.fromkeys(name for body in bodies for name in names.binds(body) if name in names.live_before(body))
    )
    block: Block = []
    functions: list[ast.expr] = []
    for body, role in zip(bodies, (Role.ARM_IF_TRUE, Role.ARM_IF_FALSE), strict=True):
        if len(body) == 1 and isinstance(body[0], ast.Return) and body[0].value:
            functions.append(ast.Lambda(signature(operands), body[0].value))
        else:
            functions.append(syntax.load(name := _arm_name(site, role)))
            block.append(define(name, operands, body))
    return block + site.code(
        "outputs = lax.cond(test, functions, operands)",
        outputs=pack(outputs),
        test=test,
        functions=functions,
        operands=operands,
    )


def _arm_name(site: Site, role: Role) -> str:
    assert isinstance(site.statement, ast.If)
    flag = (syntax.path_of(site.statement.test) or "").rpartition(".")[2]
    word = "when" if role is Role.ARM_IF_TRUE else "unless"
    if flag and flag not in site.scope.top.original.words and site.place.loops:
        return site.fresh("iterate", "take_step")
    return site.fresh(f"{word}_{flag}") if flag.isidentifier() else site.fresh(f"{word}_true", role=role)
