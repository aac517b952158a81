"""The rules of this family, and the choice between a window and a selection."""

from __future__ import annotations

from jaxrewrite.api import Rewrite, Rule, Site
from jaxrewrite_transforms.branches.subexpressions import STATEMENTS
from jaxrewrite_transforms.masks.bounds import Fit
from jaxrewrite_transforms.masks.windows import accesses, has_slice, rewrite_window


def rewrite(site: Site) -> Rewrite | None:
    if not site.wants_tracing:
        return None
    for access in accesses(site):
        if Fit.LEAVES not in access.fits:
            return rewrite_window(site, access)
    return None


RULES = (
    Rule(
        name="mask-window",
        summary="A slice of fixed length at a traced start becomes `lax.dynamic_slice`.",
        explanation="jit needs the bounds of a slice at trace time, but `dynamic_slice` needs only its length.",
        example="""
        import jax


        @jax.jit
        def frame(signal, start):
            return signal[start : start + 256]
        """,
        statements=STATEMENTS,
        apply=rewrite,
        trigger=has_slice,
        priority=45,
    ),
)
