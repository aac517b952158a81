"""What becomes of an array of 8 or 16 bits that meets the counter of a loop."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Blocked, Facts, integers_of, names, quoted, syntax, widths
from jaxrewrite_transforms.shared.dtype_sources import arrays_behind, rely_on_no_short_integers
from jaxrewrite_transforms.shared.iteration.summary import Loop


def note_counter_type(loop: Loop, body: Block) -> None:
    """A traced counter is a 32-bit array, where Python's took the dtype of whatever it met."""
    site = loop.site
    for node, facts in loop.inside.visit(body):
        if not isinstance(node, ast.BinOp):
            continue
        for counter, other in ((node.left, node.right), (node.right, node.left)):
            mine, theirs = facts.value(counter), facts.value(other)
            is_scaled = isinstance(counter, ast.BinOp) and _is_counted(counter, loop, facts)
            is_scaled = is_scaled and (mine.host or _may_be_python(counter, loop, facts))
            if not (is_scaled or (mine.host and mine.traced and not mine.weak)):
                continue
            arrays = [one for one in _arrays_behind(other, loop, body) if not _is_declared_a_number(one, loop)]
            if theirs.host:  # Mostly a Python number, but it may be an item of a NumPy array.
                values = ((one, site.value(one)) for one in arrays)
                arrays = [one for one, value in values if value.kind in ("array", "numpy") and value.rank != 0]
            if theirs.host and not arrays:
                continue
            if facts.value(node).dtype != "float" and widths.carries(other, widths.short_integers(site.scope)):
                reason = f"{quoted(node)} wraps around in fewer than 32 bits, and with a traced counter it would not"
                raise Blocked(node, reason, f"widen {quoted(other)} with astype first")
            if (mine.dtype == "int" or (is_scaled and not mine.dtype)) and theirs.sure_dtype != "float":
                # A float of any width keeps its dtype beside a traced counter.
                rely_on_no_short_integers(site, arrays)


def _is_declared_a_number(name: str, loop: Loop) -> bool:
    function = loop.site.scope.home_of(name).node
    declared = () if isinstance(function, ast.Module) else names.parameters(function)
    hints = (syntax.text(arg.annotation) for arg in declared if arg.arg == name and arg.annotation)
    return any(hint in ("int", "float") for hint in hints) and name not in names.binds(
        loop.site.scope.home_of(name).body
    )


def _is_counted(node: ast.expr, loop: Loop, facts: Facts) -> bool:
    """Whether it reads the counter, or a Python number that follows it."""
    values = (facts.value(syntax.load(name)) for name in names.reads(node))
    return loop.steps.index in names.reads(node) or any(value.host and value.traced for value in values)


def _may_be_python(node: ast.expr, loop: Loop, facts: Facts) -> bool:
    """Whether it is arithmetic on what may well be Python's numbers."""
    if isinstance(node, ast.BinOp | ast.UnaryOp):
        return all(_may_be_python(part, loop, facts) for part in names.children(node) if isinstance(part, ast.expr))
    is_number = loop.outside.value(node).kind in ("number", "unknown")
    # A Python integer that has passed through `jit` still takes the dtype of what it meets.
    is_number = is_number or bool(syntax.path_of(node) and integers_of(node, loop.site.scope.original))
    is_fixed = loop.varying.isdisjoint(names.reads(node)) and is_number
    return is_fixed or facts.value(node).host or syntax.path_of(node) == loop.steps.index


def _arrays_behind(node: ast.expr, loop: Loop, body: Block) -> list[str]:
    """The arrays from before the loop whose dtype an expression may have."""
    flows = widths.flows_in(names.walk_scope(body))
    flows += [(name, one.array) for one in loop.steps.inputs for name in names.binds(one.target)]

    def is_source(part: ast.expr) -> bool:
        return loop.outside.value(part).kind in ("array", "numpy", "unknown") and _is_outside(syntax.text(part), loop)

    return arrays_behind(node, loop.inside, flows, is_source)


def _is_outside(path: str, loop: Loop) -> bool:
    root = path.partition(".")[0].partition("[")[0]
    is_inner = root in names.binds(loop.node.target) or (
        root in names.binds(loop.node) and not loop.outside.is_bound(root)
    )
    return not is_inner and not (loop.site.place.loops and root in loop.site.place.varying | loop.site.place.outer)
