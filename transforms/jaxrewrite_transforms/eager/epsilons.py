"""The small term of `1 - p + 1e-8` keeps a logarithm finite. XLA adds the two constants first, and so loses it."""

from __future__ import annotations

import ast

from jaxrewrite.api import Rewrite, Rule, Site, quoted, syntax
from jaxrewrite_transforms.shared.jitting.rounding import before_its_epsilon
from jaxrewrite_transforms.shared.subexpressions import STATEMENTS, occurrences


def keep_epsilon(site: Site) -> Rewrite | None:
    for found in occurrences(site) if site.required and site.heat.is_measured else ():
        if difference := before_its_epsilon(found.node, found.facts):
            kept = syntax.replace(found.node, {difference: site.expr("lax.optimization_barrier(X)", X=difference)}.get)
            return Rewrite(found.replaced_by(kept), f"under jit, {quoted(found.node)} would lose its small term")
    return None


RULE = Rule(
    name="eager-keep-epsilon",
    summary="Where another rule compiles `1 - p + 1e-8`, a barrier keeps its small term. The fix takes `--run`.",
    explanation=(
        "XLA computes that as `(1 + 1e-8) - p`, which in 32 bits is 0 where `p` is 1, and has no finite logarithm."
        " `lax.optimization_barrier(1 - p) + 1e-8` is computed as it was without jit."
    ),
    example="""
        import jax.numpy as jnp


        def cross_entropy(p, label):
            return -label * jnp.log(p + 1e-8) - (1 - label) * jnp.log(1 - p + 1e-8)
        """,
    statements=STATEMENTS,
    apply=keep_epsilon,
    trigger=lambda node: isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub),
    needs="run",
)
