"""A running total that a loop only gives off is a `cumsum` or a `cumprod` of its terms."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import Block, assign, names, syntax
from jaxrewrite_transforms.shared.devices import Fast
from jaxrewrite_transforms.shared.lowering.outputs import Lifting
from jaxrewrite_transforms.shared.predication.arms import accumulation

CUMULATIVE: dict[type[ast.operator], str] = {ast.Add: "cumsum", ast.Sub: "cumsum", ast.Mult: "cumprod"}


def lift_running_total(work: Lifting, name: str) -> None:
    start = work.loop.outside.after(work.starts)
    site, first = work.loop.site, start.bound.get(name)
    match work.users(name):
        case [step, ast.Assign([ast.Name(value)], ast.Name()) as copy] if first and start.is_bound(name):
            found = accumulation(_without_cast(work, step))
        case _:
            return
    output = next((one for one in work.outputs if one.value == value), None)
    if not found or not output or found[0] != name or name in names.reads(found[2]) or work.loop.steps.reverse:
        return
    if work.loop.is_invariant(found[2]):
        return
    term = work.facts_at(step).value(found[2])
    if type(found[1]) not in CUMULATIVE or not first.numeric or first.dtype not in ("int", "float") or output.reduces:
        return
    # A total with more axes than its terms would be lined up with the loop's axis.
    if first.rank is None or (first.rank and first.rank != term.rank) or term.dtype is None:
        return
    if first.rank and not Fast.CUMSUM_OF_ROWS.is_chosen(site):
        return
    if None in (site.dtype(first), site.rank(first), site.rank(term) if first.rank else 0) or site.prefers("scan"):
        return
    operator, running = found[1], site.fresh(f"running_{name}")
    made = site.definition(name)
    is_identity = (
        made and first.kind == "number" and syntax.literal(made[1]) == (1 if isinstance(operator, ast.Mult) else 0)
    )

    def finish(terms: ast.expr) -> Block:
        options = (
            "" if term.sure_dtype == "float" and first.kind == "number" else ", dtype=jnp.result_type(total, terms)"
        )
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


def _without_cast(work: Lifting, step: ast.stmt) -> ast.stmt:
    """A total that is kept in an array of floats is rounded to those again when it is stored."""
    pair, facts = syntax.assigned(step), work.facts_at(step)
    found = facts.call(pair[1]) if pair else None
    if pair and found and found.name == "asarray" and syntax.is_generated(found.node):
        if facts.value(syntax.load(pair[0])).dtype == "float":
            return assign(pair[0], found.args[0])
    return step
