"""The attributes that some code reads and the stores that it makes, in its callees too, in its own words."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from jaxrewrite.api import (
    Call,
    Scope,
    at_entry,
    attribute_may_change,
    calls_at,
    fresh_containers,
    names,
    origins_of,
    places_of,
    syntax,
)

EACH = "[*]"
WHOLE = "__whole__"
"""The attribute that stands for what `len(x)`, `x[i]` or a library may read in `x`."""
_DEEPEST, _MOST_FUNCTIONS = 8, 200


@dataclass(frozen=True)
class Holder:
    """An object, as a variable and the way from there: `self`, then `.layers`, then `EACH`."""

    owner: Scope
    root: str
    steps: tuple[str, ...] = ()

    def then(self, *steps: str) -> Holder:
        return replace(self, steps=(*self.steps, *steps))

    def is_among(self, variables: frozenset[str], scope: Scope) -> bool:
        return self.owner is scope and self.root in variables and not self.steps

    @property
    def path(self) -> str:
        return self.root + "".join(self.steps)


@dataclass(frozen=True)
class Access:
    node: ast.Attribute | ast.Subscript
    scope: Scope
    holder: Holder | None = None
    """Whose attribute or item it is. None if that cannot be told."""
    is_sure: bool = True
    """Whether it happens each time that the code runs."""
    sweep: ast.For | None = None
    """The loop over a whole list that calls its method on each item, if it is sure to happen in that method."""

    @property
    def is_store(self) -> bool:
        return isinstance(self.node.ctx, ast.Store)

    @property
    def word(self) -> str:
        """The attribute, or the last name in the container of an item."""
        node: ast.expr = self.node
        while isinstance(node, ast.Subscript):
            node = node.value
        return getattr(node, "attr", None) or getattr(node, "id", "")


def accesses(code: names.Code, scope: Scope) -> list[Access]:
    """In the order in which they happen. Stores to what a callee has just made are left out."""
    known: dict[Scope, list[Access]] = {}

    def of_function(function: Scope) -> list[Access]:
        if function not in known and len(known) < _MOST_FUNCTIONS:
            known[function] = []
            made = fresh_containers(function.body, at_entry(function, with_callers=False))
            made |= {function.receiver} if function.word == "__init__" and function.receiver else set()
            found = dict.fromkeys(of_code(function.body, function))
            known[function] = [one for one in found if not (one.holder and one.holder.is_among(made, function))]
        return known.get(function, [])

    def of_code(code: names.Code, scope: Scope) -> Iterator[Access]:
        sweeps = dict(_sweeps(code))
        for node, is_sure in _in_order(code):
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                inner = scope.nested(node)
                yield from (replace(one, holder=None) if one.is_store else one for one in _unsure(of_function(inner)))
            elif isinstance(node, ast.Attribute) or (isinstance(node, ast.Subscript) and _is_stored(node)):
                yield Access(node, scope, holder_of(node.value, scope), is_sure)
            calls = calls_at(node, scope) if isinstance(node, ast.Call | ast.Attribute) else ()
            for whole in () if calls else used_whole(node):
                yield Access(ast.Attribute(whole, WHOLE, ast.Load()), scope, holder_of(whole, scope), is_sure)
            for call in calls:
                inside = of_function(call.callee)
                is_only = is_sure and len(calls) == 1 and not call.is_handed
                for one in inside:
                    # Under a transformation, what is stored would be one of its tracers.
                    holder = None if one.is_store and call.wrappers else _as_passed(one.holder, call)
                    is_own = one.holder == Holder(call.callee, call.callee.receiver or "")
                    sweep = sweeps.get(node) if is_own and (one.is_sure or not one.is_store) else None
                    sweep = sweep or (one.sweep if is_only or not one.is_store else None)
                    yield replace(one, holder=holder, is_sure=one.is_sure and is_only, sweep=sweep)

    return list(of_code(code, scope))


def _sweeps(code: names.Code) -> Iterator[tuple[ast.AST, ast.For]]:
    """The calls `item.method(...)` that a loop is sure to make for each item of a list."""
    for loop in (node for node, is_sure in _in_order(code) if is_sure and isinstance(node, ast.For)):
        whole = loop.iter.args[0] if isinstance(loop.iter, ast.Call) and _is_reversed(loop.iter) else loop.iter
        if syntax.path_of(whole) and isinstance(loop.target, ast.Name) and not syntax.loop_exits(loop.body):
            calls = (node for node, is_sure in _in_order(loop.body) if is_sure and isinstance(node, ast.Call))
            yield from ((c, loop) for c in calls if syntax.path_of(getattr(c.func, "value", c.func)) == loop.target.id)


def _is_reversed(call: ast.Call) -> bool:
    return syntax.path_of(call.func) == "reversed" and len(call.args) == 1


def used_whole(node: ast.AST) -> list[ast.expr]:
    """The variables and attributes that it does more with than to call them or read an attribute."""
    parts = [] if isinstance(node, ast.Attribute | names.Function) else names.children(node)
    parts = [part for part in parts if part is not getattr(node, "func", None) and not isinstance(node, ast.keyword)]
    parts += [item.value for item in getattr(node, "keywords", ())]
    return [part for part in parts if isinstance(part, ast.Name | ast.Attribute) and isinstance(part.ctx, ast.Load)]


def _unsure(found: list[Access]) -> list[Access]:
    return [replace(one, is_sure=False, sweep=None) for one in found]


def _in_order(code: names.Code, is_sure: bool = True) -> Iterator[tuple[ast.AST, bool]]:
    for node in names.nodes_of(code):
        parts = [] if isinstance(node, names.Function) else names.children(node)
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            parts = parts[::-1]
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Attribute):
            parts = [syntax.changed(node.target, ctx=ast.Load()), *parts]
        branches = isinstance(node, ast.IfExp | ast.BoolOp | names.Comprehension) or hasattr(node, "body")
        yield from _in_order(parts, is_sure and not branches)
        yield node, is_sure
        is_sure &= not (isinstance(node, ast.stmt) and syntax.loop_exits([node]))


def holder_of(node: ast.expr, scope: Scope, depth: int = 0) -> Holder | None:
    """A variable that only names another object, or the items of a list in turn, is traced back to that."""
    match node:
        case ast.Attribute(base, name):
            inner = holder_of(base, scope, depth)
            return inner and inner.then(f".{name}")
        case ast.Subscript(base, index):
            inner, key = holder_of(base, scope, depth), getattr(index, "value", None)
            step = f"[{key!r}]" if isinstance(key, str) else EACH
            return inner if isinstance(index, ast.Slice) else inner and inner.then(step)
        case ast.Call(ast.Name("reversed" | "list" | "tuple"), [items]):
            return holder_of(items, scope, depth)
        case ast.Call(ast.Name("super"), []) if scope.receiver:
            return Holder(scope, scope.receiver)
        case ast.Name(name):
            owner = scope.home_of(name)
            places = places_of(owner)
            stores = [n for n in places.names.get(name, ()) if _is_stored(n) and places.scope_of(n) is owner.original]
            if not stores or depth > _DEEPEST:
                return None if stores else Holder(owner, name)
            sources = {_source_of(store, owner, depth + 1) for store in stores}
            is_alias = len(sources) == 1 and name not in owner.parameters
            return (sources.pop() if is_alias else None) or Holder(owner, name)
    return None


def _is_stored(node: ast.Name | ast.Subscript) -> bool:
    return isinstance(node.ctx, ast.Store)


def _source_of(target: ast.Name, scope: Scope, depth: int) -> Holder | None:
    """Of a loop's variable, or of a name for a part of an object that is never set to another."""
    parents = places_of(scope).parents
    pattern: ast.AST = target
    while isinstance(parents.get(pattern), ast.Tuple):
        pattern = parents[pattern]
    match parents.get(pattern):
        case ast.For(_, source) | ast.comprehension(_, source):
            items = _items_given(target, pattern, source)
            holder = items and holder_of(items, scope, depth)
            return holder.then(EACH) if holder else None
        case ast.Assign([_], ast.Attribute() | ast.Subscript() as value) if pattern is target:
            words = (part.attr for part in names.walk(value) if isinstance(part, ast.Attribute))
            is_lasting = not any(attribute_may_change(scope.module, word) for word in words)
            return holder_of(value, scope, depth) if is_lasting else None
    return None


