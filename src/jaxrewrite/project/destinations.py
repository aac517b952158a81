"""Forwards from an expression to everywhere that its value may go, through names, arguments, fields and results."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from jaxrewrite.language.names import Function, defaults
from jaxrewrite.language.syntax import integer
from jaxrewrite.project.calls import Call, Edges
from jaxrewrite.project.classes import classes_of
from jaxrewrite.project.origins import Origins
from jaxrewrite.project.places import places_of
from jaxrewrite.project.program import Scope
from jaxrewrite.project.reads import reads_of_attribute, reads_of_variable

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
    """A call that returned it, and where it was in that call's result."""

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
Keeps = Callable[[Call], bool]
"""Whether a call stays the one that a value came `through`, when its caller returns the value in turn."""


class Destinations:
    def __init__(self, origins: Origins, edges: Edges) -> None:
        self._origins, self._edges = origins, edges

    def uses(
        self, starts: Iterable[Held], onward: Onward, most: int = MAX_STEPS, keeps: Keeps = bool
    ) -> Iterator[tuple[Held, ast.AST]]:
        """Each place that does more than pass the value on, with its parent. `onward` says where it goes from there.

        Where it would spread to more than `most` further places, it is followed no further, and that counts as a use.
        """
        pending = list(dict.fromkeys(starts))
        seen = set(pending)
        for held in pending:
            parent = places_of(held.scope).parents.get(held.node)
            if parent is None:
                continue
            moved = self._moved(held, parent, keeps)
            fresh = [
                other for other in dict.fromkeys(onward(held, parent) if moved is None else moved) if other not in seen
            ]
            if moved is None or len(fresh) > most:
                yield held, parent
            if len(fresh) <= most:
                most -= len(fresh)
                seen.update(fresh)
                pending += fresh

    def _moved(self, held: Held, parent: ast.AST, keeps: Keeps) -> list[Held] | None:
        node = held.node
        match parent:
            case ast.Assign(targets, value) if value is node:
                return [found for target in targets for found in self._stored(held, target)]
            case ast.AnnAssign(target, _, value) | ast.NamedExpr(target, value) if value is node:
                return [*self._stored(held, target), *([held.at(parent)] if isinstance(parent, ast.expr) else [])]
            case ast.For(target, source) | ast.comprehension(target, source) if source is node and held.inside:
                return list(self._stored(replace(held, inside=held.inside[1:]), target))
            case ast.Return() | ast.Lambda():
                calls = self._edges.callers(held.scope)
                kept = held.through if held.through and keeps(held.through[0]) else None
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
                return self._spread(held, places_of(held.scope).parents[parent])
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
                call = places_of(held.scope).parents[parent]
                return self._passed(held, call) if isinstance(call, ast.Call) else None
        return None

    def _stored(self, held: Held, target: ast.expr) -> Iterator[Held]:
        match target:
            case ast.Name(name):
                owner = held.scope.owner_of(name) or held.scope
                yield from (held.at(*read) for read in reads_of_variable(owner, name))
            case ast.Attribute(_, name):
                yield from (held.at(*read) for read in reads_of_attribute(held.scope.module, name))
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
        edges = self._edges.at(whole, held.scope) if isinstance(whole, ast.Call) else ()
        reads = (reads_of_variable(edge.callee, name) for edge in edges for name in edge.callee.parameters)
        return [item.at(*read) for own in reads for read in own] if edges and item else None

    def _as_default(self, held: Held, signature: ast.arguments) -> list[Held]:
        places = places_of(held.scope)
        function = places.parents[signature]
        assert isinstance(function, Function)
        names = [name for name, default in defaults(function).items() if default is held.node]
        scope = held.scope.nested(function)
        return [held.at(*read) for name in names for read in reads_of_variable(scope, name)]

    def _passed(self, held: Held, call: ast.Call) -> list[Held] | None:
        project, scope = held.scope.project, held.scope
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
        edges = [edge for edge in self._edges.at(call, scope) if not edge.is_handed]
        for edge in edges:
            given = (name for name, (argument, _) in edge.arguments.items() if argument is held.node)
            reads += [read for name in given for read in reads_of_variable(edge.callee, name)]
        if edges:
            return [held.at(*read) for read in reads]
        for origin in self._origins.of(call.func, scope):
            if isinstance(origin.what, ast.ClassDef) and not origin.is_instance:
                fields = classes_of(project).field_arguments(origin.what, call)
                names = [name for name, argument in fields.items() if argument is held.node]
                reads = [read for name in names for read in reads_of_attribute(scope.module, name)]
                position = list(fields.values()).index(held.node) if names and not named else None
                return [*(held.at(*read) for read in reads), held.packed(call, position)]
        return None


def _position(key: ast.expr | None) -> Position:
    if isinstance(key, ast.Constant) and isinstance(key.value, str):
        return key.value
    number = integer(key)
    return number if number is not None and number >= 0 else None
