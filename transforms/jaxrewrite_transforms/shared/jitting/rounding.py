"""Arithmetic that gives another answer once it is compiled."""

from __future__ import annotations

import ast

from jaxrewrite.api import Blocked, Facts, callee_of, has_64_bits, is_under_jit, names, origins_of, quoted, syntax
from jaxrewrite_transforms.shared.jitting.region import Region

FUSED_CALLS = ("divide", "true_divide", "mean", "average", "var", "std", "linspace", "reciprocal", "deg2rad")
_LOST_BELOW = 1e-5
"""Added to 1 in 32 bits, a smaller number is off by more than a thousandth."""
_DRAWS = ("jax.random.choice", "jax.random.bernoulli")


def require_stable_steps(region: Region) -> None:
    """XLA may divide by multiplying, and fuse a product into a sum. A step function would show that."""
    inexact: dict[str, ast.expr] = {}
    sums: dict[str, ast.expr] = {}

    def cause(node: ast.expr, facts: Facts) -> ast.expr | None:
        if facts.value(node).stage == 0:
            return None
        chances = (call.node for part in names.walk(node) if (call := facts.call(part)) and call.qualified in _DRAWS)
        only_compared = set(names.walk([item for call in chances for item in call.keywords if item.arg == "p"]))
        for part in (part for part in names.walk(node) if part not in only_compared):
            if isinstance(part, ast.Name) and part.id in inexact:
                return inexact[part.id]
            if isinstance(part, ast.expr) and _is_rerounded(part, facts):
                return part
        return None

    for _ in range(2):  # A loop or a callee may read what is assigned further down.
        for node, facts in region.points:
            if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value:
                value = pair[1] if (pair := syntax.assigned(node)) else node.value
                sums.update(dict.fromkeys(names.binds(node), value))
                if facts.value(value).dtype not in ("int", "bool") and (found := cause(value, facts)):
                    inexact.update(dict.fromkeys(names.binds(node), found))
            elif isinstance(node, ast.Call) and (callee := callee_of(node.func, facts)):
                for parameter, argument in (callee.arguments(node) or {}).items():
                    inexact.update({parameter: found} if (found := cause(argument, facts)) else {})
            elif isinstance(node, ast.Return) and node.value and facts.scope is not region.scope:
                word = facts.scope.name.rpartition(".")[2]
                inexact.update({word: found} if (found := cause(node.value, facts)) else {})
            for operand in _stepped(node, facts):
                if found := cause(operand, facts):
                    reason = f"under jit {quoted(found)} may round differently, and change {quoted(node)} by 1"
                    raise Blocked(node, reason, "use `//` where a whole quotient is meant")
            if before_its_epsilon(node, facts):
                reason = f"under jit the constants of {quoted(node)} are added first, and the small one is lost"
                raise Blocked(node, reason, "put `jax.lax.optimization_barrier` around the difference")
            if _cancels(node, facts, sums):
                raise Blocked(node, f"the compiler may simplify {quoted(node)}, which would change its value")


def before_its_epsilon(node: ast.AST, facts: Facts) -> ast.expr | None:
    """The `1 - p` of `1 - p + 1e-8`, in code that is not compiled today."""
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)):
        return None
    for difference, term in ((node.left, node.right), (node.right, node.left)):
        if isinstance(difference, ast.BinOp) and isinstance(difference.op, ast.Sub):
            sizes = [abs(size) for side in (difference.left, difference.right) if (size := syntax.literal(side))]
            if len(sizes) == 1 and any(0 < abs(small) < _LOST_BELOW * sizes[0] for small in _numbers(term, facts)):
                scope = facts.scope
                is_python = facts.value(difference).kind == "number"
                return None if is_python or is_under_jit(scope) or has_64_bits(scope) else difference
    return None


def _numbers(node: ast.expr, facts: Facts) -> list[float]:
    """Those that the project's text shows it to be."""
    origins = origins_of(node, facts.scope.original) if syntax.path_of(node) else ()
    written = [node, *(one.what for one in origins if isinstance(one.what, ast.expr))]
    return [number for one in written if (number := syntax.literal(one)) is not None]


def _is_rerounded(node: ast.expr, facts: Facts) -> bool:
    def is_product(part: ast.expr) -> bool:
        return isinstance(part, ast.BinOp) and isinstance(part.op, ast.Mult) and facts.value(part).stage > 0

    if isinstance(node, ast.BinOp) and facts.value(node).stage > 0:
        if isinstance(node.op, ast.Div):
            return syntax.literal(node.right) not in (1, 2, 4, 8, 16, 32, 64, 128, 256, 0.5, 0.25)
        fuses = isinstance(node.op, ast.Add | ast.Sub | ast.Mult)
        return fuses and facts.value(node).dtype == "float" and any(map(is_product, (node.left, node.right)))
    call = facts.call(node)
    return bool(call and call.name in FUSED_CALLS and facts.value(node).stage > 0)


def _stepped(node: ast.AST, facts: Facts) -> list[ast.expr]:
    """The operands whose last bit can move the result by a whole step."""
    match node:
        case ast.BinOp(left, ast.FloorDiv() | ast.Mod(), right) | ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
            return [side for side in (left, right) if facts.value(side).dtype not in ("int", "bool")]
        case ast.Call() if (call := facts.call(node)) and call.args:
            if call.op.jumps and call.name != "argsort":
                return [arg for arg in call.args if facts.value(arg).dtype not in ("int", "bool")]
            if facts.value(node).dtype == "int" and call.name.startswith(("astype", "int", "uint", "array", "asarray")):
                return [call.args[0]]
    return []


def _cancels(node: ast.AST, facts: Facts, definitions: dict[str, ast.expr]) -> bool:
    def resolved(part: ast.expr) -> ast.expr:
        return definitions.get(part.id, part) if isinstance(part, ast.Name) else part

    match node:
        case ast.BinOp(left, ast.Sub(), right) if facts.value(right).stage == 0:
            inner = resolved(left)
            if isinstance(inner, ast.BinOp) and isinstance(inner.op, ast.Add):
                return facts.value(right).dtype != "int" and any(
                    syntax.same(side, right) for side in (inner.left, inner.right)
                )
        case ast.Call(_, [argument]) if (outer := facts.call(node)) and outer.name == "log":
            within = facts.call(resolved(argument))
            return bool(within and within.name == "exp")
    return False
