"""Rewrites the statements that a selection flows through, starting at the one that makes it."""

from __future__ import annotations

import ast

from jaxrewrite.api import Blocked, Rewrite, Site, names, quoted, syntax
from jaxrewrite_transforms.masks import statements
from jaxrewrite_transforms.masks.selection import Hints, Restart
from jaxrewrite_transforms.masks.writer import Writer

MAX_PASSES = 40


class _Untouched(Exception):
    """The statement makes no selection, or only inside its own blocks."""


def rewrite_selections(site: Site, data_windows: bool = False) -> Rewrite | None:
    hints = Hints()
    for _ in range(MAX_PASSES):
        try:
            with site.tentatively():
                return _one_pass(site, hints, data_windows)
        except Restart:
            continue
        except _Untouched:
            return None
    raise Blocked(site.statement, "too many masked arrays depend on each other here", "split the function up")


def _one_pass(site: Site, hints: Hints, data_windows: bool) -> Rewrite:
    out = Writer(site, site.facts, hints, site.statement, statements.run_all, data_windows, before=site.before)
    out.differentiable = not site.marked("ported")  # NumPy had no gradients to keep.
    out.closures = [node for node in site.before if isinstance(node, ast.FunctionDef)]
    remaining, live = [site.statement, *site.following], site.live
    while remaining:
        statement, *remaining = remaining
        statements.run(out, statement, remaining, site.place.live)
        live = names.live_before(remaining, site.place.live)
        if not out.sources:
            raise _Untouched
        counted = [name for name in live if out.key(syntax.load(name)) in {*out.counts, *out.picks}]
        if live.isdisjoint(out.selections) and not counted:
            break
    if held := live.intersection(out.selections):
        reason = f"`{min(held)}` is read after this block, and its shape depends on the data"
        raise Blocked(site.statement, reason, "keep the whole array with its mask")
    first = out.sources[0]
    is_slice = any(isinstance(node, ast.Slice) and names.reads(node) for node in names.walk(first))
    message = f"the shape of {quoted(first)} depends on the data, which fails under jit; a mask keeps it fixed"
    block = [*site.before, *out.tidied(live), *remaining]
    for target in out.guarded_loops:
        loop = next((node for node in block if getattr(node, "target", None) is target), None)
        if loop is None:
            raise Blocked(
                site.statement,
                "a nested loop walks a masked array, whose length depends on the data",
                "select next to that loop",
            )
        block = site.delegate(block, loop).block
    return Rewrite(block, message, rule="mask-slice" if is_slice else "mask-select", form="where", gain=3)
