"""A reduction over each of many small windows is one over a few strided slices of the whole array."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import Block, Facts, Poly, Site, Update, assign, names, syntax, tidy
from jaxrewrite_transforms.shared.devices import Fast
from jaxrewrite_transforms.shared.iteration.spaces import Axis, Unfit, nest_of, require, trying
from jaxrewrite_transforms.shared.iteration.steps import all_of

FORM = Fast.STRIDED_SLICES.form
_WIDEST = 4
_REDUCTIONS = ("max", "min", "amax", "amin", "sum", "mean")


def pooled(site: Site) -> Block | None:
    """The site's block, if its two loops store a reduction of `x[i * s : i * s + k, j * s : j * s + k]` at `[i, j]`."""
    with trying(site):
        axes, body = nest_of(site, 2)
        temporaries = names.binds(body[:-1])
        *others, last = tidy.inline(body, temporaries, site.live, width=400)
        update = Update.in_place(last)
        found = site.facts.call(update.value) if update else None
        if (
            others
            or not update
            or not found
            or not found.args
            or not isinstance(window := found.args[0], ast.Subscript)
        ):
            raise Unfit
        require(found.name in _REDUCTIONS and found.library in ("jax", "method") and not update.keywords)
        require(len(found.args) == 1 and not found.node.keywords and syntax.path_of(window.value))
        places = list(map(syntax.text, syntax.index_parts(update.index)))
        require(sorted(places) == sorted(axis.counter for axis in axes) and len(syntax.index_parts(window.slice)) == 2)
        axes.sort(key=lambda axis: places.index(axis.counter))
        array, inside = site.facts.value(window.value), site.facts
        require(array.kind == "array" and syntax.root_of(window) not in names.binds(site.statement))
        for axis in axes:
            inside = axis.entered(inside)
        offsets = [site.fresh(f"d{axis.counter}") for axis in axes]
        (rows, height), (cols, width) = (_strided(site, inside, window, k, axes[k], offsets[k]) for k in range(2))
        require(site.rank(array) == site.rank(site.facts.value(update.array)) == 2)
        if not Fast.STRIDED_SLICES.is_chosen(site):
            raise Unfit
        stacked = site.expr(
            "jnp.stack([x[rows, cols] for di in range(height) for dj in range(width)])",
            x=window.value,
            rows=rows,
            cols=cols,
            height=height,
            width=width,
            di=offsets[0],
            dj=offsets[1],
        )
        name = site.fresh("windows")
        reduced = syntax.changed(found.with_args([syntax.load(name)]), keywords=[ast.keyword("axis", ast.Constant(0))])
        out = site.facts.value(update.array)
        ends = [None if out.size(k) == site.facts.poly(axis.stop) else axis.stop.node() for k, axis in enumerate(axes)]
        index = getattr(syntax.subscript(update.array, [ast.Slice(upper=end) for end in ends]), "slice", ast.Slice())
        block = [assign(name, stacked), assign(update.array, replace(update, index=index, value=reduced).node())]
        doubtful = (axis.has_steps(site.facts) for axis in axes if not site.facts.proves(axis.stop))
        return site.replacing(tidy.guarded(all_of(*doubtful), block))
    return None


def _strided(
    site: Site, inside: Facts, window: ast.Subscript, position: int, axis: Axis, offset: str
) -> tuple[ast.Slice, Poly]:
    """The slice that has one entry of each window along this axis, and how wide a window is."""
    cut = syntax.index_parts(window.slice)[position]
    if not isinstance(cut, ast.Slice) or not cut.lower or not cut.upper or cut.step:
        raise Unfit
    width = Poly.parse(cut.upper) - Poly.parse(cut.lower)
    stride, rest = Poly.parse(cut.lower).linear_in(axis.counter) or (Poly(), Poly.of(1))
    require(axis.start == rest == Poly() and all(_is_small(site, size) for size in (width, stride)))
    require(axis.depends_on.isdisjoint(names.binds(site.statement)))
    size, end = inside.value(window.value).size(position), inside.poly(cut.upper)
    positive = [poly - 1 for one in (width, stride) if (poly := inside.poly(one))]
    require(size and end and inside.ranges.assuming(*positive).proves(size - end))
    # Where the windows leave no gaps, every offset ends within the last of them.
    stop = axis.stop * stride + (0 if width == stride else Poly.of(offset))
    return ast.Slice(syntax.load(offset), stop.node(), stride.node()), width


def _is_small(site: Site, size: Poly) -> bool:
    """By the text, or in each recorded call."""
    known, written = site.facts.poly(size), size.node()
    if known and known.constant is not None:
        return 0 < known.offset <= _WIDEST
    is_fixed = isinstance(written, ast.Name) and written.id not in names.binds(site.statement)
    seen = [one.scalar for one in site.seen(syntax.text(written))] if is_fixed else []
    return bool(seen) and all(isinstance(one, int) and 0 < one <= _WIDEST for one in seen)
