"""Whether all the steps of a loop at once would hold more than its inputs and its outputs do."""

from __future__ import annotations

import ast
import math

from jaxrewrite.api import Block, Facts, Named, Site, Update, is_traced, names, syntax
from jaxrewrite_transforms.shared.devices import Fast
from jaxrewrite_transforms.shared.iteration.summary import Loop
from jaxrewrite_transforms.shared.lowering.outputs import Lifting, term_of
from jaxrewrite_transforms.shared.predication.arms import accumulation

GATHERS_ROWS = "gathers rows"
"""A hint that the steps are far more than the rows which they look up."""
_SMALLEST_TABLE, _TIMES_A_ROW = 4096, 8


def outgrows_its_inputs(work: Lifting, name: str) -> bool:
    """Whether what a step adds to a total may be larger than the row that it reads, so that a stack of them is too."""
    loop, term = work.loop, term_of(work, name)
    # Under jit the sum is fused with its terms, and an outer loop goes in batches.
    if term.rank == 0 or loop.site.place.loops or is_traced(loop.site.scope):
        return False
    indexed = {node.value for node in names.walk(loop.node.body) if isinstance(node, ast.Subscript)}
    rows, shared = [0], []
    for node, facts in loop.inside.visit(loop.node.body):
        if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript) or node in indexed:
            continue
        if isinstance(node.ctx, ast.Store):
            continue
        value, path = facts.value(node), syntax.path_of(node) or ""
        if loop.is_invariant(node):
            if path and not facts.qualified(node) and value.kind in ("array", "numpy", "unknown"):
                shared.append(value.rank if value.rank is not None else _likely_rank(loop, path, facts))
        elif isinstance(node, ast.Subscript) or path in names.binds(loop.node.target):
            rows.append(value.rank or 0)
    if term.rank is not None:
        return term.rank > max(rows)
    return bool(loop.outside.bound[name].rank) or any(rank is None or rank > max(rows) for rank in shared)


def _likely_rank(loop: Loop, path: str, facts: Facts) -> int | None:
    if (rank := loop.site.value(path).rank) is not None:
        return rank
    word = path.rpartition(".")[2]
    is_looked_into = any(other.startswith((f"{path}.", f"{path}[")) for other in facts.bound)
    is_scalar = is_looked_into or Named.SCALAR.fits(word) or Named.REAL.fits(word) or word in facts.scope.defaults
    return 0 if is_scalar else None


def is_copied_at_each_step(site: Site, test: ast.expr, body: Block) -> bool:
    """Whether an `if` in a loop writes one entry of an array that it tests, and sets something else as well."""
    if not site.place.loops or len(names.binds(body)) < 2:
        return False
    updates = filter(None, map(Update.in_place, body))
    tested = {syntax.text(node) for node in names.walk(test) if isinstance(node, ast.Subscript)}
    is_flagged = any(
        isinstance(getattr(statement, "value", None), ast.Constant) or accumulation(statement) for statement in body
    )
    # At a counter, the write may yet be moved out of the loop.
    scattered = (
        one
        for one in updates
        if not any(
            site.facts.ranges.proves(site.facts.poly(p))
            for p in syntax.index_parts(one.index)
            if not isinstance(p, ast.Slice)
        )
    )
    return (
        is_flagged
        and any(syntax.text(one.slot) in tested for one in scattered)
        and Fast.SKIPPED_WRITES.is_default(site)
    )


def spreads_over_a_table(loop: Loop) -> bool:
    """Whether each step makes a whole table and reduces it, so that all steps at once would hold a table each."""
    return _is_written_so(loop) or _was_traced_so(loop) or _gathers_rows(loop)


def _gathers_rows(loop: Loop) -> bool:
    if GATHERS_ROWS not in loop.site.place.hints or loop.site.place.loops:
        return False
    reads = ((node, facts) for node, facts in loop.inside.visit(loop.node.body) if isinstance(node, ast.Subscript))
    return any(facts.value(node).rank != 0 and not loop.is_invariant(node.slice) for node, facts in reads)


def _was_traced_so(loop: Loop) -> bool:
    """The table may be made in a function that the step calls."""
    calls = ((node, facts) for node, facts in loop.inside.visit(loop.node.body) if isinstance(node, ast.Call))
    is_opaque = any(
        not (facts.call(n) or Update.of(n) or getattr(n.func, "attr", "") == "append") for n, facts in calls
    )
    trace = loop.site.trace(loop.node.body, loop.varying) if is_opaque and not loop.site.place.loops else None
    if trace is None:
        return False
    kept = (math.prod(seen.shape) for path, seen in trace.after.items() if path in loop.varying)
    return trace.largest >= max(_SMALLEST_TABLE, _TIMES_A_ROW * max(kept, default=1))


def _is_written_so(loop: Loop) -> bool:
    held: dict[str, set[int | None]] = {}
    for node, facts in loop.inside.visit(loop.node.body):
        if isinstance(node, ast.stmt) and (pair := syntax.assigned(node)):
            held[pair[0]] = _shared_ranks(loop, pair[1], facts, held, in_products=False)
        call = facts.call(node)
        if call and call.op.role == "reduction" and call.args and not loop.is_invariant(call.args[0]):
            is_along = call.argument(2 if call.name == "norm" else 1, "axis") is not None
            ranks = _shared_ranks(loop, call.args[0], facts, held, in_products=True)
            if any(is_along if rank is None else rank > 1 for rank in ranks):
                return True
    return False


def _shared_ranks(
    loop: Loop, node: ast.expr, facts: Facts, held: dict[str, set[int | None]], *, in_products: bool
) -> set[int | None]:
    """The ranks of the arrays that all steps share, and that a step's own value is broadcast against."""
    if loop.is_invariant(node):
        return set()
    if isinstance(node, ast.Name):
        return held.get(node.id, set())
    call = facts.call(node)
    if isinstance(node, ast.BinOp) and (in_products or not isinstance(node.op, ast.MatMult)):
        parts = [node.left, node.right]
    elif call and call.op.role == "elementwise":
        parts = list(call.args)
    else:
        parts = [node.operand] if isinstance(node, ast.UnaryOp) else []
    shared = {facts.value(part).rank for part in parts if loop.is_invariant(part) and syntax.path_of(part)}
    return shared.union(*(_shared_ranks(loop, part, facts, held, in_products=in_products) for part in parts))
