"""The test of a search over tensors, for all elements at once. TorchScript has no `vmap`, so it must be elementwise."""

from __future__ import annotations

import ast
from functools import reduce

from jaxrewrite.api import Block, Blocked, assign, names, quoted, syntax, tidy
from jaxrewrite_transforms.loops.summary import Loop
from jaxrewrite_transforms.loops.whole_arrays import NotElementwise, WholeArrays
from jaxrewrite_transforms.searches.libraries import TORCH
from jaxrewrite_transforms.searches.paths import Paths


def tensor_hits(loop: Loop, paths: Paths, hits: str) -> tuple[Block, ast.expr | None, Block]:
    """Setup, a guard, and statements that give `hits` an entry for each step."""
    test = paths.test()
    if not isinstance(test, ast.expr) or loop.steps.reverse:
        raise Blocked(loop.node, "its test is not one expression")
    # The loop's variables keep their meaning for the hit, so the whole-tensor ones get names of their own.
    renames = {name: loop.site.fresh(f"all_{name}") for name in names.binds(paths.opening)}
    body = syntax.substitute([*paths.opening, assign(hits, _with_operators(loop, test))], renames)
    direct = WholeArrays(loop, 0, frozenset(), library="torch")
    try:
        block = direct.run(body, list(loop.steps.inputs), [hits])
    except NotElementwise:
        raise Blocked(test, f"{quoted(test)} is not elementwise") from None
    guard = loop.steps.has_steps(loop.outside) if direct.needs_steps else None
    return list(loop.steps.prelude), guard, tidy.inline(block, renames.values(), [hits])


def _with_operators(loop: Loop, test: ast.expr) -> ast.expr:
    match test:
        case ast.BoolOp(op, values):
            joined = ast.BitAnd() if isinstance(op, ast.And) else ast.BitOr()
            return reduce(lambda a, b: ast.BinOp(a, joined, b), [_with_operators(loop, value) for value in values])
        case ast.UnaryOp(ast.Not(), operand) if not loop.is_invariant(operand):
            return loop.site.expr(TORCH.negation, test=_with_operators(loop, operand))
        case ast.Compare(left, ops, rights) if len(ops) > 1:
            links = [ast.Compare(a, [op], [b]) for a, op, b in zip([left, *rights], ops, rights, strict=False)]
            return _with_operators(loop, ast.BoolOp(ast.And(), list(links)))
        case ast.Call(ast.Name("bool"), [operand]) | ast.Call(ast.Attribute(operand, "item"), []):
            return _with_operators(loop, operand)
    if loop.is_invariant(test):
        raise Blocked(test, f"{quoted(test)} is the same for every element")
    plain = syntax.replace(
        test,
        lambda node: (
            node.func.value
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "item"
            else None
        ),
    )
    return plain if loop.inside.value(test).dtype == "bool" else ast.Compare(plain, [ast.NotEq()], [ast.Constant(0)])
