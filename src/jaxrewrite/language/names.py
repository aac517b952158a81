"""Which names code reads and binds, and which are live."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import UnionType
from typing import Any
from weakref import WeakKeyDictionary

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
Code = ast.AST | Sequence[ast.AST]
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
NONE: frozenset[str] = frozenset()
_NAMING = ast.ExceptHandler | ast.MatchAs | ast.MatchStar
_BOUND: WeakKeyDictionary[ast.AST, list[str]] = WeakKeyDictionary()
_COMMON_CHILDREN: dict[type, Callable[[Any], list[ast.AST]]] = {
    ast.Name: lambda node: [],
    ast.Constant: lambda node: [],
    ast.Attribute: lambda node: [node.value],
    ast.keyword: lambda node: [node.value],
    ast.Expr: lambda node: [node.value],
    ast.Call: lambda node: [node.func, *node.args, *node.keywords],
    ast.Subscript: lambda node: [node.value, node.slice],
    ast.BinOp: lambda node: [node.left, node.op, node.right],
    ast.Compare: lambda node: [node.left, *node.ops, *node.comparators],
    ast.Tuple: lambda node: [*node.elts],
    ast.Assign: lambda node: [*node.targets, node.value],
    ast.If: lambda node: [node.test, *node.body, *node.orelse],
}


def nodes_of(code: Code) -> Sequence[ast.AST]:
    return [code] if isinstance(code, ast.AST) else code


def children(node: ast.AST) -> list[ast.AST]:
    """Like `ast.iter_child_nodes`, but faster, and without contexts."""
    if common := _COMMON_CHILDREN.get(type(node)):
        return common(node)
    found: list[ast.AST] = []
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
        elif field != "ctx" and isinstance(value, ast.AST):
            found.append(value)
    return found


def walk(code: Code, stop: type | UnionType | tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """Every node in source order. Nodes of the types in `stop` are yielded but not entered."""
    pending = list(reversed(nodes_of(code)))
    while pending:
        node = pending.pop()
        yield node
        if type(node) is not ast.Name and not isinstance(node, stop):
            pending += reversed(children(node))


def walk_scope(code: Code) -> Iterator[ast.AST]:
    """The nodes that run as part of this scope: nested functions and classes are not entered."""
    return walk(code, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef))


def parameters(function: Function) -> list[ast.arg]:
    args = function.args
    return [*args.posonlyargs, *args.args, *args.kwonlyargs, *filter(None, (args.vararg, args.kwarg))]


def defaults(function: Function) -> dict[str, ast.expr]:
    args = function.args
    positional = zip(reversed(args.posonlyargs + args.args), reversed(args.defaults), strict=False)
    keyword = zip(args.kwonlyargs, args.kw_defaults, strict=True)
    return {arg.arg: value for arg, value in (*positional, *keyword) if value is not None}


def binds(code: Code) -> list[str]:
    """The names that the code may bind in its own scope, in source order."""
    if isinstance(code, ast.For | ast.While | ast.If):
        if (known := _BOUND.get(code)) is None:
            known = _BOUND[code] = binds([code])
        return list(known)
    found: dict[str, None] = {}
    pending = list(reversed(nodes_of(code)))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                found[node.id] = None
        elif common := _COMMON_CHILDREN.get(type(node)):
            pending += reversed(common(node))
        elif isinstance(node, Definition):
            found[node.name] = None
        elif isinstance(node, ast.alias):
            found[node.asname or node.name.partition(".")[0]] = None
        elif isinstance(node, Comprehension):
            found.update((n.target.id, None) for n in walk(node) if isinstance(n, ast.NamedExpr))
        elif not isinstance(node, ast.Lambda):
            if isinstance(node, _NAMING) and node.name:
                found[node.name] = None
            pending += reversed(children(node))
    return list(found)


def bound_anywhere(code: Code) -> set[str]:
    """With the parameters and variables of its local functions, lambdas and comprehensions."""
    nodes = list(walk(code))
    stored = (node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    return {*binds(code), *stored, *(node.arg for node in nodes if isinstance(node, ast.arg))}


def changes(code: Code) -> set[str]:
    """The names that the code binds, and those of the containers that it stores into."""
    found = set(binds(code))
    for node in walk_scope(code):
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            holder: ast.expr = node
            while isinstance(holder, ast.Attribute | ast.Subscript):
                holder = holder.value
            found.update([holder.id] if isinstance(holder, ast.Name) else [])
    return found


def is_loaded(name: str, code: Code) -> bool:
    """Unlike `reads`, this does not count `name += 1`."""
    return any(isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load) for node in walk(code))


def reads(code: Code) -> frozenset[str]:
    """The names of this scope, or an outer one, that the code or a closure in it may read."""
    found: set[str] = set()
    pending = list(nodes_of(code))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Store):
                found.add(node.id)
        elif common := _COMMON_CHILDREN.get(type(node)):
            pending += common(node)
        elif isinstance(node, Function):
            found |= captures(node)
            pending += [*defaults(node).values(), *getattr(node, "decorator_list", ())]
        elif isinstance(node, Comprehension):
            own = binds([generator.target for generator in node.generators])
            found |= reads(children(node)).difference(own)
            pending.append(node.generators[0].iter)
        else:
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                found.add(node.target.id)
            pending += children(node)
    return frozenset(found)


def captures(function: Function) -> frozenset[str]:
    """The names that a function takes from the scopes around it."""
    shared = {name for node in walk_scope(function.body) if isinstance(node, ast.Nonlocal) for name in node.names}
    own = {arg.arg for arg in parameters(function)}.union(binds(function.body))
    return (reads(function.body) - own) | shared


def mentions(code: Code) -> set[str]:
    """Every identifier in the code, in any scope."""
    found: set[str] = set()
    for node in walk(code):
        if isinstance(node, ast.Name):
            found.add(node.id)
        elif isinstance(node, ast.arg):
            found.add(node.arg)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.alias):
            found.update(binds(node))
    return found


def live_before(
    block: Sequence[ast.stmt], after: Iterable[str] = NONE, jump: Iterable[str] | None = None
) -> frozenset[str]:
    """The names whose values may be read from the start of the block on.

    `after` is what is live at its end, and `jump` what is live where a `break` or `continue` in it lands.
    """
    live = frozenset(after)
    landing = live if jump is None else frozenset(jump)
    for statement in reversed(block):
        live = _live_before(statement, live, landing)
    return live


def _live_before(statement: ast.stmt, live: frozenset[str], jump: frozenset[str]) -> frozenset[str]:
    match statement:
        case ast.If(test, body, orelse):
            return reads(test) | live_before(body, live, jump) | live_before(orelse, live, jump)
        case ast.For(target, iterable, body, orelse):
            each_step = live_before(body, live, live).difference(binds(target))
            return reads([iterable, target]) | each_step | live_before(orelse, live, jump)
        case ast.While(test, body, orelse):
            return reads(test) | live_before(body, live, live) | live_before(orelse, live, jump)
        case ast.With(items, body):
            return reads(items) | live_before(body, live, jump).difference(binds(items))
        case ast.Return() | ast.Raise():
            return reads(statement)
        case ast.Break() | ast.Continue():
            return jump
        case ast.Assign(targets):
            return live.difference(binds(targets)) | reads(statement)
        case ast.AnnAssign(target, _, value) if value is not None:
            return live.difference(binds(target)) | reads([target, value])
        case ast.FunctionDef() | ast.Import() | ast.ImportFrom():
            return (live | reads(statement)).difference(binds(statement))
    return live | reads(statement)


def always_binds(block: Sequence[ast.stmt]) -> frozenset[str]:
    """The names that every path to the end of the block binds."""
    found: set[str] = set()
    for statement in block:
        if isinstance(statement, ast.If):
            arms = [always_binds(arm) for arm in (statement.body, statement.orelse) if not always_leaves(arm)]
            found.update(frozenset.intersection(*arms) if arms else NONE)
        elif isinstance(statement, ast.With):
            found |= always_binds(statement.body)
        elif isinstance(statement, ast.Assign | ast.AugAssign | ast.FunctionDef | ast.Import | ast.ImportFrom):
            found.update(binds(statement))
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            found.update(binds(statement.target))
    return frozenset(found)


def always_leaves(block: Sequence[ast.stmt]) -> bool:
    """Whether control never reaches the end of the block."""
    return any(
        isinstance(statement, ast.Return | ast.Raise | ast.Break | ast.Continue)
        or (isinstance(statement, ast.If) and always_leaves(statement.body) and always_leaves(statement.orelse))
        for statement in block
    )
