"""Elementwise operations on selections.

The dropped lanes are computed too, and their cotangent is zero. Zero times an infinite or NaN derivative is NaN, so an
operand is overwritten there if the derivative depends on it, unless it is known to be harmless already.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from jaxrewrite.api import OPS, Op, Stage, is_differentiated, syntax
from jaxrewrite_transforms.masks.broadcasting import Operand, lined_up
from jaxrewrite_transforms.masks.selection import Selection, full_of
from jaxrewrite_transforms.masks.writer import Writer

LINEAR = Op(linear=True)
GROWING = frozenset({"exp", "exp2", "expm1", "sinh", "cosh"})
FOLDS: dict[str, Any] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": math.pow,
    "negative": operator.neg,
    "abs": abs,
    "square": lambda x: x * x,
    "maximum": max,
    "minimum": min,
} | {name: getattr(math, name) for name in ("sqrt", "exp", "log", "log1p", "log2", "log10", "tanh", "sin", "cos")}
OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.USub: "negative",
}


def apply(
    out: Writer,
    name: str,
    operands: Sequence[Operand],
    build: Callable[[list[ast.expr]], ast.expr],
    op: Op | None = None,
) -> Selection:
    """`name` is that of the operation in the table. `build` makes the call from the full arrays."""
    lined, dims = lined_up(out, operands)
    op = op or _operation(out, name, lined)
    for k, operand in enumerate(lined):
        if not out.differentiable:
            continue
        if not isinstance(operand, Selection):
            if name == "divide" and k == 1 and op is not LINEAR and _guards_divisor(out):
                lined[k] = _unless_empty(out, operand, lined)
        elif k in op.singular and not _is_harmless(name, op, operand):
            lined[k] = out.filled(operand, 0 if name in GROWING else op.safe)
        elif name == "power" and k == 1 and operand.fill is None:
            lined[k] = out.filled(operand, 0)
        elif not op.linear:
            lined[k] = out.made_finite(operand)
    selections = [operand for operand in lined if isinstance(operand, Selection)]
    # Where lanes cross, an entry is dropped if either is, and an operand says nothing of the other's.
    whole = all(len(s.lanes) == len(Selection(s.full, dims).lanes) for s in selections)
    fills = [o.fill if isinstance(o, Selection) else syntax.literal(o) for o in lined]
    fill, exact = _folded(name, fills) if whole else None, all(s.exact for s in selections)
    if fill is None and whole and ((name == "multiply" and 0 in fills) or (name == "divide" and fills[0] == 0)):
        fill, exact = (0 if all(s.finite for s in selections) else None), False
    finite = all(s.finite or out.value(s.full).dtype in ("int", "bool") for s in selections)
    finite = finite and (out.differentiable or op.linear)
    return Selection(build([full_of(o) for o in lined]), dims, fill, exact and fill is not None, finite)


def _guards_divisor(out: Writer) -> bool:
    if is_differentiated(out.site.scope) or out.site.prefers("general"):
        return True
    out.site.relies_on_finite_gradient("a quotient over a mask")
    return False


def _unless_empty(out: Writer, divisor: ast.expr, operands: Sequence[Operand]) -> ast.expr:
    """A divisor that all entries share, such as their sum, may be zero where there are none."""
    for lanes in (lanes for operand in operands if isinstance(operand, Selection) for lanes in operand.lanes):
        out.mask_uses += 1
        divisor = out.expr("jnp.where(jnp.any(mask), x, 1)", mask=lanes.mask, x=divisor)
    return divisor


def _operation(out: Writer, name: str, operands: Sequence[Operand]) -> Op:
    constant = [isinstance(o, ast.expr) and out.value(o).stage == Stage.STATIC for o in operands]
    if (name == "multiply" and any(constant)) or (name == "divide" and constant[1]):
        return LINEAR
    if name in ("floor_divide", "mod") and constant[1]:
        return LINEAR
    if name == "power" and isinstance(operands[1], ast.expr) and (syntax.literal(operands[1]) or 0) in (2, 3, 4):
        return OPS["multiply"]
    return OPS.get(name, LINEAR)


def _is_harmless(name: str, op: Op, operand: Selection) -> bool:
    if operand.fill is None:
        return False
    if name in GROWING:
        return abs(operand.fill) < 10
    if op.safe == 1:
        return operand.fill > 0 or (name == "log1p" and operand.fill == 0)
    return 0 < operand.fill < 1 if op.safe < 1 else operand.fill > 1


def _folded(name: str, fills: Sequence[float | None]) -> float | None:
    try:
        return None if None in fills or name not in FOLDS else FOLDS[name](*fills)
    except (ArithmeticError, ValueError, TypeError):
        return None


def binary(out: Writer, node: ast.BinOp, left: Operand, right: Operand) -> Selection:
    def build(parts: list[ast.expr]) -> ast.expr:
        return syntax.changed(node, left=parts[0], right=parts[1])

    return apply(out, OPERATORS.get(type(node.op), ""), [left, right], build)
