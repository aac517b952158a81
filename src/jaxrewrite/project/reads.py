"""Where the project reads a variable or an attribute."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jaxrewrite.project.mentions import modules_naming, modules_reading
from jaxrewrite.project.places import places_of
from jaxrewrite.project.program import Module, Scope


def reads_of_variable(owner: Scope, name: str) -> Iterator[tuple[ast.expr, Scope]]:
    module = owner.module
    units = [owner] if owner.parent else module.users_of(name)
    for places in map(places_of, units):
        for node in places.names.get(name, ()):
            is_read = isinstance(node.ctx, ast.Load) or isinstance(places.parents[node], ast.AugAssign)
            if is_read and (scope := places.scope_of(node)).owner_of(name) is owner:
                yield node, scope
    for other in () if owner.parent else modules_naming(module, name)[1:]:
        yield from _imports_of(other, module, name)


def _imports_of(other: Module, home: Module, name: str) -> Iterator[tuple[ast.expr, Scope]]:
    aliases = [alias for alias, dotted in other.scope.imports.items() if dotted.endswith(f".{name}")]
    for word in dict.fromkeys([name, *aliases]):
        for places in map(places_of, other.users_of(word)):
            for node in (*places.names.get(word, ()), *places.attributes.get(word, ())):
                assert isinstance(node, ast.expr)
                scope = places.scope_of(node)
                if other.project.resolve(other, scope.dotted(node) or "") == (home, name):
                    yield node, scope


def reads_of_attribute(module: Module, name: str) -> Iterator[tuple[ast.expr, Scope]]:
    """Of any object that could be in one program with the module."""
    known: dict[str, list[tuple[ast.expr, Scope]]] = module.scope.kept.setdefault(reads_of_attribute, {})
    if name not in known:
        known[name] = [
            (node, places.scope_of(node))
            for other in modules_reading(module, name)
            for places in map(places_of, other.users_of(name))
            for node in places.attributes.get(name, ())
            if isinstance(node.ctx, ast.Load)
        ]
    return iter(known[name])
