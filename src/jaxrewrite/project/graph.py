"""The one call graph. It covers methods, properties, closures, lambdas, `partial` and functions that are passed."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from jaxrewrite.language.library import WRAPPERS
from jaxrewrite.language.syntax import is_generated
from jaxrewrite.project.calls import Call
from jaxrewrite.project.classes import classes_of, members_named
from jaxrewrite.project.destinations import Destinations, Held, Keeps, Onward
from jaxrewrite.project.origins import Origin, Origins, function_in
from jaxrewrite.project.places import places_of
from jaxrewrite.project.program import Project, Scope
from jaxrewrite.project.reads import reads_of_attribute, reads_of_variable
from jaxrewrite.project.wrappers import wrapper_of

_MAX_HANDOVERS = 60
"""A function that is stored or passed on more widely than this is taken to have unknown callers."""
_FUNCTION_KEYWORDS = ("fun", "f", "body_fun", "cond_fun", "true_fun", "false_fun")


@dataclass(frozen=True)
class _Uses:
    calls: tuple[Call, ...] = ()
    escapes: bool = False


class Graph:
    def __init__(self, project: Project) -> None:
        self._classes, self._memo = classes_of(project), project.memo
        self.origins = Origins(project, self)
        self.destinations = Destinations(self.origins, self)

    def at(self, node: ast.expr, scope: Scope) -> tuple[Call, ...]:
        """What a call, or the read of an attribute, may run."""
        return self._memo.get((node, scope, "calls"), lambda: tuple(dict.fromkeys(self._at(node, scope))), ())

    def _at(self, node: ast.expr, scope: Scope) -> Iterator[Call]:
        origins = self.origins
        if isinstance(node, ast.Attribute):
            if any(member.is_property for member in members_named(scope.module, node.attr)):
                bases = (one.what for one in origins.of(node.value, scope) if isinstance(one.what, ast.ClassDef))
                members = (self._classes.member(cls, node.attr) for cls in bases)
                yield from (Call(node, scope, member) for member in members if member and member.is_property)
            return
        assert isinstance(node, ast.Call)
        if wrapper := wrapper_of(node.func, node, scope):
            count = 1 if wrapper.name in WRAPPERS or wrapper.name in ("scan", "tree", "map") else None
            functions = [*node.args[:count], *(item.value for item in node.keywords if item.arg in _FUNCTION_KEYWORDS)]
            for origin in (origin for function in functions for origin in origins.of(function, scope)):
                is_made = isinstance(origin.what, ast.ClassDef) and (
                    wrapper.name not in WRAPPERS or not origin.is_instance
                )
                if (callee := function_in(origin)) and not is_made:
                    yield Call(node, scope, callee, (*origin.wrappers, wrapper), is_handed=True)
            return
        for origin in origins.of(node.func, scope):
            if callee := function_in(origin):
                yield Call(node, scope, callee, origin.wrappers, False, self._names_receiver(node.func, scope, callee))

    def _names_receiver(self, function: ast.expr, scope: Scope, callee: Scope) -> bool:
        if not isinstance(function, ast.Attribute) or not callee.receiver or "classmethod" in callee.decorators:
            return False
        origins = self.origins.of(function.value, scope)
        return bool(origins) and all(isinstance(one.what, ast.ClassDef) and not one.is_instance for one in origins)

    def callers(self, function: Scope) -> tuple[Call, ...]:
        """In any file of the project."""
        return self._uses(function.original).calls

    def escapes(self, function: Scope) -> bool:
        """Whether it is also given to code that is not followed, which may call it with anything."""
        return self._uses(function.original).escapes

    def _uses(self, function: Scope) -> _Uses:
        return self._memo.get((function, "callers"), lambda: self._find_uses(function), _Uses())

    def _find_uses(self, function: Scope) -> _Uses:
        calls, escapes = list[Call](), False
        if function.is_property:
            reads = reads_of_attribute(function.module, function.word)
            return _Uses(tuple(call for read in reads for call in self.at(*read) if call.callee is function))
        for held, parent in self.destinations.uses(self._mentions(function), self._through_wrappers, _MAX_HANDOVERS):
            user = places_of(held.scope).parents[parent] if isinstance(parent, ast.keyword) else parent
            found = self.at(user, held.scope) if isinstance(user, ast.Call) and not held.inside else ()
            calls += [call for call in found if _is_same(call.callee, function)]
            is_argument = isinstance(user, ast.Call) and user.func is not held.node
            escapes |= (is_argument and not found) or isinstance(user, ast.Assign | ast.Return)
        return _Uses(tuple(dict.fromkeys(calls)), escapes)

    def _mentions(self, function: Scope) -> Iterator[Held]:
        """The expressions that name it, or for `__call__` those that make an instance."""
        around = function.parent
        if around is None:
            return
        if isinstance(function.node, ast.Lambda):
            yield Held(function.node, around)
        elif function.owner is None:
            yield from (Held(*read) for read in reads_of_variable(around, function.word))
        else:
            for node, scope in reads_of_attribute(function.module, function.word):
                if any(origin.what is function for origin in self.origins.of(node, scope)):
                    yield Held(node, scope)
            if function.word in ("__init__", "__call__"):
                family = function.owner, *self._classes.subclasses(function.owner)
                for call, scope in (made for cls in family for made in self.constructions(cls)):
                    yield Held(call.func if function.word == "__init__" else call, scope)

    def _through_wrappers(self, held: Held, parent: ast.AST) -> Iterable[Held]:
        if isinstance(parent, ast.Attribute) and parent.attr in ("apply", "init"):
            return [held.at(parent)]
        user = places_of(held.scope).parents[parent] if isinstance(parent, ast.keyword) else parent
        if not isinstance(user, ast.Call) or user.func is held.node:
            return ()
        wrapper = wrapper_of(user.func, user, held.scope)
        if not wrapper or wrapper.name not in WRAPPERS:
            return ()
        if held.node in user.args[:1] or getattr(parent, "arg", "") in _FUNCTION_KEYWORDS:
            return [held.at(user)]
        # `partial(run, step)` gives `step` to a parameter of `run`.
        bound = ((call, name) for call in self.at(user, held.scope) for name in call.arguments)
        given = [(call.callee, name) for call, name in bound if call.arguments[name][0] is held.node]
        return [held.at(*read) for pair in given for read in reads_of_variable(*pair)]

    def constructions(self, cls: ast.ClassDef) -> tuple[tuple[ast.Call, Scope], ...]:
        def find() -> tuple[tuple[ast.Call, Scope], ...]:
            reads = reads_of_variable(self._classes.homes[cls].scope, cls.name)
            uses = self.destinations.uses((Held(*read) for read in reads), lambda *_: ())
            return tuple((use, held.scope) for held, use in uses if isinstance(use, ast.Call) and use.func is held.node)

        return self._memo.get((cls, "constructions"), find, ())


def graph_of(scope: Scope) -> Graph:
    return scope.project.part(Graph)


def origins_of(node: ast.expr, scope: Scope) -> tuple[Origin, ...]:
    """All that an expression may stand for. Empty if nothing in the project shows."""
    return graph_of(scope).origins.of(node, scope)


def origins_of_variable(owner: Scope, name: str) -> tuple[Origin, ...]:
    return graph_of(owner).origins.of_variable(owner, name)


def members_of(base: ast.expr, name: str, scope: Scope) -> list[Scope]:
    """The methods or properties that `base.name` may be. If nothing shows what `base` is, all of that name."""
    named = members_named(scope.module, name)
    origins = origins_of(base, scope) if named else ()
    if not origins:
        return named
    classes = [one.what for one in origins if isinstance(one.what, ast.ClassDef)]
    return list(filter(None, dict.fromkeys(classes_of(scope.project).member(cls, name) for cls in classes)))


def uses_of(starts: Iterable[Held], onward: Onward, keeps: Keeps = bool) -> Iterable[tuple[Held, ast.AST]]:
    held = list(starts)
    return graph_of(held[0].scope).destinations.uses(held, onward, keeps=keeps) if held else ()


def calls_at(node: ast.expr, scope: Scope) -> tuple[Call, ...]:
    return graph_of(scope).at(node, scope)


def callers_of(function: Scope) -> tuple[Call, ...]:
    return () if is_generated(function.original.node) else graph_of(function).callers(function)


def callees_of(function: Scope) -> tuple[Call, ...]:
    """The calls that it makes itself, and those of the functions that are nested in it."""

    def find() -> tuple[Call, ...]:
        nodes = (node for node in function.nodes if isinstance(node, ast.Call | ast.Attribute))
        return tuple(call for node in nodes for call in calls_at(node, places_of(function).scope_of(node)))

    return function.project.memo.get((function, "callees"), find, ())


def reached_from(functions: Iterable[Scope]) -> list[Scope]:
    """These and all that they may call, callers first."""
    found = list(dict.fromkeys(functions))
    seen = set(found)
    for function in found:
        fresh = dict.fromkeys(call.callee for call in callees_of(function) if call.callee not in seen)
        seen.update(fresh)
        found += fresh
    return found


def _is_same(callee: Scope, function: Scope) -> bool:
    """A local function that a rule has changed is still the one of that name."""
    is_named_alike = callee.name == function.name and not isinstance(function.node, ast.Lambda)
    return callee is function or (is_named_alike and callee.module is function.module and callee is not callee.top)
