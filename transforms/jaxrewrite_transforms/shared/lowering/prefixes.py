"""A running total that a loop only gives off is a `cumsum` or a `cumprod` of its terms."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import Block, assign, names, syntax
from jaxrewrite_transforms.shared.lowering.outputs import Lifting
from jaxrewrite_transforms.shared.predication.arms import accumulation

CUMULATIVE: dict[type[ast.operator], str] = {ast.Add: "cumsum", ast.Sub: "cumsum", ast.Mult: "cumprod"}


def lift_running_total(work: Lifting, name: str) -> None:
    site, first = work.loop.site, work.loop.outside.bound.get(name)
    match work.users(name):
        case [step, ast.Assign([ast.Name(value)], ast.Name()) as copy] if first and work.loop.outside.is_bound(name):
            found = accumulation(step)
        case _:
            return
    output = next((one for one in work.outputs if one.value == value), None)
    if not found or not output or found[0] != name or name in names.reads(found[2]) or work.loop.steps.reverse:
        return
    term = work.facts_at(step).value(found[2])
    if type(found[1]) not in CUMULATIVE or first.rank != 0 or first.dtype == "bool" or output.reduces:
        return
    # Nothing is widened, so only a Python number is sure to take the dtype of the terms as the loop's total did.
    if first.kind != "number" or term.dtype != "float" or site.prefers("scan"):
        return
    operator, running = found[1], site.fresh(f"running_{name}")
    made = site.definition(name)
    is_identity = made and syntax.literal(made[1]) == (1 if isinstance(operator, ast.Mult) else 0)

    def finish(terms: ast.expr) -> Block:
        options = "" if term.sure_dtype else ", dtype=jnp.result_type(total, terms)"
        totals = site.expr(f"jnp.{CUMULATIVE[type(operator)]}(terms, axis=0{options})", terms=terms, total=name)
        if not is_identity or isinstance(operator, ast.Sub):
            totals = ast.BinOp(syntax.load(name), operator, totals)
        if name not in work.loop.live:
            return output.finish(totals)
        last = site.code("total = running[-1]", total=name, running=running)
        return [assign(running, totals), *output.finish(syntax.load(running)), *last]

    work.put(step, assign(value, found[2]))
    work.put(copy)
    lifted = replace(output, stacked=site.fresh("terms", f"{name}_terms"), finish=finish)
    work.outputs[work.outputs.index(output)] = lifted
    work.frozen.add(name)
