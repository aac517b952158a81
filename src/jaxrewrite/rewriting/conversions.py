"""Writes the `int(...)`, `float(...)` and `bool(...)` that a caller needs once its callee returns arrays."""

from __future__ import annotations

import ast
from collections.abc import Collection

from jaxrewrite.analysis.result_uses import Conversion
from jaxrewrite.emit.templates import assign, call
from jaxrewrite.language.syntax import Block, load, map_children, text


def converted(block: Block, conversions: Collection[Conversion]) -> Block:
    whole = {one.call: one.cast for one in conversions if one.position is None}
    unpacked = sorted({(one.position, one.cast, id(one.call)) for one in conversions if one.position is not None})

    def visit(node: ast.AST) -> ast.AST | list[ast.AST]:
        new = map_children(node, visit)
        if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Tuple):
            names = [(text(target.elts[k]), cast) for k, cast, value in unpacked if value == id(node.value)]
            return [new, *(assign(name, call(cast, load(name))) for name, cast in names)]
        return call(whole[node], new) if isinstance(node, ast.expr) and node in whole else new

    return list(map_children(ast.Module(block, []), visit).body) if conversions else block
