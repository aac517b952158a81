"""In `if i > 0: x[i - 1]`, `x` may have one item fewer than the loop has steps, and so none. Tracing still reads it."""

from __future__ import annotations

import ast
import re
from typing import TypeGuard

from jaxrewrite.api import Block, Predicate, Site, names, syntax
from jaxrewrite_transforms.shared.iteration.summary import unconditional

_PADDED = "padded = x if len(x) else jnp.zeros((1, *x.shape[1:]), x.dtype)"


def from_padded_arrays(site: Site, loop: ast.For) -> tuple[Block, ast.stmt] | None:
    """Reads that a test of the counter skips go to a stand-in of one row while their array is empty."""
    inside, varying = site.facts.in_step(loop), set(names.binds(loop))
    counters = {name for name in names.binds(loop.target) if inside.bound[name].kind == "number"}
    branches = [node for node in names.walk_scope(loop.body) if isinstance(node, ast.If | ast.IfExp)]
    skipping = [b for b in branches if not syntax.is_generated(b.test) and _on_counter(b.test, counters, varying)]
    if not skipping:
        return None
    skipped = set(names.walk_scope([part for branch in skipping for part in names.children(branch)[1:]]))
    always = {syntax.path_of(node.value) for node in unconditional(loop.body) if _moves(node, counters)}
    padded: dict[str, str] = {}
    reads: dict[ast.AST, str] = {}
    for node, facts in inside.visit(loop.body):
        if node not in skipped or not _moves(node, counters):
            continue
        path, array = syntax.path_of(node.value), facts.value(node.value)
        if not path or path in always or path.endswith(".at") or not varying.isdisjoint(names.reads(node.value)):
            continue
        size = array.size()
        if array.kind not in ("array", "unknown") or site.marked(f"padded {path}"):
            continue
        if not (size and inside.ranges.proves(size - 1)):
            padded[path] = padded.get(path) or site.fresh("padded_" + re.findall(r"\w+", path)[-1])
            reads[node.value] = padded[path]
    if not padded:
        return None
    starts: Block = []
    for path, name in padded.items():
        site.mark(f"padded {name}")
        if inside.value(site.expr("x", x=path)).kind == "unknown":
            site.rely_on(Predicate.ARRAY, path)
        starts += site.code(_PADDED, padded=name, x=path)
    new = syntax.replace(loop, lambda node: syntax.load(reads[node]) if node in reads else None)
    return site.replacing([*starts, new]), new


def _on_counter(test: ast.expr, counters: set[str], varying: set[str]) -> bool:
    used = names.reads(test) & varying
    return bool(used) and used <= counters and not any(_moves(node, counters) for node in names.walk(test))


def _moves(node: ast.AST, counters: set[str]) -> TypeGuard[ast.Subscript]:
    """Whether it takes a row that depends on the counter."""
    first = next(iter(syntax.index_parts(node.slice)), None) if isinstance(node, ast.Subscript) else None
    return first is not None and not isinstance(first, ast.Slice) and not counters.isdisjoint(names.reads(first))
