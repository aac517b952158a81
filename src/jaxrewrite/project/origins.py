"""Backwards from an expression to all that it may stand for: functions, classes, instances and other expressions.

It follows names, arguments, attributes and results across files, and pays no heed to the order of statements.
A container stands for its items.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from jaxrewrite.language.library import DESCRIBED_LIBRARIES, WRAPPERS
from jaxrewrite.language.names import parameters, walk
from jaxrewrite.language.syntax import keyword
from jaxrewrite.project.calls import Edges
from jaxrewrite.project.classes import classes_of
from jaxrewrite.project.places import places_of
from jaxrewrite.project.program import Project, Scope
from jaxrewrite.project.wrappers import APPLY, Wrapper, wrapper_of

MAX_ORIGINS = 24
_MAX_WRAPPERS = 5
_PASSING_ITEMS = frozenset({"list", "tuple", "sorted", "reversed", "enumerate", "zip", "dict", "iter", "next"})
_COPYING = ("copy.copy", "copy.deepcopy")


@dataclass(frozen=True)
class Origin:
    what: Scope | ast.AST
    """A function, a class, or else the expression that made the value."""
    scope: Scope
    is_instance: bool = False
    """Whether it is what calling `what` or `dotted` gives."""
    dotted: str = ""
    """The name of what comes from a library, with the attributes that were read since."""
    wrappers: tuple[Wrapper, ...] = ()


class Origins:
    def __init__(self, project: Project, edges: Edges) -> None:
        self._project, self._classes, self._edges = project, classes_of(project), edges

    def of(self, node: ast.expr, scope: Scope) -> tuple[Origin, ...]:
        """Empty if nothing in the project shows."""
        return self._project.memo.get((node, scope), lambda: _few(self._of(node, scope)), ())

    def of_variable(self, owner: Scope, name: str) -> tuple[Origin, ...]:
        return self._project.memo.get((owner, name, "origins"), lambda: _few(self._of_variable(owner, name)), ())

    def of_field(self, cls: ast.ClassDef, name: str) -> tuple[Origin, ...]:
        return self._project.memo.get((cls, name), lambda: _few(self._of_field(cls, name)), ())

    def _of(self, node: ast.expr, scope: Scope) -> Iterable[Origin]:
        if isinstance(node, ast.Name | ast.Attribute) and (dotted := scope.dotted(node)):
            if found := self._project.resolve(scope.module, dotted):
                return self.of_variable(found[0].scope, found[1])
            inner = self.of(node.value, scope) if isinstance(node, ast.Attribute) and not _is_described(dotted) else ()
            if not any(isinstance(origin.what, ast.ClassDef) for origin in inner):
                return [Origin(node, scope, dotted=dotted)]
        match node:
            case ast.Name(name):
                owner = scope.owner_of(name)
                return self.of_variable(owner, name) if owner else ()
            case ast.Lambda():
                return [Origin(scope.nested(node), scope)]
            case ast.Attribute(base, name):
                return (
                    found for origin in self.of(base, scope) for found in self._attribute(origin, name, node, scope)
                )
            case ast.Call():
                return self._result(node, scope)
            case ast.Subscript(inner_node) | ast.Starred(inner_node) | ast.NamedExpr(_, inner_node):
                return self.of(inner_node, scope)
            case ast.IfExp(_, yes, no):
                return self._all([yes, no], scope)
            case ast.BoolOp(_, parts) | ast.Tuple(parts) | ast.List(parts) | ast.Dict(_, parts) if parts:
                return self._all(parts, scope)
            case ast.ListComp(item) | ast.GeneratorExp(item) | ast.DictComp(_, item):
                return self.of(item, scope)
        return [Origin(node, scope)]

    def _all(self, nodes: Iterable[ast.expr], scope: Scope) -> Iterator[Origin]:
        return (origin for node in nodes for origin in self.of(node, scope))

    def _of_variable(self, owner: Scope, name: str) -> Iterator[Origin]:
        module, places = owner.module, places_of(owner)
        if name in owner.parameters:
            yield from self._of_parameter(owner, name)
        if owner is module.scope and name in module.classes:
            yield Origin(module.classes[name], owner)
        for function in places.definitions.get(name, ()):
            if places.scope_of(function) is owner and not isinstance(places.parents[function], ast.ClassDef):
                yield Origin(owner.nested(function), owner)
        for node in places.names.get(name, ()):
            value = _stored_in(node, places.parents)
            if value and (scope := places.scope_of(node)).owner_of(name) is owner:
                yield from self.of(value, scope)

    def _of_parameter(self, function: Scope, name: str) -> Iterator[Origin]:
        if function.owner and name == function.receiver:
            is_instance = "classmethod" not in function.decorators
            for cls in (function.owner, *self._classes.subclasses(function.owner)):
                yield Origin(cls, function, is_instance)
            return
        around = function.parent or function
        yield from self.of(function.defaults[name], around) if name in function.defaults else ()
        for call in self._edges.callers(function):
            yield from self.of(*call.arguments[name]) if name in call.arguments else ()
        assert not isinstance(function.node, ast.Module)
        hint = next(arg.annotation for arg in parameters(function.node) if arg.arg == name)
        yield from self._annotated(hint, around) if hint else ()
        yield from self._recorded(function, name)

    def _annotated(self, hint: ast.expr, scope: Scope) -> Iterator[Origin]:
        spelt = (node for node in walk(hint, ast.Attribute) if isinstance(node, ast.Name | ast.Attribute))
        for origin in self._all(spelt, scope):
            if isinstance(origin.what, ast.ClassDef):
                family = origin.what, *self._classes.subclasses(origin.what)
                yield from (Origin(cls, scope, is_instance=True) for cls in family)
            elif origin.dotted.startswith(("flax.nnx.", "equinox.nn.")) and not origin.dotted.endswith(".Module"):
                yield replace(origin, is_instance=True)

    def _recorded(self, function: Scope, name: str) -> Iterator[Origin]:
        """The classes and functions that a recording saw, which no call in the project's text need show."""
        for made_by in dict.fromkeys(one.made_by for path, one in function.run.passed(name) if path == name):
            file, _, qualified = made_by.rpartition(":")
            module = self._project.recorded_module(file) if file else None
            if module and qualified in module.classes:
                yield Origin(module.classes[qualified], function, is_instance=True)
            elif module and qualified in module.by_name:
                yield Origin(module.by_name[qualified], function)
            elif qualified and not file:
                yield Origin(function.node, function, is_instance=True, dotted=qualified)

    def _attribute(self, base: Origin, name: str, node: ast.Attribute, scope: Scope) -> Iterator[Origin]:
        if not isinstance(base.what, ast.ClassDef):
            dotted = f"{base.dotted}.{name}" if base.dotted else ""
            yield from [] if isinstance(base.what, Scope) else [Origin(node, scope, dotted=dotted)]
        elif member := self._classes.member(base.what, name):
            yield from self.returned_by(member) if member.is_property else [Origin(member, scope)]
        elif name in ("apply", "init") and (call := self._classes.member(base.what, "__call__")):
            yield Origin(call, scope, wrappers=(Wrapper(APPLY, node, scope),))
        else:
            yield from self.of_field(base.what, name)

    def _of_field(self, cls: ast.ClassDef, name: str) -> Iterator[Origin]:
        for one in self._classes.lineage(cls):
            home = self._classes.homes[one]
            for method in (f for f in home.functions if f.owner is one and name in home.identifiers(f)):
                places = places_of(method)
                for node in places.attributes.get(name, ()):
                    value = _stored_in(node, places.parents)
                    if value and getattr(node.value, "id", None) == method.receiver:
                        yield from self.of(value, places.scope_of(node))
        for field, statement, home in self._classes.fields(cls):
            if field == name:
                yield from self._all(filter(None, [statement.value]), home.scope)
                yield from self._annotated(statement.annotation, home.scope)
                for call, scope in self._edges.constructions(cls):
                    yield from self._all(filter(None, [self._classes.field_arguments(cls, call).get(name)]), scope)

    def _result(self, call: ast.Call, scope: Scope) -> Iterator[Origin]:
        wrapper = wrapper_of(call.func, call, scope)
        function = next(iter(call.args), None) or keyword(call, "fun")
        if wrapper and wrapper.name in WRAPPERS and function:
            for origin in self.of(function, scope):
                if len(origin.wrappers) < _MAX_WRAPPERS:
                    yield replace(origin, wrappers=(*origin.wrappers, wrapper))
            return
        dotted = scope.dotted(call.func) or ""
        if dotted in _PASSING_ITEMS or dotted in _COPYING:
            yield from self._all([*call.args, *(item.value for item in call.keywords)], scope)
        elif isinstance(call.func, ast.Attribute) and call.func.attr in ("items", "values", "get") and not dotted:
            yield from self.of(call.func.value, scope)
        elif dotted == "super" and scope.top.owner:
            yield from (Origin(base, scope, is_instance=True) for base in self._classes.bases(scope.top.owner))
        else:
            for origin in self.of(call.func, scope) or [Origin(call, scope)]:
                if isinstance(origin.what, ast.ClassDef) and not origin.is_instance:
                    yield Origin(origin.what, scope, is_instance=True)
                elif callee := function_in(origin):
                    yield from self.returned_by(callee)
                else:
                    yield Origin(call, scope, is_instance=True, dotted="" if origin.is_instance else origin.dotted)

    def returned_by(self, function: Scope) -> Iterator[Origin]:
        returns = (node for node in function.own_nodes if isinstance(node, ast.Return))
        return self._all((node.value for node in returns if node.value), function)


