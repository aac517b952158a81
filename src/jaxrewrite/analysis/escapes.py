"""Whether a Python scalar may become an array: some of its later uses would notice."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

from jaxrewrite.analysis.facts import Facts
from jaxrewrite.analysis.names import binds, walk
from jaxrewrite.analysis.obstacles import Blocked, quoted
from jaxrewrite.analysis.scope import Scope
from jaxrewrite.analysis.syntax import assigned, index_parts, is_constant
from jaxrewrite.analysis.usage import value_paths

NOTICING_BUILTINS = ("isinstance", "type", "str", "repr", "hash", "format", "round", "set")


def scalar_uses(names: Iterable[str], block: Sequence[ast.stmt], facts: Facts) -> Iterator[Blocked]:
    """The uses in the block that work on these Python scalars and would not on arrays. `facts` are the original's."""
    tainted = set(names)
    for statement in block:
        if not tainted:
            return
        # Inside a later loop, its own variables hide those of the same names.
        hidden, inside = (
            (binds(statement.target), set(walk(statement.body))) if isinstance(statement, ast.For) else ([], set())
        )
        for node, here in facts.visit([statement]):
            for operand, why in noticed(node, here):
                if used := tainted.intersection(value_paths(operand, here)).difference(
                    hidden if node in inside else ()
                ):
                    reason = f"`{min(used)}` would become an array, and {quoted(node)} {why}"
                    yield Blocked(node, reason, "convert it there with int(), float() or bool()")
            if isinstance(node, ast.stmt) and (pair := assigned(node)) and here.value(pair[1]).host:
                tainted.update([pair[0]] if tainted.intersection(value_paths(pair[1], here)) else [])
        if isinstance(statement, ast.Assign) and not tainted.intersection(value_paths(statement.value, facts)):
            tainted.difference_update(binds(statement))
        facts = facts.after([statement])


def result_uses(scope: Scope) -> Iterator[Blocked]:
    """The uses, by callers in the same file, that need the function's result to stay a Python scalar."""
    for call, facts in scope.calls:
        caller, result = facts.scope, facts.value(call)
        if all(part.kind != "number" for part in result.items or [result]):
            continue
        for node, here in caller.entry(with_callers=False).visit(caller.body):
            for operand, why in noticed(node, here):
                if operand is call or call in getattr(operand, "values", getattr(operand, "elts", ())):
                    yield Blocked(node, f"its result would become an array, and {quoted(node)} {why}")
            if isinstance(node, ast.Assign) and node.value is call:
                later = [s for s in caller.body if getattr(s, "end_lineno", 0) > (node.end_lineno or 0)]
                scalars = [n for n in binds(node) if here.after([node]).bound[n].kind == "number"]
                yield from scalar_uses(scalars, later, here.after([node]))


def noticed(node: ast.AST, facts: Facts) -> Iterator[tuple[ast.expr, str]]:
    match node:
        case ast.Compare(left, [ast.Is() | ast.IsNot()], [right]) if not is_constant(right, None):
            yield left, "tests its identity"
        case ast.Compare(left, [ast.In() | ast.NotIn()], [right]):
            if isinstance(right, ast.Set) or facts.value(right).kind == "dict":
                yield left, "hashes it"
        case ast.Dict(keys):
            yield from ((key, "uses it as a key") for key in keys if key)
        case ast.Set(items):
            yield from ((item, "hashes it") for item in items)
        case ast.Subscript(base, index):
            if facts.value(base).kind in ("dict", "list", "tuple", "str", "numpy"):
                yield index, "needs it in Python"
            yield from (
                (part, "needs it at trace time")
                for part in index_parts(index)
                if isinstance(part, ast.Slice) and not facts.traced(part)
            )
        case ast.FormattedValue(value) if facts.value(value).dtype not in ("int", "bool") or node.conversion != -1:
            yield value, "formats it"
        case ast.Call() if call := facts.call(node):
            if (call.library == "builtin" and call.name in NOTICING_BUILTINS) or call.qualified.startswith(
                ("json.", "yaml.")
            ):
                yield from ((argument, "tells the two apart") for argument in call.args)
            if call.qualified == "print":
                yield from ((a, "prints it") for a in call.args if facts.value(a).dtype not in ("int", "bool"))
            yield from ((argument, "needs it at trace time") for argument in call.concrete_arguments())
