"""Forwards from an expression to everywhere that its value may go, through names, arguments, fields and results."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from jaxrewrite.analysis.names import Function, defaults
from jaxrewrite.analysis.scope import Scope
from jaxrewrite.analysis.syntax import integer

if TYPE_CHECKING:
    from jaxrewrite.project.graph import Call
    from jaxrewrite.project.modules import Module
    from jaxrewrite.project.program import Project

MAX_STEPS = 2000
_MAX_NESTING = 4
_COPYING = frozenset({"list", "tuple", "sorted", "reversed", "dict"})

Position = int | str | None
"""Of an item in a container. None is any."""


@dataclass(frozen=True)
class Held:
    """An expression that may give the value that is followed."""

    node: ast.expr
    scope: Scope
    inside: tuple[Position, ...] = ()
    """Where the value is in the containers that the expression gives, outermost first."""
    through: tuple[Call, tuple[Position, ...]] | None = None
    """The first call that returned it to code that is not traced, and where it was in that call's result."""

    def at(self, node: ast.expr, scope: Scope | None = None) -> Held:
        return replace(self, node=node, scope=scope or self.scope)

    def packed(self, node: ast.expr, position: Position) -> Held:
        return replace(self, node=node, inside=(position, *self.inside)[:_MAX_NESTING])

    def item(self, position: Position) -> Held | None:
        """What taking one item gives, or None if the value is not in it."""
        if not self.inside or (None not in (position, self.inside[0]) and position != self.inside[0]):
            return None
        return replace(self, inside=self.inside[1:])


Onward = Callable[[Held, ast.AST], Iterable[Held]]


