"""A size that strayed into `jax.numpy` goes back to the host. Under jit, even `jnp.ceil(2.5)` is a tracer."""

from __future__ import annotations

import ast

from jaxrewrite.api import (
    Block,
    Facts,
    Obstacle,
    Rewrite,
    Rule,
    Site,
    assign,
    callee_of,
    is_traced,
    names,
    needs_of,
    quoted,
    syntax,
)
from jaxrewrite_transforms.shared.subexpressions import STATEMENTS

_ON_INTEGERS = {
    "maximum": "max(args)",
    "minimum": "min(args)",
    "max": "max(args)",
    "min": "min(args)",
    "sum": "sum(args)",
    "prod": "math.prod(args)",
    "abs": "abs(args)",
}
_ROUNDINGS = {"ceil": "math.ceil(args)", "floor": "math.floor(args)"}


def rewrite_size(site: Site) -> Rewrite | None:
    if not is_traced(site.scope) or site.required or isinstance(site.statement, ast.FunctionDef):
        return None
    for size in _sizes(site):
        if (definitions := _definitions(site, size)) is None:
            continue
        block = [new for old in site.before for new in (_on_host(site, old) if old in definitions else [old])]
        block += _with_size_on_host(site, size)
        if block != [*site.before, site.statement]:
            message = f"{quoted(size)} is computed with jax.numpy, so under jit it is traced where a size is needed"
            return Rewrite([*block, *site.following], message, gain=3)
    return None


def _sizes(site: Site) -> list[ast.expr]:
    """What the statement needs as a Python integer, itself or in a callee."""
    found = [part for obstacle in site.blockers for part in _integers_in(obstacle, site.facts)]
    for node in names.walk(syntax.header_of(site.statement)):
        if isinstance(node, ast.Call) and (callee := callee_of(node.func, site.facts)):
            needed = {name for need in needs_of(callee) if need.is_hard for name in need.names}
            found += [value for name, value in (callee.arguments(node) or {}).items() if name in needed]
    return [size for size in found if site.facts.value(size).surely_traced]


def _integers_in(obstacle: Obstacle, facts: Facts) -> list[ast.expr]:
    call = facts.call(obstacle.node)
    if obstacle.need == "host" and call and call.qualified in ("int", "item", "round"):
        return [call.node]
    if obstacle.need != "size":
        return []
    is_compound = isinstance(obstacle.operand, ast.Slice | ast.Tuple | ast.List)
    parts = names.children(obstacle.operand) if is_compound else [obstacle.operand]
    return [part for part in parts if isinstance(part, ast.expr)]


def _definitions(site: Site, size: ast.expr) -> set[ast.stmt] | None:
    """The earlier statements that trace it, or None if it depends on anything that really is traced."""
    found: set[ast.stmt] = set()
    pending = [(size, site.index)]
    changed_here = set(names.binds(site.statement)) if syntax.blocks_of(site.statement) else set()
    while pending:
        node, position = pending.pop()
        facts = site.start.after(site.block[:position])
        for name in _values_in(node):
            earlier = [k for k in range(position) if name in names.binds(site.block[k])]
            if name in changed_here or (name in site.scope.locals and name not in facts.bound):
                return None
            if not facts.traced(syntax.load(name)) or site.scope.owner_of(name) is site.scope.module.scope:
                continue
            if not earlier or not (pair := syntax.assigned(site.block[earlier[-1]])):
                return None
            found.add(site.block[earlier[-1]])
            pending.append((pair[1], earlier[-1]))
    return found


def _values_in(node: ast.AST) -> set[str]:
    if getattr(node, "attr", "") in ("shape", "ndim", "size") or (
        isinstance(node, ast.Call) and syntax.text(node.func) == "len"
    ):
        return set()
    if isinstance(node, ast.Name):
        return {node.id}
    return {name for child in names.children(node) for name in _values_in(child)}


