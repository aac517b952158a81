"""The one call graph. It covers methods, properties, closures, lambdas, `partial` and functions that are passed."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from jaxrewrite.analysis.facts import Facts
from jaxrewrite.analysis.library import WRAPPERS
from jaxrewrite.analysis.scope import Scope
from jaxrewrite.project.destinations import Held
from jaxrewrite.project.wrappers import Wrapper, bound_by, wrapper_of

if TYPE_CHECKING:
    from jaxrewrite.project.program import Project

_MAX_HANDOVERS = 60
"""A function that is stored or passed on more widely than this is taken to have unknown callers."""


@dataclass(frozen=True)
class Call:
    at: ast.expr
    """The call, or the attribute that reads a property."""
    caller: Scope
    callee: Scope
    wrappers: tuple[Wrapper, ...] = ()
    """Those between the two, innermost first."""
    is_handed: bool = False
    """Whether `at` only hands the callee to the last wrapper, which makes the calls."""

    @property
    def gives_arrays(self) -> bool:
        """Whether a transformation makes arrays of the Python scalars in the result anyway."""
        is_decorated = any(root.transform.is_decorator for root in self.callee.summary.roots)
        return is_decorated or any(wrapper.name != "partial" for wrapper in self.wrappers)

    @cached_property
    def node(self) -> ast.Call:
        return self.at if isinstance(self.at, ast.Call) else ast.copy_location(ast.Call(self.at, [], []), self.at)

    @cached_property
    def facts(self) -> Facts:
        """What holds in the caller there."""
        return self.caller.project.facts_at(self.at, self.caller)

    @cached_property
    def arguments(self) -> dict[str, tuple[ast.expr, Scope]]:
        """What is known to be passed for each parameter, with the scope that computes it."""
        found, free = bound_by(self.callee, self.wrappers)
        if self.is_handed:
            return found
        given = self.node.args[1:] if self.names_its_receiver else self.node.args
        for name, argument in zip(free, given, strict=False):
            if isinstance(argument, ast.Starred):
                break
            found[name] = argument, self.caller
        return found | {item.arg: (item.value, self.caller) for item in self.node.keywords if item.arg}

    @property
    def names_its_receiver(self) -> bool:
        """As `Base.step(self, x)` does."""
        function, callee = self.node.func, self.callee
        if not isinstance(function, ast.Attribute) or not callee.receiver or "classmethod" in callee.decorators:
            return False
        origins = self.caller.project.origins.of(function.value, self.caller)
        return bool(origins) and all(isinstance(one.what, ast.ClassDef) and not one.is_instance for one in origins)

    @property
    def hides_arguments(self) -> bool:
        node = self.node
        return any(isinstance(arg, ast.Starred) for arg in node.args) or any(not item.arg for item in node.keywords)


@dataclass(frozen=True)
class _Uses:
    calls: tuple[Call, ...] = ()
    escapes: bool = False


class Graph:
    def __init__(self, project: Project) -> None:
        self._project, self._memo = project, project.memo

    def at(self, node: ast.expr, scope: Scope) -> tuple[Call, ...]:
        """What a call, or the read of an attribute, may run."""
        return self._memo.get((node, scope, "calls"), lambda: tuple(dict.fromkeys(self._at(node, scope))), ())

    def _at(self, node: ast.expr, scope: Scope) -> Iterator[Call]:
        origins, named = self._project.origins, self._project.classes.members_named
        if isinstance(node, ast.Attribute):
            if any(member.is_property for member in named(scope.module, node.attr)):
                bases = (one.what for one in origins.of(node.value, scope) if isinstance(one.what, ast.ClassDef))
                members = (self._project.classes.member(cls, node.attr) for cls in bases)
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
                if (callee := origins.function_in(origin)) and not is_made:
                    yield Call(node, scope, callee, (*origin.wrappers, wrapper), is_handed=True)
            return
        for origin in origins.of(node.func, scope):
            if callee := origins.function_in(origin):
                yield Call(node, scope, callee, origin.wrappers)

    def callers(self, function: Scope) -> tuple[Call, ...]:
        """In any file of the project."""
        return self._uses(function.original).calls

    def escapes(self, function: Scope) -> bool:
        """Whether it is also given to code that is not followed, which may call it with anything."""
        return self._uses(function.original).escapes

    def _uses(self, function: Scope) -> _Uses:
        return self._memo.get((function, "callers"), lambda: self._find_uses(function), _Uses())

    def _find_uses(self, function: Scope) -> _Uses:
        project, calls, escapes = self._project, list[Call](), False
        if function.is_property:
            reads = project.destinations.reads_of_attribute(function.module, function.word)
            return _Uses(tuple(call for read in reads for call in self.at(*read) if call.callee is function))
        for held, parent in project.destinations.uses(self._mentions(function), self._through_wrappers, _MAX_HANDOVERS):
            user = project.places(held.scope).parents[parent] if isinstance(parent, ast.keyword) else parent
            found = self.at(user, held.scope) if isinstance(user, ast.Call) and not held.inside else ()
            calls += [call for call in found if _is_same(call.callee, function)]
            is_argument = isinstance(user, ast.Call) and user.func is not held.node
            escapes |= (is_argument and not found) or isinstance(user, ast.Assign | ast.Return)
        return _Uses(tuple(dict.fromkeys(calls)), escapes)

    def _mentions(self, function: Scope) -> Iterator[Held]:
        """The expressions that name it, or for `__call__` those that make an instance."""
        project, around = self._project, function.parent
        if around is None:
            return
        if isinstance(function.node, ast.Lambda):
            yield Held(function.node, around)
        elif function.owner is None:
            yield from (Held(*read) for read in project.destinations.reads_of_variable(around, function.word))
        else:
            for node, scope in project.destinations.reads_of_attribute(function.module, function.word):
                if any(origin.what is function for origin in project.origins.of(node, scope)):
                    yield Held(node, scope)
            if function.word in ("__init__", "__call__"):
                family = function.owner, *project.classes.subclasses(function.owner)
                for call, scope in (made for cls in family for made in self.constructions(cls)):
                    yield Held(call.func if function.word == "__init__" else call, scope)

    def _through_wrappers(self, held: Held, parent: ast.AST) -> Iterable[Held]:
        if isinstance(parent, ast.Attribute) and parent.attr in ("apply", "init"):
            return [held.at(parent)]
        user = self._project.places(held.scope).parents[parent] if isinstance(parent, ast.keyword) else parent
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
        return [held.at(*read) for pair in given for read in self._project.destinations.reads_of_variable(*pair)]

    def constructions(self, cls: ast.ClassDef) -> tuple[tuple[ast.Call, Scope], ...]:
        def find() -> tuple[tuple[ast.Call, Scope], ...]:
            reads = self._project.destinations.reads_of_variable(self._project.classes.homes[cls].scope, cls.name)
            uses = self._project.destinations.uses((Held(*read) for read in reads), lambda *_: ())
            return tuple((use, held.scope) for held, use in uses if isinstance(use, ast.Call) and use.func is held.node)

        return self._memo.get((cls, "constructions"), find, ())

    def callees(self, function: Scope) -> tuple[Call, ...]:
        """The calls that it makes itself, and those of the functions that are nested in it."""

        def find() -> tuple[Call, ...]:
            places = self._project.places(function)
            nodes = (node for node in function.nodes if isinstance(node, ast.Call | ast.Attribute))
            return tuple(call for node in nodes for call in self.at(node, places.scope_of(node)))

        return self._memo.get((function, "callees"), find, ())

    def reached_from(self, functions: Iterable[Scope]) -> list[Scope]:
        """These and all that they may call, callers first."""
        found = list(dict.fromkeys(functions))
        seen = set(found)
        for function in found:
            fresh = dict.fromkeys(call.callee for call in self.callees(function) if call.callee not in seen)
            seen.update(fresh)
            found += fresh
        return found


_FUNCTION_KEYWORDS = ("fun", "f", "body_fun", "cond_fun", "true_fun", "false_fun")


def _is_same(callee: Scope, function: Scope) -> bool:
    """A local function that a rule has changed is still the one of that name."""
    is_named_alike = callee.name == function.name and not isinstance(function.node, ast.Lambda)
    return callee is function or (is_named_alike and callee.module is function.module and callee is not callee.top)