class Destinations:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._reads: dict[tuple[Module, str], list[tuple[ast.expr, Scope]]] = {}

    def uses(self, starts: Iterable[Held], onward: Onward, most: int = MAX_STEPS) -> Iterator[tuple[Held, ast.AST]]:
        """Each place that does more than pass the value on, with its parent. `onward` says where it goes from there.

        Where it would spread to more than `most` further places, it is followed no further, and that counts as a use.
        """
        pending = list(dict.fromkeys(starts))
        seen = set(pending)
        for held in pending:
            parent = self._project.places(held.scope).parents.get(held.node)
            if parent is None:
                continue
            moved = self._moved(held, parent)
            fresh = [
                other for other in dict.fromkeys(onward(held, parent) if moved is None else moved) if other not in seen
            ]
            if moved is None or len(fresh) > most:
                yield held, parent
            if len(fresh) <= most:
                most -= len(fresh)
                seen.update(fresh)
                pending += fresh

    def reads_of_variable(self, owner: Scope, name: str) -> Iterator[tuple[ast.expr, Scope]]:
        project, module = self._project, owner.module
        units = [owner] if owner.parent else module.users_of(name)
        for places in map(project.places, units):
            for node in places.names.get(name, ()):
                is_read = isinstance(node.ctx, ast.Load) or isinstance(places.parents[node], ast.AugAssign)
                if is_read and (scope := places.scope_of(node)).owner_of(name) is owner:
                    yield node, scope
        for other in () if owner.parent else project.mentioning(module, name)[1:]:
            yield from self._imports_of(other, module, name)

    def _imports_of(self, other: Module, home: Module, name: str) -> Iterator[tuple[ast.expr, Scope]]:
        aliases = [alias for alias, dotted in other.scope.imports.items() if dotted.endswith(f".{name}")]
        for word in dict.fromkeys([name, *aliases]):
            for places in map(self._project.places, other.users_of(word)):
                for node in (*places.names.get(word, ()), *places.attributes.get(word, ())):
                    assert isinstance(node, ast.expr)
                    scope = places.scope_of(node)
                    if self._project.resolve(other, scope.dotted(node) or "") == (home, name):
                        yield node, scope

    def reads_of_attribute(self, module: Module, name: str) -> Iterator[tuple[ast.expr, Scope]]:
        """Of any object that could be in one program with the module."""
        if (module, name) not in self._reads:
            self._reads[module, name] = list(self._reads_of_attribute(module, name))
        return iter(self._reads[module, name])

    def _reads_of_attribute(self, module: Module, name: str) -> Iterator[tuple[ast.expr, Scope]]:
        for other in self._project.reading(module, name):
            for places in map(self._project.places, other.users_of(name)):
                loads = (node for node in places.attributes.get(name, ()) if isinstance(node.ctx, ast.Load))
                yield from ((node, places.scope_of(node)) for node in loads)

    def _moved(self, held: Held, parent: ast.AST) -> list[Held] | None:
        node = held.node
        match parent:
            case ast.Assign(targets, value) if value is node:
                return [found for target in targets for found in self._stored(held, target)]
            case ast.AnnAssign(target, _, value) | ast.NamedExpr(target, value) if value is node:
                return [*self._stored(held, target), *([held.at(parent)] if isinstance(parent, ast.expr) else [])]
            case ast.For(target, source) | ast.comprehension(target, source) if source is node and held.inside:
                return list(self._stored(replace(held, inside=held.inside[1:]), target))
            case ast.Return() | ast.Lambda():
                calls = self._project.graph.callers(held.scope)
                # What is traced on one call may be plain on another, and only a plain caller can convert.
                first = held.through[0] if held.through else None
                kept = held.through if first and (first.gives_arrays or not first.caller.is_traced) else None
                return [
                    replace(held.at(call.at, call.caller), through=kept or (call, held.inside))
                    for call in calls
                    if not call.is_handed
                ]
            case ast.Tuple(items) | ast.List(items):
                return [held.packed(parent, items.index(node) if isinstance(parent, ast.Tuple) else None)]
            case ast.Dict(keys, values) if node in values:
                key = keys[values.index(node)]
                return [held.packed(parent, _position(key)) if key else held.at(parent)]
            case ast.Starred() | ast.keyword(None):
                return self._spread(held, self._project.places(held.scope).parents[parent])
            case ast.ListComp(item) | ast.GeneratorExp(item) | ast.DictComp(_, item) if item is node:
                return [held.packed(parent, None)]
            case ast.Subscript(base, index) if base is node and held.inside:
                part = held if isinstance(index, ast.Slice) else held.item(_position(index))
                return [part.at(parent)] if part else []
            case ast.IfExp(test) if test is not node:
                return [held.at(parent)]
            case ast.BoolOp():
                return [held.at(parent)]
            case ast.arguments():
                return self._as_default(held, parent)
            case ast.Call(function) if function is not node:
                return self._passed(held, parent)
            case ast.keyword():
                call = self._project.places(held.scope).parents[parent]
                return self._passed(held, call) if isinstance(call, ast.Call) else None
        return None

    def _stored(self, held: Held, target: ast.expr) -> Iterator[Held]:
        match target:
            case ast.Name(name):
                owner = held.scope.owner_of(name) or held.scope
                yield from (held.at(*read) for read in self.reads_of_variable(owner, name))
            case ast.Attribute(_, name):
                yield from (held.at(*read) for read in self.reads_of_attribute(held.scope.module, name))
            case ast.Subscript(base, index):
                yield from self._stored(held.packed(base, _position(index)), base)
            case ast.Tuple(parts) | ast.List(parts):
                is_exact = not any(isinstance(part, ast.Starred) for part in parts)
                for position, part in enumerate(parts):
                    item = held.item(position if is_exact else None)
                    yield from self._stored(item, part) if item else ()

    def _spread(self, held: Held, whole: ast.AST) -> list[Held] | None:
        """After `*` or `**`, an item may be at any position."""
        item = held.item(None)
        if isinstance(whole, ast.Tuple | ast.List):
            return [item.packed(whole, None)] if item else []
        edges = self._project.graph.at(whole, held.scope) if isinstance(whole, ast.Call) else ()
        reads = (self.reads_of_variable(edge.callee, name) for edge in edges for name in edge.callee.parameters)
        return [item.at(*read) for own in reads for read in own] if edges and item else None

    def _as_default(self, held: Held, signature: ast.arguments) -> list[Held]:
        places = self._project.places(held.scope)
        function = places.parents[signature]
        assert isinstance(function, Function)
        names = [name for name, default in defaults(function).items() if default is held.node]
        scope = held.scope.nested(function)
        return [held.at(*read) for name in names for read in self.reads_of_variable(scope, name)]

    def _passed(self, held: Held, call: ast.Call) -> list[Held] | None:
        project, scope = self._project, held.scope
        named = next((item.arg for item in call.keywords if item.value is held.node), None)
        if dotted := scope.dotted(call.func):
            if dotted in _COPYING and (named or held.inside):
                return [held.packed(call, named) if named else held.at(call)]
            if not project.resolve(scope.module, dotted):
                return None
        elif isinstance(call.func, ast.Attribute) and call.func.attr in ("append", "extend"):
            whole = call.func.value
            return list(self._stored(held.packed(whole, None) if call.func.attr == "append" else held, whole))
        reads: list[tuple[ast.expr, Scope]] = []
        edges = [edge for edge in project.graph.at(call, scope) if not edge.is_handed]
        for edge in edges:
            given = (name for name, (argument, _) in edge.arguments.items() if argument is held.node)
            reads += [read for name in given for read in self.reads_of_variable(edge.callee, name)]
        if edges:
            return [held.at(*read) for read in reads]
        for origin in project.origins.of(call.func, scope):
            if isinstance(origin.what, ast.ClassDef) and not origin.is_instance:
                fields = project.classes.field_arguments(origin.what, call)
                names = [name for name, argument in fields.items() if argument is held.node]
                reads = [read for name in names for read in self.reads_of_attribute(scope.module, name)]
                position = list(fields.values()).index(held.node) if names and not named else None
                return [*(held.at(*read) for read in reads), held.packed(call, position)]
        return None


def _position(key: ast.expr | None) -> Position:
    if isinstance(key, ast.Constant) and isinstance(key.value, str):
        return key.value
    number = integer(key)
    return number if number is not None and number >= 0 else None
