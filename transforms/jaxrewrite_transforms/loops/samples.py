"""Loops of NumPyro's `sample` statements. In a raw scan or vmap every step would draw the same value."""

from __future__ import annotations

import ast

from jaxrewrite.api import Rule, Site, names, syntax
from jaxrewrite_transforms.shared.iteration.worth_rewriting import is_short

_SAMPLE = ("numpyro.sample", "numpyro.primitives.sample")


def advise(site: Site) -> None:
    loop = site.statement
    assert isinstance(loop, ast.For)
    calls = (node for node in names.walk_scope(loop.body) if isinstance(node, ast.Call))
    if not any(site.facts.qualified(node.func) in _SAMPLE for node in calls) or is_short(site, loop):
        return
    grown = {found[0] for node in names.walk_scope(loop.body) if (found := syntax.appended(node))}
    indexed = (node.value for node in names.walk(loop.body) if isinstance(node, ast.Subscript))
    carried = names.live_before(loop.body) & (set(names.binds(loop.body)) | (grown & set(map(syntax.path_of, indexed))))
    if carried:
        cure = f"`{min(carried)}` passes from step to step, so use numpyro.contrib.control_flow.scan"
    else:
        cure = "no step needs what another drew, so sample once, on whole arrays, inside numpyro.plate"
    message = f"each step adds a sample site, and the model compiles slowly: {cure}. The sites then become one"
    site.remark(RULE.name, message, gain=4.0)


def _mentions_sample(node: ast.AST) -> bool:
    parts = names.walk(node.body) if isinstance(node, ast.For) else ()
    return any(getattr(part, "attr", getattr(part, "id", "")) == "sample" for part in parts)


RULE = Rule(
    name="loop-of-samples",
    summary="A NumPyro model samples in a Python loop, where `plate` or its own `scan` would do. There is no fix.",
    explanation="Either gives one site in place of one for each step, so the names in a trace or a posterior change, "
    "and so do the draws. In `lax.scan` or `vmap` every step would draw the same value, so neither is ever used.",
    example="""
        import numpyro
        import numpyro.distributions as dist

        def model(heights):
            mean = numpyro.sample("mean", dist.Normal(170, 20))
            for i in range(len(heights)):
                numpyro.sample(f"height_{i}", dist.Normal(mean, 8), obs=heights[i])
        """,
    statements=(ast.For,),
    apply=advise,
    sign=r"\bsample\(",
    trigger=_mentions_sample,
    priority=5,
)
