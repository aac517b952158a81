"""Python's tests as array expressions. A comparison is negated and never flipped, because NaN fails both ways."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import reduce

from jaxrewrite.api import Facts, Role, Site, names, syntax
from jaxrewrite_transforms.shared.predication.data_tests import ORDERINGS, on_data


def is_boolean(node: ast.expr, facts: Facts) -> bool:
    value = facts.value(node)
    return value.dtype == "bool" and (
        isinstance(node, ast.Compare) or all(told.kind != "boolean" for told in value.basis)
    )


def truth(site: Site, test: ast.expr, facts: Facts) -> ast.expr:
    """An expression with the truth of `test`, in which nothing asks Python for the truth of a traced value."""
    if not on_data(site, test, facts):
        return test
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return negation(site, truth(site, operand, facts), facts)
        case ast.Compare(left, ops, rights) if len(ops) > 1:
            links: list[ast.expr] = [
                ast.Compare(a, [op], [b]) for a, op, b in zip([left, *rights], ops, rights, strict=False)
            ]
            return reduce(lambda a, b: ast.BinOp(a, ast.BitAnd(), b), links[1:], links[0] if links else test)
        case ast.Compare(
            left, [ast.In() | ast.NotIn() as within], [ast.Tuple(items) | ast.List(items) | ast.Set(items)]
        ) if (items and syntax.path_of(left) and not facts.traced(test)):
            matches = [site.expr("a == b", a=left, b=item) for item in items]
            found = reduce(lambda a, b: ast.BinOp(a, ast.BitOr(), b), matches)
            return found if isinstance(within, ast.In) else site.expr("jnp.logical_not(test)", test=found)
        case ast.BoolOp(op, [first, *others]):
            rest = truth(site, others[0] if len(others) == 1 else ast.BoolOp(op, others), facts)
            if not on_data(site, first, facts) and not _is_plain_comparison(first):
                # It is known at trace time, and may be what makes the rest safe to evaluate.
                return ast.BoolOp(op, [first, rest])
            combine = both if isinstance(op, ast.And) else either
            return combine(site, truth(site, first, facts), _without_host_division(site, rest, facts), facts)
        case ast.Call(_, [operand]) if facts.qualified(test.func) == "bool":
            return truth(site, operand, facts)
    # Python also takes the truth of an array of one element, whose axes `where` would keep.
    return site.expr("test.reshape(())", test=test) if facts.value(test).rank else test


def _is_plain_comparison(node: ast.expr) -> bool:
    if not isinstance(node, ast.Compare) or len(node.ops) > 1 or not isinstance(node.ops[0], ORDERINGS):
        return False
    return not any(isinstance(part, ast.Call | ast.Attribute) for part in names.walk(node))


def _without_host_division(site: Site, node: ast.expr, facts: Facts) -> ast.expr:
    """Python would raise on a division by zero that the left operand ruled out. JAX does not."""

    def choose(part: ast.AST) -> ast.AST | None:
        if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Div | ast.FloorDiv | ast.Mod):
            if not facts.traced(part) and not syntax.literal(part.right):
                return syntax.changed(part, right=site.expr("jnp.asarray(x)", x=part.right))
        return None

    result: ast.expr = syntax.replace(node, choose)
    return result


def negation(site: Site, test: ast.expr, facts: Facts) -> ast.expr:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Invert) and is_boolean(test.operand, facts):
        return test.operand
    if (call := facts.call(test)) and call.name == "logical_not" and is_boolean(call.args[0], facts):
        return call.args[0]
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.ops[0], ast.Eq | ast.NotEq):
        return syntax.changed(test, ops=[ast.NotEq() if isinstance(test.ops[0], ast.Eq) else ast.Eq()])
    value = facts.value(test)
    # `~True` is -2 in Python, so the operator is only for what is certain to be an array.
    if is_boolean(test, facts) and value.kind == "array" and value.traced and not (value.weak or value.host):
        return ast.UnaryOp(ast.Invert(), test)
    return site.expr("jnp.logical_not(test)", test=test)


def both(site: Site, left: ast.expr, right: ast.expr, facts: Facts) -> ast.expr:
    plain = is_boolean(left, facts) and is_boolean(right, facts)
    return site.expr("a & b" if plain else "jnp.logical_and(a, b)", a=left, b=right)


def either(site: Site, left: ast.expr, right: ast.expr, facts: Facts) -> ast.expr:
    plain = is_boolean(left, facts) and is_boolean(right, facts)
    return site.expr("a | b" if plain else "jnp.logical_or(a, b)", a=left, b=right)


def truth_value(node: ast.expr, facts: Facts) -> bool | None:
    """The value of `True`, `False` or an array made of just that."""
    call = facts.call(node)
    if call and call.name in ("array", "asarray", "bool_", "tensor") and len(call.args) == 1 and not call.node.keywords:
        node = call.args[0]
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, bool) else None


def name_for(site: Site, test: ast.expr) -> str:
    """For a variable that holds a test."""
    match test:
        case ast.Name(name):
            return site.fresh(f"was_{name}")
        case ast.Call(ast.Attribute(_, "isnan" | "isfinite" | "isinf" as function)):
            return site.fresh(f"is_{function[2:]}")
    return site.fresh("condition", role=Role.TEST, source=syntax.text(test))


@dataclass(frozen=True)
class Side:
    """One arm of a branch."""

    site: Site
    test: ast.expr
    taken: bool
    """Whether it runs where the test holds, or where it fails."""

    def select(self, mine: ast.expr, otherwise: ast.expr, facts: Facts) -> ast.expr:
        """`mine` where this arm runs."""
        test, inner = self.test, facts.call(mine)
        if inner and inner.qualified == "jax.numpy.where" and len(inner.args) == 3 and syntax.is_generated(mine):
            if syntax.same(inner.args[0], test):
                return self.select(inner.args[1 if self.taken else 2], otherwise, facts)
            if not self.taken and syntax.same(inner.args[1], otherwise):
                return Side(self.site, either(self.site, test, inner.args[0], facts), False).select(
                    inner.args[2], otherwise, facts
                )
            if self.taken and syntax.same(inner.args[2], otherwise):
                test, mine = both(self.site, test, inner.args[0], facts), inner.args[1]
        yes, no = (mine, otherwise) if self.taken else (otherwise, mine)
        if all(truth_value(part, facts) is not None for part in (yes, no)):
            yes, no = (ast.Constant(truth_value(part, facts)) for part in (yes, no))
        if all(is_boolean(part, facts) for part in (test, yes, no)):
            if (
                syntax.path_of(yes)
                and isinstance(no, ast.BinOp)
                and isinstance(no.op, ast.BitOr)
                and syntax.same(yes, no.left)
                and syntax.path_of(test) == f"was_{syntax.text(yes)}"
            ):
                return no
            if syntax.is_constant(yes, True):
                return (
                    test
                    if syntax.is_constant(no, False)
                    else either(self.site, *((no, test) if syntax.path_of(no) else (test, no)), facts)
                )
            if syntax.is_constant(yes, False):
                opposite = negation(self.site, test, facts)
                return opposite if syntax.is_constant(no, True) else both(self.site, no, opposite, facts)
        return self.site.expr("jnp.where(test, yes, no)", test=test, yes=yes, no=no)
