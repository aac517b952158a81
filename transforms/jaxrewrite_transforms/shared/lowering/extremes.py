"""A running maximum or minimum of integers is a reduction. That of floats stays a scan, for the gradient of a tie."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, assign, names, syntax
from jaxrewrite_transforms.shared.lowering.empty_loops import WithoutSteps
from jaxrewrite_transforms.shared.lowering.outputs import Lifting, Output


def lift_extreme(work: Lifting, name: str) -> None:
    site, first, users = work.loop.site, work.loop.outside.bound.get(name), work.users(name)
    pair = syntax.assigned(users[0]) if len(users) == 1 else None
    if not pair or pair[0] != name or not first or first.sure_dtype != "int" or not work.loop.outside.is_bound(name):
        return
    facts = work.facts_at(users[0])
    choice = facts.call(pair[1])
    if not (choice and choice.name == "where" and len(choice.args) == 3 and syntax.path_of(choice.args[2]) == name):
        choice = None
    found = facts.call(choice.args[1] if choice else pair[1])
    if not found or found.qualified not in ("jax.numpy.maximum", "jax.numpy.minimum") or len(found.args) != 2:
        return
    total, term = sorted(found.args, key=lambda operand: syntax.path_of(operand) != name)
    if syntax.path_of(total) != name or name in names.reads([term, *(choice.args[:1] if choice else ())]):
        return
    if facts.value(term).sure_dtype != "int":
        return
    value = site.fresh("candidate")
    work.put(users[0], assign(value, choice.with_args([choice.args[0], term, total]) if choice else term))

    def finish(stacked: ast.expr) -> Block:
        return [assign(name, found.with_args([total, site.expr(f"jnp.{found.name[:3]}(x, axis=0)", x=stacked)]))]

    site.mark("reduces")
    work.frozen.add(name)
    work.outputs.append(
        Output(value, site.fresh("candidates"), finish, without_steps=WithoutSteps.RAISES, reduces=True)
    )
