"""Shorter spellings of one and the same computation."""

from __future__ import annotations

import ast
from functools import partial

from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.language.library import LibraryCall
from jaxrewrite.language.syntax import Block, changed, integer, is_constant, is_generated, keyword, literal, same
from jaxrewrite.rewriting.finish.context import Context
from jaxrewrite.rewriting.finish.expressions import with_one_replaced
from jaxrewrite.rewriting.site import Site


def spelt_plainly(context: Context, site: Site) -> Block | None:
    if site.statement in context.written:
        return None
    return _counting(site) or _from_zero(site) or with_one_replaced(site, partial(_plainer, site))


def _counting(site: Site) -> Block | None:
    """`count += jnp.where(test, 1, 0)` adds the test itself."""
    match site.statement:
        case ast.AugAssign(total, ast.Add(), ast.Call(function, [test, one, zero]) as choice) if is_generated(choice):
            flag, start = site.facts.value(test), site.facts.value(total)
            is_count = (integer(one), integer(zero)) == (1, 0) and site.facts.qualified(function) == "jax.numpy.where"
            if is_count and flag.sure_dtype == "bool" and flag.traced and start.sure_dtype in ("int", "float"):
                return site.replacing([changed(site.statement, value=test)])
    return None


def _from_zero(site: Site) -> Block | None:
    """The test that a loop has steps is on integers, so `n > -1` is `n >= 0`."""
    match site.statement:
        case ast.If(ast.Compare(count, [ast.Gt()], [limit]) as test) if is_generated(test) and integer(limit) == -1:
            return site.replacing([changed(site.statement, test=site.expr("n >= 0", n=count))])
    return None


def _plainer(site: Site, node: ast.expr, facts: Facts) -> ast.expr | None:
    if not is_generated(node):
        return None
    match node:
        case ast.BinOp(left, ast.Add(), right) if positive := _negated(right):
            return ast.BinOp(left, ast.Sub(), positive) if facts.value(node).dtype == "float" else None
        case ast.Attribute(ast.Attribute(array, "T"), "T"):
            return array
        case ast.Slice(ast.Constant(0), _, None):
            return changed(node, lower=None)
        case ast.Lambda(args, ast.Call(ast.Name() as function, given, [])) if given and not args.defaults:
            own = [arg.arg for arg in args.args]
            return function if own == [getattr(arg, "id", "") for arg in given] and function.id not in own else None
    call = facts.call(node)
    return _plainer_call(site, call, facts) if call and call.library == "jax" and call.args else None


def _negated(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.UnaryOp(ast.USub(), operand):
            return operand
        case ast.BinOp(left, ast.Mult() | ast.Div()) if positive := _negated(left):
            return changed(node, left=positive)
    return None


def _plainer_call(site: Site, call: LibraryCall, facts: Facts) -> ast.expr | None:
    first = facts.value(call.args[0])
    match call.name, call.args:
        case "where", [ast.UnaryOp(ast.Invert(), test), yes, no] if facts.value(test).sure_dtype == "bool":
            return call.with_args([test, no, yes])
        case "where", [test, ast.Constant(True), ast.Constant(False)] if first.kind == "array" and first.traced:
            return test if first.sure_dtype == "bool" else None
        case "where", [_, _, _]:
            return _one_where(site, call, facts)
        case "logical_not", [operand] if first.kind == "array" and first.traced and not (first.weak or first.host):
            return ast.UnaryOp(ast.Invert(), operand) if first.sure_dtype == "bool" else None
        case "logical_and" | "logical_or", [left, right] if {facts.value(left).dtype, facts.value(right).dtype} == {
            "bool"
        }:
            is_sure = first.sure_dtype and facts.value(right).sure_dtype and first.traced
            return (
                ast.BinOp(left, ast.BitAnd() if call.name == "logical_and" else ast.BitOr(), right) if is_sure else None
            )
        case "sum" | "prod" | "roll" | "flip", _ if (
            integer(keyword(call.node, "axis")) == 0 and site.asserted_rank(first) == 1
        ):
            return changed(call.node, keywords=[item for item in call.node.keywords if item.arg != "axis"])
        case "array", [ast.List([row])] if facts.value(row).kind == "array" and not call.node.keywords:
            return site.expr("x[None]", x=row) if isinstance(row, ast.Name) and not facts.value(row).weak else None
        case "moveaxis", [ast.Call(ast.Call() as inner) as mapped, source, target] if is_constant(source, 0):
            vmap = facts.call(inner)
            if vmap and vmap.name == "vmap" and is_generated(inner) and not keyword(inner, "out_axes"):
                return changed(mapped, func=changed(inner, keywords=[*inner.keywords, ast.keyword("out_axes", target)]))
    if call.name == "moveaxis" and first.rank == 2 and {(integer(a) or 0) % 2 for a in call.args[1:]} == {0, 1}:
        return site.expr("x.T", x=call.args[0]) if site.asserted_rank(first) else None
    return None


def _one_where(site: Site, outer: LibraryCall, facts: Facts) -> ast.expr | None:
    """Two choices that share their other arm are one."""
    test, yes, no = outer.args
    for position, (arm, other) in enumerate(((yes, no), (no, yes))):
        inner = facts.call(arm)
        if not (inner and inner.name == "where" and len(inner.args) == 3 and is_generated(arm)):
            continue
        if same(inner.args[0], test):
            return outer.with_args([test, inner.args[1], no] if position == 0 else [test, yes, inner.args[2]])
        values = [facts.value(part) for part in (test, inner.args[0])]
        is_simple = isinstance(other, ast.Name) or literal(other) is not None
        is_boolean = all(v.dtype == "bool" and all(told.kind != "boolean" for told in v.basis) for v in values)
        if is_simple and is_boolean:
            if position == 0 and same(inner.args[2], other):
                return outer.with_args([site.expr("a & b", a=test, b=inner.args[0]), inner.args[1], other])
            if position == 1 and same(inner.args[1], other):
                return outer.with_args([site.expr("a | b", a=test, b=inner.args[0]), other, inner.args[2]])
    return None
