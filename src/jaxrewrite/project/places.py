"""Where each node of a top-level function stands: its parent, its scope, and what holds there."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from jaxrewrite.analysis.facts import Facts
from jaxrewrite.analysis.names import Comprehension, Definition, Function, changes, children, reads, walk_scope
from jaxrewrite.analysis.scope import Scope
from jaxrewrite.analysis.syntax import blocks_of, root_of


class Places:
    """Of one top-level function or method with all that is nested in it, or of a module's own statements."""

    def __init__(self, unit: Scope) -> None:
        self.unit = unit
        self._flows: dict[ast.AST, tuple[frozenset[str], set[str]]] = {}
        self.parents: dict[ast.AST, ast.AST] = {}
        self.names: dict[str, list[ast.Name]] = defaultdict(list)
        self.attributes: dict[str, list[ast.Attribute]] = defaultdict(list)
        self.definitions: dict[str, list[ast.FunctionDef]] = defaultdict(list)
        apart = set() if unit.parent else {function.node for function in unit.module.functions}
        pending: list[ast.AST] = [unit.node]
        for node in pending:
            if type(node) is ast.Name:
                self.names[node.id].append(node)
                continue
            if type(node) is ast.Attribute:
                self.attributes[node.attr].append(node)
            elif type(node) is ast.FunctionDef and node is not unit.node:
                self.definitions[node.name].append(node)
            if node not in apart:
                inner = children(node)
                self.parents.update(dict.fromkeys(inner, node))
                pending += inner
            else:
                self._adopt_signature(node)

    def _adopt_signature(self, function: ast.AST) -> None:
        """A function lists the names in its defaults, annotations and decorators, but the module evaluates them."""
        pending = [function]
        for node in pending:
            inner = [child for child in children(node) if not isinstance(child, ast.stmt)]
            self.parents.update(dict.fromkeys(inner, node))
            pending += inner

    def above(self, node: ast.AST) -> Iterator[ast.AST]:
        """Its ancestors, innermost first."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def scope_of(self, node: ast.AST) -> Scope:
        """The function in which it is evaluated. A default or a decorator belongs to the scope around."""
        scope = self.unit
        for parent, child in self._descent(node):
            if isinstance(parent, Function) and _is_in_body(child, parent):
                scope = scope if parent is self.unit.node else scope.nested(parent)
            elif parent is self.unit.node and self.unit.parent:
                scope = self.unit.parent
        return scope

    def facts_at(self, node: ast.AST) -> Facts:
        """What holds of the names in it, where it is evaluated. Only what leads up to those is analysed."""
        steps = list(self._descent(node))
        needed, earlier = set(reads(node)), dict[ast.AST, list[ast.stmt]]()
        for parent, child in reversed(steps):
            if isinstance(child, ast.stmt):
                blocks = blocks_of(parent) if isinstance(parent, ast.stmt) else [getattr(parent, "body", [])]
                block = next(block for block in blocks if child in block)
                earlier[child] = self._leading_to(needed, block[: block.index(child)])
            if parent is not self.unit.node and isinstance(parent, _REPEATED_OR_DEFERRED):
                needed |= self._flow(parent)[0]
        facts = self.unit.entry(with_callers=not needed.isdisjoint(self.unit.parameters))
        for parent, child in steps:
            if not isinstance(child, ast.stmt):
                if isinstance(parent, ast.While):
                    facts = facts.at_loop_head(parent)
                elif isinstance(parent, ast.stmt) and isinstance(child, _CLAUSES):
                    facts = facts.inside(parent)
                facts = facts.for_child(parent, child)
                continue
            if parent is not self.unit.node and isinstance(parent, Function):
                facts = facts.in_function(parent)
            elif parent is not self.unit.node and isinstance(parent, ast.stmt):
                facts = facts.inside(parent)
            facts = facts.after(earlier[child])
        return facts

    def _leading_to(self, needed: set[str], block: list[ast.stmt]) -> list[ast.stmt]:
        """The statements that bear on these names. What they read is needed in turn."""
        kept = []
        for statement in reversed(block):
            read, changed = self._flow(statement)
            if not needed.isdisjoint(changed):
                kept.append(statement)
                needed |= read
        return kept[::-1]

    def _flow(self, code: ast.AST) -> tuple[frozenset[str], set[str]]:
        """What it reads, and what it may change or tell the rank of."""
        if code not in self._flows:
            is_definition = isinstance(code, Definition)
            parts = () if is_definition else walk_scope(code)
            told = (part.value for part in parts if isinstance(part, ast.Attribute) and part.attr in _TELLING)
            self._flows[code] = reads(code), changes(code).union(filter(None, map(root_of, told)))
        return self._flows[code]

    def _descent(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        return pairwise([node, *self.above(node)][::-1])


_REPEATED_OR_DEFERRED = ast.For | ast.While | Function | Comprehension
_TELLING = ("append", "extend", "update", "insert", "shape")
_CLAUSES = (ast.ExceptHandler, ast.match_case)


def _is_in_body(child: ast.AST, function: Function) -> bool:
    return isinstance(child, ast.stmt) or child is function.body
