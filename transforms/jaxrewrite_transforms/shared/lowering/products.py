"""A sum over the steps of a weight times a vector is one `@`, which keeps no array of the terms."""

from __future__ import annotations

import ast
from dataclasses import replace
from functools import reduce

from jaxrewrite.api import Block, Facts, assign, names, syntax, tidy
from jaxrewrite_transforms.shared.devices import Fast
from jaxrewrite_transforms.shared.lowering.outputs import Lifting, Output
from jaxrewrite_transforms.shared.subexpressions import factors_of

Factor = tuple[int, ast.expr]


def with_product(work: Lifting) -> Lifting | None:
    """The same work with the two sides of the product as its outputs, if all that it gives is such a sum."""
    site, output = work.loop.site, work.outputs[0]
    if work.outputs[1:] or not output.reduces or not work.body:
        return None
    *body, last = _with_term_written_out(work)
    facts, pair = work.loop.inside.after(body), syntax.assigned(last)
    sides = _sides(work, factors_of(pair[1]), facts) if pair and pair[0] == output.value else None
    if sides is None or not any(map(_is_sum, names.walk(output.finish(syntax.load(output.stacked))))):
        return None
    weight, vector = site.fresh("weight"), site.fresh("vector")
    first = Output(weight, site.fresh("weights"), lambda _: [], reduces=True)
    weights = syntax.load(first.stacked)

    def finish(stacked: ast.expr) -> Block:
        template = 'jnp.matmul(a, b, precision="highest")' if Fast.FULL_PRECISION.is_chosen(site) else "a @ b"
        # In a nest the steps run along the last axis, and the two transposes cancel.
        is_turned = site.place.loops and facts.value(sides[1]).rank
        a, b = (site.expr("x.T", x=stacked), weights) if is_turned else (weights, stacked)
        product = site.expr(template, a=a, b=b)
        block: Block = syntax.replace(output.finish(stacked), lambda node: product if _is_sum(node) else None)
        return block

    second = replace(output, value=vector, stacked=site.fresh("vectors"), finish=finish)
    return replace(work, body=[*body, assign(weight, sides[0]), assign(vector, sides[1])], outputs=[first, second])


def _with_term_written_out(work: Lifting) -> Block:
    pair = syntax.assigned(work.body[-1])
    named = [pair[1].id] if pair and isinstance(pair[1], ast.Name) else []
    return tidy.inline(work.body, named, work.loop.live, width=400)


def _is_sum(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and syntax.is_generated(node) and getattr(node.func, "attr", "") == "sum"


def _sides(work: Lifting, factors: list[Factor], facts: Facts) -> tuple[ast.expr, ast.expr] | None:
    """A scalar and a vector that both change from step to step, or the two entries of a plain dot product."""
    loop, site = work.loop, work.loop.site
    values = [facts.value(factor) for _, factor in factors]
    is_dot = len(factors) == 2 and all(isinstance(factor, ast.Name | ast.Subscript) for _, factor in factors)
    ranks = [value.rank for value in values]
    if ranks.count(0) < len(ranks) - 1 or not (1 in ranks or (is_dot and ranks == [0, 0])):
        return None
    place = ranks.index(1) if 1 in ranks else 1
    (power, vector), others = factors[place], [*factors[:place], *factors[place + 1 :]]
    if power < 0 or loop.is_invariant(vector) or all(loop.is_invariant(factor) for _, factor in others):
        return None
    # A boolean factor removes a NaN where a matrix product would not, and integers could wrap in another order.
    arrays = [value for value in values if value.kind != "number"]
    # Only in a nest is it so much faster as to be worth an assertion.
    if any((value.dtype if site.place.loops else value.sure_dtype) != "float" for value in arrays):
        return None
    if not all(map(site.dtype, arrays)):
        return None
    if None in map(site.rank, values):
        return None
    first = others.pop(0)[1] if others[0][0] > 0 else ast.Constant(1)
    return (
        reduce(lambda left, one: ast.BinOp(left, ast.Mult() if one[0] > 0 else ast.Div(), one[1]), others, first),
        vector,
    )
