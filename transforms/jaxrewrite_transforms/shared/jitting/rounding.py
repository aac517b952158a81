"""Arithmetic that gives another answer once it is compiled, or once Python's numbers have become 32-bit."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from jaxrewrite.api import Blocked, Facts, Named, Predicate, names, quoted, syntax, value_paths
from jaxrewrite_transforms.shared.jitting.region import Region

EXACT_IN_FLOAT32 = 2**24
NEAR_ONE = 9e-4
LARGE_FACTOR = 2**15
FUSED_CALLS = ("divide", "true_divide", "mean", "average", "var", "std", "linspace", "reciprocal", "deg2rad")


def require_same_arithmetic(region: Region, static: Sequence[str]) -> None:
    traced = [name for name in region.inputs if name not in static]
    _require_stable_steps(region)
    for name in traced:
        _require_narrow(region, name)
    loose = {name for name in traced if region.facts.value(syntax.load(name)).host}
    for node, facts in region.points:
        if facts.scope is not region.scope:
            continue
        if isinstance(node, ast.stmt) and (pair := syntax.assigned(node)):
            if _on_host(pair[1], facts, loose):
                loose.add(pair[0])
        elif isinstance(node, ast.BinOp | ast.Compare) and _on_host(node, facts, loose):
            _check_host_floats(region, node, facts)
            if isinstance(node, ast.BinOp):
                _check_host_integers(node, facts, loose)
        elif (
            isinstance(node, ast.Call)
            and facts.qualified(node.func) in ("jax.random.PRNGKey", "jax.random.key")
            and any(_on_host(seed, facts, loose) for seed in node.args)
        ):
            region.site.rely_on(Predicate.FITS_32_BITS, node.args[0])


def _on_host(node: ast.expr, facts: Facts, loose: set[str]) -> bool:
    """Whether Python computes it today, from inputs that `jit` would trace."""
    value = facts.value(node)
    return value.host and not value.traced and not loose.isdisjoint(value_paths(node, facts))


def _check_host_floats(region: Region, node: ast.BinOp | ast.Compare, facts: Facts) -> None:
    def examples(part: ast.expr) -> list[float]:
        paths = list(value_paths(part, facts))
        found = [seen.scalar for path in paths for seen in region.recorded(path)]
        found += [syntax.literal(region.scope.defaults.get(path)) for path in paths]
        return [number for number in found if isinstance(number, float)]

    shows: object
    if isinstance(node, ast.Compare):
        shows = any(isinstance(side, ast.BinOp) for side in (node.left, *node.comparators)) and examples(node)
    elif isinstance(node.op, ast.Sub) and syntax.literal(node.left) == 1:
        shows = any(0 < abs(1 - number) < NEAR_ONE for number in examples(node.right))
    else:
        shows = isinstance(node.op, ast.FloorDiv | ast.Mod) and examples(node)
    if shows:
        reason = f"Python computes {quoted(node)} in 64 bits, and in 32 it could come out otherwise"
        raise Blocked(node, reason, "compute it in the caller")


def _check_host_integers(node: ast.BinOp, facts: Facts, loose: set[str]) -> None:
    left, right = facts.value(node.left), facts.value(node.right)
    if "float" in (left.dtype, right.dtype):
        return
    grows = isinstance(node.op, ast.Pow | ast.LShift) and _on_host(node.right, facts, loose)
    factors = [syntax.integer(side) or 0 for side in (node.left, node.right)]
    if grows or (isinstance(node.op, ast.Mult) and max(map(abs, factors)) >= LARGE_FACTOR):
        reason = f"{quoted(node)} is exact in Python, and could overflow or truncate in 32 bits"
        raise Blocked(node, reason, "compute it in the caller, or write it with floats")


def _require_narrow(region: Region, name: str) -> None:
    """An argument is cut to 32 bits on the way in, so the original must not have used its full width."""
    value = region.facts.value(syntax.load(name))
    seen = [one for _, one in region.recorded_parts(name)]
    node = region.scope.node
    documentation = (ast.get_docstring(node) or "") if isinstance(node, ast.FunctionDef) else ""
    if seen:
        wide = any(
            (one.kind == "numpy" and one.dtype.endswith(("64", "128")))
            or (isinstance(one.scalar, int | float) and EXACT_IN_FLOAT32 < abs(one.scalar) < float("inf"))
            for one in seen
        )
    else:
        described = re.search(rf"\b{name}\b.*(numpy|float64|int64)", documentation, re.IGNORECASE)
        wide = bool(value.kind == "numpy" or described or Named.CLOCK_TIME.fits(name))
    use = next(_bare_uses(region, name), None)
    if wide and use:
        reason = f"{quoted(use)} is computed in 64 bits, and jit would first round `{name}` to 32"
        raise Blocked(use, reason, "do that step in the caller, and jit the rest")
    if use and not seen and value.kind != "number":
        region.site.rely_on(Predicate.ARRAY_OR_NARROW, name)


def _bare_uses(region: Region, name: str) -> Iterator[ast.expr]:
    """The operations on an input in which no JAX array takes part."""
    bare = {name}

    def is_bare(node: ast.expr, facts: Facts) -> bool:
        through_jax = (
            (facts.qualified(part.func) or "").startswith("jax")
            for part in names.walk(node)
            if isinstance(part, ast.Call)
        )
        return bool(bare & names.reads(node)) and not any(through_jax) and facts.value(node).stage > 0

    for node, facts in region.points:
        if isinstance(node, ast.Assign) and is_bare(node.value, facts):
            bare.update(names.binds(node.targets))
        elif isinstance(node, ast.BinOp | ast.Compare) and is_bare(node, facts):
            partners = names.reads(node) - bare
            if not any(one.kind == "jax" for other in partners for one in region.recorded(other)):
                yield node
        elif isinstance(node, ast.Call) and is_bare(node, facts):
            yield node


def _require_stable_steps(region: Region) -> None:
    """XLA may divide by multiplying, and fuse a product into a sum. A step function would show that."""
    inexact: dict[str, ast.expr] = {}
    sums: dict[str, ast.expr] = {}

    def cause(node: ast.expr, facts: Facts) -> ast.expr | None:
        if facts.value(node).stage == 0:
            return None
        for part in names.walk(node):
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
            elif isinstance(node, ast.Call) and (callee := facts.scope.callee(node.func, facts)):
                for parameter, argument in (callee.arguments(node) or {}).items():
                    inexact.update({parameter: found} if (found := cause(argument, facts)) else {})
            elif isinstance(node, ast.Return) and node.value and facts.scope is not region.scope:
                word = facts.scope.name.rpartition(".")[2]
                inexact.update({word: found} if (found := cause(node.value, facts)) else {})
            for operand in _stepped(node, facts):
                if found := cause(operand, facts):
                    reason = f"compiled, {quoted(found)} may round differently, and {quoted(node)} would jump"
                    raise Blocked(node, reason, "use `//` where a whole quotient is meant")
            if _cancels(node, facts, sums):
                raise Blocked(node, f"the compiler may simplify {quoted(node)}, which would change its value")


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
