"""Where each node of a top-level function stands: its parent and its scope."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from jaxrewrite.language.names import Function, children
from jaxrewrite.project.program import Scope, kept_for_each_version


class Places:
    """Of one top-level function or method with all that is nested in it, or of a module's own statements."""

    def __init__(self, unit: Scope) -> None:
        self.unit = unit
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
        for parent, child in self.descent(node):
            if isinstance(parent, Function) and _is_in_body(child, parent):
                scope = scope if parent is self.unit.node else scope.nested(parent)
            elif parent is self.unit.node and self.unit.parent:
                scope = self.unit.parent
        return scope

    def descent(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each parent with its child, from the top down to the node."""
        return pairwise([node, *self.above(node)][::-1])


def places_of(scope: Scope) -> Places:
    return _places_of_unit(scope.unit)


@kept_for_each_version
def _places_of_unit(unit: Scope) -> Places:
    return Places(unit)


def _is_in_body(child: ast.AST, function: Function) -> bool:
    return isinstance(child, ast.stmt) or child is function.body
