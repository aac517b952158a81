"""The fewest axes that a function's indexing, loops and reductions plainly mean each parameter to have."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from functools import cache

from jaxrewrite.analysis.inference.callees import MAX_CALL_DEPTH, callee_of
from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.inference.usage import rows_taken
from jaxrewrite.analysis.summaries import at_entry
from jaxrewrite.analysis.values import Value
from jaxrewrite.language.library import PASS_THROUGH, TAKE_ARRAYS
from jaxrewrite.language.library.functions import LibraryCall
from jaxrewrite.language.names import is_loaded
from jaxrewrite.language.syntax import definitions_in, index_parts, integer, is_constant
from jaxrewrite.project.program import Scope

Demand = tuple[ast.expr, int]
Source = tuple[str, int]
"""The parameter that a value is a part of, and how many axes were indexed away."""


def least_ranks(scope: Scope, callers: tuple[Scope, ...] = ()) -> dict[str, int]:
    # The inference labels a row of `x` as `x[:]`, through aliases and loops, if it takes `x` for an array.
    entry = at_entry(scope, with_callers=False)
    entry = entry.binding({name: Value(kind="numpy", like=name) for name in scope.parameters})
    found = dict.fromkeys(scope.parameters, 0)
    parts: dict[str, Source] = {}
    chain = (*callers, scope)

    @cache
    def of_callee(callee: Scope) -> Mapping[str, int]:
        return least_ranks(callee, chain) if callee not in chain and len(chain) < MAX_CALL_DEPTH else {}

    for node, facts in entry.visit(scope.body):
        for array, rank in _demands(node, facts, of_callee):
            name, dropped = _source(array, facts, parts)
            found |= {name: max(found[name], rank + dropped)} if name in found else {}
        for name, value in definitions_in(node) if isinstance(node, ast.Assign) else ():
            parts[name] = _source(value, facts, parts)
    return found


def _source(array: ast.expr, facts: Facts, parts: Mapping[str, Source]) -> Source:
    call = facts.call(array)
    if call and call.name in PASS_THROUGH and call.args:
        return _source(call.args[0], facts, parts)
    if isinstance(array, ast.Subscript) and not _is_key(array.slice):
        points = [part for part in index_parts(array.slice) if not isinstance(part, ast.Slice)]
        name, dropped = _source(array.value, facts, parts)
        return name * all(_is_one_position(part, facts) for part in points), dropped + len(points)
    if not isinstance(array, ast.Name):
        return "", 0
    name, *rows = facts.value(array).like.split("[:]")
    return (name, len(rows)) if name in facts.scope.parameters else parts.get(array.id, ("", 0))


def _is_one_position(part: ast.expr, facts: Facts) -> bool:
    """What a loop takes out of a parameter usually is."""
    value = facts.value(part)
    return not _is_no_axis(part, facts) and (value.kind not in ("array", "numpy") or value.like.endswith("[:]"))


def _demands(node: ast.AST, facts: Facts, of_callee: Callable[[Scope], Mapping[str, int]]) -> Iterator[Demand]:
    match node:
        case ast.Subscript(ast.Attribute(array, "shape"), index):
            yield array, _axes_for(index) or (isinstance(index, ast.Slice) and integer(index.upper)) or 0
        case ast.Subscript(array, ast.Call(function, grids)) if facts.qualified(function) == "numpy.ix_":
            yield array, len(grids)
        case ast.Subscript(array, index) if not _is_key(index):
            yield array, sum(not _is_no_axis(part, facts) for part in index_parts(index))
        case ast.Attribute(array, "size"):
            yield array, 1
        case ast.Assign([ast.Tuple(sizes)], ast.Attribute(array, "shape")):
            yield array, sum(not isinstance(size, ast.Starred) for size in sizes)
        case ast.BinOp(left, ast.MatMult(), right):
            yield from ((left, 1), (right, 1))
        case ast.AugAssign(ast.Name(name) as view) if not is_loaded(name, facts.scope.unit.node):
            yield view, 1  # Only a view is changed and never looked at.
        case ast.For(target, iterable):
            yield from _walked(target, iterable, facts)
        case ast.ListComp() | ast.GeneratorExp():
            yield from (found for loop in node.generators for found in _walked(loop.target, loop.iter, facts))
        case ast.Call(function) if callee := callee_of(function, facts):
            ranks = of_callee(callee)
            yield from ((value, ranks.get(name, 0)) for name, value in (callee.arguments(node) or {}).items())
        case ast.Call() if (call := facts.call(node)) and call.args:
            yield from _of_library_call(call)


def _of_library_call(call: LibraryCall) -> Iterator[Demand]:
    first = call.args[0]
    if call.library == "builtin":
        is_walked = call.name in ("len", "sum") or (call.name in ("min", "max", "any", "all") and len(call.args) == 1)
        yield first, int(is_walked)
    elif call.name in ("dot", "matmul", "vdot", "inner"):
        yield from ((operand, 1) for operand in call.args[:2])
    elif call.name == "einsum" and isinstance(first, ast.Constant):
        letters = str(first.value).replace(" ", "").replace(".", "").partition("->")[0].split(",")
        yield from zip(call.args[1:], map(len, letters), strict=False)
    elif call.op.role in ("reduction", "same_shape") or call.name in TAKE_ARRAYS | {"cumsum", "cumprod"}:
        axis = call.argument(1 if call.op.role == "reduction" and call.name != "norm" else 2, "axis")
        yield first, _axes_for(axis) or 1


def _walked(target: ast.expr, iterable: ast.expr, facts: Facts) -> Iterator[Demand]:
    for item, array in rows_taken(target, iterable, facts):
        yield array, 1 + isinstance(item, ast.Tuple)


def _axes_for(axis: ast.expr | None) -> int:
    position = integer(axis)
    return 0 if position is None else max(position + 1, -position)


def _is_key(index: ast.expr) -> bool:
    return isinstance(index, ast.Constant) and isinstance(index.value, str)


def _is_no_axis(part: ast.expr, facts: Facts) -> bool:
    return is_constant(part, ...) or facts.value(part).kind == "none"
