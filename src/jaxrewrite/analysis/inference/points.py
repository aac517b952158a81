"""What holds at one node of a function."""

from __future__ import annotations

import ast

from jaxrewrite.analysis.inference.facts import Facts, Inference
from jaxrewrite.language.names import Comprehension, Definition, Function, changes, reads, walk_scope
from jaxrewrite.language.syntax import blocks_of, root_of
from jaxrewrite.project.places import places_of
from jaxrewrite.project.program import Scope

_REPEATED_OR_DEFERRED = ast.For | ast.While | Function | Comprehension
_TELLING = ("append", "extend", "update", "insert", "shape")
_CLAUSES = (ast.ExceptHandler, ast.match_case)


def facts_at(node: ast.AST, scope: Scope, inference: Inference) -> Facts:
    """What holds of the names in it, where it is evaluated. Only what leads up to those is analysed."""
    unit, steps = scope.unit, list(places_of(scope).descent(node))
    needed, earlier = set(reads(node)), dict[ast.AST, list[ast.stmt]]()
    for parent, child in reversed(steps):
        if isinstance(child, ast.stmt):
            blocks = blocks_of(parent) if isinstance(parent, ast.stmt) else [getattr(parent, "body", [])]
            block = next(block for block in blocks if child in block)
            earlier[child] = _leading_to(unit, needed, block[: block.index(child)])
        if parent is not unit.node and isinstance(parent, _REPEATED_OR_DEFERRED):
            needed |= _flow(unit, parent)[0]
    facts = inference.entry(unit, with_callers=not needed.isdisjoint(unit.parameters))
    for parent, child in steps:
        if not isinstance(child, ast.stmt):
            if isinstance(parent, ast.While):
                facts = facts.at_loop_head(parent)
            elif isinstance(parent, ast.stmt) and isinstance(child, _CLAUSES):
                facts = facts.inside(parent)
            facts = facts.for_child(parent, child)
            continue
        if parent is not unit.node and isinstance(parent, Function):
            facts = facts.in_function(parent)
        elif parent is not unit.node and isinstance(parent, ast.stmt):
            facts = facts.inside(parent)
        facts = facts.after(earlier[child])
    return facts


def _leading_to(unit: Scope, needed: set[str], block: list[ast.stmt]) -> list[ast.stmt]:
    """The statements that bear on these names. What they read is needed in turn."""
    kept = []
    for statement in reversed(block):
        read, changed = _flow(unit, statement)
        if not needed.isdisjoint(changed):
            kept.append(statement)
            needed |= read
    return kept[::-1]


def _flow(unit: Scope, code: ast.AST) -> tuple[frozenset[str], set[str]]:
    """What it reads, and what it may change or tell the rank of."""
    flows: dict[ast.AST, tuple[frozenset[str], set[str]]] = unit.kept.setdefault(_flow, {})
    if code not in flows:
        is_definition = isinstance(code, Definition)
        parts = () if is_definition else walk_scope(code)
        told = (part.value for part in parts if isinstance(part, ast.Attribute) and part.attr in _TELLING)
        flows[code] = reads(code), changes(code).union(filter(None, map(root_of, told)))
    return flows[code]
