"""The rules of this family, and the choice between a window and a selection."""

from __future__ import annotations

import ast
from contextlib import suppress
from dataclasses import replace

from jaxrewrite.api import OPS, Assumption, Blocked, PassedOver, Predicate, Rewrite, Rule, Site, names, syntax
from jaxrewrite_transforms.masks.bounds import Fit
from jaxrewrite_transforms.masks.flow import rewrite_selections
from jaxrewrite_transforms.masks.selection import Escapes
from jaxrewrite_transforms.masks.sources import SIZED_CALLS, may_select
from jaxrewrite_transforms.masks.windows import accesses, rewrite_window
from jaxrewrite_transforms.shared.subexpressions import STATEMENTS, occurrences


def rewrite(site: Site) -> Rewrite | None:
    # The body of a module is never traced, and other modules may read its variables.
    if not site.wants_tracing or not (site.required or site.scope.parent):
        return None
    found = accesses(site)
    for access in found:
        if access.fits <= {Fit.INSIDE, Fit.UNKNOWN}:
            return rewrite_window(site, access)
    for access in found:
        if Fit.LEAVES not in access.fits:
            # A mask is right where the window runs past the end too, so it is tried first.
            if not access.update and not site.prefers("window"):
                with suppress(Blocked), site.tentatively():
                    return _as_mask(site)
            return rewrite_window(site, access)
        if access.update and access.drops_what_is_cut:
            return rewrite_window(site, access)
    if not _makes_selection(site):
        return None
    try:
        return rewrite_selections(site)
    except Escapes as escape:
        if site.required:
            raise
        site.remark("mask-dynamic-shape", f"{escape.reason}, which fails under jit; {escape.advice}")
        raise PassedOver(site.statement, escape.reason, escape.advice) from None


def _as_mask(site: Site) -> Rewrite:
    """What meets a window of fixed length is more likely to be as long as it, like a taper, than one value."""
    mark = len(site.session.ledger)
    exact = rewrite_selections(site, data_windows=True)
    told = (entry.predicate for entry in site.session.ledger[mark:] if isinstance(entry, Assumption))
    if exact is None or Predicate.SAME_FOR_EACH_ENTRY in told:
        raise PassedOver(site.statement, "a window suits it better")
    return exact


def rewrite_loop(site: Site) -> Rewrite | None:
    """Comes before the loop rules, which would keep the selection that the loop goes through."""
    assert isinstance(site.statement, ast.For)
    if not (site.wants_tracing and site.scope.parent and site.facts.value(site.statement.iter).ragged):
        return None
    found = rewrite_selections(site)
    return found and replace(found, rule="mask-loop")


def _makes_selection(site: Site) -> bool:
    if any(may_select(found.node, found.facts) for found in occurrences(site)):
        return True
    # A selection that is made in an arm and read after the `if` has to be followed from here.
    if not isinstance(site.statement, ast.If):
        return False
    after = site.facts.after([site.statement])
    held = [name for name in site.live.intersection(names.binds(site.statement)) if name in after.bound]
    return any(after.bound[name].ragged and after.bound[name].rank != 0 for name in held)


def _masks(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return any(map(_masks, names.walk(node.body + node.orelse, ast.If))) or any(map(_slices, names.walk(node)))
    if isinstance(node, ast.Subscript):
        return any(not isinstance(part, ast.Slice) and names.reads(part) for part in syntax.index_parts(node.slice))
    return _is_data_shaped(node)


def _is_data_shaped(node: ast.AST) -> bool:
    name = getattr(getattr(node, "func", None), "attr", "")
    return (name in OPS and OPS[name].data_shaped) or (name == "where" and len(getattr(node, "args", ())) == 1)


def _slices(node: ast.AST) -> bool:
    is_sized = getattr(getattr(node, "func", None), "attr", "") in SIZED_CALLS
    return (is_sized or isinstance(node, ast.Slice)) and bool(names.reads(getattr(node, "args", node)))


_ANY = (*STATEMENTS, ast.Assert)
RULES = (
    Rule(
        name="mask-select",
        summary="Boolean indexing, `nonzero` and one-argument `where` become masked whole-array operations.",
        explanation="The length of `x[mask]` depends on the data, so jit raises NonConcreteBooleanIndexError. The rule "
        "follows the selection to the reduction or the update that it ends in. It lines the mask up with the axes that "
        "it selects, and overwrites the dropped entries wherever they could make a gradient NaN.",
        example="""
        import jax
        import jax.numpy as jnp


        @jax.jit
        def log_loss(probability):
            scored = probability[probability > 0]
            return -jnp.log(scored).mean()
        """,
        statements=_ANY,
        apply=rewrite,
        traced_only=True,
        trigger=_masks,
        priority=25,
    ),
    Rule(
        name="mask-slice",
        summary="A slice whose length is traced becomes a mask over the whole axis.",
        explanation="jit needs the length of a slice at trace time. "
        "A comparison with `arange` selects the same entries "
        "and keeps the shape fixed. A bound that may be negative is counted from the end, as in Python.",
        example="""
        import jax


        @jax.jit
        def earned(rewards, steps):
            return rewards[:steps].sum()
        """,
        statements=_ANY,
        apply=rewrite,
        traced_only=True,
        trigger=_slices,
        priority=24,
    ),
    Rule(
        name="mask-window",
        summary="A slice of fixed length at a traced start becomes `lax.dynamic_slice`.",
        explanation="`dynamic_slice` needs only the length at trace time. It slides a window back where a slice would "
        "be cut short, so the window is proved to be inside its axis, or checked at trace time, or that is printed as "
        "an assumption.",
        example="""
        import jax


        @jax.jit
        def frame(signal, start):
            return signal[start : start + 256]
        """,
        statements=_ANY,
        apply=rewrite,
        traced_only=True,
        trigger=lambda node: isinstance(node, ast.Slice) and _slices(node),
        priority=26,
    ),
    Rule(
        name="mask-loop",
        summary="A loop over `x[mask]` or `jnp.where(mask)[0]` becomes a traced loop over every entry.",
        explanation="The number of steps depends on the data, which jit does not allow. The new loop takes a step "
        "for every entry, and those that the mask drops change nothing.",
        example="""
        import jax


        @jax.jit
        def smoothed(prices):
            level = 0.0
            for price in prices[prices > 0]:
                level = 0.9 * level + 0.1 * price
            return level
        """,
        statements=(ast.For,),
        apply=rewrite_loop,
        trigger=lambda node: isinstance(node, ast.For) and any(map(_masks, names.walk(node.iter))),
        priority=8,
    ),
    Rule(
        name="mask-dynamic-shape",
        summary="Reports a result whose shape really depends on the data. There is no fix.",
        explanation="No rewrite can return `x[mask]` or `jnp.unique(x)` from a jitted function. Either fix the size, "
        "with `size=` and `fill_value=`, or return the whole array with its mask and select outside jit.",
        example="""
        import jax


        @jax.jit
        def outliers(x):
            return x[abs(x) > 3]
        """,
        statements=_ANY,
        apply=rewrite,
        traced_only=True,
        trigger=_is_data_shaped,
        priority=27,
    ),
)