def _items_given(target: ast.Name, pattern: ast.AST, source: ast.expr) -> ast.expr | None:
    match pattern, source:
        case ast.Name(), _:
            return source if pattern is target else None
        case _, ast.Call(ast.Name("reversed" | "list"), [inner]):
            return _items_given(target, pattern, inner)
        case ast.Tuple([_, item]), ast.Call(ast.Name("enumerate"), [inner, *_]):
            return _items_given(target, item, inner)
        case ast.Tuple(items), ast.Call(ast.Name("zip"), inners):
            found = (_items_given(target, *pair) for pair in zip(items, inners, strict=False))
            return next(filter(None, found), None)
    return None


def _as_passed(holder: Holder | None, call: Call) -> Holder | None:
    callee = call.callee
    if holder is None or holder.owner is not callee:
        return holder
    scope = call.wrappers[0].scope if call.wrappers else call.caller
    is_receiver = holder.root == callee.receiver
    given, scope = (_receiver_in(call), scope) if is_receiver else call.arguments.get(holder.root, (None, scope))
    outer = holder_of(given, scope) if given and not _is_rebound(holder.root, callee) else None
    return outer and outer.then(*holder.steps)


def _is_rebound(name: str, function: Scope) -> bool:
    return any(map(_is_stored, places_of(function).names.get(name, ())))


def _receiver_in(call: Call) -> ast.expr | None:
    function = call.node.func
    if call.wrappers:
        function = next(iter(getattr(call.wrappers[0].node, "args", ())), call.wrappers[0].node)
    elif call.names_its_receiver:
        return next(iter(call.node.args), None)
    if isinstance(function, ast.Attribute) and function.attr == call.callee.word:
        return function.value
    origins = origins_of(function, call.caller)
    return function if origins and all(origin.is_instance for origin in origins) else None
