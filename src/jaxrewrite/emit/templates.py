"""Builds syntax from snippets of Python."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from jaxrewrite.analysis.poly import Poly, parse_expression
from jaxrewrite.emit.aliases import Aliases
from jaxrewrite.language.parsing import module_tree
from jaxrewrite.language.syntax import Block, changed, forget_places, map_children, path_of

Part = ast.AST | Poly | str | int | Sequence[Any]
LIBRARIES = {"jax": "jax", "jnp": "jax.numpy", "lax": "jax.lax", "np": "numpy", "torch": "torch", "math": "math"}
LIBRARIES |= {"partial": "functools.partial", "collections": "collections"}


@cache
def _parsed(template: str) -> ast.Module:
    tree = module_tree(textwrap.dedent(template))
    forget_places(tree)
    return tree


def expand(template: str, parts: Mapping[str, Part], aliases: Aliases) -> Block:
    """The statements of the template, with each name in `parts` replaced.

    A part is a node, a polynomial, an integer or source text. A list is spread where the template has several
    statements, arguments or items. `jax`, `jnp`, `lax`, `np`, `torch`, `math` and `partial` are spelt as the file does.
    """

    def fill(node: Any) -> Any:
        if (
            isinstance(node, ast.Expr)
            and isinstance(node.value, ast.Name)
            and isinstance(parts.get(node.value.id), list)
        ):
            return parts[node.value.id]
        if isinstance(node, ast.Name) and node.id in parts:
            return _in_context(as_node(parts[node.id]), node.ctx)
        head, dot, rest = (path_of(node) or "").partition(".")
        if head in LIBRARIES and head not in parts and "[" not in rest:
            return aliases.spell(LIBRARIES[head] + dot + rest)
        # A new node each time, since facts and labels go by identity.
        result = map_children(node, fill)
        return type(node)(**vars(node)) if result is node else result

    return list(map_children(_parsed(template), fill).body)


def as_node(part: Part) -> Any:
    if isinstance(part, Poly):
        return part.node()
    if isinstance(part, int):
        return Poly.of(part).node() if type(part) is int else ast.Constant(part)
    if isinstance(part, str):
        return parse_expression(part)
    return part if isinstance(part, ast.AST) else [as_node(item) for item in part]


def _in_context(node: Any, context: ast.expr_context) -> Any:
    if isinstance(node, list):
        return [_in_context(item, context) for item in node]
    if isinstance(node, ast.Tuple | ast.List):
        node = changed(node, elts=_in_context(node.elts, context))
    return node if type(getattr(node, "ctx", context)) is type(context) else changed(node, ctx=context)


def pack(parts: Sequence[Part]) -> ast.expr:
    """One part as it is, several as a tuple, none as `None`."""
    nodes: list[ast.expr] = as_node(list(parts))
    return nodes[0] if len(nodes) == 1 else ast.Tuple(nodes, ast.Load()) if nodes else ast.Constant(None)


def assign(target: Part, value: Part) -> ast.stmt:
    return ast.Assign([_in_context(as_node(target), ast.Store())], as_node(value))


def signature(names: Sequence[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def define(name: str, names: Sequence[str], body: Block) -> ast.stmt:
    template = _parsed("def f(): pass").body[0]
    return changed(template, name=name, args=signature(names), body=body)


def call(function: Part, *args: Part, **keywords: Part) -> ast.Call:
    named = [ast.keyword(name, as_node(value)) for name, value in keywords.items()]
    spread = [item for arg in args for item in (arg if isinstance(arg, list) else [arg])]
    return ast.Call(as_node(function), as_node(spread), named)
