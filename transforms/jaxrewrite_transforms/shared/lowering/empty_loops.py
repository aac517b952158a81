"""A traced body runs once even if the loop has no steps. This finds the bodies that could fail then."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Poly, names, syntax
from jaxrewrite_transforms.shared.iteration.steps import Input
from jaxrewrite_transforms.shared.iteration.summary import Loop


def indexes_by_step(loop: Loop, body: Block, inputs: list[Input]) -> bool:
    """Whether tracing the body could fail on an array that is empty because the loop is."""
    nested = (node for node in names.walk(body) if isinstance(node, ast.FunctionDef))
    for node, facts in loop.inside.visit([*body, *(statement for inner in nested for statement in inner.body)]):
        if isinstance(node, ast.Subscript):
            array, parts = facts.value(node.value), enumerate(syntax.index_parts(node.slice))
            sizes = [array.size(k) for k, part in parts if facts.value(part).kind == "number"]
            if array.kind != "tuple" and any(_shares_length(loop, size) for size in sizes):
                return True
        if isinstance(node, ast.Call) and loop.steps.index in names.reads(node.args):
            callee = facts.scope.callee(node.func, facts)
            if callee and any(isinstance(part, ast.Subscript) for part in callee.nodes):
                return True
    varying = loop.varying.union(
        *(names.mentions(one.target) for one in inputs), (n.arg for n in names.walk(body) if isinstance(n, ast.arg))
    )
    for node in names.walk(body):
        if isinstance(node, ast.Subscript) and not varying.isdisjoint(names.reads(node.slice)):
            return True
        if isinstance(node, ast.Assert) or getattr(node, "attr", "").startswith("dynamic_slice"):
            return True
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "").startswith("dynamic_"):
            if not varying.isdisjoint(names.reads(node.args[1 + ("update" in syntax.text(node.func)) :])):
                return True
    return False


def reads_fixed_position(loop: Loop) -> bool:
    """Whether the body takes an element, as in `x[0]`, of an axis that may be empty when the loop is."""
    for node in names.walk(loop.node.body):
        if isinstance(node, ast.Subscript) and not syntax.is_generated(node):
            source = (
                node.value.value if isinstance(node.value, ast.Attribute) and node.value.attr == "at" else node.value
            )
            if not syntax.path_of(source) or not loop.outside.is_bound(str(syntax.root_of(source))):
                continue
            array = loop.outside.value(source)
            for axis, part in enumerate(syntax.index_parts(node.slice)):
                size = array.size(axis)
                is_fixed = syntax.integer(part) is not None and array.kind in ("array", "unknown")
                if (
                    is_fixed
                    and not (size and loop.outside.ranges.proves(size - 1))
                    and (axis == 0 or _shares_length(loop, size))
                ):
                    return True
    return False


def _shares_length(loop: Loop, size: Poly | None) -> bool:
    span = loop.outside.poly(loop.steps.stop - loop.steps.start)
    return bool(size and span and size.atoms & span.atoms)
