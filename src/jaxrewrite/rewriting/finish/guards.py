"""Takes out the tests for an empty loop that change nothing, and joins the updates that two arms make."""

from __future__ import annotations

import ast

from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.poly import Poly
from jaxrewrite.language.names import Comprehension, binds, changes, reads, walk
from jaxrewrite.language.syntax import Block, assigned, changed, header_of, integer, is_generated, same
from jaxrewrite.rewriting.finish.context import Context
from jaxrewrite.rewriting.site import Site

_NEED_AN_ITEM = ("stack", "vstack", "hstack", "dstack", "column_stack", "concatenate", "concat")
_NEED_AN_ENTRY = ("max", "min", "amax", "amin", "argmax", "argmin")
_MAY_NOT_RUN = ast.IfExp | ast.BoolOp | ast.Lambda | Comprehension


def without_needless_guard(context: Context, site: Site) -> Block | None:
    """Where the original raises after a loop with no steps, the rewrite need not handle one."""
    guard = site.statement
    if not (isinstance(guard, ast.If) and is_generated(guard) and is_generated(guard.test)):
        return None
    match guard.test:
        case ast.Compare(count, [ast.Gt()], [limit]) if not site.facts.traced(guard.test):
            spare = site.facts.poly(Poly.parse(count) - Poly.parse(limit))
        case _:
            return None
    is_needless = site.facts.ranges.proves(spare and spare - 1) or _fails_without_steps(context, site, guard, spare)
    return site.replacing(guard.body) if is_needless else None


def _fails_without_steps(context: Context, site: Site, guard: ast.If, steps: Poly | None) -> bool:
    skipped = [*guard.orelse, *site.following]
    for position, statement in enumerate(skipped):
        if not isinstance(statement, ast.Assign | ast.AugAssign | ast.Return):
            return False
        facts = site.facts.after(skipped[:position])
        if any(
            _fails(node, facts, steps) for node in walk(header_of(statement), _MAY_NOT_RUN) if not is_generated(node)
        ):
            return True
    return False


def _fails(node: ast.AST, facts: Facts, steps: Poly | None) -> bool:
    call = facts.call(node)
    if not call or call.library not in ("jax", "method") or not call.args:
        return False
    value = facts.value(call.args[0])
    if call.name in _NEED_AN_ITEM:
        return value.kind == "list" and value.items == ()
    is_of_all = len(call.args) == 1 and not call.node.keywords
    return call.name in _NEED_AN_ENTRY and is_of_all and steps is not None and value.size() == steps


def without_repeated_assertion(context: Context, site: Site) -> Block | None:
    statement = site.statement
    if not (isinstance(statement, ast.Assert) and is_generated(statement)):
        return None
    for earlier in reversed(site.before):
        if isinstance(earlier, ast.Assert) and same(earlier.test, statement.test):
            return site.replacing([])
        if not reads(statement).isdisjoint(changes(earlier)):
            break
    return None


def with_blocks_joined(context: Context, site: Site) -> Block | None:
    """Two `with` statements in a row that a rule has made for the same context."""
    match site.block[site.index : site.index + 2]:
        case [ast.With([one]) as first, ast.With([other]) as second] if is_generated(first) and is_generated(second):
            if same(one.context_expr, other.context_expr):
                return [*site.before, changed(first, body=[*first.body, *second.body]), *site.following[1:]]
    return None


def with_updates_joined(context: Context, site: Site) -> Block | None:
    """`x += where(c, a, 0)` and then `x += where(c, 0, b)` is `x += where(c, a, b)`."""
    first = _one_armed(site, site.statement)
    for position, statement in enumerate(site.following) if first and site.statement not in context.written else ():
        assert first
        (name, test, yes, _), second = first, _one_armed(site, statement)
        if second and second[0] == name and same(second[1], test) and integer(first[3]) == integer(second[2]) == 0:
            if statement in context.written or name in reads(second[3]):
                return None
            joined = site.code("x += jnp.where(test, a, b)", x=name, test=test, a=yes, b=second[3])
            return [*site.before, *site.following[:position], *joined, *site.following[position + 1 :]]
        if name in reads(statement) or not {name, *reads([test, yes])}.isdisjoint(binds(statement)):
            return None
        if not (assigned(statement) or isinstance(statement, ast.Assign)):
            return None
    return None


def _one_armed(site: Site, statement: ast.stmt) -> tuple[str, ast.expr, ast.expr, ast.expr] | None:
    """The name, the test and the two terms that it adds."""
    match statement:
        case ast.AugAssign(ast.Name(name), ast.Add() | ast.Sub() as op, ast.Call(function, [test, yes, no]) as choice):
            if not is_generated(choice) or site.facts.qualified(function) != "jax.numpy.where":
                return None
            if isinstance(op, ast.Sub):
                if site.facts.value(choice).dtype != "float":
                    return None
                yes, no = (part if integer(part) == 0 else _minus(part) for part in (yes, no))
            return name, test, yes, no
    return None


def _minus(node: ast.expr) -> ast.expr:
    is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div)
    return (
        changed(node, left=_minus(node.left))
        if isinstance(node, ast.BinOp) and is_product
        else ast.UnaryOp(ast.USub(), node)
    )
