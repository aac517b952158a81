"""The NumPy arrays and Python numbers that some code hands on. From a jitted function they would be JAX arrays."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jaxrewrite.api import Block, Facts, at_entry, callee_of, is_jitted, names, syntax, values_given

_MOST_CALLEES = 3


def host_results(block: Block, start: Facts, depth: int = 0) -> Iterator[ast.expr]:
    """Of what it returns, at any depth of lists, tuples and dicts."""
    points, followed = list(start.visit(block)), set[str]()

    def inside(node: ast.expr, facts: Facts, is_part: bool = True) -> Iterator[ast.expr]:
        if facts.value(node).kind in ("number", "numpy") and not isinstance(node, ast.Name):
            yield from [node] if facts.traced(node) or names.reads(node) or not is_part else ()
            return
        match node:
            case ast.Tuple(parts) | ast.List(parts) | ast.Dict(_, parts):
                yield from (found for part in parts for found in inside(part, facts))
            case ast.IfExp(_, first, second):
                yield from (found for part in (first, second) for found in inside(part, facts, is_part))
            case ast.ListComp(item) | ast.GeneratorExp(item) | ast.DictComp(_, item):
                yield from inside(item, facts.in_comprehension(node))
            case ast.Name(name) if name not in followed and facts.value(node).kind != "array":
                followed.add(name)
                for point, here in points:
                    yield from (found for value in _put_into(name, point) for found in inside(value, here))
            case ast.Call(function, args, keywords) if facts.qualified(function) in ("dict", "list", "tuple"):
                yield from (found for part in (*args, *(k.value for k in keywords)) for found in inside(part, facts))
            case ast.Call(function) if depth < _MOST_CALLEES and (callee := callee_of(function, facts)):
                entry = at_entry(callee, facts, values_given(callee, node, facts))
                yield from [node] if not is_jitted(callee) and any(host_results(callee.body, entry, depth + 1)) else ()

    for node, facts in points:
        if isinstance(node, ast.Return) and node.value and facts.scope is start.scope:
            yield from inside(node.value, facts, is_part=False)


def _put_into(name: str, node: ast.AST) -> list[ast.expr]:
    """The value that a statement gives a variable, or one of its items."""
    if isinstance(node, ast.Assign):
        return [node.value] if any(syntax.root_of(target) == name for target in node.targets) else []
    added = syntax.appended(node)
    return [added[2]] if added and added[0] == name else []