def _with_size_on_host(site: Site, size: ast.expr) -> Block:
    statement, facts = site.statement, site.facts
    if not _calls_jax(size, facts):
        return [statement]
    if (pair := syntax.assigned(statement)) and pair[1] is size:
        return _on_host(site, statement)
    if exact := _in_python(site, size, facts):
        return [syntax.replace(statement, {size: exact}.get)]
    name = site.fresh("size", "length", "count")
    return [*_at_trace_time(site, assign(name, size)), syntax.replace(statement, {size: syntax.load(name)}.get)]


def _on_host(site: Site, statement: ast.stmt) -> Block:
    facts = site.start.after(site.block[: site.block.index(statement)])
    value = getattr(statement, "value")  # noqa: B009
    if not _calls_jax(value, facts):
        return [statement]
    exact = _in_python(site, value, facts)
    return [syntax.changed(statement, value=exact)] if exact else _at_trace_time(site, statement)


def _calls_jax(node: ast.expr, facts: Facts) -> bool:
    """Arithmetic on an array calls JAX too."""
    return any(
        isinstance(part, ast.expr) and facts.value(part).kind == "array" and facts.traced(part)
        for part in _computed(node)
    )


def _computed(node: ast.AST) -> list[ast.AST]:
    if getattr(node, "attr", "") in ("shape", "ndim", "size") or isinstance(node, ast.Name):
        return []
    return [node, *(part for child in names.children(node) for part in _computed(child))]


def _at_trace_time(site: Site, statement: ast.stmt) -> Block:
    """32-bit rounding can put a quotient on the other side of a whole number, so JAX goes on computing it."""
    return site.code("with jax.ensure_compile_time_eval():\n    statement", statement=[statement])


def _in_python(site: Site, node: ast.expr, facts: Facts) -> ast.expr | None:
    """The same without JAX, if all of it is arithmetic on integers, which Python does alike."""
    if not facts.traced(node):
        return node if _is_whole(node, facts) else None
    call = facts.call(node)
    if isinstance(node, ast.BinOp | ast.Tuple | ast.List) and not isinstance(getattr(node, "op", None), ast.Div):
        parts = {part: _in_python(site, part, facts) for part in names.children(node) if isinstance(part, ast.expr)}
        return syntax.replace(node, parts.get) if all(parts.values()) else None
    if call is None or not call.args or call.node.keywords:
        return None
    if call.name in _ROUNDINGS:
        return site.expr(_ROUNDINGS[call.name], args=call.args) if _is_ratio(call.args[0], facts) else None
    args = [_in_python(site, arg, facts) for arg in call.args[: 1 if call.name == "astype" else None]]
    if not all(args):
        return None
    if call.name in ("int", "item", "astype") or (
        call.name in ("array", "asarray") and facts.value(call.args[0]).kind == "tuple"
    ):
        return args[0]
    return site.expr(_ON_INTEGERS[call.name], args=args) if call.name in _ON_INTEGERS else None


def _is_whole(node: ast.expr, facts: Facts) -> bool:
    value = facts.value(node)
    is_shape = any(getattr(part, "attr", "") == "shape" for part in names.walk(node)) and value.kind == "tuple"
    return is_shape or all(item.dtype == "int" and item.kind == "number" for item in value.items or [value])


def _is_ratio(node: ast.expr, facts: Facts) -> bool:
    sides = [node.left, node.right] if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div) else [node]
    return not facts.traced(node) and all(_is_whole(side, facts) for side in sides)


RULE = Rule(
    name="concrete-size",
    summary="A size that is computed with `jax.numpy` from Python values goes back to the host.",
    explanation="Under jit every `jnp` call gives a tracer, even on constants. Arithmetic on integers becomes plain "
    "Python. Anything else goes under `jax.ensure_compile_time_eval`, which keeps its 32-bit rounding.",
    example="""
        import jax
        import jax.numpy as jnp


        @jax.jit
        def first_half(signal):
            middle = int(jnp.ceil(len(signal) / 2))
            return signal[:middle]
        """,
    statements=STATEMENTS,
    apply=rewrite_size,
    trigger=lambda node: isinstance(node, ast.Call | ast.Slice),
    sign=r"\b(j?np|jax)\.",
    traced_only=True,
    priority=4,
    prepares=True,
)