def function_in(origin: Origin) -> Scope | None:
    """The function of the project that calling it runs."""
    if isinstance(origin.what, ast.ClassDef):
        return classes_of(origin.scope.project).member(origin.what, "__call__" if origin.is_instance else "__init__")
    return origin.what if isinstance(origin.what, Scope) else None


def _few(origins: Iterable[Origin]) -> tuple[Origin, ...]:
    """Code comes first, so that a long table of numbers crowds none of it out."""
    distinct = dict.fromkeys(islice(origins, 40 * MAX_ORIGINS))
    ordered = sorted(distinct, key=lambda origin: isinstance(origin.what, ast.expr) and not origin.dotted)
    return tuple(ordered[:MAX_ORIGINS])


def _is_described(dotted: str) -> bool:
    return dotted.partition(".")[0] in DESCRIBED_LIBRARIES


def _stored_in(target: ast.expr, parents: dict[ast.AST, ast.AST]) -> ast.expr | None:
    """The expression that this mention of a variable or a field puts in it, or among its items."""
    parent = parents[target]
    match parent, parents.get(parent):
        case ast.Attribute(_, "append" | "extend"), ast.Call(function, [item]) if function is parent:
            return item
        case ast.Subscript(base, ctx=ast.Store()), _ if base is target:
            assert isinstance(parent, ast.expr)
            return _stored_in(parent, parents)
    if not isinstance(getattr(target, "ctx", None), ast.Store):
        return None
    if isinstance(parent, ast.Tuple | ast.List):
        whole = _stored_in(parent, parents)
        is_assigned = isinstance(parents[parent], ast.Assign)
        if is_assigned and isinstance(whole, ast.Tuple) and len(whole.elts) == len(parent.elts):
            return whole.elts[parent.elts.index(target)]
        return whole
    if isinstance(parent, ast.For | ast.comprehension):
        return parent.iter
    return parent.value if isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr) else None
